//! The instruction sets whose stacks can be unwound. Each can be on any host.

use object::{Architecture, Object};

use crate::{aarch64, x86_64};

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InstructionSet {
    /// x86-64.
    X86_64,
    /// 64-bit Arm, little-endian.
    AArch64,
}

impl InstructionSet {
    /// That of the processes on this machine.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::AArch64 } else { Self::X86_64 };

    /// The one that `uname -m` gives this name.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "x86_64" => Some(Self::X86_64),
            "aarch64" | "arm64" => Some(Self::AArch64),
            _ => None,
        }
    }

    pub(crate) fn of(elf: &object::File<'_>) -> Option<Self> {
        match elf.architecture() {
            Architecture::X86_64 => Some(Self::X86_64),
            Architecture::Aarch64 if elf.is_little_endian() => Some(Self::AArch64),
            _ => None,
        }
    }

    /// The number of the stack pointer.
    pub(crate) const fn sp(self) -> u16 {
        match self {
            Self::X86_64 => x86_64::SP,
            Self::AArch64 => aarch64::SP,
        }
    }

    /// The number of the program counter, which is the last register.
    pub(crate) const fn pc(self) -> u16 {
        match self {
            Self::X86_64 => x86_64::PC,
            Self::AArch64 => aarch64::PC,
        }
    }

    /// The `sample_regs_user` mask that unwinding needs.
    pub const fn perf_registers(self) -> u64 {
        match self {
            Self::X86_64 => x86_64::PERF_REGISTERS,
            Self::AArch64 => aarch64::PERF_REGISTERS,
        }
    }

    /// Those of [`Self::perf_registers`], from a sample that was taken with another mask. None if it lacks any.
    pub fn select_from_perf(self, sampled: &[u64], mask: u64) -> Vec<u64> {
        let wanted = self.perf_registers();
        let bits = (0..64).filter(|bit| mask >> bit & 1 == 1 && mask & wanted == wanted);
        bits.zip(sampled).filter(|(bit, _)| wanted >> bit & 1 == 1).map(|(_, &value)| value).collect()
    }
}
