//! Interns what a collector sees, and hands it out as chunks.

use std::collections::BTreeSet;
use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{
    Access, Calls, Chunk, Clue, Collection, Frame, FrameId, HeapEntry, Id, Invalid, Mark, MemoryLevel, Meta, Module,
    ModuleId, Operand, Process, ProcessId, Profile, Role, Sample, Span, StackEnd, StackId, Stacks, Table, Thread,
    ThreadId, Tracing, Trail, Usage, Wait, WaitId,
};

/// Rows in one chunk, at most: reading then needs only a few megabytes beyond the profile itself.
const CHUNK_ROWS: usize = 1 << 16;

/// Distinct values, and how many of them have been handed out.
struct Interned<T> {
    values: IndexSet<T, FxBuildHasher>,
    taken: usize,
}

impl<T> Default for Interned<T> {
    fn default() -> Self {
        Self { values: IndexSet::default(), taken: 0 }
    }
}

impl<T: Clone + Eq + Hash> Interned<T> {
    fn intern<I: Id>(&mut self, value: T) -> I {
        I::at(self.values.insert_full(value).0)
    }

    fn take(&mut self) -> Vec<T> {
        self.values[std::mem::replace(&mut self.taken, self.values.len())..].iter().cloned().collect()
    }
}

/// A table whose entries can change, and which of them have.
struct Tracked<I, T> {
    table: Table<I, T>,
    changed: BTreeSet<I>,
}

impl<I, T> Default for Tracked<I, T> {
    fn default() -> Self {
        Self { table: Table::default(), changed: BTreeSet::new() }
    }
}

impl<I: Id + Ord, T: Clone> Tracked<I, T> {
    fn push(&mut self, entry: T) -> I {
        let id = self.table.push(entry);
        self.changed.insert(id);
        id
    }

    fn edit(&mut self, id: I) -> &mut T {
        self.changed.insert(id);
        &mut self.table[id]
    }

    fn take(&mut self) -> Vec<(I, T)> {
        std::mem::take(&mut self.changed).into_iter().map(|id| (id, self.table[id].clone())).collect()
    }
}

/// Builds a profile piece by piece. Between calls of [`Builder::take`] it keeps only the tables, so its memory grows
/// with distinct stacks and not with time.
#[derive(Default)]
pub struct Builder {
    modules: Interned<Module>,
    frames: Interned<Frame>,
    stacks: Stacks,
    stack_ids: FxHashMap<(StackId, FrameId), StackId>,
    new_stacks: Vec<(StackId, FrameId)>,
    processes: Tracked<ProcessId, Process>,
    threads: Tracked<ThreadId, Thread>,
    samples: Vec<Sample>,
    operands: Vec<Operand>,
    clues: Vec<Clue>,
    calls: Vec<Calls>,
    marks: Vec<Mark>,
    tracing: Option<Tracing>,
    usage: Vec<Usage>,
    waits: Interned<Wait>,
    spans: Vec<(ThreadId, Span)>,
    heap: Vec<HeapEntry>,
    memory: Vec<MemoryLevel>,
    trails: Vec<Trail>,
    accesses: Vec<Access>,
    roles: Interned<Role>,
    collections: Vec<Collection>,
    notes: Interned<String>,
}

fn in_chunks<T: Clone>(chunks: &mut Vec<Chunk>, rows: Vec<T>, wrap: fn(Vec<T>) -> Chunk) {
    chunks.extend(rows.chunks(CHUNK_ROWS).map(|rows| wrap(rows.to_vec())));
}

impl Builder {
    /// The id of a module.
    pub fn module(&mut self, module: Module) -> ModuleId {
        self.modules.intern(module)
    }

    /// The id of a frame.
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        self.frames.intern(frame)
    }

    /// The id of the stack in which `caller` calls `frame`.
    pub fn call(&mut self, caller: StackId, frame: FrameId) -> StackId {
        // A new stack's nodes are numbered in a row, so the callee is most often simply the next.
        let next = StackId::at(caller.index() + 1);
        if self.stacks.has(next) && self.stacks.split(next) == Some((caller, frame)) {
            return next;
        }
        *self.stack_ids.entry((caller, frame)).or_insert_with(|| {
            self.new_stacks.push((caller, frame));
            self.stacks.push(caller, frame)
        })
    }

    /// The id of a stack, given its frames from the outermost.
    pub fn stack(&mut self, end: StackEnd, frames: impl IntoIterator<Item = FrameId>) -> StackId {
        frames.into_iter().fold(end.root(), |caller, frame| self.call(caller, frame))
    }

    /// Adds a process.
    pub fn process(&mut self, process: Process) -> ProcessId {
        self.processes.push(process)
    }

    /// Changes a process.
    pub fn edit_process(&mut self, id: ProcessId) -> &mut Process {
        self.processes.edit(id)
    }

    /// Adds a thread.
    pub fn thread(&mut self, thread: Thread) -> ThreadId {
        self.threads.push(thread)
    }

    /// Changes a thread.
    pub fn edit_thread(&mut self, id: ThreadId) -> &mut Thread {
        self.threads.edit(id)
    }

    /// Adds a sample.
    pub fn sample(&mut self, sample: Sample) {
        self.samples.push(sample);
    }

    /// Adds an address that an instruction used.
    pub fn operand(&mut self, operand: Operand) {
        self.operands.push(operand);
    }

    /// Adds a sign of what a thread did.
    pub fn clue(&mut self, clue: Clue) {
        self.clues.push(clue);
    }

    /// Adds a reading of a process's counts.
    pub fn usage(&mut self, usage: Usage) {
        self.usage.push(usage);
    }

    /// Adds traced calls.
    pub fn calls(&mut self, calls: Calls) {
        self.calls.push(calls);
    }

    /// Adds a span or a frame.
    pub fn mark(&mut self, mark: Mark) {
        self.marks.push(mark);
    }

    /// Says what is being traced.
    pub fn tracing(&mut self, tracing: Tracing) {
        self.tracing = Some(tracing);
    }

    /// The id of a wait.
    pub fn wait(&mut self, wait: Wait) -> WaitId {
        self.waits.intern(wait)
    }

    /// Adds a thread's next span.
    pub fn span(&mut self, thread: ThreadId, span: Span) {
        self.spans.push((thread, span));
    }

    /// Adds a fact about allocations.
    pub fn heap_entry(&mut self, entry: HeapEntry) {
        self.heap.push(entry);
    }

    /// Adds a level of memory.
    pub fn memory_level(&mut self, level: MemoryLevel) {
        self.memory.push(level);
    }

    /// Adds the branches that led to a sample.
    pub fn trail(&mut self, trail: Trail) {
        self.trails.push(trail);
    }

    /// Adds a sampled load or store.
    pub fn access(&mut self, access: Access) {
        self.accesses.push(access);
    }

    /// Says that something is a runtime's.
    pub fn role(&mut self, role: Role) {
        self.roles.values.insert(role);
    }

    /// Adds a pause for garbage collection.
    pub fn collection(&mut self, collection: Collection) {
        self.collections.push(collection);
    }

    /// The waits so far, in the order of their ids.
    pub fn waits(&self) -> impl ExactSizeIterator<Item = &Wait> {
        self.waits.values.iter()
    }

    /// The wait behind an id.
    pub fn wait_at(&self, id: WaitId) -> &Wait {
        &self.waits.values[id.index()]
    }

    /// Adds a note for the reader of a report, unless it is there already.
    pub fn note(&mut self, note: String) {
        self.notes.values.insert(note);
    }

    /// The stacks so far.
    pub fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// The threads so far.
    pub fn threads(&self) -> &Table<ThreadId, Thread> {
        &self.threads.table
    }

    /// The frames so far, in the order of their ids.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        self.frames.values.iter()
    }

    /// The frame behind an id.
    pub fn frame_at(&self, id: FrameId) -> &Frame {
        &self.frames.values[id.index()]
    }

    /// The module behind an id.
    pub fn module_at(&self, id: ModuleId) -> &Module {
        &self.modules.values[id.index()]
    }

    /// What was added since the last call.
    pub fn take(&mut self) -> Vec<Chunk> {
        let mut chunks: Vec<Chunk> = self.notes.take().into_iter().map(Chunk::Note).collect();
        in_chunks(&mut chunks, self.modules.take(), Chunk::Modules);
        in_chunks(&mut chunks, self.frames.take(), Chunk::Frames);
        in_chunks(&mut chunks, std::mem::take(&mut self.new_stacks), Chunk::Stacks);
        in_chunks(&mut chunks, self.processes.take(), Chunk::Processes);
        in_chunks(&mut chunks, self.threads.take(), Chunk::Threads);
        in_chunks(&mut chunks, std::mem::take(&mut self.samples), Chunk::Samples);
        self.operands.sort_unstable();
        in_chunks(&mut chunks, std::mem::take(&mut self.operands), Chunk::Operands);
        in_chunks(&mut chunks, std::mem::take(&mut self.clues), Chunk::Clues);
        in_chunks(&mut chunks, std::mem::take(&mut self.usage), Chunk::Usage);
        in_chunks(&mut chunks, std::mem::take(&mut self.calls), Chunk::Calls);
        in_chunks(&mut chunks, std::mem::take(&mut self.marks), Chunk::Marks);
        chunks.extend(self.tracing.take().map(Chunk::Tracing));
        in_chunks(&mut chunks, self.waits.take(), Chunk::Waits);
        self.spans.sort_by_key(|&(thread, _)| thread);
        in_chunks(&mut chunks, std::mem::take(&mut self.spans), Chunk::Spans);
        in_chunks(&mut chunks, std::mem::take(&mut self.heap), Chunk::Heap);
        in_chunks(&mut chunks, std::mem::take(&mut self.memory), Chunk::Memory);
        in_chunks(&mut chunks, std::mem::take(&mut self.trails), Chunk::Trails);
        in_chunks(&mut chunks, std::mem::take(&mut self.accesses), Chunk::Accesses);
        in_chunks(&mut chunks, self.roles.take(), Chunk::Roles);
        in_chunks(&mut chunks, std::mem::take(&mut self.collections), Chunk::Collections);
        chunks
    }

    /// The whole profile, from a builder that nothing was taken from.
    pub fn into_profile(mut self, meta: Meta) -> Result<Profile, Invalid> {
        let mut profile = Profile::default();
        for chunk in [Chunk::Meta(Box::new(meta))].into_iter().chain(self.take()).chain([Chunk::End]) {
            profile.apply(chunk)?;
        }
        Ok(profile)
    }
}
