//! The frame that the kernel pushes for a signal handler: a `siginfo_t`, a `ucontext_t`, and a frame record.

use super::{FP, LR, REGISTERS, SP, SYSTEM_CALL, from_values};
use crate::unwind::{Registers, StackCopy};

/// Offsets in the frame.
const STACK_START: u64 = 144;
const STACK_SIZE: u64 = 160;
const SAVED_REGISTERS: u64 = 312;
const EXTENSIONS: u64 = 592;

/// The first extension holds the vector registers. It starts with this mark and its size.
const VECTOR_HEADER: u64 = 0x210 << 32 | 0x4650_8001;

/// Whether `code` starts with `rt_sigreturn`: `mov x8, #139` or `w8`, then `svc #0`.
pub(crate) fn is_signal_return(code: &[u8]) -> bool {
    const WIDE: u32 = 1 << 31;
    matches!(code.as_chunks().0, [number, call, ..]
        if u32::from_le_bytes(*number) & !WIDE == 0x5280_1168 && u32::from_le_bytes(*call) == SYSTEM_CALL)
}

fn field(frame: u64, offset: u64, memory: &[StackCopy]) -> Option<u64> {
    StackCopy::word(memory, frame.checked_add(offset)?)
}

fn saved(frame: u64, register: u16, memory: &[StackCopy]) -> Option<u64> {
    field(frame, SAVED_REGISTERS + 8 * u64::from(register), memory)
}

/// Whether these are the registers at a handler's return, for when the code that it returns to cannot be read. The
/// kernel points the frame pointer at a record of two of the registers that it has saved.
pub(crate) fn is_at_signal_frame(registers: &Registers, memory: &[StackCopy]) -> bool {
    let frame = registers.sp();
    let is_its_record = |record| {
        [(0, FP), (8, LR)].iter().all(|&(at, register)| field(record, at, memory) == saved(frame, register, memory))
    };
    field(frame, EXTENSIONS, memory) == Some(VECTOR_HEADER) && registers.get(FP).is_some_and(is_its_record)
}

/// The registers that a signal interrupted, given those at the handler's return.
pub(crate) fn interrupted_registers(returned: &Registers, memory: &[StackCopy]) -> Option<Registers> {
    let mut values = [0; REGISTERS];
    for (register, value) in (0..).zip(&mut values) {
        *value = saved(returned.sp(), register, memory)?;
    }
    Some(from_values(values))
}

/// If `copy` is of a `sigaltstack`, the stack pointer that the handler interrupted on the thread's usual stack.
pub fn stack_behind_handler(copy: &StackCopy) -> Option<u64> {
    /// Handlers' stacks are small, and the search runs while the thread is stopped.
    const SEARCH_BYTES: usize = 64 << 10;
    let memory = std::slice::from_ref(copy);
    let end = copy.start + copy.bytes.len().min(SEARCH_BYTES) as u64;
    (copy.start.next_multiple_of(16)..end).step_by(16).find_map(|frame| {
        field(frame, EXTENSIONS, memory).filter(|&header| header == VECTOR_HEADER)?;
        let start = field(frame, STACK_START, memory)?;
        let stack = start..start.checked_add(field(frame, STACK_SIZE, memory)?)?;
        let sp = saved(frame, SP, memory)?;
        (stack.contains(&copy.start) && stack.contains(&frame) && !stack.contains(&sp)).then_some(sp)
    })
}
