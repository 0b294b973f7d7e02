/* Writes its registers and stack to stdout at the first run of every instruction of some AArch64 functions.
 *
 * Each instruction starts out replaced by a breakpoint, which its handler takes away. The functions run on a stack of the
 * program's own, and no signal comes from outside, so every run captures the same places. Link it statically.
 *
 * A capture is 64-bit words: x0 to x30, sp, pc, the address that handlers return to, and the stack's size. The stack
 * follows. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline, used))
#else
#define APART __attribute__((noipa, used))
#endif
#define STEPPED APART __attribute__((section("stepped")))
#define BREAKPOINT 0xd4200000u
#define HAS_RESTORER 0x04000000
#define MOST_STEPS 1024

extern uint32_t __start_stepped[], __stop_stepped[];
void on_own_stack(char *top);
void own_restorer(void);
void tableless(void);
void tableless_leaf(void);

static _Alignas(16) char stack[1 << 17], trap_stack[1 << 17];
static struct {
    uint32_t *place, instruction;
} steps[MOST_STEPS];
static int step_count;
static volatile long sink;
static const char *volatile text = "text";

__asm__(".pushsection stepped, \"ax\"\n"
        ".macro function name\n .p2align 2\n .globl \\name\n .type \\name, %function\n \\name:\n .endm\n"
        "function tableless\n"
        "  stp x29, x30, [sp, #-48]!\n mov x29, sp\n bl below_tableless\n ldp x29, x30, [sp], #48\n ret\n"
        ".size tableless, . - tableless\n"
        "function tableless_leaf\n"
        "  nop\n ret\n"
        ".size tableless_leaf, . - tableless_leaf\n"
        "function own_restorer_padding\n"
        "  nop\n"
        "function own_restorer\n"
        "  mov x8, #139\n svc #0\n"
        ".size own_restorer, . - own_restorer\n"
        ".size own_restorer_padding, 4\n"
        ".popsection\n"
        ".pushsection .text\n"
        "function on_own_stack\n"
        "  .cfi_startproc\n .cfi_undefined x30\n"
        "  mov sp, x0\n mov x29, #0\n bl outer\n mov x0, #0\n mov x8, #94\n svc #0\n"
        "  .cfi_endproc\n"
        ".size on_own_stack, . - on_own_stack\n"
        ".popsection");

STEPPED static void leaf(void) { sink++; }

STEPPED static void leaf_with_frame(void) {
    volatile long local[40];
    local[sink & 31] = 1;
    sink += local[sink & 31];
}

STEPPED static void middle(void) {
    leaf();
    leaf_with_frame();
    sink++;
}

STEPPED static void below_sized(volatile char *bytes) { bytes[0] = 1; }

/* Its frame is measured from the frame pointer. */
STEPPED static void sized(size_t count) {
    volatile char bytes[count];
    below_sized(bytes);
    sink += bytes[0];
}

STEPPED static void after_tail_call(void) { sink++; }

STEPPED static void tail_calls(void) { after_tail_call(); }

STEPPED static void uses_stub(void) {
    sink += (long)strlen(text);
    tail_calls();
    sink++;
}

STEPPED static void below_tableless(void) { sink++; }

STEPPED static void in_handler(void) { sink++; }

STEPPED static void handler(int signal, siginfo_t *information, void *context) {
    (void)signal, (void)information;
    in_handler();
    ((ucontext_t *)context)->uc_mcontext.pc += 4;
}

/* A leaf, so that the way on from the signal frame is in the link register that it saved. */
STEPPED static void faults(void) { __asm__ volatile(".inst 0"); }

STEPPED static void signalled(void) {
    faults();
    sink++;
}

APART static void handle_faults(void (*restorer)(void)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | (restorer ? HAS_RESTORER : 0)};
    action.sa_restorer = restorer;
    if (sigaction(SIGILL, &action, NULL)) _exit(2);
}

static void plant(uint32_t *place) {
    if (step_count == MOST_STEPS) _exit(3);
    steps[step_count].place = place;
    steps[step_count++].instruction = *place;
    *place = BREAKPOINT;
    __builtin___clear_cache((char *)place, (char *)(place + 1));
}

APART static void replant(void) {
    for (int i = 0; i < step_count; i++) {
        *steps[i].place = BREAKPOINT;
        __builtin___clear_cache((char *)steps[i].place, (char *)(steps[i].place + 1));
    }
}

STEPPED static void outer(void) {
    middle();
    sized(100);
    uses_stub();
    tableless();
    tableless_leaf();
    signalled();
    handle_faults(own_restorer);
    replant();
    signalled();
    sink++;
}

static void put(const void *bytes, size_t count) {
    for (const char *rest = bytes; count;) {
        ssize_t done = write(1, rest, count);
        if (done <= 0) _exit(4);
        rest += done, count -= (size_t)done;
    }
}

static void capture(int signal, siginfo_t *information, void *context) {
    (void)signal, (void)information;
    const mcontext_t *saved = &((ucontext_t *)context)->uc_mcontext;
    uint64_t bytes = (uintptr_t)stack + sizeof stack - saved->sp;
    uint64_t rest[] = {saved->sp, saved->pc, (uintptr_t)__builtin_return_address(0), bytes};
    if (bytes > sizeof stack) _exit(5);
    put(saved->regs, sizeof saved->regs);
    put(rest, sizeof rest);
    put(stack + (sizeof stack - bytes), bytes);
    for (int i = 0; i < step_count; i++) {
        if ((uintptr_t)steps[i].place != saved->pc) continue;
        *steps[i].place = steps[i].instruction;
        __builtin___clear_cache((char *)steps[i].place, (char *)(steps[i].place + 1));
        return;
    }
    _exit(6);
}

static void allow_writing(const uint32_t *start, size_t count) {
    uintptr_t first = (uintptr_t)start & -(uintptr_t)getpagesize(), end = (uintptr_t)(start + count);
    if (mprotect((void *)first, end - first, PROT_READ | PROT_WRITE | PROT_EXEC)) _exit(7);
}

/* The stub that the first call of `uses_stub` leads to: a static program chooses its `strlen` as it starts. */
static uint32_t *stub(void) {
    uint32_t *call = (uint32_t *)(uintptr_t)uses_stub;
    while (*call >> 26 != 0x25) call++;
    return call + ((int32_t)(*call & 0x1ffffff) - (int32_t)(*call & 0x2000000));
}

int main(void) {
    stack_t alternate = {.ss_sp = trap_stack, .ss_size = sizeof trap_stack};
    struct sigaction action = {.sa_sigaction = capture, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigset_t none;
    sigemptyset(&none);
    if (sigprocmask(SIG_SETMASK, &none, NULL) || sigaltstack(&alternate, NULL) || sigaction(SIGTRAP, &action, NULL)) return 2;
    handle_faults(NULL);

    uint32_t *jump = stub();
    size_t count = ((uintptr_t)__stop_stepped - (uintptr_t)__start_stepped) / 4;
    allow_writing(jump, 4);
    allow_writing(__start_stepped, count);
    for (size_t i = 0; i < 4; i++) plant(jump + i);
    for (size_t i = 0; i < count; i++) plant(__start_stepped + i);
    on_own_stack(stack + sizeof stack);
    return 8;
}
