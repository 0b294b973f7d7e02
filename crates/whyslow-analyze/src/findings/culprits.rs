//! The slow instructions of the whole profile, for the rules that rest on blame.

use rustc_hash::FxHashMap;
use whyslow_binary::instruction::{Flow, Kind};
use whyslow_profile::{SiteId, StackId};

use super::Finding;
use super::case::{Case, Claim, Group};
use crate::blame::{At, Blame, capacity};
use crate::{Cause, Certainty, Pattern, Reach};

/// Functions with less of the profile than this are not studied: even together, they seldom share a cause.
pub(super) const WORTH_STUDYING: f64 = 0.002;
/// A load is under suspicion if it has this much of its function, but too few addresses of its own to judge.
const SUSPICIOUS: f64 = 0.3;

pub(super) struct Culprit {
    pub(super) cause: Cause,
    pub(super) sentence: String,
    pub(super) basis: Certainty,
    pub(super) reach: Option<Reach>,
    pub(super) flow: Flow,
    /// Whether it works through a whole block of memory by itself.
    pub(super) is_bulk: bool,
    /// Its share of its function.
    pub(super) prominence: f64,
}

/// A loop whose pace is set by a chain.
#[derive(Clone, Copy)]
pub(super) struct Chain {
    /// Its slowest step.
    pub(super) link: At,
    pub(super) latency: f64,
    /// The cycles that the lap would take without the chain, and without any division on it.
    pub(super) work: f64,
}

#[derive(Default)]
pub(super) struct Culprits {
    pub(super) by_instruction: FxHashMap<At, Culprit>,
    /// For each instruction of such a loop.
    pub(super) chains: FxHashMap<At, Chain>,
    /// The instructions of loops that do nothing but read one place until it changes.
    pub(super) spins: rustc_hash::FxHashSet<At>,
}

/// Whether a loop only reads places that it does not move from, and ends on what it reads.
fn is_spin(blame: &Blame<'_>, lap: &[usize]) -> bool {
    const LONGEST: usize = 16;
    let is_idle = |&at: &usize| {
        let instruction = blame.instruction(at);
        let is_fixed = blame.reach(at).is_none_or(|reach| reach.pattern == Pattern::Fixed);
        let only_tries = instruction.store().is_none() || instruction.kind == Kind::Atomic;
        is_fixed && only_tries && !instruction.flow.is_call() && instruction.kind != Kind::Divide
    };
    let awaits = |&at: &usize| {
        let slice = blame.paths.slice(blame.paths.lead_up(at), blame.instruction(at).inputs());
        let is_shared = |&at: &usize| blame.instruction(at).load().is_some_and(|load| !load.on_stack);
        matches!(blame.instruction(at).flow, Flow::Branch(_))
            && slice.iter().any(is_shared)
            && slice.iter().all(|&at| blame.instruction(at).step.is_none() && !blame.paths.feeds_itself(at))
    };
    let pauses = lap.iter().any(|&at| blame.instruction(at).kind == Kind::Pause);
    let branches = || lap.iter().filter(|&&at| matches!(blame.instruction(at).flow, Flow::Branch(_)));
    // A loop of real work may check a flag too, but it also counts its laps. An atomic update retries, and is work.
    let only_waits = branches().count() > 0
        && branches().all(awaits)
        && lap.iter().all(|&at| blame.instruction(at).store().is_none());
    lap.len() <= LONGEST && lap.iter().all(is_idle) && (pauses || only_waits)
}

impl Culprits {
    pub(super) fn new(case: &Case<'_, '_>) -> Self {
        let analysis = case.analysis;
        let (mut culprits, mut suspects) = (Self::default(), Vec::new());
        if analysis.profile.symbols.values().all(|symbols| symbols.code.is_empty()) {
            return culprits;
        }
        let evidence = case.evidence();
        for id in (0..evidence.listings.len()).filter(|&id| evidence.samples(id) >= WORTH_STUDYING * evidence.total) {
            let blame = Blame::new(evidence, id);
            for at in (0..blame.credit.len()).filter(|&at| blame.credit[at] > 0.0) {
                let (instruction, prominence) = (blame.instruction(at), blame.credit[at] / blame.total);
                let culprit = |cause, sentence, basis| Culprit {
                    cause,
                    basis,
                    sentence,
                    reach: blame.reach(at).cloned(),
                    flow: instruction.flow,
                    is_bulk: instruction.kind == Kind::Microcode,
                    prominence,
                };
                let is_unjudged = |reach: &Reach| reach.fits_in.is_none() && reach.pattern != Pattern::Fixed;
                if let Some(verdict) = blame.verdict(at) {
                    culprits.by_instruction.insert((id, at), culprit(verdict.cause, verdict.sentence, verdict.basis));
                } else if prominence >= SUSPICIOUS && blame.reach(at).is_some_and(is_unjudged) && blame.could_miss(at) {
                    suspects.push(((id, at), culprit(Cause::CacheMiss, String::new(), Certainty::Inferred)));
                }
            }
            culprits.add_loops(&blame, id);
        }
        let places = suspects
            .iter()
            .map(|&((id, at), _)| (evidence.listings[id].module, evidence.listings[id].instructions[at].address));
        if evidence
            .addresses
            .joint_footprint(places)
            .is_some_and(|bytes| bytes > 4 * capacity(&analysis.profile.meta.machine, 2))
        {
            culprits.by_instruction.extend(suspects);
        }
        culprits
    }

    fn add_loops(&mut self, blame: &Blame<'_>, id: usize) {
        /// A step of this many cycles can be worked around. A chain of quicker ones is just the work.
        const SLOW: f64 = 3.0;
        let listing = blame.listing;
        for (nth, it) in listing.loops.iter().enumerate() {
            let own = it.blocks.iter().copied().filter(|&block| listing.blocks[block].in_loop == Some(nth));
            let hottest = own.max_by(|&a, &b| blame.paths.heat[a].total_cmp(&blame.paths.heat[b]));
            let Some(model) =
                hottest.filter(|&block| blame.paths.heat[block] >= 5.0).and_then(|block| blame.model(block))
            else {
                continue;
            };
            if is_spin(blame, &model.lap) {
                self.spins.extend(model.lap.iter().map(|&at| (id, at)));
            }
            let is_slow = |&&(at, cycles): &&(usize, f64)| cycles >= SLOW && blame.instruction(at).kind != Kind::Atomic;
            let slowest =
                model.chain.iter().filter(is_slow).max_by(|a, b| blame.credit[a.0].total_cmp(&blame.credit[b.0]));
            let on_chain: f64 = model.chain.iter().map(|&(at, _)| blame.credit[at]).sum();
            // The model says that the chain could limit the loop, and the samples must agree that it does.
            let agrees = 2.0 * on_chain >= model.lap.iter().map(|&at| blame.credit[at]).sum();
            // A divider that is not pipelined is as busy as its chain is long, but taking it off the chain still helps.
            let divides = slowest.is_some_and(|&(at, _)| blame.instruction(at).kind == Kind::Divide)
                && model.latency > model.divider;
            let work = if divides {
                model.lap.len() as f64 * f64::from(blame.evidence.core.issue.spacing)
            } else {
                model.throughput
            };
            if let Some(&(link, _)) = slowest.filter(|_| model.is_typical() && model.latency >= 2.0 * work && agrees) {
                let chain = Chain { link: (id, link), latency: model.latency, work };
                self.chains.extend(model.lap.iter().map(|&at| ((id, at), chain)));
            }
        }
    }
}

/// Stacks whose instructions are slow for one reason.
pub(super) struct Suspects {
    pub(super) group: Group,
    pub(super) site: Option<SiteId>,
    /// The instruction with the most time.
    pub(super) worst: At,
    /// How many compiled functions they are in.
    pub(super) functions: usize,
}

impl Case<'_, '_> {
    pub(super) fn instruction(&self, stack: StackId) -> Option<At> {
        let has_code = !self.culprits().by_instruction.is_empty()
            || !self.culprits().spins.is_empty()
            || !self.culprits().chains.is_empty();
        has_code.then(|| self.evidence().leaf(stack)).flatten()
    }

    pub(super) fn culprit(&self, stack: StackId) -> Option<&Culprit> {
        self.culprits().by_instruction.get(&self.instruction(stack)?)
    }

    /// The name of the compiled function that holds an instruction.
    pub(super) fn holder(&self, (listing, _): At) -> String {
        let listing = &self.evidence().listings[listing];
        self.analysis.profile.symbols[&listing.module].functions[listing.function].name.clone()
    }

    /// The culprits that `fits` picks: those of each of the user's functions that has `least` of the run, or else all
    /// of them if they have that together. They are claimed.
    pub(super) fn suspects(&mut self, least: f64, fits: impl Fn(&Culprit) -> bool) -> Vec<Suspects> {
        let all = self.group(self.stacks(Claim::Involved).filter(|&stack| self.culprit(stack).is_some_and(&fits)));
        let by_function = self.groups(all.stacks.iter().copied(), |stack| self.own_function(stack));
        let mut groups: Vec<(Group, bool)> =
            by_function.into_iter().filter(|it| it.1.reaches(least)).map(|it| (it.1, true)).collect();
        if groups.is_empty() && all.reaches(least) {
            groups.push((all, false));
        }
        let describe = |(group, is_local): (Group, bool)| {
            let stacks = || group.stacks.iter().copied();
            Some(Suspects {
                site: if is_local { self.hottest_site(&group.stacks) } else { self.common_site(&group.stacks) },
                worst: self.groups(stacks(), |stack| self.instruction(stack)).first()?.0,
                functions: self.groups(stacks(), |stack| Some(self.instruction(stack)?.0)).len(),
                group,
            })
        };
        let suspects: Vec<Suspects> = groups.into_iter().filter_map(describe).collect();
        for it in &suspects {
            self.claim(&it.group.stacks, Claim::Explained);
            // The rest of such a function is not worth a finding of its own.
            let hosts = self.groups(it.group.stacks.iter().copied(), |stack| self.host(stack));
            let hosts: Vec<_> =
                hosts.into_iter().filter(|host| host.1.share >= it.group.share / 50.0).map(|host| host.0).collect();
            let is_beside = |&stack: &StackId| self.host(stack).is_some_and(|host| hosts.contains(&host));
            let rest: Vec<StackId> = self.stacks(Claim::Open).filter(is_beside).collect();
            self.claim(&rest, Claim::Involved);
        }
        suspects
    }

    /// The finding about some suspects. It is measured if the worst one's cause is.
    pub(super) fn accuse(&self, kind: super::Kind, suspects: &Suspects, noun: &str, advice: &str) -> Finding {
        let (basis, evidence) = (self.culprits().by_instruction[&suspects.worst].basis, self.account(suspects, noun));
        let finding = Finding::new(kind, suspects.site, suspects.group.share, basis, evidence, advice);
        Finding { subject: Some(self.holder(suspects.worst)), ..finding }
    }

    /// What the worst instruction does, and how much it and its like take.
    fn account(&self, suspects: &Suspects, noun: &str) -> String {
        let (worst, time) = (&self.culprits().by_instruction[&suspects.worst], self.time(suspects.group.share));
        let (name, prominence) =
            (crate::bare_name(&self.holder(suspects.worst)), crate::units::whole_percent(worst.prominence));
        let account = match suspects.functions {
            1 => format!("One {noun} takes {prominence} of {name}, and all such there take {time}."),
            count => format!(
                "It is the same in {count} functions, for {time} in all. The worst {noun} takes {prominence} of {name}."
            ),
        };
        format!("{account} {}", worst.sentence).trim_end().into()
    }
}
