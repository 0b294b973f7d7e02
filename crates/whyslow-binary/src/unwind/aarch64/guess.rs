//! Steps that no table describes, or for which a sample lacks a register. Stale return addresses linger in a stack, so
//! any of these can be wrong.

use super::calls::{Function, call_before, is_stub, way_at_return};
use super::{Way, unsigned};
use crate::InstructionSet;
use crate::aarch64::{self, FP, LR, PC, SP};
use crate::unwind::{Call, FrameSize, Mappings, Place, Registers, StackCopy, UnwindTable};

const WORD: u64 = 8;
/// The size of a frame record, and the alignment of the stack pointer.
const RECORD: u64 = 16;

/// Few frames are larger, and the further a search goes the likelier it is to find something stale.
const SEARCH_BYTES: u64 = 16 << 10;

fn above(start: u64, step: u64) -> impl Iterator<Item = u64> {
    (start..start.saturating_add(SEARCH_BYTES)).step_by(step as usize)
}

fn registers(pc: u64, sp: u64, fp: Option<u64>) -> Registers {
    let mut registers = Registers::of(InstructionSet::AArch64, pc, sp);
    fp.into_iter().for_each(|pointer| registers.set(FP, pointer));
    registers
}

fn frame_size(table: &UnwindTable, address: u64) -> Option<FrameSize> {
    table.frame_sizes.get(address, || {
        let function = table.function(address)?;
        aarch64::frame_size(table.image().bytes_at(&function)?, address - function.start)
    })
}

/// A value that can be a return address.
#[derive(Clone, Copy)]
struct Return<'m> {
    pc: u64,
    /// Where it is a file's: the address there, and the call before it unless it is a signal handler's.
    file: Option<(&'m UnwindTable, u64, Option<Call>)>,
}

pub(super) struct Guesser<'a, M> {
    pub(super) memory: &'a [StackCopy],
    pub(super) mappings: &'a M,
}

impl<'a, M: Mappings> Guesser<'a, M> {
    fn as_return(&self, value: u64) -> Option<Return<'a>> {
        let pc = unsigned(value, self.mappings);
        let Place::File(table, back) = self.mappings.place(pc).filter(|_| pc.is_multiple_of(4))? else {
            return Some(Return { pc, file: None });
        };
        let call = call_before(table, back);
        (call.is_some() || matches!(*way_at_return(table, back), Way::SignalReturn))
            .then_some(Return { pc, file: Some((table, back, call)) })
    }

    fn return_in(&self, slot: u64) -> Option<Return<'a>> {
        self.as_return(StackCopy::word(self.memory, slot)?)
    }

    /// The frame that a return address is in. Its stack pointer is `least` or more: a frame record may be anywhere in
    /// the callee's frame, so it does not tell. The right one makes the frame's own rule give a return address.
    fn settle(&self, to: Return<'a>, least: u64, fp: Option<u64>) -> Option<Registers> {
        let least = least.checked_next_multiple_of(RECORD)?;
        let at = |sp| registers(to.pc, sp, fp);
        let is_signal_frame = |it: &Registers| aarch64::is_at_signal_frame(it, self.memory);
        let Some((table, back, _)) = to.file else {
            return above(least, RECORD).map(at).find(is_signal_frame).or(Some(at(least)));
        };
        let way = way_at_return(table, back);
        let frame = match &*way {
            Way::Frame(frame) if matches!(frame.slot(PC), Some((SP, _))) => frame,
            Way::SignalReturn => return above(least, RECORD).map(at).find(is_signal_frame),
            _ => return Some(at(least)),
        };
        let next = |sp| self.as_return(frame.caller(&at(sp), self.memory, self.mappings).ok()?.pc());
        let by_record = frame.slot(FP).zip(fp).and_then(|((_, offset), fp)| fp.checked_sub_signed(offset));
        let function = Function::at(table, back - 1)?;
        let is_its_call = |next: Return<'_>| match next.file {
            Some((from, _, Some(Call::Direct(target)))) => is_stub(from, target) || function.is_reached(from, target),
            _ => true,
        };
        let has_record = frame_size(table, back - 1).is_some();
        let by_record = by_record.filter(|&sp| has_record && sp >= least && next(sp).is_some());
        by_record.or_else(|| above(least, RECORD).find(|&sp| next(sp).is_some_and(is_its_call))).map(at)
    }

    fn by_record(&self, record: u64) -> Option<Registers> {
        let to = self.return_in(record.checked_add(WORD)?)?;
        self.settle(to, record.checked_add(RECORD)?, StackCopy::word(self.memory, record))
    }

    /// The first return address above `sp`.
    fn by_search(&self, sp: u64, is_plausible: impl Fn(&UnwindTable, Call) -> bool) -> Option<Registers> {
        above(sp, WORD).find_map(|slot| {
            let to = self.return_in(slot)?;
            to.file.filter(|&(table, _, call)| call.is_none_or(|call| is_plausible(table, call)))?;
            let below = slot.checked_sub(WORD).and_then(|below| StackCopy::word(self.memory, below));
            self.settle(to, slot + WORD, below.filter(|&pointer| pointer > slot))
        })
    }

    /// The link register of an interrupted function, unless one of the function's own calls has overwritten it.
    fn live_link(&self, place: Place<'_>, callee: &Registers) -> Option<Return<'a>> {
        let link = self.as_return(callee.get(LR)?)?;
        let is_elsewhere = match (place, link.file) {
            (Place::File(own, address), Some((table, back, call))) if std::ptr::eq(own, table) => {
                match (Function::at(table, back.wrapping_sub(1)), call) {
                    (Some(function), _) => !function.contains(own, address),
                    (None, Some(Call::Direct(start))) => start <= address && !(start..=address).contains(&back),
                    (None, call) => call.is_none(),
                }
            }
            (Place::Opaque, None) => false,
            _ => true,
        };
        is_elsewhere.then_some(link)
    }

    /// The caller of a frame that has no rule.
    pub(super) fn caller(&self, place: Place<'_>, callee: &Registers) -> Option<Registers> {
        let record = callee.get(FP).filter(|&pointer| pointer >= callee.sp() && pointer.is_multiple_of(WORD));
        let recorded = record.and_then(|record| self.return_in(record.checked_add(WORD)?)).map(|it| it.pc);
        if let Some(link) = self.live_link(place, callee).filter(|link| Some(link.pc) != recorded) {
            return self.settle(link, callee.sp(), callee.get(FP));
        }
        // A function with a table can only get here by a tail call, which is far rarer than a stale return address.
        let may_lead_here = |table: &UnwindTable, call| match call {
            Call::Direct(target) => is_stub(table, target) || Function::at(table, target).is_none(),
            Call::Indirect => true,
        };
        record.and_then(|record| self.by_record(record)).or_else(|| self.by_search(callee.sp(), may_lead_here))
    }

    /// The frame at `sp`, if `slot` holds its return address: the call before that names the function, which must call
    /// `leaf` from a place where it keeps its return address in just that slot.
    fn frame_around(&self, slot: u64, sp: u64, leaf: &Function<'_>, leaf_bias: u64) -> Option<Registers> {
        let to = self.return_in(slot)?;
        let (from, back, Some(Call::Direct(target))) = to.file? else { return None };
        let (function, bias) = [(from, to.pc.wrapping_sub(back)), (leaf.table, leaf_bias)]
            .into_iter()
            .find_map(|(table, bias)| Some((Function::entered(from, target, table)?, bias)))?;
        function.calls_to(leaf).find_map(|site| {
            let Way::Frame(frame) = &*way_at_return(function.table, site) else { return None };
            let (base, offset) = frame.slot(PC)?;
            let value = slot.checked_sub_signed(offset)?;
            let fits = |size: FrameSize| value.checked_sub(sp).is_some_and(|it| it == size.bytes || !size.fixed);
            let fits = match base {
                SP => value == sp,
                FP => frame_size(function.table, site - 1).is_some_and(fits),
                _ => false,
            };
            fits.then(|| registers(site.wrapping_add(bias), sp, (base == FP).then_some(value)))
        })
    }

    /// The caller of a blocked function whose return address is still in the link register, which `/proc` does not show.
    /// The caller's frame starts at `sp`. Where it cannot be identified, this is the next frame that can.
    pub(super) fn caller_of_leaf(&self, table: &UnwindTable, (address, pc): (u64, u64), sp: u64) -> Option<Registers> {
        let exact = Function::at(table, address).and_then(|leaf| {
            above(sp, WORD).find_map(|slot| self.frame_around(slot, sp, &leaf, pc.wrapping_sub(address)))
        });
        exact.or_else(|| self.by_search(sp, |_, _| true))
    }

    /// The frame pointer of the function at `address`, and whether it is certain. The function's prologue tells how far
    /// it is from the stack pointer, unless it sizes or aligns its frame at run time.
    pub(super) fn frame_pointer(&self, table: &UnwindTable, address: u64, sp: u64) -> Option<(u64, bool)> {
        let size = frame_size(table, address);
        let least = sp.checked_add(size.map_or(0, |size| size.bytes))?;
        let pointer = above(least, WORD).find(|&pointer| self.return_in(pointer.wrapping_add(WORD)).is_some())?;
        Some((pointer, pointer == least && size.is_some_and(|size| size.fixed)))
    }
}
