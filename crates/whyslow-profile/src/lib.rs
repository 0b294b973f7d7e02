//! The model that every collector writes and every analysis reads, and the file that stores it.
//!
//! A [`Builder`] interns what a collector sees and hands out [`Chunk`]s. A [`file::Writer`] appends them to a
//! recording, and [`file::read`] folds them back into a [`Profile`]. Nothing here knows Linux or any collector.

mod bare;
mod builder;
mod calls;
mod chunk;
mod clues;
pub mod file;
mod filter;
mod frames;
mod hardware;
mod heap;
mod ids;
mod managed;
mod marks;
mod meta;
mod names;
mod operands;
mod profile;
mod runs;
mod samples;
mod spans;
mod stacks;
mod symbols;
mod tasks;
mod waits;

pub use bare::bare_name;
pub use builder::Builder;
pub use calls::{Call, CallSums, Calls, Tracing};
pub use chunk::Chunk;
pub use clues::{Clue, Counts, Sign, Usage};
pub use filter::{Filter, Selector};
pub use frames::{Frame, Module, ModuleKind, NamedFrame};
pub use hardware::{Access, Branch, Level, Touch, Trail};
pub use heap::{HeapEntry, HeapFact, HeapMode, HeapSite, MemoryLevel, Turnover};
pub use ids::{
    EventId, FileId, FrameId, FunctionId, Id, InstanceId, LocationId, ModuleId, NameId, ProcessId, SiteId, StackId,
    Table, ThreadId, WaitId,
};
pub use managed::{Collection, Duty, Pause, Role};
pub use marks::{Mark, MarkKind};
pub use meta::{Cache, Event, Machine, MachineCost, Meta, Progress, Scope, Source, Unit};
pub use names::{Name, Names, Site};
pub use operands::Operand;
pub use profile::{Invalid, Profile};
pub use runs::{Lap, Runs};
pub use samples::{Basis, Sample};
pub use spans::Span;
pub use stacks::{StackEnd, Stacks};
pub use symbols::{AddressRange, Code, Detail, Function, Location, SourceFile, Symbols, Variable};
pub use tasks::{Process, Thread};
pub use waits::{Blocker, Shape, Wait, Word};

/// Nanoseconds. As a point in time, counted from the start of the recording.
pub type Nanos = u64;
