//! What a sample holds of a thread: its registers and some of its stack.

use crate::{InstructionSet, aarch64, x86_64};

/// The most that any instruction set has.
const REGISTERS: usize = aarch64::REGISTERS;

/// A thread's registers by DWARF number. Any but the program counter and the stack pointer may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registers {
    values: [u64; REGISTERS],
    known: u64,
    set: InstructionSet,
}

impl Registers {
    /// Only the two that are always known, of a thread on this machine.
    pub fn new(pc: u64, sp: u64) -> Self {
        Self::of(InstructionSet::HOST, pc, sp)
    }

    /// The same for any instruction set.
    pub fn of(set: InstructionSet, pc: u64, sp: u64) -> Self {
        let mut registers = Self { values: [0; REGISTERS], known: 0, set };
        registers.set(set.pc(), pc);
        registers.set(set.sp(), sp);
        registers
    }

    pub(crate) fn all(set: InstructionSet, values: &[u64]) -> Self {
        let mut registers = Self { values: [0; REGISTERS], known: (1 << values.len()) - 1, set };
        registers.values[..values.len()].copy_from_slice(values);
        registers
    }

    /// All of those of x86-64.
    pub fn from_values(values: [u64; x86_64::REGISTERS]) -> Self {
        Self::all(InstructionSet::X86_64, &values)
    }

    /// Those of a sample that was taken with [`InstructionSet::perf_registers`]. Their number tells whose they are.
    pub fn from_perf(sampled: &[u64]) -> Option<Self> {
        x86_64::from_perf(sampled).or_else(|| aarch64::from_perf(sampled))
    }

    /// Whose numbers they go by.
    pub fn instruction_set(&self) -> InstructionSet {
        self.set
    }

    /// The program counter.
    pub fn pc(&self) -> u64 {
        self.values[usize::from(self.set.pc())]
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.values[usize::from(self.set.sp())]
    }

    /// A register, if it is known.
    pub fn get(&self, register: u16) -> Option<u64> {
        self.values.get(usize::from(register)).filter(|_| self.known >> register & 1 == 1).copied()
    }

    /// Gives a register a value.
    pub fn set(&mut self, register: u16, value: u64) {
        self.values[usize::from(register)] = value;
        self.known |= 1 << register;
    }

    pub(crate) fn forget(&mut self, register: u16) {
        self.known &= !(1 << register);
    }
}

/// A copy of some of a thread's stack. It never reaches the disk.
#[derive(Clone, Debug, Default)]
pub struct StackCopy {
    /// The address of the first byte.
    pub start: u64,
    /// The bytes.
    pub bytes: Vec<u8>,
}

impl StackCopy {
    /// The word at `address`, if one of the `copies` has it.
    pub fn word(copies: &[Self], address: u64) -> Option<u64> {
        copies.iter().find_map(|copy| {
            let bytes = copy.bytes.get(address.checked_sub(copy.start)? as usize..)?;
            bytes.first_chunk().copied().map(u64::from_le_bytes)
        })
    }
}
