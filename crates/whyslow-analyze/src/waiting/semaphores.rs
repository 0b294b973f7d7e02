//! A semaphore is a lock when its waiters also release it, and a signal when it counts work for a pool.
//!
//! While a thread waits for a lock, one of the lock's other users must be holding it. An idle pool waits all at once.

use std::collections::{BTreeMap, BTreeSet};

use whyslow_profile::{Nanos, Source};

use super::{LockKey, Primitive, Reason, Sleep, Waiting};

/// A lock's users all look asleep while it is being handed over, but not for one part in this many of its waits.
const HAND_OVER: u64 = 10;
/// The same by ptrace, which dates each wait only to the nearest look.
const COARSE_HAND_OVER: u64 = 3;

fn is_signal(sleeps: &[Sleep], hand_over: u64) -> bool {
    let users: BTreeSet<_> = sleeps.iter().map(|sleep| sleep.thread).collect();
    // Merged waits are put in the middle of their stretch, where they overlap as little as they can be known to.
    let mut changes: Vec<(Nanos, i64)> = (sleeps.iter())
        .flat_map(|sleep| {
            let margin = (sleep.times.end - sleep.times.start - sleep.blocked) / 2;
            [(sleep.times.start + margin, 1), (sleep.times.end - margin, -1)]
        })
        .collect();
    changes.sort_unstable();
    let (mut asleep, mut since, mut some, mut all) = (0, 0, 0, 0);
    for (time, change) in changes {
        some += if asleep > 0 { time - since } else { 0 };
        all += if asleep == users.len() as i64 { time - since } else { 0 };
        (asleep, since) = (asleep + change, time);
    }
    all > some / hand_over
}

pub(super) fn tell_signals_from_locks(waiting: &mut Waiting<'_>) {
    let is_semaphore = |meaning: &super::Meaning| meaning.primitive == Some(Primitive::Semaphore);
    if !waiting.meanings.values().any(is_semaphore) {
        return;
    }
    let mut semaphores: BTreeMap<LockKey, Vec<Sleep>> = BTreeMap::new();
    for sleep in waiting.profile.threads.iter().flat_map(|(thread, _)| waiting.sleeps(thread, 0..Nanos::MAX)) {
        if let Some(lock) =
            waiting.lock(&sleep).filter(|_| sleep.wait.is_some_and(|wait| is_semaphore(&waiting.meanings[wait])))
        {
            semaphores.entry(lock).or_default().push(sleep);
        }
    }
    let hand_over = if waiting.profile.meta.source == Source::Ptrace { COARSE_HAND_OVER } else { HAND_OVER };
    for wait in
        semaphores.values().filter(|sleeps| is_signal(sleeps, hand_over)).flatten().filter_map(|sleep| sleep.wait)
    {
        waiting.meanings[wait].reason = Reason::Condvar;
    }
}
