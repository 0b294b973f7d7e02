//! Small facts that findings rest on, beyond samples and waits.

use serde::{Deserialize, Serialize};

use crate::{Nanos, ProcessId, StackId, ThreadId};

/// What a thread was seen to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sign {
    /// It took a page fault, which stands for this many.
    Faults(u32),
    /// Its integer registers and the top of its stack were just as in its last sample at the same address.
    Unchanged,
}

/// A sign, and where it was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clue {
    /// When.
    pub time: Nanos,
    /// In which thread.
    pub thread: ThreadId,
    /// Its user stack.
    pub stack: StackId,
    /// What.
    pub sign: Sign,
}

/// What the kernel has counted for a process since it began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// Its CPU time in the kernel, to the nearest tick.
    pub kernel_time: Nanos,
    /// Page faults that needed no I/O.
    pub minor_faults: u64,
    /// Those that did.
    pub major_faults: u64,
    /// Calls of the `read` and `write` families, and their bytes. Those of children that have ended are included.
    pub transfers: Option<(u64, u64)>,
    /// The bytes that are resident now.
    pub resident: u64,
}

/// A reading of a process's counts. Busy processes get about ten a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// When.
    pub time: Nanos,
    /// Whose.
    pub process: ProcessId,
    /// The counts.
    pub counts: Counts,
}
