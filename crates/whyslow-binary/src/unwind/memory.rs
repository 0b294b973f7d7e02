//! What a sample holds of a thread: its registers and some of its stack.

use crate::arch;

/// A thread's registers by DWARF number. Any but the program counter and the stack pointer may be unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Registers {
    values: [u64; arch::REGISTERS],
    known: u64,
}

impl Registers {
    /// Only the two that are always known.
    pub fn new(pc: u64, sp: u64) -> Self {
        let mut registers = Self { values: [0; arch::REGISTERS], known: 0 };
        registers.set(arch::PC, pc);
        registers.set(arch::SP, sp);
        registers
    }

    /// All of them.
    pub fn from_values(values: [u64; arch::REGISTERS]) -> Self {
        Self { values, known: (1 << arch::REGISTERS) - 1 }
    }

    /// The program counter.
    pub fn pc(&self) -> u64 {
        self.values[usize::from(arch::PC)]
    }

    /// The stack pointer.
    pub fn sp(&self) -> u64 {
        self.values[usize::from(arch::SP)]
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
