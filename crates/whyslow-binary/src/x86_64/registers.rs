//! Register numbers. DWARF counts rax, rdx, rcx, rbx, rsi, rdi, rbp, rsp, r8 to r15, then rip.

use crate::InstructionSet;
use crate::unwind::Registers;

/// How many registers the unwinder tracks.
pub const REGISTERS: usize = 17;
/// The frame pointer, rbp.
pub const FP: u16 = 6;
/// The stack pointer, rsp.
pub const SP: u16 = 7;
/// The program counter, rip, which is also the column of the return address.
pub const PC: u16 = 16;
/// Those that a call leaves as they were.
pub const PRESERVED: &[u16] = &[3, FP, 12, 13, 14, 15];
const RCX: u16 = 2;
const R11: u16 = 11;

/// The `sample_regs_user` mask: rax, rbx, rcx, rdx, rsi, rdi, rbp, rsp, rip, and r8 to r15.
pub const PERF_REGISTERS: u64 = 0xff01ff;

/// Registers from a sample that was taken with [`PERF_REGISTERS`].
pub fn from_perf(sampled: &[u64]) -> Option<Registers> {
    const POSITIONS: [usize; REGISTERS] = [0, 3, 2, 1, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16, 8];
    (sampled.len() == REGISTERS).then(|| Registers::from_values(POSITIONS.map(|position| sampled[position])))
}

/// The instruction `syscall`.
pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05];

/// Whether the thread seems to have run nothing since a system call, which leaves the address after it in rcx and the
/// flags in r11. A jump through rcx can look the same.
pub fn is_back_from_system_call(registers: &Registers) -> bool {
    // Two flags are always set, and these can vary.
    let is_flags = |value: u64| value & !0x24_4dd5 == 0x202;
    registers.instruction_set() == InstructionSet::X86_64
        && registers.get(RCX) == Some(registers.pc())
        && registers.get(R11).is_some_and(is_flags)
}
