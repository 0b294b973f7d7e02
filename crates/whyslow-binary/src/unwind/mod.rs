//! Walks a copy of a thread's stack, one frame at a time.
//!
//! Each step follows the call frame information of the module that the frame is in. Where there is none the step is a
//! guess, and the stack says so.

mod aarch64;
mod cfi;
mod code;
mod guess;
mod memory;
mod rule;
mod table;

use std::rc::Rc;

pub(crate) use cfi::Cfi;
pub(crate) use code::{Call, FrameSize};
pub use memory::{Registers, StackCopy};
pub(crate) use rule::{Cfa, Restore, Rule};
pub(crate) use table::stub_sections;
pub use table::{Exit, UnwindTable};
use whyslow_profile::StackEnd;

use crate::{InstructionSet, arch};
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

    /// Whether the frame is in a call, and was not interrupted. The same address is left differently in the two cases.
    pub fn is_in_call(&self) -> bool {
        self.returning
    }

    /// Says that the frame's caller is really at `return_address`: the one that was found stands in for that.
    pub fn return_to(&mut self, return_address: u64) {
        self.registers.set(self.registers.instruction_set().pc(), return_address);
    }

    /// What is known of the frame's registers.
    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    /// The word of the stack at `address`, if it was copied.
    pub fn word(&self, address: u64) -> Option<u64> {
        StackCopy::word(self.memory, address)
    }

    /// Moves to a caller that a runtime has found.
    pub fn step_to(&mut self, caller: Registers, is_guess: bool) -> Result<(), StackEnd> {
        self.guessed |= is_guess;
        self.enter(caller, true)
    }

    /// Works out how to leave the frame at `place`. That is slow, and the same every time.
    pub fn exit(&self, place: Place<'_>) -> Exit {
        Exit(Rc::new(match place {
            Place::File(table, address) => table.method(address, self.returning),
            Place::Opaque => Method::Unknown,
        }))
    }

    /// Moves from the frame at `place` to its caller, or says how the stack ended.
    pub fn step(&mut self, place: Place<'_>, exit: &Exit, mappings: &impl Mappings) -> Result<(), StackEnd> {
        if self.registers.instruction_set() == InstructionSet::AArch64 {
            return self.step_aarch64(place, exit, mappings);
        }
        let Place::File(table, address) = place else { return self.guess(place, mappings) };
        match &*exit.0 {
            Method::Outermost => Err(self.reached_root()),
            Method::AArch64(_) => Err(StackEnd::Cut),
            Method::Unknown => self.guess(place, mappings),
            Method::SignalReturn => {
                let interrupted = arch::interrupted_registers(&self.registers, self.memory).ok_or(StackEnd::Cut)?;
                self.enter(interrupted, false)
            }
            Method::Rule(rule, plain) => {
                if plain
                    .as_ref()
                    .zip(self.memory.first())
                    .and_then(|(plain, stack)| plain.apply(&mut self.registers, stack))
                    .is_some()
                {
                    self.returning = true;
                    return self.check_for_end();
                }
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
        if let Some(caller) = guess::frameless(place, &self.registers, self.memory, mappings) {
            return self.enter(caller, true);
        }
        self.guessed = true;
        let caller = guess::caller(place, &self.registers, self.memory, mappings);
        self.enter(caller.ok_or(StackEnd::Cut)?, true)
    }

    fn enter(&mut self, caller: Registers, returning: bool) -> Result<(), StackEnd> {
        // Callers lie higher, which also rules out loops. Only a signal frame leads to another stack, and only a frame
        // that keeps its return address in a register, as `vfork` does, has no size.
        let stalled = caller.sp() == self.registers.sp() && self.returning;
        if returning && (caller.sp() < self.registers.sp() || stalled) {
            return Err(StackEnd::Cut);
        }
        (self.registers, self.returning) = (caller, returning);
        self.check_for_end()
    }

    /// Some thread libraries end a stack with a return address of zero, but so does a table that is wrong.
    fn check_for_end(&self) -> Result<(), StackEnd> {
        if self.registers.pc() == 0 { Err(StackEnd::Guessed) } else { Ok(()) }
    }
}
