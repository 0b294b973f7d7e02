//! What depends on x86-64.

mod block;
mod code;
mod costs;
mod decode;
mod evaluate;
mod patch;
mod probe;
mod registers;
mod signal;

pub use block::{Block, Exit, block};
pub use code::{Leaving, ends_in_call, leaving, leaving_by_size, stack_growth};
pub(crate) use code::{MAX_CALL_BYTES, call_ending, frame_size, instruction_lengths, rule_on_entry, stub_slots};
pub use costs::core;
pub use decode::{instructions, texts};
pub(crate) use patch::{JUMP_BYTES, each_branch, reads_return_address, table_targets};
pub use probe::{Outline, Probe, Probes};
pub use registers::{
    FP, PC, PERF_REGISTERS, PRESERVED, REGISTERS, SP, SYSTEM_CALL, from_perf, is_back_from_system_call,
};
pub use signal::stack_behind_handler;
pub(crate) use signal::{interrupted_registers, is_signal_return};
