// An unbuffered stream makes each character a read. The cure leaves stdio's buffer on.
#include "patient.h"

NOINLINE static int read_line(FILE *in, char *line, int size) {
    int length = 0, c;
    while (length < size && (c = getc(in)) != EOF && c != '\n')
        line[length++] = (char)c;
    return length;
}

int main(int argc, char **argv) {
    int fd = temp_file();
    FILE *out = fdopen(dup(fd), "w"), *in = fdopen(fd, "r");
    if (!out || !in) abort();
    for (int i = 0; i < 110000; i++) fprintf(out, "setting.%d = %d\n", i, i * 7);
    fclose(out);
    if (!is_fixed(argc, argv)) setvbuf(in, NULL, _IONBF, 0);
    rewind(in);
    char line[80];
    uint64_t sum = 0;
    for (int length; (length = read_line(in, line, sizeof line)) > 0;) {
        sum = sum * 31 + line[length - 1];
    }
    fclose(in);
    return report(sum);
}
