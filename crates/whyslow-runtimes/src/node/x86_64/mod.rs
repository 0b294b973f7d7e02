//! How V8 builds and leaves its frames on x86-64: `push rbp; mov rbp, rsp`, and then a context or a mark of the kind.

use whyslow_binary::unwind::{Cursor, Registers};
use whyslow_binary::x86_64::FP;

const BUILD: &[u8] = b"\x55\x48\x89\xe5";
const LEAVE: &[u8] = b"\x48\x8b\xe5\x5d";
/// The last instructions of a function take up to this many bytes after it has left its frame.
pub(super) const EPILOGUE_BYTES: u64 = 16;

/// The word this far below the frame pointer.
pub(super) fn local(cursor: &Cursor<'_>, distance: u64) -> Option<u64> {
    cursor.word(cursor.registers().get(FP)?.checked_sub(distance)?)
}

/// The caller of a frame that has been built.
pub(super) fn caller(cursor: &Cursor<'_>) -> Option<Registers> {
    let pointer = cursor.registers().get(FP).filter(|&pointer| pointer >= cursor.registers().sp())?;
    let mut caller = Registers::new(cursor.word(pointer.checked_add(8)?)?, pointer + 16);
    caller.set(FP, cursor.word(pointer)?);
    Some(caller)
}

/// The caller of code that has no frame, and has pushed this many words.
pub(super) fn frameless_caller(cursor: &Cursor<'_>, pushed: u64) -> Option<Registers> {
    let (slot, pointer) = (cursor.registers().sp().checked_add(8 * pushed)?, cursor.registers().get(FP)?);
    let mut caller = Registers::new(cursor.word(slot).filter(|_| slot < pointer)?, slot + 8);
    caller.set(FP, pointer);
    Some(caller)
}

/// How many words code has pushed at `offset`, if it has no frame there. `before` are the bytes that lead up to it.
pub(super) fn pushed(prologue: &[u8], offset: u64, before: &[u8]) -> Option<u64> {
    let build = prologue.windows(BUILD.len()).position(|it| it == BUILD).map(|at| at as u64);
    let left = before.windows(LEAVE.len()).rposition(|it| it == LEAVE).map(|at| &before[at + LEAVE.len()..]);
    match build {
        Some(build) if offset <= build + 1 => Some(u64::from(offset > build)),
        _ if offset == 0 => Some(0),
        _ => left.filter(|rest| !rest.contains(&0xc3) && !rest.contains(&0xc2)).map(|_| 0),
    }
}
