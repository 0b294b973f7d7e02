//! Builds a profile from what another tool's file says, and ends in the model's validity check.

use rustc_hash::FxHashMap;
use whyslow_profile::{
    Basis, Blocker, Builder, Chunk, Collection, Event, EventId, Frame, FrameId, HeapEntry, HeapFact, HeapMode,
    HeapSite, Meta, Module, ModuleId, ModuleKind, NamedFrame, Nanos, Pause, Process, ProcessId, Profile, Progress,
    Role, Sample, Shape, Span, StackEnd, StackId, Thread, ThreadId, Turnover, Unit, Wait, Word,
};

/// A profile, or what is wrong with the file and where.
pub(crate) type Outcome = Result<Profile, String>;

/// No tool has more kinds of event in one file.
const MOST_EVENTS: usize = 256;
/// A time beyond this is no time. It leaves room to add a few together.
const LATEST: Nanos = 1 << 62;

/// A unit's name as a unit of the model, with the number of those in it.
pub(crate) fn unit(name: &str) -> (Unit, f64) {
    match name.to_lowercase().as_str() {
        "nanoseconds" | "ns" => (Unit::Nanoseconds, 1.0),
        "microseconds" | "us" => (Unit::Nanoseconds, 1e3),
        "milliseconds" | "ms" => (Unit::Nanoseconds, 1e6),
        "seconds" | "s" => (Unit::Nanoseconds, 1e9),
        "bytes" => (Unit::Bytes, 1.0),
        _ => (Unit::Count, 1.0),
    }
}

/// The numbered lines that are neither blank nor comments.
pub(crate) fn content(text: &str) -> impl Iterator<Item = (usize, &str)> {
    lines(text).filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
}

/// Threads that a file only names get numbers from here on, which no real thread has.
pub(crate) const FIRST_MADE_UP: usize = 1 << 24;

/// A text's lines with their numbers, however they end.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

/// Whether `line` is the last of `text`, and has no end.
pub(crate) fn is_unfinished(text: &str, line: &str) -> bool {
    text.as_bytes().as_ptr_range().end == line.as_bytes().as_ptr_range().end
}

#[derive(Default)]
pub(crate) struct Sketch {
    pub(crate) builder: Builder,
    pub(crate) meta: Meta,
    /// The least time that it covers.
    pub(crate) duration: Nanos,
    processes: FxHashMap<u32, ProcessId>,
    threads: FxHashMap<(u32, u64), ThreadId>,
    /// These have the file's own times until the earliest is known.
    samples: Vec<Sample>,
    sleeps: Vec<(ThreadId, Span)>,
    heap: Vec<HeapEntry>,
    collections: Vec<Collection>,
    /// The module that a runtime's methods are in.
    managed: Option<ModuleId>,
    lacks_names: bool,
}

impl Sketch {
    pub(crate) fn note(&mut self, text: impl Into<String>) {
        self.builder.note(text.into());
    }

    pub(crate) fn cut_short(&mut self, place: impl std::fmt::Display) {
        self.note(format!("The file is cut short at {place}. This is what came before."));
    }

    /// The event of this name. With a `period`, a sample's weight can be that of many.
    pub(crate) fn event(&mut self, name: &str, unit: Unit, period: Option<u64>) -> Result<EventId, String> {
        let known =
            self.meta.events.iter().find(|(_, event)| event.name == name && event.unit == unit).map(|(id, _)| id);
        if known.is_none() && self.meta.events.len() >= MOST_EVENTS {
            return Err(format!("it has over {MOST_EVENTS} kinds of event"));
        }
        Ok(known.unwrap_or_else(|| {
            self.meta.events.push(Event { name: name.into(), unit, period, is_summed: period.is_some(), slots: None })
        }))
    }

    pub(crate) fn process(&mut self, pid: u32, name: &str) -> ProcessId {
        let id = *self
            .processes
            .entry(pid)
            .or_insert_with(|| self.builder.process(Process { pid, parent: None, name: String::new() }));
        if !name.is_empty() {
            self.builder.edit_process(id).name = name.into();
        }
        id
    }

    /// A thread. An empty name leaves the one that it has.
    pub(crate) fn thread(&mut self, pid: u32, tid: u64, name: &str) -> ThreadId {
        let process = self.process(pid, "");
        let new = Thread { tid: tid as u32, process, name: String::new(), start: 0, end: None };
        let id = *self.threads.entry((pid, tid)).or_insert_with(|| self.builder.thread(new));
        if !name.is_empty() && self.builder.threads()[id].name != name {
            self.builder.edit_thread(id).name = name.into();
        }
        id
    }

    pub(crate) fn module(&mut self, path: &str) -> Option<ModuleId> {
        let kind = match path {
            "" | "???" | "[unknown]" => return None,
            _ if path.starts_with("[kernel") || path.ends_with(".ko") || path.contains("vmlinux") => ModuleKind::Kernel,
            _ => ModuleKind::Library,
        };
        Some(self.builder.module(Module::without_file(kind, path.as_bytes())))
    }

    /// Puts the frames that have no module of their own in a runtime's, with its library.
    pub(crate) fn of_runtime(module: &str, library: &[&str]) -> Self {
        let mut sketch = Self::default();
        let module = sketch.builder.module(Module::without_file(ModuleKind::Anonymous, module.as_bytes()));
        sketch.builder.role(Role::Library(module, library.iter().map(|&start| start.into()).collect()));
        Self { managed: Some(module), ..sketch }
    }

    pub(crate) fn frame(&mut self, function: &str, module: Option<ModuleId>, file: &str, line: i64) -> FrameId {
        let function = if function.is_empty() {
            "[unknown]".into()
        } else {
            whyslow_binary::symbols::demangle(function.as_bytes())
        };
        let (file, line) = (
            Some(file.to_owned()).filter(|file| !file.is_empty() && file != "???"),
            u32::try_from(line).ok().filter(|&line| line > 0),
        );
        self.builder.frame(Frame::Named(Box::new(NamedFrame { function, module: module.or(self.managed), file, line })))
    }

    /// A frame that the file gives only as a place in a module.
    pub(crate) fn nameless(&mut self, path: &str, address: u64) -> FrameId {
        if !std::mem::replace(&mut self.lacks_names, true) {
            self.note("Some frames have only addresses. Symbolise the file with the tool that made it, where its programs are.");
        }
        let (module, file) = (self.module(path), path.rsplit('/').next().unwrap_or(path));
        self.frame(&format!("{file}+{address:#x}"), module, "", 0)
    }

    pub(crate) fn name(&mut self, function: &str) -> FrameId {
        self.frame(function, None, "", 0)
    }

    /// The stack in which `caller`, or nothing, calls `frame`. Our own exports start with a mark if they are not whole.
    pub(crate) fn call(&mut self, caller: Option<StackId>, frame: FrameId) -> StackId {
        match (caller, self.builder.frame_at(frame)) {
            (None, Frame::Named(it)) if it.function == Frame::CUT => StackEnd::Cut.root(),
            (None, Frame::Named(it)) if it.function == Frame::GUESSED => StackEnd::Guessed.root(),
            _ => self.builder.call(caller.unwrap_or(StackEnd::Complete.root()), frame),
        }
    }

    /// A stack, given its frames from the outermost.
    pub(crate) fn stack(&mut self, frames: impl IntoIterator<Item = FrameId>) -> StackId {
        frames.into_iter().fold(None, |caller, frame| Some(self.call(caller, frame))).unwrap_or(StackEnd::Cut.root())
    }

    pub(crate) fn sample(&mut self, event: EventId, thread: ThreadId, time: Nanos, stack: StackId, weight: u64) {
        let is_empty = self.builder.stacks().split(stack).is_none();
        let unknown = is_empty.then(|| self.name("[unknown]"));
        let stack = unknown.map_or(stack, |frame| self.builder.stack(StackEnd::Cut, [frame]));
        self.samples.push(Sample {
            time: time.min(LATEST),
            weight,
            thread,
            stack,
            event,
            cpu: None,
            basis: Basis::Precise,
        });
    }

    /// About `bytes` of objects of this type and `size` were allocated.
    pub(crate) fn objects(
        &mut self,
        thread: ThreadId,
        time: Nanos,
        stack: StackId,
        name: &str,
        (bytes, size): (u64, u64),
    ) {
        let frame = self.builder.frame(Frame::named(&format!("{}{name}]", Frame::NEW), None));
        let size_class = size.checked_next_power_of_two().map_or(63, u64::ilog2) as u8;
        let site = HeapSite { thread, stack: self.builder.call(stack, frame), size_class, is_mapping: false };
        let fact =
            HeapFact::Turnover(Turnover { calls: bytes.checked_div(size).unwrap_or(0), bytes, ..Turnover::default() });
        self.meta.heap = Some(HeapMode::Sampled);
        self.heap.push(HeapEntry { time: time.min(LATEST), site, fact });
    }

    /// A wait for a lock or a signal, with its address, its name and its owner.
    pub(crate) fn sleep(
        &mut self,
        thread: ThreadId,
        (start, length): (Nanos, Nanos),
        stack: StackId,
        shape: Shape,
        (address, object, owner): (u64, Option<String>, Option<ThreadId>),
    ) {
        let blocker = Blocker::Word(Word { address, global: None, shape, owner, timed: true, shared: false });
        let wait = Some(self.builder.wait(Wait { stack, blocker, call: String::new(), object }));
        self.sleeps.push((
            thread,
            Span { start: start.min(LATEST), blocked: length.min(LATEST), wait, voluntary: 1, ..Span::default() },
        ));
    }

    pub(crate) fn pause(&mut self, pid: u32, pause: Pause) {
        let process = self.process(pid, "");
        self.collections.push(Collection {
            process,
            pause: Pause { start: pause.start.min(LATEST), length: pause.length.min(LATEST), ..pause },
        });
    }

    /// For a format without times, says so.
    pub(crate) fn finish_timeless(mut self, lacks: &str) -> Outcome {
        self.note(format!("This format has no {lacks}, so views and filters that need those have nothing to show."));
        self.finish()
    }

    pub(crate) fn finish(mut self) -> Outcome {
        let times = || {
            let others =
                self.heap.iter().map(|it| it.time..it.time).chain(self.collections.iter().map(|it| it.pause.times()));
            self.samples
                .iter()
                .map(|it| it.time..it.time)
                .chain(self.sleeps.iter().map(|it| it.1.start..it.1.end()))
                .chain(others)
        };
        let (first, last) =
            (times().map(|it| it.start).min().unwrap_or(0), times().map(|it| it.end).max().unwrap_or(0));
        self.samples.into_iter().for_each(|it| self.builder.sample(Sample { time: it.time - first, ..it }));
        self.heap.into_iter().for_each(|it| self.builder.heap_entry(HeapEntry { time: it.time - first, ..it }));
        self.collections.sort_by_key(|it| it.pause.start);
        for mut collection in self.collections {
            collection.pause.start -= first;
            self.builder.collection(collection);
        }
        self.sleeps.sort_by_key(|(thread, span)| (*thread, span.start));
        self.sleeps.dedup_by(|later, earlier| later.0 == earlier.0 && later.1.start < earlier.1.end());
        self.sleeps
            .into_iter()
            .for_each(|(thread, span)| self.builder.span(thread, Span { start: span.start - first, ..span }));
        if self.meta.events.is_empty() {
            self.meta.events.push(Event { name: "samples".into(), ..Event::default() });
        }
        let progress = Progress {
            duration: self.duration.max(last - first + 1).min(Nanos::MAX / 2 + 1),
            is_final: true,
            ..Progress::default()
        };
        let mut profile = self.builder.into_profile(self.meta).map_err(|invalid| invalid.to_string())?;
        profile.apply(Chunk::Progress(progress)).map(|()| profile).map_err(|invalid| invalid.to_string())
    }
}
