//! Processes and threads.

use serde::{Deserialize, Serialize};

use crate::{Nanos, ProcessId};

/// A process, from its fork to its exit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Its number, as the recorder saw it.
    pub pid: u32,
    /// The process that forked it, if that is in the recording.
    pub parent: Option<ProcessId>,
    /// The program that it ran last.
    pub name: String,
}

/// A thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    /// Its number, as the recorder saw it.
    pub tid: u32,
    /// The process that it belongs to.
    pub process: ProcessId,
    /// Its last name.
    pub name: String,
    /// When it was first seen.
    pub start: Nanos,
    /// When it ended, unless it outlived the recording.
    pub end: Option<Nanos>,
}
