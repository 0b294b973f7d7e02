// Healthy: many small records, written through a large buffer.
#include "stages.h"

struct Record {
    uint64_t id, digest, padding[6];
};

static uint64_t log_result(FILE *log, uint32_t id) {
    struct Record record = {id, process(id, 2), {0}};
    require(fwrite(&record, sizeof record, 1, log) == 1, "fwrite");
    return record.digest;
}

int main(void) {
    static char buffer[1 << 16];
    FILE *log = fdopen(temp_file(), "w");
    if (!log) abort();
    setvbuf(log, buffer, _IOFBF, sizeof buffer);
    uint64_t sum = 0;
    for (uint32_t id = 0; id < 60000; id++) {
        sum += log_result(log, id);
    }
    fclose(log);
    return report(sum);
}
