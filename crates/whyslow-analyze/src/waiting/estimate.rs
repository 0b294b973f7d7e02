//! Finds a stack for the waits that ended before they could be looked at.
//!
//! The chance of catching a wait depends on its length and on little else. So the caught waits of about the same length
//! are a fair sample of the missed ones, and each missed wait takes after the nearest of them in time: in its own thread,
//! or else in the threads of the same name in its process.

use rustc_hash::FxHashMap;
use whyslow_profile::{Nanos, ProcessId, Profile, Source, Span, Table, ThreadId, WaitId};

/// Looking at a thread takes tens of microseconds, so all waits shorter than this are caught about equally seldom.
const SHORTEST_CLASS: Nanos = 1 << 16;
/// Each class is twice as long as the one before. Waits that are further apart than this are not alike.
const MAX_CLASS_DISTANCE: usize = 3;
/// By ptrace, a short wait that is caught seems to last up to the next look, some milliseconds later.
const MAX_BLURRED_DISTANCE: usize = 6;

fn class(span: &Span) -> usize {
    let length = (span.blocked + span.runnable) / u64::from(span.voluntary.max(1));
    (length / SHORTEST_CLASS).checked_ilog2().map_or(0, |log| log as usize + 1)
}

/// Caught waits by class, in order of time.
#[derive(Default)]
struct Caught(Vec<Vec<(Nanos, WaitId)>>);

impl Caught {
    fn new<'a>(spans: impl Iterator<Item = &'a Span>) -> Self {
        let mut classes = Vec::new();
        for (span, wait) in spans.filter_map(|span| Some((span, span.wait?))) {
            classes.resize(classes.len().max(class(span) + 1), Vec::new());
            classes[class(span)].push((span.start, wait));
        }
        classes.iter_mut().for_each(|class| class.sort_unstable());
        Self(classes)
    }

    fn nearest(&self, class: usize, time: Nanos) -> Option<(Nanos, WaitId)> {
        let caught = self.0.get(class)?;
        let after = caught.partition_point(|&(start, _)| start < time);
        let around = &caught[after.saturating_sub(1)..caught.len().min(after + 1)];
        around.iter().map(|&(start, wait)| (start.abs_diff(time), wait)).min()
    }

    fn like(&self, span: &Span, furthest: usize) -> Option<WaitId> {
        let own = class(span);
        (0..=furthest).find_map(|distance| {
            let classes = [own.checked_sub(distance), Some(own + distance)].into_iter().flatten();
            classes.filter_map(|class| self.nearest(class, span.start)).min().map(|(_, wait)| wait)
        })
    }
}

pub(super) fn waits(profile: &Profile) -> Table<ThreadId, Vec<Option<WaitId>>> {
    let mut pools: FxHashMap<(ProcessId, &str), Vec<ThreadId>> = FxHashMap::default();
    // A process's first thread gives the others its name, but seldom its job.
    let pool = |id: ThreadId| {
        let thread = &profile.threads[id];
        (!profile.is_first(id)).then_some((thread.process, thread.name.as_str()))
    };
    for (id, key) in profile.threads.iter().filter_map(|(id, _)| Some((id, pool(id)?))) {
        pools.entry(key).or_default().push(id);
    }
    let pools: FxHashMap<_, Caught> = pools
        .into_iter()
        .map(|(key, threads)| (key, Caught::new(threads.iter().flat_map(|&id| &profile.spans[id]))))
        .collect();

    let of_thread = |(id, spans): (ThreadId, &Vec<Span>)| {
        let (own, pool) = (Caught::new(spans.iter()), pool(id).map(|key| &pools[&key]));
        let estimate = |span: &Span| {
            let is_blurred = span.is_mixed() && profile.meta.source == Source::Ptrace;
            let furthest = if is_blurred { MAX_BLURRED_DISTANCE } else { MAX_CLASS_DISTANCE };
            own.like(span, furthest).or_else(|| pool?.like(span, furthest))
        };
        spans.iter().map(|span| span.wait.or_else(|| (span.blocked > 0).then(|| estimate(span)).flatten())).collect()
    };
    profile.spans.iter().map(of_thread).collect()
}
