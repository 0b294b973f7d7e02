// The C API, and what needs a process of its own: forks, and a ban on system calls. Status 77 means skipped.
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "whyslow_lwp.h"

static lwp_record records[4096];

static void skip(const char *reason) {
    printf("%s", reason);
    exit(77);
}

static size_t drain(lwp_reader *reader) { return lwp_drain(reader, records, 4096); }

static lwp_reader *enable_timer(void) {
    lwp_settings settings = {.intervals[LWP_SOURCE_TIMER] = 100000};
    lwp_reader *reader = lwp_enable(&settings);
    if (!reader) skip(lwp_error());
    return reader;
}

static void await_ticks(lwp_reader *reader, lwp_recent *recent) {
    for (int ticks = 0; ticks < 20;) {
        for (volatile int lap = 0; lap < 100000; lap++) {}
        for (size_t nth = 0, count = drain(reader); nth < count; nth++) {
            ticks += records[nth].kind == LWP_KIND_TIMER;
            if (recent) lwp_recent_add(recent, &records[nth]);
        }
    }
}

static void *write_and_end(void *unused) {
    (void)unused;
    lwp_reader *reader = lwp_enable(&(lwp_settings){.values = 2, .capacity = 8, .wake_at = 8});
    lwp_span span = lwp_span_begin("span");
    for (int nth = 0; nth < 8; nth++) lwp_value(5, nth < 6 ? 70 : 80);
    lwp_span_end(span);
    lwp_frame("frame");
    for (int nth = 0; nth < 5; nth++) lwp_insert(6, nth);
    return reader;
}

static void api(void) {
    lwp_reader *reader = lwp_enable(&(lwp_settings){.capacity = 4, .wake_at = 5});
    assert(!reader && strstr(lwp_error(), "cannot wake"));
    pthread_t thread;
    pthread_create(&thread, NULL, write_and_end, NULL);
    pthread_join(thread, (void **)&reader);
    bool is_due = lwp_wait(reader, 0);
    size_t first = lwp_drain(reader, records, 3), rest = lwp_drain(reader, records + 3, 100);
    assert(is_due && first == 3 && rest == 5 && lwp_is_closed(reader) && lwp_missed(reader) == 3);
    assert(records[4].kind == LWP_KIND_SPAN && !strcmp((const char *)records[4].address, "span"));
    assert(records[5].kind == LWP_KIND_FRAME && records[7].id == 6 && records[7].value == 1);

    lwp_recent *recent = lwp_recent_new(100);
    for (int nth = 0; nth < 8; nth++) lwp_recent_add(recent, &records[nth]);
    lwp_common common[4];
    size_t count = lwp_commonest(recent, 5, common, 4);
    assert(count == 2 && common[0].value == 70 && common[0].share == 0.75);
    lwp_reader_free(reader);
    if (lwp_is_available(LWP_SOURCE_TIMER)) {
        lwp_register_code("waiting", (uint64_t)await_ticks, 1024);
        await_ticks(reader = enable_timer(), recent);
        lwp_hot hot;
        count = lwp_hottest(recent, LWP_KIND_TIMER, &hot, 1);
        assert(count == 1 && !strcmp(hot.name, "waiting") && hot.share > 0.5);
        lwp_counter *counter = lwp_counter_open(LWP_SOURCE_TIMER);
        uint64_t nanos = 0;
        await_ticks(reader, NULL);
        bool is_read = lwp_counter_read(counter, &nanos);
        assert(is_read && nanos > 100000);
        lwp_counter_free(counter);
        lwp_reader_free(reader);
    }
    lwp_recent_free(recent);
}

static void *keep_registering(void *unused) {
    for (uint64_t nth = 0;; nth++) {
        lwp_register_code("code", 4096 + nth % 100, 1);
        if (nth % 100 == 0) usleep(50);
    }
    return unused;
}

static void await_success(pid_t child) {
    int status;
    waitpid(child, &status, 0);
    if (WIFEXITED(status) && WEXITSTATUS(status) == 77) exit(77);
    assert(status == 0);
}

static void forks(void) {
    lwp_reader *reader = enable_timer();
    pthread_t thread;
    pthread_create(&thread, NULL, keep_registering, NULL);
    for (int nth = 0; nth < 30; nth++) {
        lwp_insert(1, 1);
        pid_t child = fork();
        if (child == 0) {
            lwp_insert(1, 2);
            lwp_register_code("child", 4096, 1);
            size_t inherited = drain(reader);
            assert(inherited == 0 && lwp_is_closed(reader));
            lwp_disable();
            lwp_reader_free(reader);
            await_ticks(enable_timer(), NULL);
            _exit(0);
        }
        await_success(child);
        await_ticks(reader, NULL);
    }
}

// From here on, any system call but the last kills the process.
static void forbid_calls(void) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    struct sock_fprog program = {4, steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
        skip("seccomp is not allowed");
}

static void calls(void) {
    pid_t child = fork();
    if (child == 0) {
        struct timespec now;
        forbid_calls();
        _exit(clock_gettime(CLOCK_MONOTONIC, &now));
    }
    int status;
    waitpid(child, &status, 0);
    if (status != 0) skip("reading the clock is a system call here, or seccomp is not allowed");
    lwp_reader *reader = enable_timer();
    lwp_frame("first");
    forbid_calls();
    lwp_insert(1, 1);
    lwp_span_end(lwp_span_begin("span"));
    await_ticks(reader, NULL);
    _exit(0);
}

int main(int count, char **words) {
    alarm(120);
    assert(count == 2);
    (!strcmp(words[1], "api") ? api : !strcmp(words[1], "fork") ? forks : calls)();
}
