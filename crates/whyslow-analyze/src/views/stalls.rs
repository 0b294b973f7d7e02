//! Stretches in which a thread that keeps returning to one wait, as an event loop or a frame loop does, stays away from it.
//! Where a thread marks its frames, they are the frames that last far longer than usual.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;
use whyslow_profile::{Blocker, Frame, FrameId, MarkKind, Nanos, Profile, SiteId, StackId, ThreadId, WaitId};

use crate::doing::Doing;
use crate::waiting::Sleep;
use crate::{Analysis, Place, Reason, ranks};

/// People notice a pause from about this long.
pub const DEFAULT_THRESHOLD: Nanos = 100_000_000;
/// A wait is a loop's if the thread comes back to it at least this often.
const LEAST_VISITS: u64 = 8;
/// A stall is at least this many times longer than the thread usually stays away.
const UNUSUAL: u64 = 4;

/// What kept the thread away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "StallCause"))]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// It was running.
    #[default]
    Computing,
    /// It was asleep on something else.
    Blocked,
    /// It was waiting for a core.
    Queued,
    /// The garbage collector had stopped the program.
    Gc,
}

/// A stall.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Stall"))]
pub struct Row {
    /// The thread.
    pub tid: u32,
    /// Its name.
    pub thread: String,
    /// When it left its wait.
    pub start_ns: u64,
    /// How long it stayed away.
    pub duration_ns: u64,
    /// The code that held it.
    #[serde(flatten)]
    pub place: Place,
    /// What it was doing for the largest part of the time.
    pub cause: Cause,
    /// Why, if it was blocked.
    pub reason: Option<Reason>,
    /// When the longest pause for garbage collection in it began, if that is the cause.
    pub pause_start_ns: Option<u64>,
    /// What that pause collected.
    pub generation: Option<String>,
    /// How long it usually stays away: the median.
    pub usual_ns: u64,
    /// The function that it usually waits in, or the name of its frames.
    pub loop_function: Option<String>,
    #[serde(skip)]
    pub(crate) origin: Option<Origin>,
}

/// What findings need to know of a stall.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    pub(crate) thread: ThreadId,
    pub(crate) site: Option<SiteId>,
    /// None for a loop that marks its frames.
    pub(crate) wait: Option<LoopWait>,
    /// False if the loop may have ended on purpose.
    pub(crate) is_between_turns: bool,
}

/// The wait that a loop keeps returning to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LoopWait {
    pub(crate) id: WaitId,
    stack: StackId,
    /// Its part of the loop's time.
    pub(crate) share: f64,
}

fn awaits_work(analysis: &Analysis<'_>, id: WaitId) -> bool {
    let wait = &analysis.profile.waits[id];
    match wait.blocker {
        Blocker::Events | Blocker::Sleep => true,
        Blocker::Input => !wait.object.as_ref().is_some_and(|path| path.starts_with('/') && !path.starts_with("/dev/")),
        _ => analysis.waiting().meanings[id].reason == Reason::Condvar,
    }
}

/// The stack that the thread most often waits at for something to do.
fn loop_wait(sleeps: &[(Sleep, StackId)]) -> Option<StackId> {
    let mut visits: BTreeMap<StackId, u64> = BTreeMap::new();
    sleeps.iter().for_each(|(sleep, stack)| *visits.entry(*stack).or_default() += u64::from(sleep.count));
    visits
        .into_iter()
        .max_by_key(|&(_, count)| count)
        .filter(|&(_, count)| count >= LEAST_VISITS)
        .map(|(stack, _)| stack)
}

/// Whether the loop kept turning in `times`, with so much to do that it never had to wait.
///
/// Its samples then go back and forth between the loop's calls, or fall in the wait itself. A stall stays in one call.
fn kept_turning(analysis: &Analysis<'_>, thread: ThreadId, times: Range<Nanos>, loop_wait: StackId) -> bool {
    /// A single turn can leave a call and come back to it, through a helper that is inlined twice.
    const RETURNS: usize = 3;
    let (names, stacks) = (&analysis.names, &analysis.profile.stacks);
    let inward = |stack| names.outward(stack).collect::<Vec<SiteId>>().into_iter().rev();
    let wait_path: Vec<SiteId> = inward(loop_wait).collect();
    let mut calls: BTreeMap<StackId, Option<SiteId>> = BTreeMap::new();
    let (mut left, mut current, mut returns) = (BTreeSet::new(), None, 0);
    for sample in analysis.samples_of(thread, times).filter(|sample| stacks.end(sample.stack) == stacks.end(loop_wait))
    {
        // The line at which the sample's stack leaves the wait's, if it calls something there.
        let call = *calls.entry(sample.stack).or_insert_with(|| {
            let shared = inward(sample.stack).zip(&wait_path).take_while(|(ours, theirs)| ours == *theirs).count();
            let mut rest = inward(sample.stack).skip(shared.min(wait_path.len().saturating_sub(1)));
            let (line, callee) = (rest.next(), rest.next());
            let is_call = callee.is_some_and(|callee| names.name(callee).function != Frame::KERNEL);
            line.filter(|_| is_call || shared + 1 >= wait_path.len())
        });
        if call.is_some() && call != current {
            returns += usize::from(left.contains(&call));
            left.insert(std::mem::replace(&mut current, call));
        }
    }
    returns >= RETURNS
}

/// A thread's loop, and the times that it may have been away for too long.
struct Loop {
    absences: Vec<Range<Nanos>>,
    usual: Nanos,
    name: Option<String>,
    /// The wait that it was recognised by, unless it marks its frames.
    wait: Option<LoopWait>,
}

/// The sleeps in which a thread may be waiting for something to do.
fn idle_sleeps(analysis: &Analysis<'_>, id: ThreadId) -> Vec<(Sleep, StackId)> {
    let for_work = |sleep: Sleep| {
        // A thread that wakes during a pause is held on its way out of the wait.
        let is_held = analysis.pauses.is_paused(analysis.profile.threads[id].process, sleep.times.start);
        let wait = sleep.wait.filter(|&wait| awaits_work(analysis, wait) && !is_held)?;
        Some((sleep, analysis.profile.waits[wait].stack))
    };
    analysis.waiting().sleeps(id, 0..Nanos::MAX).filter_map(for_work).collect()
}

fn waiting_loop(analysis: &Analysis<'_>, id: ThreadId) -> Option<Loop> {
    let (profile, sleeps) = (analysis.profile, idle_sleeps(analysis, id));
    let loop_wait = loop_wait(&sleeps)?;
    // A library's loop can wait in several ways, as tokio's workers take turns to poll while the others park.
    let own_line = |stack| analysis.ownership().innermost(stack);
    // A runtime, or our agent in it, has waits of its own that come back.
    if own_line(loop_wait).is_none() && !profile.roles.is_empty() {
        return None;
    }
    let visits: Vec<&Sleep> =
        sleeps.iter().filter(|&&(_, stack)| own_line(stack) == own_line(loop_wait)).map(|(sleep, _)| sleep).collect();
    let mut absences: Vec<Range<Nanos>> =
        visits.windows(2).map(|pair| pair[0].times.end..pair[1].times.start).collect();
    let mut lengths: Vec<Nanos> = absences.iter().map(|absence| absence.end - absence.start).collect();
    lengths.sort_unstable();
    let (usual, last) = (*lengths.get(lengths.len() / 2)?, visits.last()?.times.end);
    let waited: Nanos = visits.iter().map(|sleep| sleep.blocked).sum();
    // A thread that ends has left its loop on purpose. One that is still away may be frozen for good.
    absences.extend(profile.threads[id].end.is_none().then_some(last..profile.progress.duration));
    let share = waited as f64 / (last - visits[0].times.start).max(1) as f64;
    let name = analysis.ownership().site(&analysis.names, loop_wait).map(|site| analysis.place(site).function);
    Some(Loop { absences, usual, name, wait: Some(LoopWait { id: visits[0].wait?, stack: loop_wait, share }) })
}

/// The loops whose `frames` a thread has marked.
fn marked_loops(
    analysis: &Analysis<'_>,
    id: ThreadId,
    frames: &BTreeMap<FrameId, Frames>,
    threshold: Nanos,
) -> Vec<Loop> {
    let sleeps = idle_sleeps(analysis, id);
    let usual_wait = loop_wait(&sleeps);
    // A loop that draws only when something happens has long frames in which it waits for that.
    let is_busy = |frame: &Range<Nanos>| {
        let from = sleeps.partition_point(|(sleep, _)| sleep.times.end <= frame.start);
        let inside = sleeps[from..].iter().take_while(|(sleep, _)| sleep.times.start < frame.end);
        let idle: Nanos = inside.filter(|it| Some(it.1) == usual_wait).map(|(sleep, _)| sleep.blocked).sum();
        (frame.end - frame.start).saturating_sub(idle) >= threshold
    };
    let marked = |(&name, Frames { longest, lengths }): (&FrameId, &Frames)| {
        let usual = ranks::percentile(lengths.iter().map(|(&length, &count)| (length, count)), 50)?;
        let (absences, name) = (longest.iter().filter(|it| is_busy(it)).cloned().collect(), analysis.names.of(name)[0]);
        Some(Loop { absences, usual, name: Some(analysis.place(name).function), wait: None })
    };
    frames.iter().filter_map(marked).collect()
}

/// One loop's marked frames: the longest, and how many there were of each length.
#[derive(Default)]
struct Frames {
    longest: Vec<Range<Nanos>>,
    lengths: BTreeMap<Nanos, u64>,
}

fn frames(profile: &Profile) -> BTreeMap<ThreadId, BTreeMap<FrameId, Frames>> {
    let mut threads: BTreeMap<ThreadId, BTreeMap<FrameId, Frames>> = BTreeMap::new();
    for mark in profile.marks.iter().filter(|mark| mark.kind == MarkKind::Frame) {
        threads.entry(mark.thread).or_default().entry(mark.name).or_default().longest.push(mark.times());
    }
    for calls in &profile.calls {
        let Some(frames) = threads.get_mut(&calls.thread).and_then(|it| it.get_mut(&calls.function)) else { continue };
        calls.sums.durations.iter().for_each(|&(length, count)| *frames.lengths.entry(length).or_default() += count);
    }
    threads
}

fn stall(analysis: &Analysis<'_>, id: ThreadId, of: &Loop, absence: Range<Nanos>) -> Option<Row> {
    let (profile, thread, duration) = (analysis.profile, &analysis.profile.threads[id], absence.end - absence.start);
    let mut doing = Doing::default();
    doing.add(analysis, id, absence.clone());
    let causes =
        [(doing.queued, Cause::Queued), (doing.blocked(), Cause::Blocked), (doing.computing, Cause::Computing)];
    let pauses = || analysis.pauses.within(thread.process, absence.clone());
    let pause =
        pauses().max_by_key(|it| it.1).filter(|_| 2 * pauses().map(|it| it.1).sum::<Nanos>() > duration).map(|it| it.0);
    let cause = if pause.is_some() { Cause::Gc } else { causes.into_iter().max_by_key(|&(time, _)| time)?.1 };
    let site = doing.site(analysis);
    let is_kept = doing.stacks().next().is_none() || doing.stacks().any(|stack| analysis.kept_stacks[stack]);
    is_kept.then(|| Row {
        tid: thread.tid,
        thread: thread.name.clone(),
        start_ns: absence.start,
        duration_ns: duration,
        place: site
            .map_or_else(|| Place { function: "[unknown]".into(), ..Place::default() }, |site| analysis.place(site)),
        cause,
        reason: doing.reason().filter(|_| cause == Cause::Blocked),
        pause_start_ns: pause.map(|pause| pause.start),
        generation: pause.map(|pause| pause.generation.clone()),
        usual_ns: of.usual,
        origin: Some(Origin {
            thread: id,
            site,
            wait: of.wait,
            is_between_turns: absence.end < profile.progress.duration || profile.progress.exit_status.is_none(),
        }),
        loop_function: of.name.clone(),
    })
}

/// The stalls of at least `threshold`, longest first.
pub fn rows(analysis: &Analysis<'_>, threshold: Nanos) -> Vec<Row> {
    let (mut rows, kept, frames) = (Vec::new(), analysis.times(), frames(analysis.profile));
    for thread in analysis.program_threads() {
        let loops = match frames.get(&thread) {
            Some(frames) => marked_loops(analysis, thread, frames, threshold),
            None => Vec::from_iter(waiting_loop(analysis, thread)),
        };
        for it in &loops {
            let is_stall = |absence: &Range<Nanos>| {
                absence.start < kept.end
                    && kept.start < absence.end
                    && absence.end.saturating_sub(absence.start)
                        >= threshold.max(it.usual.saturating_mul(UNUSUAL)).max(1)
                    && !it.wait.is_some_and(|wait| kept_turning(analysis, thread, absence.clone(), wait.stack))
            };
            rows.extend(
                it.absences
                    .iter()
                    .filter(|it| is_stall(it))
                    .cloned()
                    .filter_map(|times| stall(analysis, thread, it, times)),
            );
        }
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.duration_ns));
    rows
}
