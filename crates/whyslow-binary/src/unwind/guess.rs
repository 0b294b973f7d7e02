//! Steps on x86-64 that no table describes. Stale return addresses linger in a stack, so any of these can be wrong.

use super::table::UnwindTable;
use super::{Call, Mappings, Place, Registers, StackCopy};
use crate::InstructionSet::X86_64;
use crate::arch;

const WORD: u64 = 8;

/// Few frames are larger, and the further a search goes the likelier it is to find something stale.
const SEARCH_BYTES: u64 = 16 << 10;

/// The return address in `slot`, if that is what it holds, with the call that left it where that can be read.
fn return_address<'m>(
    slot: u64,
    memory: &[StackCopy],
    mappings: &'m impl Mappings,
) -> Option<(u64, Option<(&'m UnwindTable, Call)>)> {
    let value = StackCopy::word(memory, slot)?;
    match mappings.place(value)? {
        Place::File(table, address) => Some((value, Some((table, table.call_before(address)?)))),
        Place::Opaque => Some((value, None)),
    }
}

fn by_frame_pointer(callee: &Registers, memory: &[StackCopy], mappings: &impl Mappings) -> Option<Registers> {
    let pointer = callee.get(arch::FP).filter(|&pointer| pointer >= callee.sp() && pointer.is_multiple_of(WORD))?;
    let (pc, _) = return_address(pointer.checked_add(WORD)?, memory, mappings)?;
    let mut caller = Registers::of(X86_64, pc, pointer + 2 * WORD);
    caller.set(arch::FP, StackCopy::word(memory, pointer)?);
    Some(caller)
}

fn by_search(callee: &Registers, memory: &[StackCopy], mappings: &impl Mappings) -> Option<Registers> {
    (callee.sp()..callee.sp().saturating_add(SEARCH_BYTES)).step_by(WORD as usize).find_map(|slot| {
        if callee.get(arch::FP) == Some(slot.wrapping_sub(WORD))
            && let Some(caller) = by_frame_pointer(callee, memory, mappings)
        {
            return Some(caller);
        }
        let (pc, call) = return_address(slot, memory, mappings)?;
        let plausible = match call? {
            (table, Call::Direct(target)) => table.may_lead_to(target),
            (_, Call::Indirect) => true,
        };
        // The frame may have used the frame pointer for something else: a caller that needs it must find it anew.
        plausible.then(|| Registers::of(X86_64, pc, slot + WORD))
    })
}

/// The caller of a short routine that has pushed nothing. This is no guess: the call on top of the stack leads to it.
pub(super) fn frameless(
    place: Place<'_>,
    callee: &Registers,
    memory: &[StackCopy],
    mappings: &impl Mappings,
) -> Option<Registers> {
    const LONGEST: u64 = 64;
    let (Place::File(table, address), (pc, call)) = (place, return_address(callee.sp(), memory, mappings)?) else {
        return None;
    };
    let (calling, Call::Direct(start)) = call? else { return None };
    let done = table.image().bytes_at(&(start..address)).filter(|done| done.len() as u64 <= LONGEST)?;
    let mut caller = Registers::of(X86_64, pc, callee.sp() + WORD);
    callee.get(arch::FP).into_iter().for_each(|pointer| caller.set(arch::FP, pointer));
    (std::ptr::eq(table, calling) && arch::stack_growth(done) == Some(0)).then_some(caller)
}

/// The caller of a frame that has no unwind table.
pub(super) fn caller(
    place: Place<'_>,
    callee: &Registers,
    memory: &[StackCopy],
    mappings: &impl Mappings,
) -> Option<Registers> {
    match place {
        // JIT compilers keep frame pointers. Hand-written assembly seldom does, and following its caller's would skip
        // that caller.
        Place::Opaque => by_frame_pointer(callee, memory, mappings).or_else(|| by_search(callee, memory, mappings)),
        Place::File(..) => by_search(callee, memory, mappings),
    }
}

/// The frame pointer of the function at `address`, and whether it is certain.
///
/// A blocked thread shows only its program counter and stack pointer. The function's own prologue tells how far apart
/// the two pointers are, unless it sizes or aligns its frame at run time.
pub(super) fn frame_pointer(
    table: &UnwindTable,
    address: u64,
    registers: &Registers,
    memory: &[StackCopy],
    mappings: &impl Mappings,
) -> Option<(u64, bool)> {
    let size = table.frame_size(address);
    let least = registers.sp().checked_add(size.map_or(0, |size| size.bytes))?;
    let mut candidates = (least..least.saturating_add(4 * SEARCH_BYTES)).step_by(WORD as usize);
    let pointer = candidates.find(|&pointer| {
        pointer.is_multiple_of(2 * WORD) && return_address(pointer + WORD, memory, mappings).is_some()
    })?;
    Some((pointer, pointer == least && size.is_some_and(|size| size.fixed)))
}
