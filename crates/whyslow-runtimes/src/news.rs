//! What runtimes report.

use std::sync::Arc;

use parking_lot::Mutex;
use whyslow_profile::{Blocker, Duty, HeapFact, Pause, Shape, Word};

use crate::{Frames, SharedCatalog};

/// A runtime that is ready to have its frames walked.
#[derive(Clone)]
pub struct Started {
    /// The names of its code. All runtimes of one kind share it.
    pub catalog: SharedCatalog,
    /// What walks its frames.
    pub frames: Arc<Mutex<dyn Frames>>,
    /// Files whose paths start with one of these are the runtime's own.
    pub homes: Vec<Vec<u8>>,
    /// Whether its collector reports the size of the heap.
    pub reports_heap: bool,
}

impl std::fmt::Debug for Started {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.catalog.lock().module())
    }
}

/// A fact about one thread's objects of one type, from one place.
#[derive(Clone, Debug)]
pub struct Allocated {
    /// When the stretch began in which they were allocated.
    pub time: u64,
    /// Addresses in the runtime's catalog, innermost first.
    pub stack: Arc<[u64]>,
    /// Whether they reach the thread's first frame.
    pub is_complete: bool,
    /// The type.
    pub name: Arc<str>,
    /// As in the model.
    pub size_class: u8,
    /// What.
    pub fact: HeapFact,
}

/// Something that a runtime has to tell. Its times are on the observations' clock.
#[derive(Clone, Debug)]
pub enum News {
    /// The process has a runtime.
    Started(Started),
    /// The process names its generated code itself. A runtime comes first.
    Registered(Started),
    /// In the file at this path, the functions whose names start with one of these are the runtime's.
    Library(Vec<u8>, &'static [&'static str]),
    /// The thread has this name in the program.
    Name(String),
    /// The thread is the runtime's own.
    Duty(Duty),
    /// The thread has begun to wait for this, or has stopped.
    Awaits(Option<Awaited>),
    /// The collector stopped the process.
    Paused(Pause),
    /// The thread allocated.
    Allocated(Allocated),
    /// Something for the reader of the report.
    Note(String),
}

/// News of a thread, or with a tid of 0 of its process.
#[derive(Clone, Debug)]
pub struct Told {
    /// When, on `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The thread, in its process's own pid namespace.
    pub tid: u32,
    /// What.
    pub news: News,
}

impl Told {
    pub(crate) fn of_process(time: u64, news: News) -> Self {
        Self { time, tid: 0, news }
    }

    pub(crate) fn note(text: String) -> Self {
        Self::of_process(0, News::Note(text))
    }
}

/// What a blocked thread waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Awaited {
    /// Time.
    Sleep,
    /// A lock, a signal, a thread or the runtime.
    Object {
        /// Which of those.
        shape: Shape,
        /// What tells it from the process's other objects.
        address: u64,
        /// Its type.
        name: Option<String>,
        /// The tid that holds it, or is joined.
        owner: Option<u32>,
        /// Whether the program set a time limit.
        timed: bool,
    },
}

impl Awaited {
    /// The kind of wait, the name of its object, and the tid of its owner.
    pub fn into_parts(self) -> (Blocker, Option<String>, Option<u32>) {
        match self {
            Self::Sleep => (Blocker::Sleep, None, None),
            Self::Object { shape, address, name, owner, timed } => {
                (Blocker::Word(Word { address, global: None, shape, owner: None, timed, shared: false }), name, owner)
            }
        }
    }

    pub(crate) fn unnamed(shape: Shape, timed: bool) -> Self {
        Self::Object { shape, address: 0, name: None, owner: None, timed }
    }
}
