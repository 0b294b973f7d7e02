//! Ways to leave a frame on x86-64 that every runtime needs.

use whyslow_binary::arch::{FP, Leaving};
use whyslow_binary::unwind::{Cursor, Registers};

pub(crate) const WORD: u64 = 8;

pub(crate) fn caller(pc: u64, sp: u64, fp: Option<u64>) -> Registers {
    let mut registers = Registers::new(pc, sp);
    fp.into_iter().for_each(|fp| registers.set(FP, fp));
    registers
}

/// The caller of a frame of `bytes` at `sp`, whose top two words are the frame pointer and the return address.
pub(crate) fn above(cursor: &Cursor<'_>, sp: u64, bytes: u64) -> Option<Registers> {
    let top = sp.checked_add(bytes).filter(|_| bytes >= 2 * WORD)?;
    Some(caller(cursor.word(top - WORD)?, top, cursor.word(top - 2 * WORD)))
}

/// The caller whose return address is at `slot`, of a frame that has at most pointed the frame pointer at itself.
pub(crate) fn returning_by(cursor: &Cursor<'_>, slot: u64) -> Option<Registers> {
    let fp = cursor.registers().get(FP);
    let fp = if fp == slot.checked_sub(WORD) { cursor.word(fp?) } else { fp };
    Some(caller(cursor.word(slot)?, slot + WORD, fp))
}

/// The caller of a frame that the frame pointer points at.
pub(crate) fn linked(cursor: &Cursor<'_>) -> Option<Registers> {
    let fp = cursor.registers().get(FP).filter(|&fp| fp >= cursor.registers().sp())?;
    above(cursor, fp, 2 * WORD)
}

pub(crate) fn leave(cursor: &Cursor<'_>, way: Leaving) -> Option<Registers> {
    let sp = cursor.registers().sp();
    match way {
        Leaving::Linked => linked(cursor),
        Leaving::Above(bytes) => returning_by(cursor, sp.checked_add(bytes)?),
        Leaving::AboveSaved(bytes) => above(cursor, sp, bytes.checked_add(WORD)?),
    }
}
