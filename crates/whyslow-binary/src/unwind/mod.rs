//! Walks a copy of a thread's stack, one frame at a time.
//!
//! Each step follows the call frame information of the module that the frame is in. Where there is none the step is a
//! guess, and the stack says so.

mod cfi;
mod guess;
mod memory;
mod rule;
mod table;

pub(crate) use cfi::Cfi;
pub use memory::{Registers, StackCopy};
pub(crate) use rule::{Cfa, Restore, Rule};
pub use table::UnwindTable;
pub(crate) use table::stub_sections;
use whyslow_profile::StackEnd;

use crate::arch;
use rule::Missing;
use table::Method;

/// The code that an address of the target lies in.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In a file, at this address of the file's own.
    File(&'a UnwindTable, u64),
    /// In executable memory that no readable file describes.
    Opaque,
}

/// The executable mappings of the target, at the time of the sample.
pub trait Mappings {
    /// What is at `address`, or `None` if it is not code.
    fn place(&self, address: u64) -> Option<Place<'_>>;
}

/// A position in a stack.
pub struct Cursor<'a> {
    registers: Registers,
    memory: &'a [StackCopy],
    /// Whether the program counter is a return address, and not the point of an interruption.
    returning: bool,
    guessed: bool,
}

impl<'a> Cursor<'a> {
    /// The innermost frame of a thread that had these registers and this stack memory.
    pub fn new(registers: Registers, memory: &'a [StackCopy]) -> Self {
        Self { registers, memory, returning: false, guessed: false }
    }

    /// An address inside the instruction that this frame is at. A return address follows its call, and may be the
    /// first byte of another function.
    pub fn address(&self) -> u64 {
        self.registers.pc().wrapping_sub(u64::from(self.returning))
    }

    /// Moves from the frame at `place` to its caller, or says how the stack ended.
    pub fn step(&mut self, place: Place<'_>, mappings: &impl Mappings) -> Result<(), StackEnd> {
        let Place::File(table, address) = place else { return self.guess(place, mappings) };
        match &*table.method(address, self.returning) {
            Method::Outermost => Err(self.reached_root()),
            Method::Unknown => self.guess(place, mappings),
            Method::SignalReturn => {
                let interrupted = arch::interrupted_registers(&self.registers, self.memory).ok_or(StackEnd::Cut)?;
                self.enter(interrupted, false)
            }
            Method::Rule(rule) => {
                let mut caller = rule.apply(&self.registers, self.memory);
                if caller == Err(Missing::Register(arch::FP)) {
                    let found = guess::frame_pointer(table, address, &self.registers, self.memory, mappings);
                    let (pointer, certain) = found.ok_or(StackEnd::Cut)?;
                    self.guessed |= !certain;
                    self.registers.set(arch::FP, pointer);
                    caller = rule.apply(&self.registers, self.memory);
                }
                self.enter(caller.map_err(|_| StackEnd::Cut)?, !rule.is_signal_frame)
            }
        }
    }

    fn reached_root(&self) -> StackEnd {
        if self.guessed { StackEnd::Guessed } else { StackEnd::Complete }
    }

    fn guess(&mut self, place: Place<'_>, mappings: &impl Mappings) -> Result<(), StackEnd> {
        self.guessed = true;
        let caller = guess::caller(place, &self.registers, self.memory, mappings);
        self.enter(caller.ok_or(StackEnd::Cut)?, true)
    }

    fn enter(&mut self, caller: Registers, returning: bool) -> Result<(), StackEnd> {
        if caller.pc() == 0 {
            // Some thread libraries end a stack this way, but so does a table that is wrong.
            return Err(StackEnd::Guessed);
        }
        // Callers lie higher, which also rules out loops. Only a signal frame leads to another stack, and only a frame
        // that keeps its return address in a register, as `vfork` does, has no size.
        let stalled = caller.sp() == self.registers.sp() && self.returning;
        if returning && (caller.sp() < self.registers.sp() || stalled) {
            return Err(StackEnd::Cut);
        }
        (self.registers, self.returning) = (caller, returning);
        Ok(())
    }
}
