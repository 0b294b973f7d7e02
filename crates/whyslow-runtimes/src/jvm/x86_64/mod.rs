//! How HotSpot lays out its frames on x86-64.

use whyslow_binary::arch::{self, FP, Leaving};
use whyslow_binary::unwind::{Cursor, Registers};

use super::blobs::Compiled;
use crate::arch::{WORD, caller};
pub(super) use crate::arch::{above, leave, linked, returning_by};
use crate::remote::Remote;

const RAX: u16 = 0;
/// The interpreter keeps the address of the current bytecode here, or on entry its caller's stack pointer.
const R13: u16 = 13;

/// How to leave a compiled frame of this size that was interrupted at `pc`.
pub(super) fn interrupted(remote: &Remote, compiled: &Compiled, frame: u64, pc: u64) -> Leaving {
    if pc <= compiled.prologue.start {
        return Leaving::Above(0);
    }
    if compiled.prologue.contains(&pc) {
        let done = remote.bytes(compiled.prologue.start, pc - compiled.prologue.start);
        return done.and_then(|code| arch::stack_growth(&code)).map_or(whole(frame), Leaving::Above);
    }
    // An epilogue ends: `pop rbp; cmp rsp, [r15 + poll]; ja slow; ret`.
    match remote.array::<7>(pc) {
        Some([0x5d, 0xc3 | 0x49, ..]) => Leaving::AboveSaved(WORD),
        Some([0xc3, ..] | [0x49, 0x3b, 0x67 | 0xa7, ..] | [0x0f, 0x87, .., 0xc3]) => Leaving::Above(0),
        _ => whole(frame),
    }
}

/// The same for one that is whole.
pub(super) fn whole(frame: u64) -> Leaving {
    Leaving::AboveSaved(frame.saturating_sub(WORD))
}

/// The caller of the stub that guards methods' entries, which pushes -1 before it builds its frame.
pub(super) fn behind_barrier(cursor: &Cursor<'_>) -> Option<Registers> {
    let cookie = linked(cursor).filter(|cookie| cookie.pc() == u64::MAX)?;
    Some(caller(cursor.word(cookie.sp())?, cookie.sp() + WORD, cookie.get(FP)))
}

/// A frame of the interpreter.
pub(super) struct Interpreted {
    pub(super) method: u64,
    /// The address of the bytecode as it was last saved.
    pub(super) bytecode: u64,
    pub(super) caller: Registers,
}

pub(super) fn interpreted(cursor: &Cursor<'_>, registers: &Registers) -> Option<Interpreted> {
    let fp = registers.get(FP).filter(|&fp| fp >= registers.sp().saturating_add(8 * WORD))?;
    let below = |words: u64| cursor.word(fp - words * WORD);
    // The interpreter extends its caller's frame for its locals, and keeps the stack pointer as it was before.
    let sp = below(1).filter(|&sp| sp > fp)?;
    let caller = caller(cursor.word(fp.checked_add(WORD)?)?, sp, cursor.word(fp));
    Some(Interpreted { method: below(3)?, bytecode: below(8)?, caller })
}

/// The bytecode that an interrupted interpreter may be at.
pub(super) fn live_bytecode(cursor: &Cursor<'_>) -> Option<u64> {
    cursor.registers().get(R13).filter(|_| !cursor.is_in_call())
}

/// Where the caller may be while the interpreter, or an adapter into it, builds a frame: it holds the return address in
/// a register for a while, and moves it on the stack.
pub(super) fn entering(cursor: &Cursor<'_>) -> impl Iterator<Item = Registers> {
    const MOST_LOCALS: u64 = 256;
    let (registers, linked) = (cursor.registers(), linked(cursor));
    let with_sp = |it: Option<Registers>, sp: Option<u64>| {
        let sp = sp.filter(|sp| sp.wrapping_sub(registers.sp()) <= MOST_LOCALS * WORD)?;
        it.map(|it| caller(it.pc(), sp, it.get(FP)))
    };
    let held = registers.get(RAX).map(|pc| caller(pc, 0, registers.get(FP)));
    let early = [returning_by(cursor, registers.sp()), returning_by(cursor, registers.sp() + WORD), linked, held];
    let saved = linked.and_then(|linked| cursor.word(linked.sp().checked_sub(3 * WORD)?));
    early.map(|it| with_sp(it, registers.get(R13))).into_iter().chain([with_sp(linked, saved)]).flatten()
}

/// Whether the instruction before `address` is a call.
pub(super) fn follows_call(remote: &Remote, address: u64) -> Option<bool> {
    remote.array::<8>(address.wrapping_sub(8)).map(|code| arch::ends_in_call(&code))
}
