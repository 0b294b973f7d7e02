//! Traced calls, summed by function, thread and window of time: a recording does not grow with their number.
//!
//! The probes' own cost has been taken out of every duration.

use serde::{Deserialize, Serialize};

use crate::{FrameId, Nanos, ThreadId};

/// One call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// When it began.
    pub start: Nanos,
    /// How long it was until it returned, with the probes inside it.
    pub elapsed: Nanos,
    /// The same without them.
    pub duration: Nanos,
}

/// What calls of one function came to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallSums {
    /// The calls that were counted, but not seen to return.
    pub untimed: u64,
    /// The time of the others. Recursion counts once.
    pub total: Nanos,
    /// That, less the traced calls inside them.
    pub own: Nanos,
    /// Them, in groups whose durations are within 6% of each other: the mean, and the number.
    pub durations: Vec<(Nanos, u64)>,
    /// The slowest of the slowest groups, slowest first.
    pub slowest: Vec<Call>,
}

/// One thread's calls of one function that ended in one window.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calls {
    /// When the window began.
    pub time: Nanos,
    /// The thread.
    pub thread: ThreadId,
    /// The function.
    pub function: FrameId,
    /// The sums.
    pub sums: CallSums,
}

/// What was traced. Stored with field names, and each replaces the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracing {
    /// The length of a window.
    pub window: Nanos,
    /// What the probes of one call cost, in nanoseconds.
    pub probe_cost: Option<f64>,
    /// How many functions were patched.
    pub patched: u64,
    /// The functions that matched but were not, each with its module and the reason.
    pub skipped: Vec<[String; 3]>,
}
