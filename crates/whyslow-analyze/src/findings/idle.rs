//! The waits that the run waits for: those that go on while no thread has anything to do.
//!
//! Several threads are usually blocked then. The time goes to a wait for a disk first, since nothing in the program can
//! end that, and then to the thread that does the most work.

use std::collections::BTreeMap;

use whyslow_profile::{Blocker, Nanos, SiteId, ThreadId, Wait, WaitId};

use super::timeline::Timeline;
use crate::Analysis;
use crate::waiting::Sleep;

/// With less idle time than this, no wait can matter.
const LEAST_IDLE: f64 = 0.1;
/// Nor with less than this: any program can wait that long to be read in.
const LEAST_IDLE_NS: f64 = 50e6;
const MOST_THREADS: usize = 64;
/// A process's first thread counts as this many times busier than it is: the run ends when that does.
const FIRST_THREAD: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Awaited {
    Disk,
    Page,
    /// A pipe or a socket.
    Peer,
    Time,
    /// Work to arrive, as an event loop or a prompt waits for.
    Work,
}

/// The waits at one line for one kind of thing.
pub(super) struct Holdup {
    pub(super) awaited: Awaited,
    pub(super) site: Option<SiteId>,
    /// The share of the run in which they held everything up.
    pub(super) share: f64,
    pub(super) sleeps: Vec<Sleep>,
}

impl Holdup {
    pub(super) fn count(&self) -> u64 {
        self.sleeps.iter().map(|sleep| u64::from(sleep.count)).sum::<u64>().max(1)
    }

    pub(super) fn blocked(&self) -> Nanos {
        self.sleeps.iter().map(|sleep| sleep.blocked).sum()
    }

    /// The wait that most of the time was in.
    pub(super) fn usual(&self) -> Option<WaitId> {
        let mut waits: BTreeMap<WaitId, Nanos> = BTreeMap::new();
        self.sleeps
            .iter()
            .for_each(|sleep| sleep.wait.into_iter().for_each(|wait| *waits.entry(wait).or_default() += sleep.blocked));
        waits.into_iter().max_by_key(|&(_, time)| time).map(|(wait, _)| wait)
    }

    /// `1,200 times, for 150 µs each`.
    pub(super) fn rhythm(&self) -> String {
        let (times, each) = (crate::units::times(self.count()), crate::units::time(self.blocked() / self.count()));
        format!("{times}, for {each}{}", if self.count() > 1 { " each" } else { "" })
    }
}

fn awaited(wait: &Wait) -> Option<Awaited> {
    let object = wait.object.as_deref().unwrap_or("");
    let is_terminal = ["/dev/pts/", "/dev/tty"].iter().any(|start| object.starts_with(start));
    let is_signal = ["eventfd", "timerfd", "signalfd", "inotify"].iter().any(|kind| object.contains(kind));
    Some(match wait.blocker {
        Blocker::Page => Awaited::Page,
        Blocker::Sleep => Awaited::Time,
        Blocker::Events => Awaited::Work,
        Blocker::Input if wait.call.starts_with("accept") || is_terminal || is_signal => Awaited::Work,
        Blocker::Input | Blocker::Output if object.starts_with('/') && !is_terminal => Awaited::Disk,
        Blocker::Input | Blocker::Output => Awaited::Peer,
        Blocker::Other if ["msync", "sync"].contains(&wait.call.as_str()) => Awaited::Disk,
        _ => return None,
    })
}

/// The threads that have waits, the likeliest to matter first.
fn by_importance(analysis: &Analysis<'_>) -> Vec<ThreadId> {
    let profile = analysis.profile;
    let importance = |&id: &ThreadId| {
        let running = profile.spans[id].iter().map(|span| span.running).sum::<Nanos>();
        std::cmp::Reverse(running.saturating_mul(if profile.is_first(id) { FIRST_THREAD } else { 1 }))
    };
    let mut threads: Vec<ThreadId> = analysis.program_threads().collect();
    threads.sort_by_cached_key(importance);
    threads.truncate(MOST_THREADS);
    threads
}

pub(super) fn holdups(analysis: &Analysis<'_>, timeline: &Timeline) -> Vec<Holdup> {
    if timeline.idle_share() < LEAST_IDLE.max(LEAST_IDLE_NS / timeline.length as f64) {
        return Vec::new();
    }
    let (profile, kinds) = (analysis.profile, analysis.profile.waits.map(awaited));
    let sleeps =
        by_importance(analysis).into_iter().flat_map(|thread| analysis.waiting().sleeps(thread, analysis.times()));
    let mut sleeps: Vec<_> =
        sleeps.filter_map(|sleep| Some((kinds[sleep.wait?]?, profile.waits[sleep.wait?].stack, sleep))).collect();
    // A thread that waits for work is idle because of some other wait, if there is one.
    sleeps.sort_by_key(|&(awaited, ..)| (awaited > Awaited::Page, awaited == Awaited::Work));

    let mut left: Vec<f64> = timeline.bins().map(|bin| timeline.idle(bin) * timeline.width as f64).collect();
    let mut holdups: BTreeMap<(Awaited, Option<SiteId>), Holdup> = BTreeMap::new();
    for (awaited, stack, sleep) in sleeps.into_iter().filter(|&(_, stack, _)| analysis.kept_stacks[stack]) {
        let density = sleep.blocked as f64 / (sleep.times.end - sleep.times.start).max(1) as f64;
        let take = |bin: usize| {
            let times = timeline.times(bin);
            let overlap = times.end.min(sleep.times.end).saturating_sub(times.start.max(sleep.times.start));
            let taken = left[bin].min(overlap as f64 * density);
            left[bin] -= taken;
            taken
        };
        let taken: f64 = (timeline.bin(sleep.times.start)..=timeline.bin(sleep.times.end)).map(take).sum();
        let site = analysis.ownership().site(&analysis.names, stack);
        let holdup = holdups.entry((awaited, site)).or_insert(Holdup { awaited, site, share: 0.0, sleeps: Vec::new() });
        holdup.share += taken / timeline.length as f64;
        holdup.sleeps.push(sleep);
    }
    holdups.into_values().collect()
}
