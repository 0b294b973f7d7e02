//! How to leave the frame at one address.

use super::{lag, unsigned};
use crate::aarch64::{self, INSTRUCTION_BYTES, LR, PC, SP};
use crate::unwind::cfi::Row;
use crate::unwind::rule::Missing;
use crate::unwind::{Cfa, Mappings, Registers, Restore, Rule, StackCopy, UnwindTable};

pub(crate) enum Way {
    Frame(Frame),
    /// A thread's first frame.
    Outermost,
    /// The code that a signal handler returns to.
    SignalReturn,
    Unknown,
}

/// A frame whose layout is known.
pub(crate) struct Frame {
    /// It restores the program counter, and not the register that held the return address: the call overwrote that.
    pub(super) rule: Rule,
    is_signed: bool,
}

impl Frame {
    pub(super) fn caller(
        &self,
        callee: &Registers,
        memory: &[StackCopy],
        mappings: &impl Mappings,
    ) -> Result<Registers, Missing> {
        let mut caller = self.rule.apply(callee, memory)?;
        if self.is_signed {
            caller.set(PC, unsigned(caller.pc(), mappings));
        }
        caller.forget(LR);
        Ok(caller)
    }

    /// The caller's stack pointer.
    pub(super) fn end(&self, callee: &Registers) -> Option<u64> {
        let Cfa::Offset(base, offset) = self.rule.cfa else { return None };
        callee.get(base)?.checked_add_signed(offset)
    }

    /// How far a register's saved value is from the register that the frame is measured from, and which that is.
    pub(super) fn slot(&self, register: u16) -> Option<(u16, i64)> {
        let Cfa::Offset(base, end) = self.rule.cfa else { return None };
        self.rule.restores.iter().find_map(|(number, restore)| match restore {
            Restore::At(offset) if *number == register => Some((base, end.checked_add(*offset)?)),
            _ => None,
        })
    }
}

fn by_row(Row { mut rule, return_column, is_signed, .. }: Row) -> Way {
    match rule.restores.iter_mut().find(|(number, _)| *number == return_column) {
        Some((_, Restore::Undefined)) => return Way::Outermost,
        Some((number, _)) => *number = PC,
        None => rule.restores.push((PC, Restore::Register(return_column))),
    }
    Way::Frame(Frame { rule, is_signed })
}

/// `address` is the last byte of a call if the frame is `returning`.
pub(crate) fn find_way(table: &UnwindTable, address: u64, returning: bool) -> Way {
    let Some(image) = table.intact_image() else { return Way::Unknown };
    let pc = address.wrapping_add(returning.into());
    let starts_return = |at| aarch64::is_signal_return(image.bytes_from(at));
    if starts_return(pc) || starts_return(pc.wrapping_sub(INSTRUCTION_BYTES)) {
        return Way::SignalReturn;
    }
    if let Some(stubs) = table.stubs.iter().find(|stubs| stubs.contains(&address)) {
        let cfa = Cfa::Offset(SP, image.bytes_at(&(stubs.start..address)).map_or(0, aarch64::pushed_by_stub));
        let rule = Rule { cfa, restores: Vec::new(), is_signal_frame: false };
        return by_row(Row { rule, start: address, return_column: LR, is_signed: false });
    }
    match table.cfi.row(image, address) {
        Some(mut row) => {
            if let Some(code) = image.bytes_at(&(row.start..address)).filter(|_| !returning) {
                lag::catch_up(&mut row.rule, code);
            }
            by_row(row)
        }
        None if table.is_entry_code(address) => Way::Outermost,
        None => Way::Unknown,
    }
}
