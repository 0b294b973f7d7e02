//! What the kernel counted in the kept time, for the process that most of some stacks' samples are from.

use std::collections::{BTreeMap, BTreeSet};

use whyslow_profile::{Counts, Nanos, ProcessId, StackId, Usage};

use crate::Analysis;

/// Two readings of a process.
pub(super) struct Interval {
    first: Usage,
    last: Usage,
}

impl Interval {
    pub(super) fn of(analysis: &Analysis<'_>, process: ProcessId) -> Option<Self> {
        let times = analysis.times();
        let mut readings = analysis.profile.usage.iter().filter(|it| it.process == process && times.contains(&it.time));
        Some(Self { first: *readings.next()?, last: *readings.next_back()? }).filter(|it| it.first.time < it.last.time)
    }

    pub(super) fn length(&self) -> Nanos {
        self.last.time - self.first.time
    }

    pub(super) fn per_second(&self, count: impl Fn(&Counts) -> Option<u64>) -> Option<f64> {
        Some(count(&self.last.counts)?.saturating_sub(count(&self.first.counts)?) as f64 * 1e9 / self.length() as f64)
    }
}

pub(super) fn main_process(analysis: &Analysis<'_>, stacks: &[StackId]) -> Option<ProcessId> {
    let stacks: BTreeSet<StackId> = stacks.iter().copied().collect();
    let mut counts: BTreeMap<ProcessId, u64> = BTreeMap::new();
    for sample in analysis.samples().filter(|it| it.event == analysis.event && stacks.contains(&it.stack)).take(10_000)
    {
        *counts.entry(analysis.profile.threads[sample.thread].process).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(process, _)| process)
}
