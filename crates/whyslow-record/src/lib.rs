//! Launches or attaches to a target, samples it, and writes the recording.
//!
//! The calling thread only collects: it drains rings, or stops threads. A second thread unwinds and writes, so neither
//! a large binary nor a slow disk makes the first one late.

mod agent;
mod blocked;
mod calls;
pub mod capabilities;
mod clock;
mod collector;
mod error;
mod heap;
mod launch;
mod machine;
mod marks;
mod options;
mod output;
mod perf;
mod proc;
mod runtimes;
mod sampler;
mod session;
mod shield;
mod signals;
mod sink;
mod stops;
mod subject;
mod timebase;
mod tuning;
pub mod unported;

pub use error::Error;
pub use machine::describe as describe_machine;
pub use options::{Options, Target};
pub use session::{Ending, Recorded, Session, Status, Watch};
pub use shield::suspend_shield;
pub use subject::Subject;
pub use tuning::keep_freed_memory;
