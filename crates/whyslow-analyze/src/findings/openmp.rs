//! OpenMP's threads spin for milliseconds before they sleep. At a barrier they look busy, and have nothing to do.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use whyslow_profile::{Module, ModuleKind, Nanos, Sample, SiteId, StackId, ThreadId};

use crate::Analysis;

/// Fewer samples in a row could be of several short waits, which are a cost of the runtime and no idle time.
const LEAST_IN_A_ROW: usize = 3;

static OTHER_WORK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("(?i)critical|atomic|_lock|mutex|ordered|dispatch|loop_.*(next|start)|task(_alloc)?$")
        .expect("it is valid")
});

static BARRIER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)barrier|_(loop|sections)_end|omp\s+(for|do|single|sections)\b").expect("it is valid")
});

static LOCK_LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)omp\s+(critical|atomic)|omp_set_(nest_)?lock").expect("it is valid"));

fn is_runtime(module: &Module) -> bool {
    ["libgomp", "libomp", "libiomp"].iter().any(|start| module.name().starts_with(start))
}

/// Whether a stack is in OpenMP's runtime, or in a call from it, for no lock or piece of work.
pub(super) fn is_at_barrier(analysis: &Analysis<'_>, stack: StackId) -> bool {
    let names = &analysis.names;
    let module = |site| names.name(site).module.map(|module| &analysis.profile.modules[module]);
    let is_system = |module: &Module| module.kind == ModuleKind::Kernel || module.name().starts_with("libc.");
    let in_runtime = |&site: &SiteId| module(site).is_some_and(is_runtime);
    let sites: Vec<SiteId> = names.outward(stack).skip_while(|&site| module(site).is_some_and(is_system)).collect();
    let (inner, callers) = sites.split_at(sites.iter().take_while(|site| in_runtime(site)).count());
    let is_named = |pattern: &Regex| inner.iter().any(|&site| pattern.is_match(&names.name(site).function));
    // A stripped runtime has no names for its waits. Inside a region one may be for a lock, and only the line can tell.
    let is_certain = || {
        !callers.iter().any(in_runtime)
            || is_named(&BARRIER)
            || analysis.source(callers[0]).is_some_and(|line| BARRIER.is_match(&line))
    };
    !inner.is_empty() && !is_named(&OTHER_WORK) && is_certain()
}

/// The sampled stacks that take one of OpenMP's locks, going by their line.
pub(super) fn at_locks(analysis: &Analysis<'_>) -> Vec<StackId> {
    let (names, runtimes) = (&analysis.names, analysis.profile.modules.map(is_runtime));
    let is_at_lock = |&stack: &StackId| {
        let module = analysis.leaf(stack).and_then(|site| names.name(site).module);
        let line = || analysis.source(analysis.ownership().site(names, stack)?);
        module.is_some_and(|module| runtimes[module]) && line().is_some_and(|line| LOCK_LINE.is_match(&line))
    };
    analysis.costly_stacks().map(|(stack, _)| stack).filter(is_at_lock).collect()
}

/// The stretches in which each thread stood at a barrier, in order.
#[derive(Default)]
pub(super) struct Barriers(BTreeMap<ThreadId, Vec<Range<Nanos>>>);

impl Barriers {
    pub(super) fn new(analysis: &Analysis<'_>) -> Self {
        if !analysis.profile.modules.values().any(is_runtime) {
            return Self::default();
        }
        let mut known = analysis.costs.map(|_| None);
        let mut threads: BTreeMap<ThreadId, Vec<(&Sample, bool)>> = BTreeMap::new();
        for sample in analysis.samples_of_any_stack().filter(|sample| sample.event == analysis.event) {
            let waits = *known[sample.stack].get_or_insert_with(|| is_at_barrier(analysis, sample.stack));
            threads.entry(sample.thread).or_default().push((sample, waits));
        }
        let stretches = |mut samples: Vec<(&Sample, bool)>| {
            samples.sort_by_key(|(sample, _)| sample.time);
            let rows = samples.chunk_by(|a, b| a.1 == b.1 && b.0.time - a.0.time < 2 * b.0.weight);
            let times = |row: &[(&Sample, bool)]| {
                let (first, last) = (row[0].0, row[row.len() - 1].0);
                first.time.saturating_sub(first.weight / 2)..last.time + last.weight.div_ceil(2)
            };
            rows.filter(|row| row[0].1 && row.len() >= LEAST_IN_A_ROW).map(times).collect()
        };
        Self(threads.into_iter().map(|(thread, samples)| (thread, stretches(samples))).collect())
    }

    pub(super) fn stretches(&self) -> impl Iterator<Item = Range<Nanos>> + '_ {
        self.0.values().flatten().cloned()
    }

    pub(super) fn time_of(&self, thread: ThreadId) -> Nanos {
        self.0.get(&thread).into_iter().flatten().map(|times| times.end - times.start).sum()
    }

    pub(super) fn has(&self, sample: &Sample) -> bool {
        let stretches = self.0.get(&sample.thread).map_or(&[][..], Vec::as_slice);
        stretches.get(stretches.partition_point(|it| it.end <= sample.time)).is_some_and(|it| it.start <= sample.time)
    }
}
