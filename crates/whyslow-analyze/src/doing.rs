//! What a thread was doing in a stretch of time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_profile::{Frame, NameId, Nanos, Profile, Sample, SiteId, StackId, Table, ThreadId};

use crate::{Analysis, Reason};

/// The share of a cost that a function must be on the stack for, to be named for it.
const MOST: f64 = 0.8;
/// An inlined function needs more: it is often a small helper in the loop that is the real answer.
const NEARLY_ALL: f64 = 0.98;

/// The positions of each thread's samples, in order of time.
pub(crate) struct SampleIndex(Table<ThreadId, Vec<u32>>);

impl SampleIndex {
    pub(crate) fn new(profile: &Profile) -> Self {
        let mut index = Table::filled(profile.threads.len(), Vec::new());
        for (at, sample) in (0..).zip(&profile.samples).filter(|(_, sample)| sample.event.0 == 0) {
            index[sample.thread].push(at);
        }
        for (thread, _) in profile.threads.iter() {
            index[thread].sort_by_key(|&at| profile.samples[at as usize].time);
        }
        Self(index)
    }
}

/// Time by stack, running or blocked.
#[derive(Default)]
pub(crate) struct Doing {
    stacks: BTreeMap<StackId, u64>,
    pub(crate) computing: Nanos,
    pub(crate) queued: Nanos,
    blocked: BTreeMap<Reason, Nanos>,
}

impl Doing {
    /// Time that is known by stack alone.
    pub(crate) fn of(stacks: impl IntoIterator<Item = (StackId, u64)>) -> Self {
        let mut doing = Self::default();
        stacks.into_iter().for_each(|(stack, weight)| *doing.stacks.entry(stack).or_default() += weight);
        doing
    }

    /// Adds what `thread` did in `times`.
    pub(crate) fn add(&mut self, analysis: &Analysis<'_>, thread: ThreadId, times: Range<Nanos>) {
        for sample in analysis.samples_of(thread, times.clone()) {
            *self.stacks.entry(sample.stack).or_default() += sample.weight;
        }
        for (span, wait) in analysis.waiting().spans(thread, times) {
            self.computing += span.running;
            self.queued += span.runnable;
            let reason = wait.map_or(Reason::Other, |wait| analysis.waiting().meanings[wait].reason);
            *self.blocked.entry(reason).or_default() += span.blocked;
            if let Some(wait) = wait {
                *self.stacks.entry(analysis.profile.waits[wait].stack).or_default() += span.blocked;
            }
        }
    }

    pub(crate) fn stacks(&self) -> impl Iterator<Item = StackId> + '_ {
        self.stacks.keys().copied()
    }

    /// Drops the stacks that pass through none of `functions`, unless that would be most of the time.
    pub(crate) fn narrow_to(&mut self, analysis: &Analysis<'_>, functions: &BTreeSet<NameId>) {
        let passes =
            |stack| analysis.names.outward(stack).any(|site| functions.contains(&analysis.names.sites[site].name));
        let inside: BTreeMap<StackId, u64> =
            self.stacks.iter().filter(|&(&stack, _)| passes(stack)).map(|(&stack, &time)| (stack, time)).collect();
        if 2 * inside.values().sum::<u64>() >= self.stacks.values().sum() {
            self.stacks = inside;
        }
    }

    pub(crate) fn blocked(&self) -> Nanos {
        self.blocked.values().sum()
    }

    /// Why it was blocked, if it was for longer than it computed.
    pub(crate) fn reason(&self) -> Option<Reason> {
        let longest = self.blocked.iter().max_by_key(|&(_, time)| time);
        longest.filter(|_| self.blocked() > self.computing).map(|(&reason, _)| reason)
    }

    /// The innermost of the user's functions that accounts for most of the time, at its costliest line.
    pub(crate) fn site(&self, analysis: &Analysis<'_>) -> Option<SiteId> {
        #[derive(Default)]
        struct Candidate {
            weight: u64,
            last_stack: Option<StackId>,
            /// The most frames that it has been seen below a root.
            depth: usize,
            is_inlined: bool,
            lines: BTreeMap<SiteId, u64>,
        }
        let (names, ownership) = (&analysis.names, analysis.ownership());
        let mut candidates: FxHashMap<NameId, Candidate> = FxHashMap::default();
        let mut innermost: BTreeMap<SiteId, u64> = BTreeMap::new();
        let mut total = 0;
        for (&stack, &weight) in &self.stacks {
            let Some(site) =
                ownership.site(names, stack).filter(|&site| !names.name(site).function.ends_with(Frame::UNSAMPLED))
            else {
                continue;
            };
            *innermost.entry(site).or_default() += weight;
            total += weight;
            let frames = analysis.profile.stacks.frames(stack);
            let sites: Vec<_> = frames.flat_map(|frame| names.of(frame).iter().enumerate().rev()).collect();
            for (height, &(inlining, &site)) in
                sites.iter().enumerate().filter(|(_, (_, site))| ownership.is_own(**site))
            {
                let candidate = candidates.entry(names.sites[site].name).or_default();
                if candidate.last_stack.replace(stack) != Some(stack) {
                    candidate.weight += weight;
                    candidate.depth = candidate.depth.max(sites.len() - height);
                    candidate.is_inlined = inlining > 0;
                    *candidate.lines.entry(site).or_default() += weight;
                }
            }
        }
        let accounts = |candidate: &Candidate| {
            candidate.weight as f64 >= total as f64 * if candidate.is_inlined { NEARLY_ALL } else { MOST }
        };
        let deepest = candidates
            .iter()
            .filter(|(_, candidate)| accounts(candidate))
            .max_by_key(|&(name, candidate)| (candidate.depth, name));
        let lines = deepest.map_or(&innermost, |(_, candidate)| &candidate.lines);
        lines.iter().max_by_key(|&(_, weight)| weight).map(|(&site, _)| site)
    }
}

impl Analysis<'_> {
    /// A thread's CPU samples within `times`, in order, whatever the filters.
    pub(crate) fn samples_of(&self, thread: ThreadId, times: Range<Nanos>) -> impl Iterator<Item = &Sample> {
        let positions = &self.sample_index().0[thread];
        let sample = |&at: &u32| &self.profile.samples[at as usize];
        let first = positions.partition_point(|at| sample(at).time < times.start);
        positions[first..].iter().map(sample).take_while(move |sample| sample.time < times.end)
    }
}
