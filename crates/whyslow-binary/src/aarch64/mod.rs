//! What depends on AArch64. Its code is read only as far as unwinding and naming need.

mod code;
mod registers;
mod signal;

pub(crate) use code::{Effect, branches, call, frame_size, last_effects, pushed_by_stub, stub_slots};
pub use code::{INSTRUCTION_BYTES, SYSTEM_CALL};
pub(crate) use registers::unsigned_candidates;
pub use registers::{FP, LR, PC, PERF_REGISTERS, PRESERVED, REGISTERS, SP, from_perf, from_values};
pub use signal::stack_behind_handler;
pub(crate) use signal::{interrupted_registers, is_at_signal_frame, is_signal_return};
