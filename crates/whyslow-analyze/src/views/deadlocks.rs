//! Threads that are blocked for good on locks.
//!
//! Where locks record their owners, a cycle of waits without time limits is proof. Elsewhere only time tells: threads have
//! been waiting for locks, and none is left in the process that could wake.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use whyslow_profile::{Nanos, ProcessId, Shape, SiteId, Span, ThreadId, WaitId};

use crate::{Analysis, Certainty, Place, Primitive, Reason};

/// A cycle must have stood this long: its owners are read one after another, not at one instant.
const CYCLE: Nanos = 250_000_000;
/// Without owners, the waits must have lasted this long.
const STANDSTILL: Nanos = 2_000_000_000;
/// A thread that is killed wakes, and runs for about this long at most.
const DYING: Nanos = 20_000_000;

/// Trying a lock again takes no longer than this.
const RETRY: Nanos = 1_000_000;

/// A thread in a deadlock.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Deadlock"))]
pub struct Row {
    /// Rows of one deadlock share this number, from 1. In a cycle, each waits for the next.
    pub deadlock: usize,
    /// `measured` for a cycle of known owners.
    pub basis: Certainty,
    /// The thread's process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
    /// Its name.
    pub thread: String,
    /// The lock that it waits for. None if it waits for a thread to end.
    pub lock: Option<String>,
    /// The lock's kind.
    pub primitive: Option<Primitive>,
    /// The thread that holds the lock, or that it joins.
    pub holder_tid: Option<u32>,
    /// Where it waits.
    #[serde(flatten)]
    pub place: Place,
    /// Since when.
    pub start_ns: u64,
    /// For how long.
    pub wait_ns: u64,
    /// Its stack, innermost first.
    pub stack: Vec<Place>,
    #[serde(skip)]
    pub(crate) site: Option<SiteId>,
}

/// The wait that a thread never came back from.
#[derive(Clone, Copy)]
struct LastWait {
    wait: WaitId,
    start: Nanos,
    end: Nanos,
}

fn last_wait(analysis: &Analysis<'_>, thread: ThreadId) -> Option<LastWait> {
    let (profile, spans) = (analysis.profile, &analysis.profile.spans[thread]);
    // A runtime may wake a waiter now and then, only to try its lock again.
    let is_retry = |earlier: &Span, later: &Span| {
        let is_on_lock = |wait| profile.waits[wait].word().is_some_and(|word| word.shape == Shape::Lock);
        earlier.wait == later.wait && later.wait.is_some_and(is_on_lock) && later.running <= RETRY && !later.is_mixed()
    };
    let blocked = |spans: &[Span]| spans.iter().map(|span| span.blocked).sum::<Nanos>();
    let mut ran = 0;
    let mut earlier = spans.chunk_by(is_retry).rev().skip_while(|&spans| {
        ran += if blocked(spans) < CYCLE { blocked(spans) + spans[0].running } else { 0 };
        blocked(spans) < CYCLE && ran <= DYING
    });
    let spans = earlier.next().filter(|&spans| blocked(spans) >= CYCLE && !spans[spans.len() - 1].is_mixed())?;
    let (wait, start, end) =
        (spans[0].wait?, spans[0].blocked_times().start, spans[spans.len() - 1].blocked_times().end);
    profile.waits[wait].word().is_some_and(|word| !word.timed).then_some(LastWait { wait, start, end })
}

fn overlap<'a>(waits: impl Iterator<Item = &'a LastWait> + Clone) -> Nanos {
    let end = waits.clone().map(|wait| wait.end).min().unwrap_or(0);
    end.saturating_sub(waits.map(|wait| wait.start).max().unwrap_or(0))
}

fn cycles(analysis: &Analysis<'_>, stuck: &BTreeMap<ThreadId, LastWait>) -> Vec<Vec<ThreadId>> {
    let next = |thread: &ThreadId| analysis.waiting().meanings[stuck.get(thread)?.wait].owner;
    let mut visited = BTreeSet::new();
    let mut cycles = Vec::new();
    for &start in stuck.keys() {
        let path: Vec<ThreadId> =
            std::iter::successors(Some(start), next).take_while(|&thread| visited.insert(thread)).collect();
        let closing = path.last().and_then(next).and_then(|back| path.iter().position(|&thread| thread == back));
        cycles.extend(
            closing
                .map(|at| path[at..].to_vec())
                .filter(|cycle| overlap(cycle.iter().map(|thread| &stuck[thread])) >= CYCLE),
        );
    }
    cycles
}

/// The threads of a process that wait for locks, if those waits can never end.
fn standstill(
    analysis: &Analysis<'_>,
    threads: &[ThreadId],
    stuck: &BTreeMap<ThreadId, LastWait>,
) -> Option<Vec<ThreadId>> {
    let (profile, meanings) = (analysis.profile, &analysis.waiting().meanings);
    let is_on_lock = |thread: &ThreadId| {
        stuck.get(thread).is_some_and(|last| {
            let (meaning, word) = (meanings[last.wait], profile.waits[last.wait].word());
            // A signal handler can post a semaphore, and another process can release a shared lock.
            let only_threads_can_end_it =
                meaning.primitive != Some(Primitive::Semaphore) && word.is_some_and(|word| !word.shared);
            meaning.reason == Reason::Lock && only_threads_can_end_it && last.end - last.start >= STANDSTILL
        })
    };
    let waiters: Vec<ThreadId> = threads.iter().copied().filter(is_on_lock).collect();
    let since = waiters.iter().map(|thread| stuck[thread].start).max()?;
    let living =
        threads.iter().filter(|&&thread| profile.threads[thread].end.is_none_or(|end| end > since + STANDSTILL));
    let all_asleep = living
        .map(|thread| stuck.get(thread))
        .collect::<Option<Vec<_>>>()
        .is_some_and(|all| overlap(all.into_iter()) >= STANDSTILL);

    // Timers and idle loops may run on beside a deadlock. It then takes two locks with unknown owners, still awaited.
    let unexplained = waiters
        .iter()
        .filter(|&thread| meanings[stuck[thread].wait].owner.is_none() && profile.threads[*thread].end.is_none());
    let locks: BTreeSet<u64> = unexplained.map(|thread| meanings[stuck[thread].wait].address).collect();
    (all_asleep || locks.len() > 1).then_some(waiters)
}

/// The threads of each deadlock that stood when the recording or the process ended.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let (profile, waiting) = (analysis.profile, analysis.waiting());
    let stuck: BTreeMap<ThreadId, LastWait> = profile
        .threads
        .iter()
        .filter(|&(id, _)| analysis.duties[id].is_none())
        .filter_map(|(id, _)| Some((id, last_wait(analysis, id)?)))
        .collect();
    let mut deadlocks: Vec<_> =
        cycles(analysis, &stuck).into_iter().map(|cycle| (cycle, Certainty::Measured)).collect();

    let mut processes: BTreeMap<ProcessId, Vec<ThreadId>> = BTreeMap::new();
    profile.threads.iter().for_each(|(id, thread)| processes.entry(thread.process).or_default().push(id));
    deadlocks.iter().for_each(|(cycle, _)| drop(processes.remove(&profile.threads[cycle[0]].process)));
    deadlocks.extend(
        processes.values().filter_map(|threads| Some((standstill(analysis, threads, &stuck)?, Certainty::Inferred))),
    );

    let (times, stack_of) = (analysis.times(), |thread: &ThreadId| profile.waits[stuck[thread].wait].stack);
    let is_kept = |thread: &ThreadId| {
        analysis.kept_threads[*thread]
            && analysis.kept_stacks[stack_of(thread)]
            && stuck[thread].start < times.end
            && times.start < stuck[thread].end
    };
    deadlocks.retain(|(threads, _)| threads.iter().any(is_kept));
    let row = |deadlock, basis, id: &ThreadId| {
        let (thread, last) = (&profile.threads[*id], stuck[id]);
        let (meaning, site) = (waiting.meanings[last.wait], analysis.ownership().site(&analysis.names, stack_of(id)));
        Row {
            deadlock,
            basis,
            pid: profile.processes[thread.process].pid,
            tid: thread.tid,
            thread: thread.name.clone(),
            lock: (meaning.reason == Reason::Lock).then(|| analysis.lock_name(last.wait)),
            primitive: meaning.primitive,
            holder_tid: meaning.owner.map(|owner| profile.threads[owner].tid),
            site,
            place: site.map(|site| analysis.place(site)).unwrap_or_default(),
            start_ns: last.start,
            wait_ns: last.end - last.start,
            stack: analysis.names.outward(stack_of(id)).map(|site| analysis.place(site)).collect(),
        }
    };
    (1..)
        .zip(&deadlocks)
        .flat_map(|(number, (threads, basis))| threads.iter().map(move |id| row(number, *basis, id)))
        .collect()
}
