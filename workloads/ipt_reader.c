/* Decodes a raw Intel PT trace with libipt, and prints the address of each instruction, whether it is a branch, and the
 * time of its packet, in hexadecimal. Where tracing is switched on, it prints 0, 0 and the time.
 * Usage: ipt_reader TRACE PROGRAM ADDRESS      (the whole of PROGRAM is mapped at ADDRESS) */
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>

static uint8_t trace[1 << 20];

/* The instruction decoder reads events ahead, and takes on their time. So a query decoder is kept in step with it. */
static struct pt_query_decoder *query;
static int query_status;

static uint64_t time_after(const struct pt_insn *instruction) {
    enum pt_insn_class kind = instruction->iclass;
    int is_direct = instruction->raw[0] == 0xe8 || instruction->raw[0] == 0xe9 || instruction->raw[0] == 0xeb;
    uint64_t time = 0, target = 0;
    if (kind == ptic_other || is_direct) return 0;
    while (query_status >= 0 && (query_status & pts_event_pending)) {
        struct pt_event event = {0};
        query_status = pt_qry_event(query, &event, sizeof event);
        if (query_status >= 0 && event.type == ptev_disabled) return event.tsc;
    }
    int is_taken = 0;
    query_status = kind == ptic_cond_jump || kind == ptic_return ? pt_qry_cond_branch(query, &is_taken) : -pte_bad_query;
    if (query_status == -pte_bad_query) query_status = pt_qry_indirect_branch(query, &target);
    pt_qry_time(query, &time, NULL, NULL);
    return time;
}

int main(int count, char **arguments) {
    if (count != 4) return 2;
    FILE *file = fopen(arguments[1], "rb");
    if (!file) return 1;
    struct pt_config config;
    pt_config_init(&config);
    config.begin = trace;
    config.end = trace + fread(trace, 1, sizeof trace, file);
    /* The trace has the same ratio in its CBR packets, so a cycle is one tick. */
    config.nom_freq = 30;
    fclose(file);

    struct pt_insn_decoder *decoder = pt_insn_alloc_decoder(&config);
    query = pt_qry_alloc_decoder(&config);
    if (!decoder || !query) return 1;
    uint64_t first = 0;
    query_status = pt_qry_sync_forward(query, &first);
    uint64_t address = strtoull(arguments[3], NULL, 16);
    int status = pt_image_add_file(pt_insn_get_image(decoder), arguments[2], 0, 1 << 20, NULL, address);
    if (status >= 0) status = pt_insn_sync_forward(decoder);
    while (status >= 0) {
        if (status & pts_event_pending) {
            struct pt_event event = {0};
            status = pt_insn_event(decoder, &event, sizeof event);
            if (status >= 0 && event.type == ptev_enabled) printf("0 0 %llx\n", (unsigned long long)event.tsc);
            continue;
        }
        struct pt_insn instruction = {0};
        status = pt_insn_next(decoder, &instruction, sizeof instruction);
        if (status < 0) break;
        unsigned long long time = time_after(&instruction);
        printf("%llx %d %llx\n", (unsigned long long)instruction.ip, instruction.iclass != ptic_other, time);
    }
    if (status != -pte_eos) fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
    pt_qry_free_decoder(query);
    pt_insn_free_decoder(decoder);
    return status != -pte_eos;
}
