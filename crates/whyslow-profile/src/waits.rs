//! What a blocked thread was seen to wait for. These are the facts; analyses decide what they mean.

use serde::{Deserialize, Serialize};

use crate::{ModuleId, StackId, ThreadId};

/// The kind of call that a thread is blocked in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Blocker {
    /// A word of memory, on which locks, condition variables and joins are built.
    Word(Word),
    /// Time.
    Sleep,
    /// Any of several descriptors, as in `poll`.
    Events,
    /// Data or a connection to arrive.
    Input,
    /// Data to be taken or stored, or a file system to answer.
    Output,
    /// A child process.
    Child,
    /// A page of memory.
    Page,
    /// Anything else.
    Other,
}

/// What a wait on a word looks like, from the value that it expects. The value itself is not kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shape {
    /// Like a contended mutex.
    Mutex,
    /// Like a reader-writer lock.
    ReadWrite,
    /// Like the C library's semaphores, which its condition variables resemble.
    Semaphore,
    /// Like a wait for a thread to end.
    Join,
    /// Like a thread parked on a word of its own, for a lock that is elsewhere.
    Parked,
    /// Like none of those.
    Other,
    /// A managed runtime says that it is a lock. The wait's object is its name.
    Lock,
    /// A managed runtime says that it is a condition, a latch or a queue.
    Signal,
    /// A managed runtime holds the thread for its own reasons, such as a collection.
    Runtime,
}

/// A wait on a word of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Word {
    /// Its address in the process. For [`Shape::Parked`], the lock's.
    pub address: u64,
    /// Its module and address there, if it is in a global variable.
    pub global: Option<(ModuleId, u64)>,
    /// What the wait looks like.
    pub shape: Shape,
    /// The thread that the memory names, where the C library's layout for this shape would name one.
    pub owner: Option<ThreadId>,
    /// Whether the wait has a time limit.
    pub timed: bool,
    /// Whether another process could end it.
    pub shared: bool,
}

/// Where and on what a thread was blocked.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wait {
    /// Its stack.
    pub stack: StackId,
    /// The kind of call.
    pub blocker: Blocker,
    /// The system call's name.
    pub call: String,
    /// The file, pipe or socket.
    pub object: Option<String>,
}

impl Wait {
    /// The object that is the lock by which an interpreter lets only one thread run at a time.
    pub const INTERPRETER_LOCK: &str = "GIL";

    /// The word, if that is what it waits on.
    pub fn word(&self) -> Option<&Word> {
        if let Blocker::Word(word) = &self.blocker { Some(word) } else { None }
    }
}
