//! Applies observations, in order of time, to a profile under construction.

mod calls;
mod counted;
mod heap;
mod managed;
mod mapped;
mod renew;
mod waits;

use std::ops::Range;

pub(crate) use managed::Managed;
use rustc_hash::FxHashMap;
use whyslow_binary::arch;
use whyslow_perf::{Mapping, Task};
use whyslow_profile::{
    Basis, Builder, Chunk, Clue, EventId, Frame, Module, ModuleKind, Nanos, Progress, Sample, Sign, StackEnd, StackId,
    ThreadId, Usage,
};
use whyslow_runtimes::{Moment, Occasion};

use crate::images::{Images, Provenance};
use crate::operands::Operands;
use crate::repeats::Repeats;
use crate::space::Space;
use crate::stacks::Walker;
use crate::symbolise::{self, Counts};
use crate::tasks::Tasks;
use crate::{Capture, Observation, What};

/// Which of the timer's ticks become samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ticks {
    /// Each thread has its own timers, and ticks in the kernel are dropped.
    UserOnly,
    /// Each thread has its own timers.
    PerThread,
    /// The samples account for all the time by themselves.
    Complete,
}

/// What a replay must know of its recording.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// When sampling starts, on the observations' clock. Earlier ones only prepare the address spaces.
    pub origin: u64,
    /// The same moment, in nanoseconds since 1970.
    pub origin_unix: i64,
    /// The CPU time that a sample stands for.
    pub period: Nanos,
    /// Which ticks become samples.
    pub ticks: Ticks,
    /// Whether the agent should be in every process.
    pub heap: bool,
}

/// A profile under construction.
pub struct Replay {
    settings: Settings,
    builder: Builder,
    images: Images,
    tasks: Tasks,
    walker: Walker,
    operands: Operands,
    repeats: Repeats,
    heap: heap::HeapState,
    traced: calls::Functions,
    catalogs: managed::Catalogs,
    counts: Counts,
    progress: Progress,
    /// Each CPU's last sample.
    last_ticks: FxHashMap<u16, Nanos>,
    /// When and where samples were lost. Ticks missing there are not the kernel's.
    losses: Vec<(u16, Range<Nanos>)>,
    /// CPU time of ended threads that no tick fell into, and that has not made up a sample yet.
    unsampled: Nanos,
    samples: u64,
}

/// A builder with the stand-ins that analyses look for.
fn fresh_builder() -> Builder {
    let mut builder = Builder::default();
    for stand_in in [Frame::UNCAUGHT, Frame::QUEUED] {
        let frame = builder.frame(Frame::named(stand_in, None));
        builder.stack(StackEnd::Cut, [frame]);
    }
    builder
}

impl Replay {
    /// An empty profile.
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            builder: fresh_builder(),
            images: Images::default(),
            tasks: Tasks::default(),
            walker: Walker::default(),
            operands: Operands::default(),
            repeats: Repeats::default(),
            heap: heap::HeapState::default(),
            traced: Vec::new(),
            catalogs: Vec::new(),
            counts: Counts::default(),
            progress: Progress::default(),
            last_ticks: FxHashMap::default(),
            losses: Vec::new(),
            unsampled: 0,
            samples: 0,
        }
    }

    /// An empty profile, for observations that another tool made earlier.
    pub fn of_past(settings: Settings, provenance: Provenance) -> Self {
        let mut replay = Self::new(settings);
        if !provenance.is_this_boot {
            replay.walker.kernel = Some(replay.builder.module(Module::without_file(ModuleKind::Kernel, b"[kernel]")));
        }
        replay.images.past = Some(provenance);
        replay
    }

    /// The number of samples so far.
    pub fn samples(&self) -> u64 {
        self.samples
    }

    /// Applies the next observation.
    pub fn observe(&mut self, Observation { time: clock, task, what }: Observation) {
        let time = clock.saturating_sub(self.settings.origin);
        let Self { builder, tasks, settings, .. } = self;
        if let What::Fork(parent) = &what {
            tasks.threads.entry(parent.tid).and_modify(|parent| parent.kernel_time.has_forked = true);
        }
        match what {
            What::Fork(parent) if tasks.is_alive(task) => tasks.adopt(builder, task, parent, time),
            What::Found { .. } if tasks.is_alive(task) => {}
            What::Found { name, parent } => tasks.start(builder, task, parent, &name, time),
            What::Fork(parent) => {
                tasks.start(builder, task, parent.pid, tasks.name_of(builder, parent).as_bytes(), time);
                tasks.get(builder, task, time).0.life.be_born();
            }
            What::Exec(name) => self.exec(task, &name, time),
            What::Name(name) => tasks.rename(builder, task, &name, time),
            What::Exit => self.exit(task, time),
            What::Map(mapping) => self.map(task, &[*mapping], clock),
            What::Maps(mappings) => {
                tasks.get(builder, task, time).1.space = Space::default();
                self.map(task, &mappings, clock);
                self.check_for_linker(task, &mappings);
            }
            What::SwitchIn(cpu) => self.switch_in(task, cpu, time),
            What::SwitchOut { preempted } => self.switch_out(task, preempted, time),
            What::Blocked(blocked) => self.blocked(task, *blocked, time),
            What::Queued(total) => self.with_life(task, |life| life.queued(total, time)),
            What::Account(account) => self.account(task, *account, time),
            What::InnerTid(inner) => drop(tasks.get(builder, task, time).1.outer_tids.insert(inner, task.tid)),
            What::Heap(heap) => self.heap(task, *heap, time),
            What::Usage(counts) if tasks.is_alive(task) => {
                let thread = tasks.get(builder, task, time).0.id;
                builder.usage(Usage { time, process: builder.threads()[thread].process, counts });
            }
            What::Usage(_) => {}
            What::Traced(traced) => self.traced(task, *traced, time),
            What::Runtime(news) => self.runtime(task, *news, time),
            What::UsableCores(cores) => self.progress.usable_cores = Some(cores),
            What::Tick(cpu, mut capture) => self.tick(task, cpu, &mut capture, time),
            What::Counted(counted) => self.counted(task, *counted, time),
            What::Fault(capture) => {
                let (thread, stack) = self.user_stack(task, &capture, time, Occasion::Other);
                self.builder.clue(Clue { time, thread, stack, sign: Sign::Faults(crate::FAULTS_PER_SAMPLE as u32) });
                self.tasks.get(&mut self.builder, task, time).0.kernel_time.fault((time, stack));
            }
            What::Stop(periods, capture) => {
                let occasion = Occasion::Tick(u64::from(periods) * settings.period);
                let (thread, user) = self.user_stack(task, &capture, time, occasion);
                let stack = self.whole_stack(user, &capture);
                self.keep_details(task, &capture, (time, user));
                (0..periods).for_each(|_| self.sample(thread, stack, time, None, Basis::Interrupt));
            }
            What::FamilyTime(total) => {
                let thread = tasks.get(builder, task, time).0.id;
                let missed = (total / settings.period).saturating_sub(self.samples);
                (0..missed).for_each(|nth| self.stand_in(thread, "threads and children", time / missed * nth));
            }
            What::LostSamples(cpu, count) => {
                self.progress.lost_samples += count;
                self.losses.push((cpu, self.last_ticks.get(&cpu).copied().unwrap_or(0)..time));
            }
            What::LostRecords(count) => {
                self.progress.lost_records += count;
                tasks.threads.values_mut().for_each(|thread| thread.kernel_time.lose_track());
            }
            What::Note(note) => builder.note(note),
        }
    }

    fn map(&mut self, task: Task, mappings: &[Mapping], clock: u64) {
        let Settings { origin, origin_unix, .. } = self.settings;
        let unix = origin_unix.saturating_add(clock.wrapping_sub(origin) as i64);
        for mapping in mappings {
            let region = self.images.region(&mut self.builder, task.pid, mapping, unix);
            self.check_allocator(region.module);
            self.check_owner(task, region.module);
            self.tasks.get(&mut self.builder, task, clock.saturating_sub(origin)).1.space.map(region);
        }
    }

    fn exec(&mut self, task: Task, name: &[u8], time: Nanos) {
        if self.tasks.is_alive(task) {
            self.settle(task, time);
            self.tasks.get(&mut self.builder, task, time).0.kernel_time.forget_witnesses();
        } else {
            // The thread that called `exec` has changed its number, and gets no exit record under the old one.
            for other in self.tasks.living(|other| other.pid == task.pid) {
                self.exit(other, time);
            }
        }
        self.tasks.exec(&mut self.builder, task, name, time);
        // By ptrace, an `exec` is noticed only after the greeting that follows it.
        if self.settings.heap && self.settings.ticks != Ticks::Complete {
            self.heap.silent.insert(task.pid);
        }
    }

    fn exit(&mut self, task: Task, time: Nanos) {
        if self.tasks.is_alive(task) {
            self.close(task, time);
            let thread = self.tasks.get(&mut self.builder, task, time).0;
            thread.exited = Some(time);
            self.builder.edit_thread(thread.id).end = Some(time);
        }
    }

    /// Accounts for the last of a thread's time.
    fn close(&mut self, task: Task, time: Nanos) {
        self.settle(task, time);
        self.check_greeting(task);
        self.with_life(task, |life| life.cut(time, true));
        let thread = self.tasks.get(&mut self.builder, task, time).0;
        thread.kernel_time.lose_track();
        let id = thread.id;
        // A thread that ends within a period is never sampled, and a build can consist of little else. Whichever thread
        // fills a period gets a sample, so each gets its share on average.
        self.unsampled += thread.kernel_time.take_remainder();
        while self.unsampled >= self.settings.period {
            self.unsampled -= self.settings.period;
            let name = self.builder.threads()[id].name.clone();
            self.stand_in(id, &name, time.saturating_sub(1));
        }
    }

    fn stand_in(&mut self, thread: ThreadId, whose: &str, time: Nanos) {
        let frame = self.builder.frame(Frame::named(&format!("[{whose}{}", Frame::UNSAMPLED), None));
        let stack = self.builder.stack(StackEnd::Cut, [frame]);
        self.sample(thread, stack, time, None, Basis::Inferred);
    }

    fn user_stack(&mut self, task: Task, capture: &Capture, time: Nanos, occasion: Occasion) -> (ThreadId, StackId) {
        let (thread, process) = self.tasks.get(&mut self.builder, task, time);
        let (thread, moment) = (thread.id, Moment { task, time: time + self.settings.origin, occasion });
        let stack = self.walker.user_stack(&mut self.builder, process, capture, moment);
        self.walker.pause.take().into_iter().for_each(|pause| self.paused(thread, pause));
        (thread, stack)
    }

    /// A sample of user code may only look as if a system call had just returned. The code before it can tell.
    fn check_kernel(&mut self, task: Task, capture: &mut Capture, time: Nanos) {
        let seems_back = capture.in_kernel && capture.registers.as_ref().is_some_and(arch::is_back_from_system_call);
        let Some(pc) = capture.address.filter(|_| seems_back) else { return };
        let call = pc.wrapping_sub(arch::SYSTEM_CALL.len() as u64);
        if let Some(region) = self.tasks.get(&mut self.builder, task, time).1.space.region(pc)
            && let Some(table) = &region.table
        {
            capture.in_kernel = table.image().bytes_from(region.relative(call)).starts_with(arch::SYSTEM_CALL);
        }
    }

    fn whole_stack(&mut self, user: StackId, capture: &Capture) -> StackId {
        if capture.in_kernel { self.walker.in_kernel(&mut self.builder, user, &capture.kernel_stack) } else { user }
    }

    /// What else a sample's registers tell.
    fn keep_details(&mut self, task: Task, capture: &Capture, (time, stack): (Nanos, StackId)) {
        let (thread, process) = self.tasks.get(&mut self.builder, task, time);
        match process.managed.as_ref().zip(self.walker.generated_leaf) {
            Some((managed, address)) => {
                let catalog = managed.started.catalog.lock();
                let code = catalog.code_at(address).map(|code| (managed.module, code, address));
                code.into_iter()
                    .for_each(|code| self.operands.add_generated(&mut self.builder, code, capture, (thread.id, time)));
            }
            None => self.operands.add(&mut self.builder, &process.space, capture, (thread.id, time)),
        }
        if self.repeats.is_unchanged(thread.id, capture) {
            self.builder.clue(Clue { time, thread: thread.id, stack, sign: Sign::Unchanged });
        }
    }

    fn tick(&mut self, task: Task, cpu: u16, capture: &mut Capture, time: Nanos) {
        self.check_kernel(task, capture, time);
        let (thread, user) = self.user_stack(task, capture, time, Occasion::Tick(self.settings.period));
        let stack = self.whole_stack(user, capture);
        self.sample(thread, stack, time, Some(cpu), Basis::Interrupt);
        self.keep_details(task, capture, (time, user));
        self.last_ticks.insert(cpu, time);
        if self.settings.ticks != Ticks::Complete && self.tasks.is_alive(task) {
            let thread = self.tasks.get(&mut self.builder, task, time).0;
            thread.kernel_time.tick(cpu, (time, user), capture.in_kernel, self.settings.period);
        }
    }

    fn sample(&mut self, thread: ThreadId, stack: StackId, time: Nanos, cpu: Option<u16>, basis: Basis) {
        self.samples += 1;
        self.counts.add(stack);
        self.builder.sample(Sample {
            time,
            weight: self.settings.period,
            thread,
            stack,
            event: EventId(0),
            cpu,
            basis,
        });
    }

    /// Makes samples of the ticks that the kernel has dropped in a thread.
    fn settle(&mut self, task: Task, time: Nanos) {
        let thread = self.tasks.get(&mut self.builder, task, time).0;
        thread.kernel_time.advance(time, self.settings.period);
        let (id, settled) = (thread.id, thread.kernel_time.settle(self.settings.period));
        let has_forked = std::mem::take(&mut thread.kernel_time.has_forked);
        for (dropped, witnesses) in settled {
            if self.losses.iter().any(|(cpu, times)| *cpu == dropped.cpu && times.contains(&dropped.time)) {
                continue;
            }
            if self.settings.ticks == Ticks::PerThread && has_forked {
                self.stand_in(id, &self.builder.threads()[id].name.clone(), dropped.time);
            } else if self.settings.ticks == Ticks::UserOnly {
                let caller = self.walker.common_callers(&self.builder, &self.images, &witnesses);
                let stack = self.walker.in_kernel(&mut self.builder, caller, &[]);
                self.sample(id, stack, dropped.time, Some(dropped.cpu), Basis::Inferred);
            }
        }
    }

    /// What is new since the last call, given that everything before `clock` has been observed.
    pub fn flush(&mut self, clock: u64) -> Vec<Chunk> {
        let time = clock.saturating_sub(self.settings.origin);
        for task in self.tasks.living(|_| true) {
            self.settle(task, time);
            self.with_life(task, |life| life.cut(time, false));
        }
        self.losses.retain(|(_, times)| times.end >= time);
        self.settle_runtimes();
        self.tasks.sweep(time);
        self.operands.flush();
        self.repeats.flush();
        self.progress.duration = time;
        let mut chunks = self.builder.take();
        chunks.extend(self.generated_symbols());
        chunks.push(Chunk::Progress(self.progress.clone()));
        chunks
    }

    /// Like [`Replay::flush`], for a recording that ends at `clock`.
    pub fn end(&mut self, clock: u64, exit_status: Option<i32>) -> Vec<Chunk> {
        for task in self.tasks.living(|_| true) {
            self.close(task, clock.saturating_sub(self.settings.origin));
        }
        (self.progress.exit_status, self.progress.is_final) = (exit_status, true);
        self.flush(clock)
    }

    /// Symbols for every frame so far, and the source lines that they refer to if `source` is set.
    pub fn symbols(&self, source: bool) -> Vec<Chunk> {
        let mut jobs = symbolise::jobs(
            self.builder.frames(),
            self.builder.waits(),
            self.builder.stacks(),
            &self.counts,
            |module| {
                symbolise::Origin::of(self.builder.module_at(module), || {
                    Some(self.images.table(module)?.image().clone())
                })
            },
        );
        jobs.retain(|job| !self.is_generated(job.module));
        let mut chunks = symbolise::run(jobs, source);
        chunks.extend(source.then(|| self.generated_source()).into_iter().flatten());
        chunks
    }
}
