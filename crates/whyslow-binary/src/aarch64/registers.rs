//! Register numbers. DWARF, perf, ptrace and signal frames all count x0 to x30, then sp, then pc.

use crate::InstructionSet;
use crate::unwind::Registers;

/// How many registers the unwinder tracks.
pub const REGISTERS: usize = 33;
/// The frame pointer, x29. It points at a frame record: the caller's frame pointer, then the return address.
pub const FP: u16 = 29;
/// The link register, x30, in which a call leaves its return address.
pub const LR: u16 = 30;
/// The stack pointer.
pub const SP: u16 = 31;
/// The program counter.
pub const PC: u16 = 32;
/// Those that a call leaves as they were.
pub const PRESERVED: &[u16] = &[19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP];

/// The `sample_regs_user` mask: all of them.
pub const PERF_REGISTERS: u64 = (1 << REGISTERS) - 1;

/// All of a thread's registers.
pub fn from_values(values: [u64; REGISTERS]) -> Registers {
    Registers::all(InstructionSet::AArch64, &values)
}

/// Registers from a sample that was taken with [`PERF_REGISTERS`].
pub fn from_perf(sampled: &[u64]) -> Option<Registers> {
    sampled.try_into().ok().map(from_values)
}

/// What a signed address may stand for, widest first. The signature fills the bits that the kernel does not use for
/// addresses, and a recording does not say how many it uses.
pub(crate) fn unsigned_candidates(signed: u64) -> [u64; 6] {
    [52, 48, 47, 42, 39, 36].map(|bits| signed & ((1 << bits) - 1))
}
