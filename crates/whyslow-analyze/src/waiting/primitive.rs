//! What a wait on a word of memory is for. The kernel cannot tell, but the library functions on the stack can.

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{Blocker, Names, ProcessId, Profile, Shape, Table, Wait, WaitId, Word};

use super::Meaning;
use crate::own::Ownership;

/// Why a thread is blocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// Another thread holds a lock.
    Lock,
    /// It waits to be told something: on a condition variable, a channel, a barrier or a semaphore that signals.
    Condvar,
    /// It asked to sleep.
    Sleep,
    /// It waits for a file, a pipe or a socket.
    Io,
    /// It waits for a thread or a process to end.
    Join,
    /// Anything else, or not known.
    #[default]
    Other,
}

/// A means of synchronisation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Primitive {
    Mutex,
    Rwlock,
    Semaphore,
    /// One-time initialisation.
    Once,
    Condvar,
    Channel,
    Barrier,
    Future,
    Thread,
    /// A managed runtime, which holds threads for its collector.
    Runtime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LockKey {
    pub(crate) process: ProcessId,
    pub(crate) address: u64,
}

/// Parts of function names, and what they mean.
const SIGNS: &[(Primitive, &[&str])] = &[
    (Primitive::Rwlock, &["pthread_rwlock_", "::RwLock", "::RawRwLock", "shared_mutex"]),
    (
        Primitive::Mutex,
        &[
            "lll_lock_wait",
            "pthread_mutex_",
            "::Mutex",
            "::RawMutex",
            "malloc_mutex_lock",
            "gomp_mutex",
            "GOMP_critical",
            "GOMP_atomic",
        ],
    ),
    (Primitive::Semaphore, &["sem_wait", "sem_timedwait", "sem_clockwait", "_semaphore"]),
    (Primitive::Once, &["pthread_once", "::Once", "__cxa_guard_acquire"]),
    (
        Primitive::Barrier,
        &["pthread_barrier_wait", "::Barrier", "barrier<", "latch::", "gomp_barrier", "gomp_team_barrier", "GOMP_"],
    ),
    (Primitive::Channel, &["::mpsc::", "::mpmc::", "crossbeam_channel::", "flume::"]),
    (Primitive::Future, &["__future_base", "__atomic_futex_unsigned"]),
    (
        Primitive::Thread,
        &["pthread_join", "pthread_clockjoin", "pthread_timedjoin", "thread::scoped::scope", "std::thread::join"],
    ),
    (
        Primitive::Condvar,
        &["pthread_cond_", "Condvar", "condition_variable", "::park", "Parker", "__atomic_wait", "__platform_wait"],
    ),
];

/// A name without its generic arguments, which can mention any type: `drop_in_place<Mutex<T>>` is no lock.
fn without_arguments(name: &str) -> &str {
    name.char_indices().skip(1).find(|&(_, character)| character == '<').map_or(name, |(at, _)| &name[..=at])
}

/// The innermost sign wins: a condition variable's wait can be for its mutex. Only the plain condition variable gives way
/// to an outer one, since channels, barriers and scopes are built from it.
fn by_name(wait: &Wait, names: &Names<'_>, ownership: &Ownership) -> Option<Primitive> {
    let library = names.outward(wait.stack).take_while(|&site| !ownership.is_own(site));
    let mut signs = library.filter_map(|site| {
        let name = without_arguments(&names.name(site).function);
        // Every lock of parking_lot parks.
        let sign = SIGNS.iter().find(|(_, parts)| parts.iter().any(|part| name.contains(part)));
        sign.filter(|_| !name.contains("parking_lot_core::")).map(|&(primitive, _)| primitive)
    });
    let is_built_on_condvar =
        |outer: &Primitive| !matches!(outer, Primitive::Condvar | Primitive::Mutex | Primitive::Rwlock);
    match signs.next()? {
        Primitive::Condvar => Some(signs.find(is_built_on_condvar).unwrap_or(Primitive::Condvar)),
        innermost => Some(innermost),
    }
}

fn on_word(wait: &Wait, word: &Word, names: &Names<'_>, ownership: &Ownership) -> Meaning {
    let by_shape = match word.shape {
        Shape::Mutex | Shape::Parked => Some(Primitive::Mutex),
        Shape::ReadWrite => Some(Primitive::Rwlock),
        Shape::Semaphore => Some(Primitive::Semaphore),
        Shape::Join => Some(Primitive::Thread),
        Shape::Lock => Some(Primitive::Mutex),
        Shape::Signal => Some(Primitive::Condvar),
        Shape::Runtime => Some(Primitive::Runtime),
        Shape::Other => None,
    };
    // A runtime builds all its waits on the same native calls, and has said itself what this one is.
    let is_told =
        wait.object.is_some() || matches!(word.shape, Shape::Lock | Shape::Signal | Shape::Runtime | Shape::Join);
    let primitive = if is_told { by_shape } else { by_name(wait, names, ownership).or(by_shape) };
    let passes = |part: &str| {
        let mut library = names.outward(wait.stack).take_while(|&site| !ownership.is_own(site));
        library.any(|site| names.name(site).function.contains(part))
    };
    let (address, has_owner) = match primitive {
        Some(Primitive::Mutex) if is_told => (word.address, true),
        Some(Primitive::Mutex) => (word.address, passes("pthread_mutex_") || passes("pthread_cond_")),
        Some(Primitive::Rwlock) if passes("pthread_rwlock_") => {
            ((word.address & !7).wrapping_sub(8), word.shape == Shape::ReadWrite)
        }
        Some(Primitive::Rwlock) if word.shape == Shape::Parked => (word.address & !1, false),
        // Rust's writers wait on the word after the lock's state.
        Some(Primitive::Rwlock) if passes("write") && word.shape != Shape::ReadWrite => {
            (word.address.wrapping_sub(4), false)
        }
        _ => (word.address, primitive == Some(Primitive::Thread) && word.shape == Shape::Join),
    };
    let reason = match primitive {
        Some(Primitive::Mutex | Primitive::Rwlock | Primitive::Semaphore | Primitive::Once) => Reason::Lock,
        Some(Primitive::Condvar | Primitive::Channel | Primitive::Barrier) => Reason::Condvar,
        Some(Primitive::Future | Primitive::Thread) => Reason::Join,
        Some(Primitive::Runtime) | None => Reason::Other,
    };
    let global = word.global.map(|(module, at)| (module, at.wrapping_add(address).wrapping_sub(word.address)));
    Meaning { reason, primitive, owner: word.owner.filter(|_| has_owner), address, global }
}

fn meaning(wait: &Wait, names: &Names<'_>, ownership: &Ownership) -> Meaning {
    let reason = match &wait.blocker {
        Blocker::Word(word) => return on_word(wait, word, names, ownership),
        Blocker::Sleep => Reason::Sleep,
        Blocker::Events | Blocker::Input | Blocker::Output => Reason::Io,
        Blocker::Child => Reason::Join,
        // A sleep that was stopped before we attached goes on under this name.
        Blocker::Other if wait.call == "restart_syscall" => {
            let is_sleep = names.outward(wait.stack).take(3).any(|site| names.name(site).function.contains("sleep"));
            if is_sleep { Reason::Sleep } else { Reason::Other }
        }
        Blocker::Page | Blocker::Other => Reason::Other,
    };
    Meaning { reason, primitive: None, owner: None, address: 0, global: None }
}

pub(super) fn meanings(profile: &Profile, names: &Names<'_>, ownership: &Ownership) -> Table<WaitId, Meaning> {
    let mut meanings = profile.waits.map(|wait| meaning(wait, names, ownership));
    // A parked thread that was caught just as its lock was released shows only its own word.
    let is_parked = |wait: &Wait| wait.word().is_some_and(|word| word.shape == Shape::Parked);
    let parked: FxHashMap<_, _> =
        profile.waits.iter().filter(|(_, wait)| is_parked(wait)).map(|(id, wait)| (wait.stack, id)).collect();
    for (id, wait) in profile.waits.iter().filter(|(_, wait)| !is_parked(wait)) {
        meanings[id] = meanings[parked.get(&wait.stack).copied().unwrap_or(id)];
    }
    meanings
}
