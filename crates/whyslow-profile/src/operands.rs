//! The addresses that sampled instructions used. What was at those addresses is never read.

use serde::{Deserialize, Serialize};

use crate::samples::{column, time_steps, times};
use crate::{ModuleId, Nanos, ThreadId};

/// One use of memory, seen in a sample's registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Operand {
    /// The instruction's module, and its address there.
    pub instruction: (ModuleId, u64),
    /// The thread that ran it.
    pub thread: ThreadId,
    /// When. The file keeps whole microseconds.
    pub time: Nanos,
    /// The address in the process.
    pub address: u64,
    /// How many bytes.
    pub bytes: u8,
    /// Whether it writes them.
    pub stores: bool,
}

const MICROSECOND: Nanos = 1000;

/// Sorted operands differ little from one to the next.
#[derive(Serialize, Deserialize)]
pub(crate) struct OperandColumns {
    modules: Vec<ModuleId>,
    instruction_steps: Vec<i64>,
    threads: Vec<ThreadId>,
    time_steps: Vec<i64>,
    address_steps: Vec<i64>,
    uses: Vec<(u8, bool)>,
}

impl OperandColumns {
    pub(crate) fn new(operands: &[Operand]) -> Self {
        Self {
            modules: column(operands, |operand| operand.instruction.0),
            instruction_steps: time_steps(operands, |operand| operand.instruction.1),
            threads: column(operands, |operand| operand.thread),
            time_steps: time_steps(operands, |operand| operand.time / MICROSECOND),
            address_steps: time_steps(operands, |operand| operand.address),
            uses: column(operands, |operand| (operand.bytes, operand.stores)),
        }
    }

    /// The operands, or `None` if a column is short.
    pub(crate) fn rows(&self) -> Option<Vec<Operand>> {
        let (mut instructions, mut addresses) = (times(&self.instruction_steps), times(&self.address_steps));
        let row = |(row, time): (usize, u64)| {
            let &(bytes, stores) = self.uses.get(row)?;
            Some(Operand {
                instruction: (*self.modules.get(row)?, instructions.next()?.1),
                thread: *self.threads.get(row)?,
                time: time.saturating_mul(MICROSECOND),
                address: addresses.next()?.1,
                bytes,
                stores,
            })
        };
        times(&self.time_steps).map(row).collect()
    }
}
