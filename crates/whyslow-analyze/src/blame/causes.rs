//! Why an instruction is slow, in a word and a sentence.

use serde::Serialize;
use whyslow_binary::instruction::{Flow, Instruction, Kind};

use super::{Blame, Pattern, Prediction, Reach, Sharing, capacity};
use crate::{Certainty, units};

/// An instruction gets a cause from this many samples, and this share of its function.
const LEAST_SAMPLES: f64 = 10.0;
const LEAST_SHARE: f64 = 0.02;
/// Mispredictions explain a branch if refilling the pipeline is this much of what it answers for.
const REFILL: f64 = 0.25;

/// Why an instruction is slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// A division or a square root.
    Divide,
    /// Its data is not in the core's own caches.
    CacheMiss,
    /// The core often guesses its way wrongly.
    BranchMispredict,
    /// It is a step in a chain, which no width of core can overlap.
    DependencyChain,
    /// It is locked, or a fence.
    Atomic,
    /// It loads what a narrower store has just written.
    StoreForward,
    /// It is a program of many steps inside the core.
    Microcode,
}

pub(crate) struct Verdict {
    pub(crate) cause: Cause,
    pub(crate) sentence: String,
    pub(crate) basis: Certainty,
}

fn miss(reach: &Reach, instruction: &Instruction) -> String {
    let verb = match (instruction.store(), instruction.load()) {
        (Some(_), _) => "writes",
        (None, Some(_)) => "reads",
        (None, None) => "prefetches",
    };
    if let Some(loads) = reach.seen_to_miss() {
        let why = match (reach.sharing, reach.pattern) {
            (Some(Sharing::SameLine), _) => " Another thread uses other bytes of that line.",
            (Some(Sharing::SameBytes), _) => " Another thread uses the same bytes.",
            (None, Pattern::Chased) => " Each address comes from the load before it.",
            (None, _) => "",
        };
        return loads.sentence() + why;
    }
    let extent = match (reach.footprint_bytes.map(units::bytes), reach.fits_in) {
        (Some(bytes), Some("RAM")) => format!("about {bytes}, more than any cache holds"),
        (Some(bytes), Some("L3")) => format!("about {bytes}, more than this core's own caches hold"),
        (Some(bytes), _) => format!("about {bytes}, more than the nearest cache holds"),
        (None, _) => "more than a cache holds, most likely: the samples do not show its addresses".into(),
    };
    match (reach.sharing, reach.pattern) {
        (Some(Sharing::SameLine), _) => {
            format!("It {verb} a cache line whose other bytes another thread uses, so the line moves between cores.")
        }
        (Some(Sharing::SameBytes), _) => {
            format!("It {verb} what another thread uses at the same time, so the cache line moves between cores.")
        }
        (None, Pattern::Chased) => format!("Each address comes from the load before it, and they range over {extent}."),
        (None, Pattern::Strided) => {
            let stride = reach.stride_bytes.map(|bytes| format!(" in steps of {} bytes", bytes.unsigned_abs()));
            let speed = reach.bytes_per_second.map(|speed| format!(" at {}/s", units::bytes(speed as u64)));
            format!("It {verb}{}{} through {extent}.", stride.unwrap_or_default(), speed.unwrap_or_default())
        }
        (None, _) => format!("It {verb} here and there in {extent}."),
    }
}

impl Blame<'_> {
    fn mispredict(&self, at: usize, refill: f64) -> String {
        let share = units::whole_percent(refill / self.surroundings(self.listing.block_of[at]));
        let whole = if self.listing.depth(self.listing.block_of[at]) > 0 { "loop" } else { "function" };
        if let Some(Prediction::Bad(how)) = self.prediction(at, refill) {
            return format!(
                "It was {how}, and {share} of the {whole} goes on waiting for the first instruction after it."
            );
        }
        match self.instruction(at).flow {
            Flow::IndirectCall => format!(
                "Likely mispredicted: it calls {} different functions, and {share} of the {whole} goes on waiting for their first instruction.",
                self.tallies[&at].arrivals.len()
            ),
            _ => format!(
                "Likely mispredicted: {share} of the {whole} goes on waiting for the first instruction after it."
            ),
        }
    }

    /// Precise samples stay where they fell, so the wait after a mispredict is on the first instruction of a block.
    fn after_mispredict(&self, at: usize) -> Option<String> {
        let block = self.listing.block_of[at];
        let is_first = self.listing.working(block).next() == Some(at);
        let is_precise = self.tallies.get(&at).is_some_and(|tally| 2.0 * tally.precise > self.credit[at]);
        let mut before = self.listing.blocks[block].predecessors.iter().map(|&it| self.listing.blocks[it].last());
        let how = |branch| match self.prediction(branch, self.credit[at]) {
            Some(Prediction::Bad(how)) => Some(format!("It is the first after a branch that was {how}.")),
            _ => None,
        };
        (is_first && is_precise && self.is_cheap(at)).then(|| before.find_map(how)).flatten()
    }

    fn division(&self, at: usize) -> String {
        let timing = self.instruction(at).timing;
        let (latency, spacing) = (timing.latency, timing.spacing);
        match self.model(self.listing.block_of[at]) {
            Some(model) if model.link(at).is_some() => {
                format!("It takes about {latency:.0} cycles, and the next lap of the loop needs its result.")
            }
            Some(model) if !model.has_calls && model.divider >= 0.6 * model.cycles() => {
                format!("The divider starts one only every {spacing} cycles or so, which sets the pace of the loop.")
            }
            _ => format!("It takes about {latency:.0} cycles, where an addition takes one."),
        }
    }

    /// Whether a load whose addresses are unknown could range beyond the caches.
    pub(crate) fn could_miss(&self, at: usize) -> bool {
        let (profile, Some(load)) = (self.evidence.profile, self.instruction(at).load()) else { return false };
        let resident = profile.usage.iter().map(|usage| usage.counts.resident).max();
        let maker = self.paths.slice(self.paths.lead_up(at), load.index).first().map(|&maker| self.instruction(maker));
        let is_small_table = maker.and_then(|maker| maker.load()).is_some_and(|index| index.bytes <= 2);
        !load.on_stack
            && !is_small_table
            && resident.is_none_or(|bytes| bytes > 16 * capacity(&profile.meta.machine, 2))
    }

    /// Whether it waits for memory, given that it stands out.
    fn is_miss(&self, at: usize, reach: &Reach) -> bool {
        /// A short loop can put half of its samples on any instruction.
        const DOMINATES: f64 = 0.7;
        let dominates = self.credit[at] > DOMINATES * self.surroundings(self.listing.block_of[at]);
        reach.misses()
            || match (reach.pattern, reach.fits_in) {
                // Nothing hides the second cache's latency from a chain of loads.
                (Pattern::Chased, Some("L2")) => reach.bytes_per_second.is_none(),
                (Pattern::Chased | Pattern::Scattered, None) => dominates && self.could_miss(at),
                _ => false,
            }
    }

    /// The cause, for an instruction that stands out and has one. A cheap one can stand out only by coming last.
    pub(crate) fn verdict(&self, at: usize) -> Option<Verdict> {
        if self.credit[at] < LEAST_SAMPLES.max(LEAST_SHARE * self.total) {
            return None;
        }
        let (instruction, reach) = (self.instruction(at), self.reach(at));
        let missing = reach.filter(|reach| self.is_miss(at, reach)).map(|it| miss(it, instruction));
        if let Some(sentence) = self.after_mispredict(at) {
            return Some(Verdict { cause: Cause::BranchMispredict, sentence, basis: Certainty::Measured });
        }
        let (cause, sentence) = if let Some(&refill) =
            self.mispredicted.get(&at).filter(|&&refill| refill >= REFILL * self.credit[at])
        {
            (Cause::BranchMispredict, self.mispredict(at, refill))
        } else if instruction.kind == Kind::Atomic {
            let plain = || "A locked operation waits for all earlier stores, and holds up later loads.".into();
            (Cause::Atomic, missing.filter(|_| reach.is_some_and(Reach::misses)).unwrap_or_else(plain))
        } else if let Some(sentence) = missing.clone().filter(|_| reach.is_some_and(Reach::misses)) {
            (Cause::CacheMiss, sentence)
        } else if instruction.kind == Kind::Divide {
            (Cause::Divide, self.division(at))
        } else if matches!(instruction.kind, Kind::Microcode | Kind::Pause) {
            (
                Cause::Microcode,
                "The core runs it as a small program of its own, which takes tens of cycles at least.".into(),
            )
        } else if let Some(store) = self.blocking_store(at).and_then(|store| self.instruction(store).store()) {
            let widths =
                format!("It loads {} bytes that overlap a recent store of {}", instruction.access?.bytes, store.bytes);
            (Cause::StoreForward, format!("{widths}, so it must wait until that store reaches the cache."))
        } else if let Some(sentence) = missing {
            (Cause::CacheMiss, sentence)
        } else {
            let model = self.model(self.listing.block_of[at])?;
            let (cycles, latency) = (model.link(at)?, model.latency);
            let step = format!(
                "It is {cycles:.0} of the {latency:.0} cycles in a chain that each lap must finish before the next"
            );
            (Cause::DependencyChain, format!("{step}; the work alone would take {:.1}.", model.throughput))
        };
        let is_measured = match cause {
            Cause::BranchMispredict => matches!(self.prediction(at, self.mispredicted[&at]), Some(Prediction::Bad(_))),
            Cause::CacheMiss | Cause::Atomic => reach.and_then(Reach::seen_to_miss).is_some(),
            _ => false,
        };
        Some(Verdict { cause, sentence, basis: if is_measured { Certainty::Measured } else { Certainty::Inferred } })
    }
}
