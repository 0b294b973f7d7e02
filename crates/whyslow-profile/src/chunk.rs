//! The pieces that a profile is built from.

use crate::{
    Access, Calls, Clue, Collection, Frame, FrameId, HeapEntry, Mark, MemoryLevel, Meta, Module, ModuleId, Operand,
    Process, ProcessId, Progress, Role, Runs, Sample, SourceFile, Span, StackId, Symbols, Thread, ThreadId, Tracing,
    Trail, Usage, Wait,
};

/// An addition to a profile. It may refer only to what earlier chunks added.
#[derive(Clone, Debug, PartialEq)]
pub enum Chunk {
    /// The description of the recording.
    Meta(Box<Meta>),
    /// How far it got.
    Progress(Progress),
    /// Something that the reader of a report should know, with its remedy.
    Note(String),
    /// The next modules.
    Modules(Vec<Module>),
    /// The next frames.
    Frames(Vec<Frame>),
    /// The next stacks, each as its callers and its innermost frame.
    Stacks(Vec<(StackId, FrameId)>),
    /// New processes, and new versions of known ones.
    Processes(Vec<(ProcessId, Process)>),
    /// New threads, and new versions of known ones.
    Threads(Vec<(ThreadId, Thread)>),
    /// More samples.
    Samples(Vec<Sample>),
    /// More addresses that instructions used.
    Operands(Vec<Operand>),
    /// More signs of what threads did.
    Clues(Vec<Clue>),
    /// More readings of processes' counts.
    Usage(Vec<Usage>),
    /// The next waits.
    Waits(Vec<Wait>),
    /// The next spans of some threads.
    Spans(Vec<(ThreadId, Span)>),
    /// More facts about allocations.
    Heap(Vec<HeapEntry>),
    /// More levels of memory.
    Memory(Vec<MemoryLevel>),
    /// More traced calls.
    Calls(Vec<Calls>),
    /// What is being traced.
    Tracing(Tracing),
    /// A module's symbols.
    Symbols(ModuleId, Box<Symbols>),
    /// More symbols of generated code. Their ids go on from the module's earlier ones.
    MoreSymbols(ModuleId, Box<Symbols>),
    /// More things that are a runtime's.
    Roles(Vec<Role>),
    /// More pauses for garbage collection.
    Collections(Vec<Collection>),
    /// More runs of branches.
    Trails(Vec<Trail>),
    /// More sampled loads and stores.
    Accesses(Vec<Access>),
    /// More blocks of a processor trace.
    Runs(Vec<Runs>),
    /// More spans and frames.
    Marks(Vec<Mark>),
    /// Lines of source.
    Source(Vec<SourceFile>),
    /// Nothing follows.
    End,
}
