//! The views that can be compared, and the words for each.

use whyslow_profile::Nanos;

use crate::Weight;

/// What a row stands for. A line is known by its function and its text, so that it is still found when it has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A function, known by its name.
    Function,
    /// A line.
    Line,
    /// A line of the user's own, with the library and kernel code that it calls.
    Own,
    /// An executable or a library, known by its name.
    Module,
    /// A function with its callees, on one path from the top.
    Tree,
    /// A function's self cost, on one path up through its callers.
    Callers,
    /// A kind of finding in one function.
    Finding,
    /// The threads of one name, in one state.
    Thread,
    /// All threads, running or queued.
    Cores,
    /// A line that waits for a lock.
    Lock,
    /// A line that stalls a loop for at least this long.
    Stall(Nanos),
    /// A line that is deadlocked.
    Deadlock,
    /// A traced function.
    Call,
    /// The peak of the heap or of resident memory, or a line's memory that is never freed.
    Footprint,
    /// The pauses of one generation.
    Pause,
    /// A function's cycles.
    Cycles,
    /// A line's loads from one level of the memory.
    Memory,
    /// A line that touches contended cache lines. Their addresses differ from run to run.
    CacheLine,
    /// A line's branches to one function.
    Branch,
    /// The blocks that start on a line.
    Block,
}

impl Level {
    /// What the amounts are of.
    pub fn subject(self, weight: Weight) -> &'static str {
        match (self, weight) {
            (Self::Finding, _) => "the most that a fix could save",
            (Self::Thread, _) => "threads' time",
            (Self::Cores, _) => "use of the cores",
            (Self::Lock, _) => "time waiting for locks",
            (Self::Stall(_), _) => "time stalled",
            (Self::Deadlock, _) => "time deadlocked",
            (Self::Call, _) => "time in traced calls",
            (Self::Footprint, _) => "memory",
            (Self::Pause, _) => "pauses for garbage collection",
            (Self::Cycles | Self::Block, _) => "cycles",
            (Self::Memory, _) => "cycles of sampled loads",
            (Self::CacheLine, _) => "sampled contended accesses",
            (Self::Branch, _) => "sampled mispredicts",
            (_, Weight::Wait) => "time blocked",
            (_, Weight::Bytes) => "bytes allocated",
            (Self::Own | Self::Tree, Weight::Cpu) => "CPU time",
            (Self::Own | Self::Tree, Weight::Wall) => "wall time",
            (_, Weight::Cpu) => "self CPU time",
            (_, Weight::Wall) => "self wall time",
        }
    }

    /// What must hold for the comparison to mean anything, where the recordings cannot show it.
    pub fn caveat(self, weight: Weight) -> Option<&'static str> {
        match self {
            Self::Finding => Some(
                "A finding that one side lacks shows as 0, but its range allows for all the time that its function takes there. Leaks are in --view footprint.",
            ),
            Self::Own if weight == Weight::Bytes => Some("For peaks and leaks, use --view footprint."),
            Self::Stall(_) => Some("A delay that is too short to be a stall counts as 0."),
            Self::Call => {
                Some("A function that one side did not trace shows as 0, but its range allows for its sampled time.")
            }
            Self::Memory | Self::CacheLine | Self::Branch | Self::Block => {
                Some("These are counts of what was sampled: both sides need the same event and period.")
            }
            _ => None,
        }
    }

    /// The titles of a row's `item` and of its `function`.
    pub fn titles(self) -> [&'static str; 2] {
        match self {
            Self::Module => ["", "module"],
            Self::Tree => ["called by", "function"],
            Self::Callers => ["calling", "function"],
            Self::Finding => ["finding", "function"],
            Self::Thread | Self::Cores => ["state", "thread"],
            Self::Pause => ["generation", ""],
            Self::Call | Self::Footprint => ["figure", ""],
            Self::Memory => ["level", "function"],
            Self::Branch => ["to", "function"],
            _ => ["", "function"],
        }
    }

    /// Whether the amounts are of the chosen weight and event.
    pub fn is_weighed(self) -> bool {
        matches!(self, Self::Function | Self::Line | Self::Own | Self::Module | Self::Tree | Self::Callers)
    }

    pub(super) fn is_by_line(self) -> bool {
        use Level::*;
        matches!(self, Line | Own | Lock | Stall(_) | Footprint | Deadlock | Memory | CacheLine | Branch | Block)
    }
}
