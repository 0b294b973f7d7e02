//! System calls, thread-local storage and registers on x86-64.

pub mod detour;

use core::arch::{asm, global_asm};

use super::thread::Thread;

pub const OPENAT: usize = 257;
pub const CLOSE: usize = 3;
pub const LSEEK: usize = 8;
pub const MMAP: usize = 9;
pub const MPROTECT: usize = 10;
pub const MUNMAP: usize = 11;
pub const SIGPROCMASK: usize = 14;
pub const MREMAP: usize = 25;
pub const MADVISE: usize = 28;
pub const GETPID: usize = 39;
pub const KILL: usize = 62;
pub const GETRLIMIT: usize = 97;
pub const GETPPID: usize = 110;
pub const GETTID: usize = 186;
pub const FUTEX: usize = 202;
pub const READ: usize = 0;
pub const SOCKET: usize = 41;
pub const CONNECT: usize = 42;
pub const SENDMSG: usize = 46;
pub const SETSOCKOPT: usize = 54;
pub const FCNTL: usize = 72;
pub const DUP3: usize = 292;

/// DWARF's numbers.
pub const FP: u64 = 6;
pub const SP: u64 = 7;
pub const RETURN_ADDRESS: u64 = 16;

/// Unlike the C library's wrappers, this is no cancellation point and does not set `errno`. Errors are negative.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn system_call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the kernel changes only these registers.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e,
            in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result
}

// Initial-exec storage: reaching any other kind can allocate.
global_asm!(
    ".pushsection .tbss, \"awT\", @nobits",
    ".globl whyslow_thread",
    ".hidden whyslow_thread",
    ".balign 16",
    "whyslow_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
);

#[inline(always)]
pub fn this_thread() -> &'static Thread {
    let address: *const Thread;
    // SAFETY: this is the address of the calling thread's storage above, which outlives every call on that thread. Zeroes
    // are a valid `Thread`, and it is not `Sync`, so the reference stays on the thread.
    unsafe {
        asm!("mov {0}, fs:0", "add {0}, [rip + whyslow_thread@GOTTPOFF]", out(reg) address, options(nostack, pure, readonly));
        &*address
    }
}

/// The program counter, stack pointer and frame pointer, at one point of the calling function.
#[inline(always)]
pub fn position() -> (usize, usize, usize) {
    let (pc, sp, fp);
    // SAFETY: it only reads registers, and rbp before any output is written.
    unsafe {
        asm!("mov rdx, rbp", "mov rcx, rsp", "lea rax, [rip]", out("rax") pc, out("rcx") sp, out("rdx") fp, options(nostack))
    };
    (pc, sp, fp)
}
