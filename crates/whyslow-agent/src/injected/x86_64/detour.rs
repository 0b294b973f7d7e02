//! The machine code that a traced call passes through.
//!
//! A patched function jumps to its trampoline, which calls the entry probe and then jumps where that says: to a stub,
//! which calls the function's displaced first instructions. The function thus returns to the stub, with its arguments on
//! the stack just where they were, and calls and returns stay paired for the CPU's predictor.
//!
//! Each return address has its own stub. So where a call returns to never depends on a record of open calls, and
//! `longjmp`, coroutines and `fork` cannot upset it. The stubs' unwind table leads there too, for exceptions.
//!
//! A compiler may rely on a function that it knows leaving any register alone, so the probes change none.

use core::arch::{asm, global_asm};
use core::mem::MaybeUninit;

use super::super::trace::{probes, stubs};
use crate::calls::{STUB_BYTES, STUBS};

/// From the entry probe's return address in a trampoline to the function's number, and to its first instructions.
pub const NUMBER_OFFSET: usize = 9;
pub const BODY_OFFSET: usize = 13;

unsafe extern "C" {
    pub safe fn whyslow_enter();
    pub safe fn whyslow_without_stub();
    pub safe fn whyslow_stubs();
    /// An empty function that is traced as number 0.
    pub safe fn whyslow_idle();
}

global_asm!(
    // Calls `handler` with the address of the last word that was on the stack.
    ".macro whyslow_preserving handler",
    ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp",
    "push \\register",
    ".cfi_adjust_cfa_offset 8",
    ".endr",
    ".cfi_rel_offset rbp, 0",
    "mov rbp, rsp",
    ".cfi_def_cfa_register rbp",
    "and rsp, -16",
    "lea rdi, [rbp + 80]",
    "call \\handler",
    "mov rsp, rbp",
    ".cfi_def_cfa_register rsp",
    ".irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
    "pop \\register",
    ".cfi_adjust_cfa_offset -8",
    ".cfi_restore rbp",
    ".endr",
    ".endm",
    ".pushsection .text",
    ".irp name, whyslow_enter, whyslow_without_stub, whyslow_stubs, whyslow_idle",
    ".globl \\name",
    ".hidden \\name",
    ".endr",
    //
    // It leaves two words below the stack, where signals do not reach: the next place to go, and the body.
    ".balign 16",
    "whyslow_enter:",
    ".cfi_startproc",
    ".cfi_def_cfa_offset 16",
    "sub rsp, 16",
    ".cfi_adjust_cfa_offset 16",
    "whyslow_preserving {enter}",
    "add rsp, 16",
    ".cfi_adjust_cfa_offset -16",
    "ret",
    ".cfi_endproc",
    //
    // The stub's address is still just below the stack. The handler puts the real return address in its place.
    ".balign 16",
    "whyslow_leave:",
    ".cfi_startproc",
    ".cfi_def_cfa_offset 0",
    "sub rsp, 8",
    ".cfi_def_cfa_offset 8",
    "whyslow_preserving {leave}",
    "ret",
    ".cfi_endproc",
    //
    "whyslow_without_stub:",
    "sub rsp, 8",
    "jmp [rsp - 16]",
    //
    // The same as a patched function and its trampoline.
    ".balign 16",
    "whyslow_idle:",
    "jmp 3f",
    "2: ret",
    "3: nop",
    "call whyslow_enter",
    "lea rsp, [rsp + 8]",
    "jmp [rsp - 32]",
    ".long 0",
    "jmp 2b",
    //
    // A stub has no frame, and libgcc tells frames apart by their stack pointers unless one is a signal's. As a signal
    // frame, it must give an address inside the call: pc = *(field + *field) - 1, where field = (pc & -16) + 12.
    ".balign {stub_bytes}",
    "whyslow_stubs:",
    ".cfi_startproc",
    ".cfi_signal_frame",
    ".cfi_def_cfa_offset 0",
    ".cfi_escape 0x16, 16, 14, 0x80, 0, 0x09, 0xf0, 0x1a, 0x23, 12, 0x12, 0x94, 4, 0x22, 0x06, 0x31, 0x1c",
    ".set whyslow_stub, 0",
    ".rept {stubs}",
    "call [rsp - 24]",
    ".byte 0xe9",
    ".long whyslow_leave - . - 4",
    ".byte 0xcc, 0xcc, 0xcc",
    ".long {returns} + 8 * whyslow_stub - .",
    ".set whyslow_stub, whyslow_stub + 1",
    ".endr",
    ".cfi_endproc",
    ".popsection",
    enter = sym probes::enter,
    leave = sym probes::leave,
    returns = sym stubs::RETURNS,
    stubs = const STUBS,
    stub_bytes = const STUB_BYTES,
);

#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: it only reads the time-stamp counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Runs code that the compiler may have given vector instructions, which the probes' own code has none of.
///
/// Those can only be SSE, which leaves the upper parts of wider registers alone.
#[inline(always)]
pub fn saving_vectors<T>(work: impl FnOnce() -> T) -> T {
    #[repr(align(16))]
    struct Area(#[allow(dead_code, reason = "the CPU uses it")] [u8; 512]);
    #[inline(never)]
    #[cold]
    fn apart<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    let mut area = MaybeUninit::<Area>::uninit();
    // SAFETY: the area has the size and alignment that the instruction needs.
    unsafe { asm!("fxsave64 [{}]", in(reg) area.as_mut_ptr(), options(nostack)) };
    let result = apart(work);
    // SAFETY: it was filled just above, and no value of ours is in a vector register across a call.
    unsafe { asm!("fxrstor64 [{}]", in(reg) area.as_ptr(), options(nostack)) };
    result
}

/// Replaces the five bytes at `function` with a jump, at one stroke if they lie in one cache line.
///
/// # Safety
/// Eight bytes there must be writable, and `trampoline` must do what the replaced instructions did.
pub unsafe fn write_jump(function: usize, trampoline: usize) -> Option<()> {
    let distance = i32::try_from(trampoline.wrapping_sub(function + 5) as isize).ok()?;
    // SAFETY: the caller vouches for the bytes. The last three are written back as they were.
    unsafe {
        let word = (function as *const u64).read_unaligned() >> 40 << 40 | u64::from(distance as u32) << 8 | 0xe9;
        asm!("mov [{}], {}", in(reg) function, in(reg) word, options(nostack));
    }
    Some(())
}
