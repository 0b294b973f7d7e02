//! A whole profile in memory.

use std::collections::BTreeMap;

use crate::{
    Access, Calls, Chunk, Clue, Collection, Frame, FrameId, HeapEntry, HeapFact, Id, Mark, MemoryLevel, Meta, Module,
    ModuleId, Operand, Process, ProcessId, Progress, Role, Runs, Sample, Span, StackId, Stacks, Symbols, Table, Thread,
    ThreadId, Tracing, Trail, Usage, Wait, WaitId,
};

/// A chunk contradicts the profile that it was meant for.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(&'static str);

/// Everything recorded of one run. It grows through [`Profile::apply`], which keeps every id in it valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Profile {
    /// What was recorded, how and where.
    pub meta: Meta,
    /// How far the recording got.
    pub progress: Progress,
    /// Whether the recording was brought to its end.
    pub finished: bool,
    /// What the reader of a report should know.
    pub notes: Vec<String>,
    /// The modules.
    pub modules: Table<ModuleId, Module>,
    /// The frames.
    pub frames: Table<FrameId, Frame>,
    /// The stacks.
    pub stacks: Stacks,
    /// The processes.
    pub processes: Table<ProcessId, Process>,
    /// The threads.
    pub threads: Table<ThreadId, Thread>,
    /// The samples.
    pub samples: Vec<Sample>,
    /// For a stack whose samples were moved there from another because of skid, that other. It is never stored.
    pub sampled_at: BTreeMap<StackId, StackId>,
    /// Addresses that hot instructions used.
    pub operands: Vec<Operand>,
    /// Signs of what threads did.
    pub clues: Vec<Clue>,
    /// Readings of processes' counts, in order of time.
    pub usage: Vec<Usage>,
    /// What threads were seen blocked on.
    pub waits: Table<WaitId, Wait>,
    /// Each thread's life, in order of time.
    pub spans: Table<ThreadId, Vec<Span>>,
    /// What is known of allocations.
    pub heap: Vec<HeapEntry>,
    /// Processes' memory over time.
    pub memory: Vec<MemoryLevel>,
    /// What was traced, if anything was to be.
    pub tracing: Option<Tracing>,
    /// The traced calls.
    pub calls: Vec<Calls>,
    /// The longest of the spans and frames that the program marked.
    pub marks: Vec<Mark>,
    /// What is a runtime's, and not the program's.
    pub roles: Vec<Role>,
    /// The pauses for garbage collection.
    pub collections: Vec<Collection>,
    /// The branches that led to samples.
    pub trails: Vec<Trail>,
    /// The loads and stores that samples were of.
    pub accesses: Vec<Access>,
    /// The blocks of a processor trace.
    pub runs: Vec<Runs>,
    /// Symbols, for the modules that have been symbolised.
    pub symbols: BTreeMap<ModuleId, Symbols>,
    /// Source text, by path and line.
    pub source: BTreeMap<String, BTreeMap<u32, String>>,
    /// The sum of all weights. While it fits, no analysis can overflow.
    weight: u64,
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid(otherwise)) }
}

fn upsert<I: Id, T>(table: &mut Table<I, T>, id: I, entry: T) -> Result<(), Invalid> {
    if table.has(id) {
        table[id] = entry;
    } else {
        require(id.index() == table.len(), "a process or thread is out of sequence")?;
        table.push(entry);
    }
    Ok(())
}

impl Profile {
    /// Adds a chunk. This is the model's one validity check: after an error the profile is still consistent.
    pub fn apply(&mut self, chunk: Chunk) -> Result<(), Invalid> {
        match chunk {
            Chunk::Meta(meta) => {
                require(meta.events.len() >= self.meta.events.len(), "an event is withdrawn")?;
                self.meta = *meta;
            }
            Chunk::Progress(progress) => self.progress = progress,
            Chunk::Note(note) => self.notes.push(note),
            Chunk::Modules(modules) => self.modules.extend(modules),
            Chunk::Frames(frames) => {
                let known = |frame: &Frame| frame.module().is_none_or(|module| self.modules.has(module));
                require(frames.iter().all(known), "a frame is in an unknown module")?;
                self.frames.extend(frames);
            }
            Chunk::Stacks(stacks) => {
                for (caller, frame) in stacks {
                    require(self.stacks.has(caller) && self.frames.has(frame), "a stack has an unknown frame")?;
                    self.stacks.push(caller, frame);
                }
            }
            Chunk::Processes(processes) => {
                for (id, process) in processes {
                    require(process.parent.is_none_or(|parent| parent < id), "a process has an unknown parent")?;
                    upsert(&mut self.processes, id, process)?;
                }
            }
            Chunk::Threads(threads) => {
                for (id, thread) in threads {
                    require(self.processes.has(thread.process), "a thread is in an unknown process")?;
                    upsert(&mut self.threads, id, thread)?;
                    self.spans.extend((self.spans.len()..self.threads.len()).map(|_| Vec::new()));
                }
            }
            Chunk::Samples(samples) => {
                for sample in &samples {
                    let known = self.threads.has(sample.thread)
                        && self.stacks.has(sample.stack)
                        && self.meta.events.has(sample.event);
                    require(known, "a sample has an unknown thread, stack or event")?;
                    self.count(sample.weight)?;
                }
                self.samples.extend(samples);
            }
            Chunk::Operands(operands) => {
                let known = |it: &Operand| self.threads.has(it.thread) && self.modules.has(it.instruction.0);
                require(operands.iter().all(known), "an operand has an unknown thread or module")?;
                self.operands.extend(operands);
            }
            Chunk::Clues(clues) => {
                let known = |clue: &Clue| self.threads.has(clue.thread) && self.stacks.has(clue.stack);
                require(clues.iter().all(known), "a clue has an unknown thread or stack")?;
                self.clues.extend(clues);
            }
            Chunk::Usage(readings) => {
                require(readings.iter().all(|it| self.processes.has(it.process)), "a reading has an unknown process")?;
                self.usage.extend(readings);
            }
            Chunk::Tracing(tracing) => self.tracing = Some(tracing),
            Chunk::Calls(all) => {
                for Calls { thread, function, sums, .. } in &all {
                    require(
                        self.threads.has(*thread) && self.frames.has(*function),
                        "calls have an unknown thread or function",
                    )?;
                    let counts = sums.durations.iter().map(|&(_, count)| count);
                    self.count(counts.chain([sums.untimed, sums.total, sums.own]).fold(0, u64::saturating_add))?;
                }
                self.calls.extend(all);
            }
            Chunk::Waits(waits) => {
                let known = |wait: &Wait| {
                    let (owner, global) = wait.word().map_or((None, None), |word| (word.owner, word.global));
                    self.stacks.has(wait.stack)
                        && owner.is_none_or(|owner| self.threads.has(owner))
                        && global.is_none_or(|(module, _)| self.modules.has(module))
                };
                require(waits.iter().all(known), "a wait has an unknown stack, thread or module")?;
                self.waits.extend(waits);
            }
            Chunk::Spans(spans) => spans.into_iter().try_for_each(|(thread, span)| self.add_span(thread, span))?,
            Chunk::Heap(entries) => {
                for HeapEntry { site, fact, .. } in &entries {
                    require(
                        self.threads.has(site.thread) && self.stacks.has(site.stack),
                        "an allocation has an unknown thread or stack",
                    )?;
                    self.count(match *fact {
                        HeapFact::Turnover(sums) => [sums.calls, sums.bytes, sums.reallocs, sums.realloc_bytes]
                            .into_iter()
                            .chain(sums.lifetimes)
                            .fold(0, u64::saturating_add),
                        HeapFact::AtPeak(bytes) => bytes,
                        HeapFact::NeverFreed { blocks, bytes } | HeapFact::Survived { blocks, bytes } => {
                            blocks.saturating_add(bytes)
                        }
                    })?;
                }
                self.heap.extend(entries);
            }
            Chunk::Memory(levels) => {
                for level in &levels {
                    require(self.processes.has(level.process), "a level of memory has an unknown process")?;
                    self.count(level.highest.saturating_add(level.resident.unwrap_or(0)))?;
                }
                self.memory.extend(levels);
            }
            Chunk::Symbols(module, symbols) => {
                require(
                    self.modules.has(module) && symbols.follows(&Symbols::default()),
                    "a symbol table is inconsistent",
                )?;
                self.symbols.insert(module, *symbols);
            }
            Chunk::MoreSymbols(module, more) => {
                let follows = more.follows(self.symbols.get(&module).unwrap_or(&Symbols::default()));
                require(self.modules.has(module) && follows, "a symbol table is inconsistent")?;
                self.symbols.entry(module).or_default().append(*more);
            }
            Chunk::Trails(trails) => {
                let known = |trail: &Trail| {
                    let has_frames =
                        trail.branches.iter().all(|it| self.frames.has(it.from.1) && self.frames.has(it.to.1));
                    self.threads.has(trail.thread) && self.stacks.has(trail.stack) && has_frames
                };
                require(trails.iter().all(known), "a branch has an unknown thread, stack or frame")?;
                self.trails.extend(trails);
            }
            Chunk::Accesses(all) => {
                let known = |it: &Access| self.threads.has(it.thread) && self.stacks.has(it.stack);
                require(all.iter().all(known), "an access has an unknown thread or stack")?;
                self.accesses.extend(all);
            }
            Chunk::Runs(all) => {
                for runs in &all {
                    let mut places = runs.targets.iter().map(|it| it.0).chain([runs.start, runs.end]);
                    let known = self.threads.has(runs.thread)
                        && self.stacks.has(runs.stack)
                        && places.all(|(_, frame)| self.frames.has(frame));
                    require(known, "a block has an unknown thread, stack or frame")?;
                    self.count(runs.weight())?;
                }
                self.runs.extend(all);
            }
            Chunk::Marks(all) => {
                for mark in &all {
                    require(
                        self.threads.has(mark.thread) && self.frames.has(mark.name),
                        "a mark has an unknown thread or name",
                    )?;
                    self.count(mark.length)?;
                }
                self.marks.extend(all);
            }
            Chunk::Roles(roles) => {
                let known = |role: &Role| match *role {
                    Role::Module(module) | Role::Library(module, _) => self.modules.has(module),
                    Role::Thread(thread, _) => self.threads.has(thread),
                };
                require(roles.iter().all(known), "a role has an unknown module or thread")?;
                self.roles.extend(roles);
            }
            Chunk::Collections(all) => {
                for Collection { process, pause } in &all {
                    require(self.processes.has(*process), "a collection has an unknown process")?;
                    self.count(
                        [pause.before, pause.after, pause.promoted]
                            .into_iter()
                            .flatten()
                            .fold(pause.length, u64::saturating_add),
                    )?;
                }
                self.collections.extend(all);
            }
            Chunk::Source(files) => {
                for file in files {
                    self.source.entry(file.path).or_default().extend(file.lines);
                }
            }
            Chunk::End => self.finished = true,
        }
        Ok(())
    }

    fn add_span(&mut self, thread: ThreadId, span: Span) -> Result<(), Invalid> {
        let known = self.threads.has(thread) && span.wait.is_none_or(|wait| self.waits.has(wait));
        require(known, "a span has an unknown thread or wait")?;
        self.count(span.duration())?;
        match self.spans[thread].last_mut() {
            Some(last) if last.end() > span.start => return Err(Invalid("a thread's spans overlap")),
            Some(last) if last.is_continued_by(&span) => last.absorb(&span),
            _ => self.spans[thread].push(span),
        }
        Ok(())
    }

    fn count(&mut self, weight: u64) -> Result<(), Invalid> {
        self.weight = self.weight.checked_add(weight).ok_or(Invalid("the weights add up to more than 64 bits"))?;
        Ok(())
    }

    /// Whether a thread is the one that its process started with.
    pub fn is_first(&self, thread: ThreadId) -> bool {
        self.threads[thread].tid == self.processes[self.threads[thread].process].pid
    }

    /// The cores that the target could use.
    pub fn usable_cores(&self) -> Option<f64> {
        self.progress.usable_cores.or(self.meta.machine.usable_cores)
    }

    /// The text of a source line, if it was saved.
    pub fn source_line(&self, file: &str, line: u32) -> Option<&str> {
        self.source.get(file)?.get(&line).map(String::as_str)
    }
}
