//! What a CPU can add to a sample: the branches that led to it, and the load or store that it is of.

use serde::{Deserialize, Serialize};

use crate::{FrameId, Nanos, StackId, ThreadId};

/// A branch that was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Branch {
    /// Its address in the process, and its place.
    pub from: (u64, FrameId),
    /// The same for where it led.
    pub to: (u64, FrameId),
    /// The cycles since the branch before, or 0 where the CPU does not say.
    pub cycles: u16,
    /// Whether it was mispredicted.
    pub is_missed: bool,
}

/// Branches that one thread took one after another, oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trail {
    /// When the last was.
    pub time: Nanos,
    /// The thread.
    pub thread: ThreadId,
    /// Its stack then.
    pub stack: StackId,
    /// The branches.
    pub branches: Vec<Branch>,
}

/// What served an access to memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Level {
    L1,
    /// The line was already on its way to L1.
    FillBuffer,
    L2,
    L3,
    /// Another socket's cache, or one that the CPU does not name.
    OtherCache,
    Ram,
    RemoteRam,
    #[default]
    Unknown,
}

/// A load or a store that was sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Touch {
    /// The data's address.
    pub address: Option<u64>,
    /// In cycles.
    pub latency: Option<u32>,
    /// What served it.
    pub level: Level,
    /// Whether it is a store.
    pub is_store: bool,
    /// Whether another core had changed the line.
    pub is_contended: bool,
}

/// A touch, and who made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    /// When.
    pub time: Nanos,
    /// The thread.
    pub thread: ThreadId,
    /// Its stack.
    pub stack: StackId,
    /// What.
    pub touch: Touch,
}
