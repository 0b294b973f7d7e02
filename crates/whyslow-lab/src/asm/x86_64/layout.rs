//! The memory that the measuring loop uses. It lies below 2 GB, so that an instruction can hold any address in it.

use std::mem::offset_of;
use std::ops::Range;

use iced_x86::Register;

use super::values::{Value, Values};
use crate::samples::Sample;

const MB: usize = 1 << 20;
// Between the parts nothing is mapped, so that an address that keeps moving faults before it reaches another part.
pub const CODE: Range<usize> = 0..MB;
pub const CONTROL: Range<usize> = 2 * MB..3 * MB;
pub const STACK: Range<usize> = 4 * MB..6 * MB;
pub const SCRATCH: Range<usize> = 8 * MB..16 * MB;
pub const SIZE: usize = 18 * MB;

/// Each register's part of the scratch memory. All fit the L1 cache, and the odd line spreads them over its sets.
pub const SLOT_WORDS: usize = (1024 + 64) / 8;
/// Room for negative displacements.
const SLOT_LEAD: usize = 256;
pub const SLOTS: usize = (SCRATCH.start + SCRATCH.end) / 2;

/// About 0.1 s of samples, so that a short disturbance spoils few.
pub const MOST_SAMPLES: usize = 1001;

/// What the generated code, the child and its parent tell each other. Every pattern of bits is valid.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Control {
    pub vectors: [[u64; 8]; 32],
    pub ending: Ending,
    pub caller_stack: u64,
    pub caller_mxcsr: u32,
    pub clean_mxcsr: u32,
    pub rounds_left: u64,
    pub sample_count: usize,
    pub samples: [Sample; MOST_SAMPLES],
}

/// The registers after the last pass.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ending {
    pub general: [u64; 16],
    /// The lowest word of each.
    pub vectors: [u64; 16],
    pub mxcsr: u32,
}

/// The address at which the memory is mapped.
#[derive(Clone, Copy)]
pub struct Layout(pub usize);

impl Layout {
    /// The address of a field of [`Control`].
    pub fn control(self, offset: usize) -> usize {
        self.0 + CONTROL.start + offset
    }

    pub fn ending(self, offset: usize) -> usize {
        self.control(offset_of!(Control, ending) + offset)
    }

    /// What a 64-bit general register starts with.
    pub fn initial(self, register: Register, values: &Values) -> u64 {
        match values.general[register.number()] {
            _ if register == Register::RSP => (self.0 + (STACK.start + STACK.end) / 2 + 2048) as u64,
            Value::Number(number) => number,
            Value::Pointer(_) | Value::Loop => (self.0 + SLOTS + 8 * SLOT_WORDS * register.number() + SLOT_LEAD) as u64,
        }
    }

    /// What the slots start with.
    pub fn slots(self, values: &Values) -> Vec<u64> {
        let word = |number: usize| match values.general[number] {
            Value::Number(word) | Value::Pointer(word) => word,
            Value::Loop => self.initial(Register::RAX + number as u32, values),
        };
        (0..values.general.len()).flat_map(|number| [word(number); SLOT_WORDS]).collect()
    }
}
