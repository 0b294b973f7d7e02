//! Contended locks: who waited, and what the holder was doing meanwhile.
//!
//! A pthread mutex or write lock records its owner. For any other lock, the holder is taken to be the one thread that was
//! running when a waiter was woken, preferring the lock's other users; where there was no such single thread, it is unknown.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use whyslow_profile::{NameId, Nanos, SiteId, ThreadId, WaitId};

use crate::doing::Doing;
use crate::waiting::{LockKey, Meaning, Sleep};
use crate::{Analysis, Certainty, Place, Primitive, Reason};

/// Holders are looked for in this many rows, in this many waits of each, and among this many threads.
const ROWS_WITH_HOLDERS: usize = 200;
const WAITS_EXAMINED: usize = 4000;
const MAX_CANDIDATES: usize = 256;
/// A wake-up is dated only roughly, and its sender may sleep right after. This is how far back a sender is looked for.
const WAKE_WINDOW: Nanos = 100_000;
/// A holder is named only if one was found for at least one part in this many of the waiting.
const ENOUGH_EVIDENCE: u64 = 5;

/// The waits for one lock at one line.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Lock"))]
pub struct Row {
    /// The global variable that it is or is in, or else its address, with its type if it is a managed object.
    pub lock: String,
    /// Its kind.
    pub primitive: Option<Primitive>,
    /// Its process.
    pub pid: u32,
    /// Where threads waited for it.
    #[serde(flatten)]
    pub place: Place,
    /// How long, over all threads.
    pub wait_ns: u64,
    /// How many times.
    pub count: u64,
    /// The part of `wait_ns` that is estimated.
    pub estimated_ns: u64,
    /// How many threads waited.
    pub threads: usize,
    /// The function that the holder was in meanwhile.
    pub holder: Option<String>,
    /// Its file.
    pub holder_file: Option<String>,
    /// Its line.
    pub holder_line: Option<u32>,
    /// Whether the lock named its holder, or the holder is inferred.
    pub holder_basis: Option<Certainty>,
    /// Why the holder was blocked itself, if it was for most of the time.
    pub holder_reason: Option<Reason>,
    #[serde(skip)]
    pub(crate) site: Option<SiteId>,
    #[serde(skip)]
    pub(crate) holder_site: Option<SiteId>,
}

impl Analysis<'_> {
    pub(crate) fn lock_name(&self, wait: WaitId) -> String {
        if self.profile.waits[wait].object.as_deref() == Some(whyslow_profile::Wait::INTERPRETER_LOCK) {
            return whyslow_profile::Wait::INTERPRETER_LOCK.into();
        }
        let Meaning { address, global, .. } = self.waiting().meanings[wait];
        let named = global.and_then(|(module, at)| {
            let variable = self
                .profile
                .symbols
                .get(&module)?
                .variables
                .iter()
                .find(|variable| variable.addresses.contains(&at))?;
            Some(match at - variable.addresses.start {
                0 => variable.name.clone(),
                offset => format!("{}+{offset:#x}", variable.name),
            })
        });
        let typed = || {
            self.profile.waits[wait]
                .object
                .as_ref()
                .map(|name| if address == 0 { name.clone() } else { format!("{name}@{address:x}") })
        };
        named.or_else(typed).unwrap_or_else(|| format!("{address:#x}"))
    }
}

/// A lock, and a line that waits for it.
pub(crate) type Group = (LockKey, Option<SiteId>);

/// The threads and functions that have been seen to wait for a lock.
#[derive(Default)]
struct Users {
    threads: BTreeSet<ThreadId>,
    functions: BTreeSet<NameId>,
}

fn waker(analysis: &Analysis<'_>, sleep: &Sleep, lock: LockKey, candidates: &[ThreadId]) -> Option<ThreadId> {
    let waiting = analysis.waiting();
    let window = sleep.times.end.saturating_sub(WAKE_WINDOW).max(sleep.times.start)..sleep.times.end;
    let waited_too = |thread| -> Nanos {
        let for_lock = waiting.sleeps(thread, sleep.times.clone()).filter(|other| waiting.lock(other) == Some(lock));
        for_lock.map(|other| other.blocked).sum()
    };
    let ran = |&thread: &ThreadId| {
        thread != sleep.thread && waiting.spans(thread, window.clone()).any(|(span, _)| span.running > 0)
    };
    let mut runners: Vec<ThreadId> = candidates.iter().copied().filter(ran).collect();
    if runners.len() > 1 {
        runners.retain(|&thread| waited_too(thread) == 0);
    }
    if let [only] = runners[..] { Some(only) } else { None }
}

fn add_holder(analysis: &Analysis<'_>, row: &mut Row, lock: LockKey, sleeps: &[Sleep], users: &Users) {
    let (waiting, threads) = (analysis.waiting(), &analysis.profile.threads);
    let takers = &users.functions;
    let users: Vec<ThreadId> = users.threads.iter().copied().take(MAX_CANDIDATES).collect();
    let siblings: Vec<ThreadId> =
        threads.iter().filter(|(_, thread)| thread.process == lock.process).map(|(id, _)| id).collect();
    let everyone = if siblings.len() <= MAX_CANDIDATES { &siblings[..] } else { &[] };

    let mut doing = Doing::default();
    let (mut examined, mut measured, mut inferred) = (0, 0, 0);
    for sleep in sleeps.iter().step_by(sleeps.len().div_ceil(WAITS_EXAMINED)) {
        examined += sleep.blocked;
        let owner = sleep.wait.and_then(|wait| waiting.meanings[wait].owner).filter(|_| !sleep.is_estimated);
        let guess = || waker(analysis, sleep, lock, &users).or_else(|| waker(analysis, sleep, lock, everyone));
        let Some(holder) = owner.or_else(guess) else { continue };
        *(if owner.is_some() { &mut measured } else { &mut inferred }) += sleep.blocked;
        // While the holder was waiting for this lock itself, it was not the holder.
        let mut from = sleep.times.start;
        for own_wait in waiting.sleeps(holder, sleep.times.clone()).filter(|other| waiting.lock(other) == Some(lock)) {
            doing.add(analysis, holder, from..own_wait.times.start);
            from = own_wait.times.end;
        }
        doing.add(analysis, holder, from..sleep.times.end);
    }
    // The holder may have taken the lock only partway through a wait. What it did before is seldom in these functions.
    doing.narrow_to(analysis, takers);
    if let Some(site) = doing.site(analysis).filter(|_| measured + inferred >= examined / ENOUGH_EVIDENCE) {
        let Place { function, file, line, .. } = analysis.place(site);
        (row.holder, row.holder_file, row.holder_line) = (Some(function), file, line);
        row.holder_basis = Some(if measured >= inferred { Certainty::Measured } else { Certainty::Inferred });
        (row.holder_reason, row.holder_site) = (doing.reason(), Some(site));
    }
}

/// The locks, longest wait first.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    rows_where(analysis, |_| true)
}

pub(crate) fn rows_where(analysis: &Analysis<'_>, is_wanted: impl Fn(Group) -> bool) -> Vec<Row> {
    let (profile, waiting) = (analysis.profile, analysis.waiting());
    let mut users: BTreeMap<LockKey, Users> = BTreeMap::new();
    let mut groups: BTreeMap<Group, Vec<Sleep>> = BTreeMap::new();
    for sleep in analysis.sleeps() {
        if let Some((lock, wait)) = waiting.lock(&sleep).zip(sleep.wait) {
            let site = analysis.ownership().site(&analysis.names, profile.waits[wait].stack);
            let users = users.entry(lock).or_default();
            users.threads.insert(sleep.thread);
            users.functions.extend(site.map(|site| analysis.names.sites[site].name));
            groups.entry((lock, site)).or_default().push(sleep);
        }
    }
    let blocked = |sleeps: &[Sleep]| sleeps.iter().map(|sleep| sleep.blocked).sum::<Nanos>();
    let mut groups: Vec<_> = groups.into_iter().filter(|&(group, _)| is_wanted(group)).collect();
    groups.sort_by_cached_key(|(_, sleeps)| std::cmp::Reverse(blocked(sleeps)));

    let row = |(rank, ((lock, site), sleeps)): (usize, (Group, Vec<Sleep>))| {
        let (wait, threads) = (sleeps[0].wait?, sleeps.iter().map(|sleep| sleep.thread).collect::<BTreeSet<_>>().len());
        let mut row = Row {
            lock: analysis.lock_name(wait),
            primitive: waiting.meanings[wait].primitive,
            pid: profile.processes[lock.process].pid,
            place: site.map(|site| analysis.place(site)).unwrap_or_default(),
            wait_ns: blocked(&sleeps),
            count: sleeps.iter().map(|sleep| u64::from(sleep.count)).sum::<u64>().max(threads as u64),
            estimated_ns: sleeps.iter().filter(|sleep| sleep.is_estimated).map(|sleep| sleep.blocked).sum(),
            threads,
            site,
            ..Row::default()
        };
        if rank < ROWS_WITH_HOLDERS {
            add_holder(analysis, &mut row, lock, &sleeps, &users[&lock]);
        }
        Some(row)
    };
    groups.into_iter().enumerate().filter_map(row).collect()
}
