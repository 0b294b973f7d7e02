//! What the views of blocked time share: the meaning of each wait, and a wait for each stretch of blocked time.

mod estimate;
mod primitive;
mod semaphores;

use std::ops::Range;

pub(crate) use primitive::LockKey;
pub use primitive::{Primitive, Reason};
use whyslow_profile::{ModuleId, Names, Nanos, Profile, Span, StackId, Table, ThreadId, WaitId};

use crate::Analysis;
use crate::own::Ownership;

/// What a wait means.
#[derive(Clone, Copy)]
pub(crate) struct Meaning {
    pub(crate) reason: Reason,
    pub(crate) primitive: Option<Primitive>,
    /// The thread that holds the lock or is being joined, where the C library records it.
    pub(crate) owner: Option<ThreadId>,
    /// The lock's own address, which is not always that of the word waited on.
    pub(crate) address: u64,
    /// Its module and address there, if it is in a global variable.
    pub(crate) global: Option<(ModuleId, u64)>,
}

/// Some blocked time of one thread.
#[derive(Clone)]
pub(crate) struct Sleep {
    pub(crate) thread: ThreadId,
    /// When it was. For merged waits, the stretch that they were spread over.
    pub(crate) times: Range<Nanos>,
    pub(crate) blocked: Nanos,
    pub(crate) count: u32,
    pub(crate) wait: Option<WaitId>,
    /// Whether `wait` is taken from a similar one that was caught.
    pub(crate) is_estimated: bool,
}

impl Sleep {
    fn new(thread: ThreadId, span: &Span, wait: Option<WaitId>) -> Self {
        let is_estimated = span.wait.is_none() || span.is_mixed();
        Self { thread, times: span.blocked_times(), blocked: span.blocked, count: span.voluntary, wait, is_estimated }
    }
}

pub(crate) struct Waiting<'a> {
    profile: &'a Profile,
    pub(crate) meanings: Table<WaitId, Meaning>,
    /// For each span of each thread: its wait, caught or estimated.
    waits: Table<ThreadId, Vec<Option<WaitId>>>,
}

impl<'a> Waiting<'a> {
    pub(crate) fn new(profile: &'a Profile, names: &Names<'_>, ownership: &Ownership) -> Self {
        let meanings = primitive::meanings(profile, names, ownership);
        let mut waiting = Self { profile, meanings, waits: estimate::waits(profile) };
        semaphores::tell_signals_from_locks(&mut waiting);
        waiting
    }

    /// The spans of a thread that overlap `times`, cut to fit, each with its wait.
    pub(crate) fn spans(
        &self,
        thread: ThreadId,
        times: Range<Nanos>,
    ) -> impl Iterator<Item = (Span, Option<WaitId>)> + '_ {
        let spans = &self.profile.spans[thread];
        let first = spans.partition_point(|span| span.end() <= times.start);
        let overlapping = spans[first..].iter().take_while(move |span| span.start < times.end);
        overlapping.zip(&self.waits[thread][first..]).map(move |(span, &wait)| (span.clip(&times), wait))
    }

    /// A thread's blocked time within `times`, in order.
    pub(crate) fn sleeps(&self, thread: ThreadId, times: Range<Nanos>) -> impl Iterator<Item = Sleep> + '_ {
        self.spans(thread, times)
            .filter(|(span, _)| span.blocked > 0)
            .map(move |(span, wait)| Sleep::new(thread, &span, wait))
    }

    /// The lock that a sleep is for.
    pub(crate) fn lock(&self, sleep: &Sleep) -> Option<LockKey> {
        let meaning = Some(self.meanings[sleep.wait?]).filter(|meaning| meaning.reason == Reason::Lock)?;
        Some(LockKey { process: self.profile.threads[sleep.thread].process, address: meaning.address })
    }
}

impl<'a> Analysis<'a> {
    /// The stack of a sleep, or the stand-in for those that were not caught.
    pub(crate) fn stack_of(&self, sleep: &Sleep) -> Option<StackId> {
        sleep.wait.map(|wait| self.profile.waits[wait].stack).or(self.uncaught)
    }

    /// All the blocked time that the filters keep.
    pub(crate) fn sleeps(&self) -> impl Iterator<Item = Sleep> + '_ {
        let sleeps = self.program_threads().flat_map(|thread| self.waiting().sleeps(thread, self.times()));
        // Where any thread can run the program, as in Go, one that its runtime has parked is the runtime's for that time.
        let is_parked = |wait: WaitId| {
            self.waiting().meanings[wait].primitive == Some(Primitive::Runtime)
                && self.ownership().innermost(self.profile.waits[wait].stack).is_none()
                && self.query.filter.threads.is_empty()
        };
        sleeps.filter(move |sleep| {
            self.stack_of(sleep).is_some_and(|stack| self.kept_stacks[stack]) && !sleep.wait.is_some_and(is_parked)
        })
    }
}
