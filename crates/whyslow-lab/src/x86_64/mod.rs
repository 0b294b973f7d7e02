//! Loops whose exact instructions matter, so that no compiler may choose them.
#![allow(unsafe_code)]

use std::arch::asm;
use std::time::{Duration, Instant};

/// The length of a core cycle just now, from a chain of additions that take one cycle each.
///
/// The time-stamp counter cannot tell: it ticks at a fixed rate, while the core's clock moves by 10% and more.
pub fn cycle_ns() -> Option<f64> {
    const UNROLLED: u32 = 200;
    /// About 30 µs: long beside reading the clock, and short beside the time between interrupts.
    const ROUNDS: u32 = 500;
    let reading = Instant::now().elapsed().min(Instant::now().elapsed());
    let start = Instant::now();
    // SAFETY: only the declared registers and the flags change.
    unsafe {
        // The addend is a register, because some cores add small constants while renaming, in no time.
        asm!(
            ".p2align 6", "2:", ".rept {unrolled}", "add {sum}, {addend}", ".endr", "dec {rounds:e}", "jnz 2b", "lfence",
            unrolled = const UNROLLED, sum = inout(reg) 1u64 => _, addend = in(reg) 0x5555_5555_5555u64,
            rounds = inout(reg) ROUNDS => _, options(nostack),
        );
    }
    let nanos = start.elapsed().saturating_sub(reading).as_nanos();
    (nanos > 0).then(|| nanos as f64 / f64::from(UNROLLED * ROUNDS))
}

/// The time of one conditional branch for each bit of `words`.
pub fn branch_on_bits(words: &[u64]) -> Option<Duration> {
    let start = Instant::now();
    for &word in words {
        // SAFETY: only the declared registers and the flags change.
        unsafe {
            asm!(
                ".rept 64", "shr {word}, 1", "jc 2f", "nop", "2:", ".p2align 4", ".endr",
                word = inout(reg) word => _, options(nostack),
            );
        }
    }
    Some(start.elapsed())
}

/// Runs `rounds` of 100 instructions: 98 additions that each wait for the last, a decrement and a branch.
pub fn add_in_chain(rounds: u64) -> Option<()> {
    // SAFETY: only the declared registers and the flags change.
    unsafe {
        asm!(
            ".p2align 6", "2:", ".rept 98", "add {sum}, {addend}", ".endr", "dec {rounds}", "jnz 2b",
            sum = inout(reg) 1u64 => _, addend = in(reg) 0x5555_5555_5555u64, rounds = inout(reg) rounds.max(1) => _,
            options(nostack),
        );
    }
    Some(())
}

/// Puts the lines of `words` out of every cache.
pub fn flush<'a>(words: impl Iterator<Item = &'a usize>) -> Option<()> {
    for word in words {
        // SAFETY: the address is that of a live value, which flushing does not change.
        unsafe { asm!("clflush [{}]", in(reg) word, options(nostack, preserves_flags)) };
    }
    // SAFETY: it only waits for the flushes.
    unsafe { asm!("mfence", options(nostack, preserves_flags)) };
    Some(())
}

/// Loads every whole 256 bytes of `words`, into vectors of 32 bytes where there are such.
pub fn read_all(words: &[usize]) {
    let blocks = size_of_val(words) / 256;
    if blocks == 0 {
        return;
    }
    macro_rules! sweep {
        ($load:literal, $offsets:literal, $last:literal) => {
            asm!(
                ".p2align 6", "2:", concat!(".irp offset,", $offsets), $load, ".endr", "add rsi, 256", "dec rcx", "jnz 2b", $last,
                inout("rsi") words.as_ptr() => _, inout("rcx") blocks => _, clobber_abi("C"), options(nostack, readonly),
            )
        };
    }
    // SAFETY: the loads stay within `blocks` × 256 bytes of the slice, every vector register is declared as
    // overwritten, and AVX is used only where the CPU has it.
    unsafe {
        if is_x86_feature_detected!("avx") {
            sweep!("vmovups ymm0, [rsi + \\offset]", "0,32,64,96,128,160,192,224", "vzeroupper");
        } else {
            sweep!("movups xmm0, [rsi + \\offset]", "0,16,32,48,64,80,96,112,128,144,160,176,192,208,224,240", "");
        }
    }
}
