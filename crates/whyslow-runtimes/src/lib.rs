//! Managed runtimes, each in a folder of its own.
//!
//! A runtime has two halves. [`Runtime`] runs beside the sampler, where it sees the process as it is now: it explains
//! waits, and reports collections. [`Frames`] runs beside the unwinder, a few milliseconds later, and steps through the
//! runtime's frames in each copy of a stack. What they learn leaves as [`News`], in terms that fit any runtime.
#![forbid(unsafe_code)]

mod catalog;
pub mod dotnet;
mod go;
mod jit;
pub mod jvm;
mod news;
mod node;
mod pauses;
mod pieces;
mod programs;
mod python;
mod registered;
mod remote;
mod sampled;
mod survey;
mod x86_64;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

pub use catalog::{Catalog, SharedCatalog};
pub use news::{Allocated, Awaited, News, Started, Told};
pub use registered::Registered;
pub use remote::{mapped_image, mapping_sources, vdso};
pub use survey::{Due, Runtimes};
use whyslow_binary::Image;
use whyslow_binary::unwind::{Cursor, Registers};
use whyslow_perf::{Mapping, Task};
use whyslow_profile::{Duty, HeapMode, Pause};
use x86_64 as arch;

/// What the user asked of every runtime.
#[derive(Clone, Default)]
pub struct Wishes {
    /// Whether whyslow starts the target, and can set its environment.
    pub is_launch: bool,
    /// Whether processes are only to be read, as in a recording of the whole system.
    pub is_passive: bool,
    /// Allocations.
    pub heap: Option<HeapMode>,
    /// Traced calls.
    pub tracer: Option<Arc<dyn Tracer>>,
    /// Whether code that was compiled before we attached is to be compiled again, with full line tables.
    pub recompile: bool,
    /// The agent's file, if one of the above needs it.
    pub agent: Option<PathBuf>,
}

/// The recorder's list of traced functions, which a runtime adds its methods to.
pub trait Tracer: Send + Sync {
    /// The path of the memory that the agent's probes write to.
    fn memory(&self) -> OsString;
    /// Whether the user's globs mean this method. Wildcards alone do not mean those of a standard library.
    fn wants(&self, method: &str, is_standard: bool) -> bool;
    /// The number for the method's probes, if there is one left.
    fn number(&self, module: &str, method: &str) -> Option<u16>;
    /// Says that a wanted method is not traced, and why.
    fn skip(&self, module: &str, method: &str, reason: &str);
}

/// One of a runtime's frames.
pub struct Step {
    /// Its address in the runtime's [`Catalog`], unless it is not worth showing.
    pub address: Option<u64>,
    /// Its caller.
    pub caller: Caller,
    /// What a thread waits for that is blocked below it, where the frame alone tells.
    pub awaited: Option<Awaited>,
}

impl Step {
    fn new(address: Option<u64>, caller: Caller) -> Self {
        Self { address, caller, awaited: None }
    }
}

/// How a frame is left.
pub enum Caller {
    /// The runtime's own tables say so.
    Known(Registers),
    /// A search of the stack found it.
    Guessed(Registers),
    /// The unwinder can tell as well as the runtime can.
    Native,
    /// It was not found.
    Lost,
}

/// Why a stack is being walked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// For a sample that stands for this much time.
    Tick(u64),
    /// The thread is asleep.
    Wait,
    /// For any other event.
    Other,
}

/// Whose stack is being walked, and of when.
#[derive(Clone, Copy)]
pub struct Moment {
    /// The thread.
    pub task: Task,
    /// On `CLOCK_MONOTONIC`.
    pub time: u64,
    /// Why.
    pub occasion: Occasion,
}

/// A frame whose code is in a file.
pub struct InFile<'a> {
    /// The file.
    pub image: &'a Image,
    /// The address there.
    pub address: u64,
    /// Whether no unwind table describes it.
    pub is_bare: bool,
}

/// What such a frame is to a runtime.
#[allow(clippy::large_enum_variant, reason = "it is made for each frame, and a box would allocate")]
pub enum Part {
    /// An ordinary frame.
    Native,
    /// One below which a blocked thread waits for this.
    Waiting(Awaited),
    /// An interpreter's own, which is left out of a stack that has any of the program's.
    Machinery,
    /// An interpreter's loop. [`Frames::finish`] says what it was running.
    Interpreting,
    /// Code that the runtime generated before it was built.
    Generated(Step),
}

/// What a runtime knows once it has seen a whole stack.
#[derive(Default)]
pub struct Finish {
    /// For each frame that was interpreting, innermost first: addresses in the catalog, innermost first.
    pub runs: Vec<Vec<u64>>,
    /// Whether nothing in the sample confirms the innermost of those.
    pub is_guess: bool,
    /// A pause for garbage collection that the thread's samples have shown, and that has now ended.
    pub pause: Option<Pause>,
}

/// Steps through one process's generated code.
pub trait Frames: Send {
    /// The frame that `cursor` was at, `depth` frames from the innermost, at `time`. `None` if it is not the runtime's.
    fn step(&mut self, cursor: &Cursor<'_>, depth: usize, time: u64) -> Option<Step>;

    /// What a frame in a file is.
    fn part(&mut self, _cursor: &Cursor<'_>, _frame: &InFile<'_>, _time: u64) -> Part {
        Part::Native
    }

    /// The stack has ended, at its root if `is_whole`.
    fn finish(&mut self, _moment: Moment, _is_whole: bool) -> Finish {
        Finish::default()
    }

    /// Names the frames that could not be named when they were seen, and gives notes for the reader of the report.
    fn settle(&mut self) -> Vec<String> {
        Vec::new()
    }
}

/// One process's runtime. Its tids are those of the process's own pid namespace.
trait Runtime {
    /// Adds what has happened, and says when to ask again.
    fn poll(&mut self, now: u64, out: &mut Vec<Told>) -> Due;

    /// What the runtime's thread of this name is for, if it is one of the runtime's own.
    fn duty(&self, _thread: &str) -> Option<Duty> {
        None
    }

    /// A thread has just been sampled, or seen asleep. It is `task` to us. Says whether to poll soon.
    fn seen(&mut self, _tid: u32, _task: Task, _is_asleep: bool) -> bool {
        false
    }

    /// What a thread that has just been seen in the futex at an address waits for, if that is the runtime's to say.
    fn explain(&mut self, _tid: u32, _address: u64) -> Option<Awaited> {
        None
    }

    /// The recording or the process has ended: adds the last of what happened, and undoes what was done to the process.
    fn finish(&mut self, _now: u64, _out: &mut Vec<Told>) {}
}

/// The duty in a table of how threads' names start.
fn duty_by_name(duties: &[(Duty, &[&str])], thread: &str) -> Option<Duty> {
    duties.iter().find(|(_, starts)| starts.iter().any(|start| thread.starts_with(start))).map(|&(duty, _)| duty)
}

/// A kind of runtime.
trait Kind {
    /// The variables that a launched target needs, in case it is of this kind.
    fn environment(&self) -> Vec<(OsString, OsString)> {
        Vec::new()
    }

    /// The runtime of process `pid`, if `mapping` shows it to be of this kind.
    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>>;

    /// A note on why the last mapping was of this kind, and yet gave no runtime.
    fn refusal(&mut self) -> Option<String> {
        None
    }

    /// Whether a forked child goes on running the program.
    fn survives_fork(&self) -> bool {
        false
    }
}
