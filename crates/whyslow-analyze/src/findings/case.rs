//! What the rules share: each stack's part of the run, and which stacks are still unexplained.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use whyslow_profile::{Frame, ModuleKind, NameId, Sample, SiteId, StackId, Table, Unit};

use super::Kind;
use super::culprits::Culprits;
use super::idle::{self, Holdup};
use super::language::Language;
use super::phases::Phases;
use super::timeline::Timeline;
use super::work::Work;
use crate::blame::Evidence;
use crate::doing::Doing;
use crate::{Analysis, Code};

/// A finding about CPU time needs this many samples.
const LEAST_SAMPLES: u64 = 25;

/// How far a stack's time is accounted for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    Open,
    /// It is part of a finding about threads. It is no mere hotspot, but it may be slow for a reason of its own too.
    Involved,
    Explained,
}

/// Some stacks, with their sums.
#[derive(Default)]
pub(super) struct Group {
    pub(super) stacks: Vec<StackId>,
    /// Their share of the run's wall time.
    pub(super) share: f64,
    pub(super) samples: u64,
    /// The case's `kept`.
    pub(super) kept: f64,
}

impl Group {
    pub(super) fn reaches(&self, share: f64) -> bool {
        self.share >= share * self.kept && self.samples >= LEAST_SAMPLES
    }
}

pub(super) struct Case<'a, 'p> {
    pub(super) analysis: &'a Analysis<'p>,
    pub(super) timeline: Timeline,
    /// Each stack's share of the run's wall time.
    pub(super) shares: Table<StackId, f64>,
    /// The part of all those shares that `--focus` and `--ignore` keep. A group is judged against that.
    kept: f64,
    /// The kind of library work that each stack is in.
    pub(super) work: Table<StackId, Option<Work>>,
    /// The functions whose waits a finding has reported.
    pub(super) reported_waits: BTreeSet<NameId>,
    /// The kind and impact of each finding so far.
    pub(super) found: Vec<(Kind, f64)>,
    phases: OnceCell<Option<Phases>>,
    sampled: Vec<StackId>,
    claims: Table<StackId, Claim>,
    evidence: OnceCell<Evidence<'p>>,
    culprits: OnceCell<Culprits>,
    holdups: OnceCell<Vec<Holdup>>,
}

impl<'a, 'p> Case<'a, 'p> {
    pub(super) fn new(analysis: &'a Analysis<'p>) -> Self {
        let timeline = Timeline::new(analysis);
        let mut shares = analysis.costs.map(|cost| if timeline.is_known { 0.0 } else { analysis.share(cost.weight) });
        let mut kept = 1.0;
        if timeline.is_known {
            let worths: Vec<f64> = timeline.bins().map(|bin| timeline.worth(bin)).collect();
            // A runtime's threads hold the program up only in pauses, which are a finding of their own.
            let counts = |sample: &&Sample| {
                let is_paused = analysis.pauses.is_paused(analysis.profile.threads[sample.thread].process, sample.time);
                sample.event == analysis.event
                    && analysis.is_programs(sample.thread)
                    && !is_paused
                    && !timeline.barriers.has(sample)
            };
            let mut all = 0.0;
            for sample in analysis.samples_of_any_stack().filter(counts) {
                let worth = sample.weight as f64 * worths[timeline.bin(sample.time)];
                all += worth;
                shares[sample.stack] += if analysis.kept_stacks[sample.stack] { worth } else { 0.0 };
            }
            kept = shares.values().sum::<f64>() / f64::max(all, f64::MIN_POSITIVE);
            // Samples and states are measured apart, and an event need not be time at all.
            let scale =
                (1.0 - timeline.idle_share() - timeline.paused_share()).max(0.0) / f64::max(all, f64::MIN_POSITIVE);
            shares = shares.map(|share| share * scale);
        }
        Self {
            analysis,
            timeline,
            shares,
            kept,
            work: Work::of_stacks(analysis),
            reported_waits: BTreeSet::new(),
            found: Vec::new(),
            phases: OnceCell::new(),
            sampled: analysis.costly_stacks().map(|(stack, _)| stack).collect(),
            claims: analysis.costs.map(|_| Claim::Open),
            evidence: OnceCell::new(),
            culprits: OnceCell::new(),
            holdups: OnceCell::new(),
        }
    }

    pub(super) fn evidence(&self) -> &Evidence<'p> {
        self.evidence.get_or_init(|| self.analysis.evidence_from(super::culprits::WORTH_STUDYING))
    }

    pub(super) fn culprits(&self) -> &Culprits {
        self.culprits.get_or_init(|| Culprits::new(self))
    }

    pub(super) fn holdups(&self) -> &[Holdup] {
        self.holdups.get_or_init(|| idle::holdups(self.analysis, &self.timeline))
    }

    pub(super) fn has_found(&self, kind: Kind) -> bool {
        self.found.iter().any(|found| found.0 == kind)
    }

    pub(super) fn phases(&self) -> Option<&Phases> {
        // These leave one thread running alone too, which is then no other problem.
        let is_explained =
            [Kind::Deadlock, Kind::LockContention, Kind::Stall].into_iter().any(|kind| self.has_found(kind));
        self.phases.get_or_init(|| (!is_explained).then(|| Phases::new(self)).flatten()).as_ref()
    }

    /// Whether a finding already covers the waits at this line.
    pub(super) fn is_reported(&self, site: Option<SiteId>) -> bool {
        site.is_some_and(|site| self.reported_waits.contains(&self.function(site)))
    }

    /// Claims the kernel's CPU time under the function of a wait, which goes with the wait, and gives its share.
    pub(super) fn claim_kernel_time(&mut self, site: Option<SiteId>) -> f64 {
        let function = site.map(|site| self.function(site));
        let group = self.group(
            self.stacks(Claim::Involved).filter(|&it| self.is_in_kernel(it) && self.own_function(it) == function),
        );
        self.claim(&group.stacks, Claim::Explained);
        group.share
    }

    /// The sampled stacks that are claimed no further than this.
    pub(super) fn stacks(&self, most: Claim) -> impl Iterator<Item = StackId> + '_ {
        self.sampled.iter().copied().filter(move |&stack| self.claims[stack] <= most)
    }

    pub(super) fn claim(&mut self, stacks: &[StackId], claim: Claim) {
        stacks.iter().for_each(|&stack| self.claims[stack] = self.claims[stack].max(claim));
    }

    pub(super) fn group(&self, stacks: impl IntoIterator<Item = StackId>) -> Group {
        let stacks: Vec<StackId> = stacks.into_iter().collect();
        let share = stacks.iter().map(|&stack| self.shares[stack]).sum();
        Group {
            share,
            kept: self.kept,
            samples: stacks.iter().map(|&stack| self.analysis.costs[stack].samples).sum(),
            stacks,
        }
    }

    /// A group's CPU time, summed over its threads.
    pub(super) fn cpu(&self, group: &Group) -> u64 {
        group.stacks.iter().map(|&stack| self.analysis.costs[stack].weight).sum()
    }

    /// Whether a stack is in a loop that only rereads one place.
    pub(super) fn is_in_spin_loop(&self, stack: StackId) -> bool {
        self.instruction(stack).is_some_and(|at| self.culprits().spins.contains(&at))
    }

    /// The groups of the stacks that have a key, the largest first.
    pub(super) fn groups<K: Ord>(
        &self,
        stacks: impl IntoIterator<Item = StackId>,
        key: impl Fn(StackId) -> Option<K>,
    ) -> Vec<(K, Group)> {
        let mut groups: BTreeMap<K, Vec<StackId>> = BTreeMap::new();
        for (key, stack) in stacks.into_iter().filter_map(|stack| Some((key(stack)?, stack))) {
            groups.entry(key).or_default().push(stack);
        }
        let mut groups: Vec<_> = groups.into_iter().map(|(key, stacks)| (key, self.group(stacks))).collect();
        groups.sort_by(|a, b| b.1.share.total_cmp(&a.1.share));
        groups
    }

    /// A stack's innermost line of the user's own.
    pub(super) fn site(&self, stack: StackId) -> Option<SiteId> {
        self.analysis.ownership().site(&self.analysis.names, stack)
    }

    pub(super) fn function(&self, site: SiteId) -> NameId {
        self.analysis.names.sites[site].name
    }

    /// The function of a stack's innermost line of the user's own.
    pub(super) fn own_function(&self, stack: StackId) -> Option<NameId> {
        self.site(stack).map(|site| self.function(site))
    }

    /// The innermost compiled function that is more than a standard library's, without what is inlined into it.
    pub(super) fn host(&self, stack: StackId) -> Option<NameId> {
        let (names, ownership) = (&self.analysis.names, self.analysis.ownership());
        let counts =
            |&site: &SiteId| ownership.code(site) != Code::Standard && !names.name(site).function.starts_with('[');
        let mut frames = self.analysis.profile.stacks.frames(self.user_part(stack));
        frames.find_map(|frame| names.of(frame).iter().copied().find(counts)).map(|site| self.function(site))
    }

    /// The line that most of these stacks' time is charged to.
    pub(super) fn hottest_site(&self, stacks: &[StackId]) -> Option<SiteId> {
        self.groups(stacks.iter().copied(), |stack| self.site(stack)).first().map(|&(site, _)| site)
    }

    /// The innermost of the user's functions that most of these stacks' time passes through, at its costliest line.
    pub(super) fn common_site(&self, stacks: &[StackId]) -> Option<SiteId> {
        Doing::of(stacks.iter().map(|&stack| (stack, (self.shares[stack] * 1e12) as u64))).site(self.analysis)
    }

    pub(super) fn passes_through(&self, stack: StackId, function: NameId) -> bool {
        self.analysis.names.outward(stack).any(|site| self.function(site) == function)
    }

    /// A stack without its frames in the kernel.
    pub(super) fn user_part(&self, mut stack: StackId) -> StackId {
        let profile = self.analysis.profile;
        let is_kernel =
            |frame: &Frame| frame.module().is_some_and(|module| profile.modules[module].kind == ModuleKind::Kernel);
        while let Some((caller, _)) =
            profile.stacks.split(stack).filter(|&(_, frame)| is_kernel(&profile.frames[frame]))
        {
            stack = caller;
        }
        stack
    }

    pub(super) fn is_in_kernel(&self, stack: StackId) -> bool {
        self.user_part(stack) != stack
    }

    /// The stack that a stack's samples had before they were corrected for skid.
    pub(super) fn as_sampled(&self, stack: StackId) -> StackId {
        self.analysis.profile.sampled_at.get(&stack).copied().unwrap_or(stack)
    }

    /// A function's name, short enough for a sentence.
    pub(super) fn name(&self, function: NameId) -> String {
        crate::bare_name(&self.analysis.names.functions[function].function)
    }

    /// `function (file:line)`.
    pub(super) fn mention(&self, site: SiteId) -> String {
        let it = self.analysis.names.sites[site];
        mention(&self.analysis.names.functions[it.name].function, it.file, it.line)
    }

    pub(super) fn language(&self, site: Option<SiteId>) -> Language {
        site.map_or(Language::Unknown, |site| Language::of(self.analysis, site))
    }

    /// The wall time that a share of the run is. Without threads' states, it is that share of the weights.
    pub(super) fn time(&self, share: f64) -> String {
        match (self.timeline.is_known, self.analysis.unit) {
            (true, _) => crate::units::time((share * self.timeline.length as f64) as u64),
            (false, Unit::Nanoseconds) => crate::units::time((share * self.analysis.total.weight as f64) as u64),
            (false, _) => crate::units::whole_percent(share),
        }
    }
}

pub(super) fn mention(function: &str, file: Option<&str>, line: Option<u32>) -> String {
    let place = file.and_then(|file| file.rsplit('/').next()).zip(line).map(|(file, line)| format!(" ({file}:{line})"));
    crate::bare_name(function) + &place.unwrap_or_default()
}
