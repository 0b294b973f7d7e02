/* Decodes a raw Intel PT trace with libipt, and prints the address of each instruction, whether it is a branch, and the
 * time after it, in hexadecimal. Where tracing is switched on, it prints 0, 0 and the time.
 * Usage: ipt_reader TRACE PROGRAM ADDRESS      (the whole of PROGRAM is mapped at ADDRESS) */
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>

static uint8_t trace[1 << 20];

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
    if (!decoder) return 1;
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
        uint64_t time = 0;
        status = pt_insn_next(decoder, &instruction, sizeof instruction);
        pt_insn_time(decoder, &time, NULL, NULL);
        if (status < 0) break;
        printf("%llx %d %llx\n", (unsigned long long)instruction.ip, instruction.iclass != ptic_other, (unsigned long long)time);
    }
    if (status != -pte_eos) fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
    pt_insn_free_decoder(decoder);
    return status != -pte_eos;
}
