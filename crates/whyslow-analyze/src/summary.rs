//! The figures that head every report.

use std::borrow::Cow;

use serde::Serialize;
use whyslow_profile::{HeapMode, ModuleKind, Scope, Source, StackEnd, Table, ThreadId, Unit};

use crate::{Analysis, Weight};

/// The run as a whole, as far as the filters keep it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Summary {
    /// The time covered.
    pub wall_ns: u64,
    /// The CPU time, the kernel's included.
    pub cpu_ns: Option<u64>,
    /// The number of samples of the shown event; in another tool's profile, of all events.
    pub samples: u64,
    /// Samples that were dropped, in the whole recording.
    pub lost_samples: u64,
    /// Of the stacks that were unwound, the share that tables led to the root.
    pub complete_stack_share: Option<f64>,
    /// The share that reached the root with a guess.
    pub guessed_stack_share: Option<f64>,
    /// The share that lack their outer frames.
    pub cut_stack_share: Option<f64>,
    /// The share of the samples that are in the kernel.
    pub kernel_share: Option<f64>,
    /// The time that garbage collection stopped processes for, if it did.
    pub gc_pause_ns: Option<u64>,
    /// The share of the time covered that it stopped the worst hit of them for.
    pub gc_share: Option<f64>,
    /// The target's command line.
    pub command: Vec<String>,
    /// How the target was chosen.
    #[cfg_attr(test, ts(type = "string"))]
    pub scope: Scope,
    /// Where the samples came from.
    #[cfg_attr(test, ts(type = "string"))]
    pub source: Source,
    /// What stacks are weighted by.
    pub weight: Weight,
    /// How allocations were recorded, if they were.
    #[cfg_attr(test, ts(type = "string | null"))]
    pub heap: Option<HeapMode>,
    /// The event shown.
    pub event: Option<String>,
    /// All the events that were sampled.
    pub events: Vec<String>,
    /// The sum of the weights shown.
    pub total: u64,
    /// Its unit.
    #[cfg_attr(test, ts(type = "string"))]
    pub unit: Unit,
    /// The format, if it is another tool's profile.
    pub imported: Option<String>,
    /// The shown event's samples per second of CPU time.
    pub rate_hz: Option<f64>,
    /// The number of processes.
    pub processes: usize,
    /// The number of threads.
    pub threads: usize,
    /// How many cores the target could use.
    pub usable_cores: Option<f64>,
    /// Whether the time covered is all of a launched target's run.
    pub is_whole_run: bool,
    /// The launched target's status.
    pub exit_status: Option<i32>,
}

impl Analysis<'_> {
    /// The kept threads that lived in the kept time.
    pub(crate) fn threads(&self) -> impl Iterator<Item = ThreadId> + '_ {
        let times = self.times();
        let lived = move |start, end: Option<u64>| start <= times.end && end.is_none_or(|end| end > times.start);
        let threads = self.profile.threads.iter();
        threads.filter(move |(id, thread)| self.kept_threads[*id] && lived(thread.start, thread.end)).map(|(id, _)| id)
    }

    /// The summary.
    pub fn summary(&self) -> Summary {
        let (profile, meta) = (self.profile, &self.profile.meta);
        let in_kernel =
            profile.frames.map(|frame| frame.module().is_some_and(|id| profile.modules[id].kind == ModuleKind::Kernel));
        let timer = meta.events.iter().find(|(_, event)| event.unit == Unit::Nanoseconds).map(|(id, _)| id);
        let (mut samples, mut cpu, mut weight, mut kernel, mut ends) = (0, 0, 0, 0, [0u64; 3]);
        for (event, _) in meta.events.iter() {
            let is_weighed = event == self.event && self.weight() == Weight::Cpu;
            let costs = if is_weighed { Cow::Borrowed(&self.costs) } else { Cow::Owned(self.sampled(event)) };
            for (stack, cost) in costs.iter().filter(|(_, cost)| !cost.is_zero()) {
                samples += if event == self.event || meta.imported.is_some() { cost.samples } else { 0 };
                cpu += if Some(event) == timer { cost.weight } else { 0 };
                if event == self.event {
                    weight += cost.weight;
                    kernel += if profile.stacks.split(stack).is_some_and(|(_, frame)| in_kernel[frame]) {
                        cost.weight
                    } else {
                        0
                    };
                    ends[profile.stacks.end(stack) as usize] += cost.weight - cost.inferred;
                }
            }
        }
        let share = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        let ended = |end: StackEnd| share(ends[end as usize], ends.iter().sum());

        let mut processes = Table::filled(profile.processes.len(), false);
        let threads = self.threads().inspect(|&thread| processes[profile.threads[thread].process] = true).count();
        let event = self.event();
        let mut paused = profile.processes.map(|_| 0);
        self.collections().iter().for_each(|it| paused[it.process] += it.pause.length);
        let worst = paused.values().copied().max().filter(|&time| time > 0);
        Summary {
            wall_ns: self.times().end - self.times().start,
            cpu_ns: timer.map(|_| cpu),
            samples,
            lost_samples: profile.progress.lost_samples,
            complete_stack_share: ended(StackEnd::Complete),
            guessed_stack_share: ended(StackEnd::Guessed),
            cut_stack_share: ended(StackEnd::Cut),
            kernel_share: share(kernel, weight),
            gc_pause_ns: worst.map(|_| paused.values().sum()),
            gc_share: worst.and_then(|time| share(time, self.times().end - self.times().start)).map(|it| it.min(1.0)),
            command: meta.command.clone(),
            scope: meta.scope,
            source: meta.source,
            heap: meta.heap,
            weight: self.weight(),
            event: event.map(|event| event.name.clone()),
            events: meta.events.values().map(|event| event.name.clone()).collect(),
            total: self.total.weight,
            unit: self.unit,
            imported: meta.imported.clone(),
            rate_hz: event
                .filter(|event| event.unit == Unit::Nanoseconds)
                .and_then(|event| share(1_000_000_000, event.period?)),
            processes: processes.values().filter(|&&kept| kept).count(),
            threads,
            usable_cores: profile.usable_cores(),
            is_whole_run: profile.progress.exit_status.is_some()
                && meta.delay == 0
                && self.times() == (0..profile.progress.duration),
            exit_status: profile.progress.exit_status,
        }
    }
}
