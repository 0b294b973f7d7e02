//! What a managed runtime tells of itself, in terms that fit any of them.

use serde::{Deserialize, Serialize};

use crate::{ModuleId, Nanos, ProcessId, ThreadId};

/// What one of a runtime's own threads is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Duty {
    /// Garbage collection.
    Collecting,
    /// Compiling the program.
    Compiling,
    /// Anything else that the program did not ask for.
    Serving,
}

/// Something that is a runtime's, and not the program's.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// All of a module.
    Module(ModuleId),
    /// The functions of a module whose names start with one of these: its standard library, and common dependencies.
    Library(ModuleId, Vec<String>),
    /// A thread.
    Thread(ThreadId, Duty),
}

/// A time that a collector stopped the program.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pause {
    /// When it began.
    pub start: Nanos,
    /// How long it lasted.
    pub length: Nanos,
    /// How many pauses this is. Several are summed where they came too fast to be told apart.
    pub count: u32,
    /// What was collected, in the runtime's words: `young`, `full`, `gen2`.
    pub generation: String,
    /// Why, likewise.
    pub cause: Option<String>,
    /// The bytes in the heap before.
    pub before: Option<u64>,
    /// And after.
    pub after: Option<u64>,
    /// The bytes that moved to an older generation.
    pub promoted: Option<u64>,
}

/// A pause of one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collection {
    /// The process.
    pub process: ProcessId,
    /// The pause.
    pub pause: Pause,
}

impl Pause {
    /// The cause of one that is known only from samples in the collector. Short ones are missed or merged, but the time is right.
    pub const SAMPLED: &str = "estimated from samples";

    /// When it began and ended.
    pub fn times(&self) -> std::ops::Range<Nanos> {
        self.start..self.start.saturating_add(self.length)
    }
}
