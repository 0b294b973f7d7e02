//! Stretches in which a thread that keeps returning to one wait, as an event loop or a frame loop does, stays away from it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::Serialize;
use whyslow_profile::{Blocker, Frame, Nanos, SiteId, StackId, ThreadId, WaitId};

use crate::doing::Doing;
use crate::waiting::Sleep;
use crate::{Analysis, Place, Reason};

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
    /// The function that it usually waits in.
    pub loop_function: Option<String>,
    #[serde(skip)]
    pub(crate) origin: Option<Origin>,
}

/// What findings need to know of a stall.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Origin {
    pub(crate) thread: ThreadId,
    pub(crate) site: Option<SiteId>,
    pub(crate) loop_wait: WaitId,
    /// The part of the loop's time that is spent in its wait.
    pub(crate) waiting_share: f64,
    /// False if the loop may have ended on purpose.
    pub(crate) is_between_turns: bool,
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

fn of_thread(analysis: &Analysis<'_>, id: ThreadId, threshold: Nanos, rows: &mut Vec<Row>) -> Option<()> {
    let (profile, thread) = (analysis.profile, &analysis.profile.threads[id]);
    let for_work = |sleep: Sleep| {
        // A thread that wakes during a pause is held on its way out of the wait.
        let is_held = analysis.pauses.is_paused(thread.process, sleep.times.start);
        let wait = sleep.wait.filter(|&wait| awaits_work(analysis, wait) && !is_held)?;
        Some((sleep, profile.waits[wait].stack))
    };
    let sleeps: Vec<(Sleep, StackId)> = analysis.waiting().sleeps(id, 0..Nanos::MAX).filter_map(for_work).collect();
    let loop_wait = loop_wait(&sleeps)?;
    let loop_site = analysis.ownership().site(&analysis.names, loop_wait);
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
    let usual = *lengths.get(lengths.len() / 2)?;
    let waited: Nanos = visits.iter().map(|sleep| sleep.blocked).sum();
    // A thread that ends has left its loop on purpose. One that is still away may be frozen for good.
    absences.extend(thread.end.is_none().then(|| visits[visits.len() - 1].times.end..profile.progress.duration));

    let kept = analysis.times();
    for absence in absences.into_iter().filter(|absence| absence.start < kept.end && kept.start < absence.end) {
        let duration = absence.end.saturating_sub(absence.start);
        if duration < threshold.max(usual.saturating_mul(UNUSUAL))
            || kept_turning(analysis, id, absence.clone(), loop_wait)
        {
            continue;
        }
        let mut doing = Doing::default();
        doing.add(analysis, id, absence.clone());
        let causes =
            [(doing.queued, Cause::Queued), (doing.blocked(), Cause::Blocked), (doing.computing, Cause::Computing)];
        let pauses = || analysis.pauses.within(thread.process, absence.clone());
        let pause = pauses()
            .max_by_key(|it| it.1)
            .filter(|_| 2 * pauses().map(|it| it.1).sum::<Nanos>() > duration)
            .map(|it| it.0);
        let cause = if pause.is_some() { Cause::Gc } else { causes.into_iter().max_by_key(|&(time, _)| time)?.1 };
        let site = doing.site(analysis);
        if doing.stacks().next().is_some() && !doing.stacks().any(|stack| analysis.kept_stacks[stack]) {
            continue;
        }
        rows.push(Row {
            tid: thread.tid,
            thread: thread.name.clone(),
            start_ns: absence.start,
            duration_ns: duration,
            place: site.map_or_else(
                || Place { function: "[unknown]".into(), ..Place::default() },
                |site| analysis.place(site),
            ),
            cause,
            reason: doing.reason().filter(|_| cause == Cause::Blocked),
            pause_start_ns: pause.map(|pause| pause.start),
            generation: pause.map(|pause| pause.generation.clone()),
            usual_ns: usual,
            origin: visits[0].wait.map(|loop_wait| Origin {
                thread: id,
                site,
                loop_wait,
                waiting_share: waited as f64
                    / (visits[visits.len() - 1].times.end - visits[0].times.start).max(1) as f64,
                is_between_turns: absence.end < profile.progress.duration || profile.progress.exit_status.is_none(),
            }),
            loop_function: loop_site.map(|site| analysis.place(site).function),
        });
    }
    Some(())
}

/// The stalls of at least `threshold`, longest first.
pub fn rows(analysis: &Analysis<'_>, threshold: Nanos) -> Vec<Row> {
    let mut rows = Vec::new();
    for thread in analysis.program_threads() {
        of_thread(analysis, thread, threshold, &mut rows);
    }
    rows.sort_by_key(|row| std::cmp::Reverse(row.duration_ns));
    rows
}
