//! A stopped thread's registers on AArch64.
//!
//! By the time of a stop the kernel has forgotten that the thread was in a system call, and has moved it back to the
//! `svc` if the call is to restart. So only the code around the program counter tells of one.

pub(super) mod repair;

use whyslow_binary::aarch64::{self, INSTRUCTION_BYTES, PC, REGISTERS, SYSTEM_CALL};
use whyslow_binary::unwind::Registers;

/// The registers, then the flags.
type Words = [u64; REGISTERS + 1];

const CALL_NUMBER: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    AtCall,
    AfterCall,
    Elsewhere,
    /// In a 32-bit program, whose registers take half a word each.
    Narrow,
}

#[derive(Clone, Copy)]
pub(crate) struct Stopped {
    words: Words,
    position: Position,
}

impl Stopped {
    /// The kernel filled `bytes` of `words`. `peek` reads a word of the thread's memory.
    pub(super) fn new(words: Words, bytes: usize, peek: impl Fn(u64) -> Option<u64>) -> Self {
        let pc = words[usize::from(PC)];
        // An aligned word never reaches into another page.
        let is_call = |at: u64| peek(at & !7).is_some_and(|word| (word >> (8 * (at & 4))) as u32 == SYSTEM_CALL);
        let position = if bytes != size_of::<Words>() {
            Position::Narrow
        } else if is_call(pc) {
            Position::AtCall
        } else if is_call(pc.wrapping_sub(INSTRUCTION_BYTES)) {
            Position::AfterCall
        } else {
            Position::Elsewhere
        };
        Self { words, position }
    }

    pub(super) fn pc(&self) -> u64 {
        if self.position == Position::Narrow { self.words[7] >> 32 } else { self.words[usize::from(PC)] }
    }

    pub(super) fn registers(&self) -> Option<Registers> {
        let [registers @ .., _flags] = self.words;
        (self.position != Position::Narrow).then(|| aarch64::from_values(registers))
    }

    /// The number of the system call that the thread is returning from, or will restart.
    pub(super) fn call(&self) -> Option<i64> {
        matches!(self.position, Position::AtCall | Position::AfterCall).then_some(self.words[CALL_NUMBER] as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stopped(pc: u64, result: i64) -> Stopped {
        let mut words: Words = [0; _];
        (words[0], words[CALL_NUMBER], words[usize::from(PC)]) = (result as u64, 22, pc);
        Stopped::new(words, size_of::<Words>(), |at| (at == 0x1000).then_some(u64::from(SYSTEM_CALL) << 32))
    }

    #[test]
    fn the_code_tells_of_a_call() {
        let seen = |(pc, result)| (stopped(pc, result).call(), repair::was_blocking(&stopped(pc, result)));
        let expected = [(None, false), (Some(22), true), (Some(22), true), (Some(22), false), (None, false)];
        assert_eq!([(0x1000, 0), (0x1004, 0), (0x1008, -4), (0x1008, 1), (0x100c, -4)].map(seen), expected);
    }
}
