//! The frame that the kernel pushes for a signal handler: a return address, then a `ucontext_t`.

use super::{REGISTERS, SP};
use crate::unwind::{Registers, StackCopy};

/// Offsets in `ucontext_t`.
const STACK_START: u64 = 16;
const STACK_SIZE: u64 = 32;
const SAVED_REGISTERS: u64 = 40;

/// Where `mcontext_t` keeps each register, by DWARF number.
const SLOTS: [u64; REGISTERS] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7, 16];
/// The slot of the segment selectors, whose lowest is the 64-bit user code segment.
const SELECTORS: u64 = 18;
const USER_CODE_SELECTOR: u16 = 0x33;

/// Whether `code` starts with `rt_sigreturn`: `mov $15, %rax` or `%eax`, then `syscall`.
pub(crate) fn is_signal_return(code: &[u8]) -> bool {
    code.starts_with(b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05") || code.starts_with(b"\xb8\x0f\0\0\0\x0f\x05")
}

fn saved(context: u64, slot: u64, memory: &[StackCopy]) -> Option<u64> {
    StackCopy::word(memory, context.checked_add(SAVED_REGISTERS + 8 * slot)?)
}

/// The registers that a signal interrupted, given those at the handler's return.
pub(crate) fn interrupted_registers(returned: &Registers, memory: &[StackCopy]) -> Option<Registers> {
    let mut values = [0; REGISTERS];
    for (value, slot) in values.iter_mut().zip(SLOTS) {
        *value = saved(returned.sp(), slot, memory)?;
    }
    Some(Registers::from_values(values))
}

/// If `copy` is of a `sigaltstack`, the stack pointer that the handler interrupted on the thread's usual stack.
pub fn stack_behind_handler(copy: &StackCopy) -> Option<u64> {
    /// Handlers' stacks are small, and the search runs while the thread is stopped.
    const SEARCH_BYTES: usize = 64 << 10;
    let memory = std::slice::from_ref(copy);
    let end = copy.start + copy.bytes.len().min(SEARCH_BYTES) as u64;
    (copy.start.next_multiple_of(16)..end).step_by(16).find_map(|context| {
        saved(context, SELECTORS, memory).filter(|&selectors| selectors as u16 == USER_CODE_SELECTOR)?;
        let start = StackCopy::word(memory, context + STACK_START)?;
        let stack = start..start.checked_add(StackCopy::word(memory, context + STACK_SIZE)?)?;
        let sp = saved(context, SLOTS[usize::from(SP)], memory)?;
        (stack.contains(&copy.start) && stack.contains(&context) && !stack.contains(&sp)).then_some(sp)
    })
}
