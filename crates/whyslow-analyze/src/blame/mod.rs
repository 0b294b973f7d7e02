//! From where interrupts land to the instructions that are slow. `docs/annotate.md` gives the reasoning.
//!
//! A core finishes instructions in order, and takes an interrupt only once the oldest has finished. So a sample lands
//! just after the instruction that held everything up, and that one need not be the cause of its own delay.

mod addresses;
mod branches;
mod causes;
mod correct;
mod evidence;
mod listing;
mod measured;
mod paths;
mod pipeline;
mod reach;
mod shift;
mod stalls;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

pub(crate) use addresses::LINE_BYTES;
pub use addresses::Sharing;
pub use causes::Cause;
pub use correct::correct_skid;
pub(crate) use evidence::{At, Evidence, Tally};
pub(crate) use listing::Listing;
pub use measured::Loads;
use measured::Prediction;
use paths::Paths;
pub(crate) use pipeline::Model;
pub(crate) use reach::capacity;
pub use reach::{Pattern, Reach};
use rustc_hash::FxHashMap;
use whyslow_binary::instruction::{Instruction, Kind};

/// Interrupts that came at one instruction and belong to another.
#[derive(Clone, Copy)]
struct Parcel {
    from: usize,
    to: usize,
    samples: f64,
}

/// One function's samples, put where they belong.
pub(crate) struct Blame<'a> {
    pub(crate) evidence: &'a Evidence<'a>,
    pub(crate) listing: &'a Listing<'a>,
    pub(crate) tallies: &'a FxHashMap<usize, Tally>,
    pub(crate) paths: Paths<'a>,
    /// The samples that each instruction answers for.
    pub(crate) credit: Vec<f64>,
    /// Their sum.
    pub(crate) total: f64,
    loop_heat: Vec<f64>,
    all_heat: f64,
    parcels: Vec<Parcel>,
    /// The interrupts that each instruction held up by itself.
    waited: Vec<f64>,
    /// The instruction that each has passed its interrupts on to.
    passed_to: Vec<Option<usize>>,
    /// The mispredicted branches, with the samples of refilling the pipeline after each.
    pub(crate) mispredicted: FxHashMap<usize, f64>,
    reaches: Vec<OnceCell<Option<Box<Reach>>>>,
    models: Vec<OnceCell<Option<Model>>>,
}

impl<'a> Blame<'a> {
    pub(crate) fn new(evidence: &'a Evidence<'a>, id: usize) -> Self {
        let (listing, tallies) = (&evidence.listings[id], &evidence.tallies[id]);
        let length = listing.instructions.len();
        let (mut heat, mut credit) = (vec![0.0; listing.blocks.len()], vec![0.0; length]);
        for (&at, tally) in tallies {
            heat[listing.block_of[at]] += tally.interrupts - tally.given + tally.precise + tally.taken + tally.callees;
            credit[at] = tally.precise + tally.taken;
        }
        let dispatches = evidence.dispatches.iter().filter(|call| call.0 == id);
        let mut blame = Self {
            evidence,
            listing,
            tallies,
            loop_heat: listing.loops.iter().map(|it| it.blocks.iter().map(|&block| heat[block]).sum()).collect(),
            all_heat: heat.iter().sum(),
            paths: Paths::new(listing, heat),
            credit,
            total: evidence.samples(id),
            parcels: Vec::new(),
            waited: vec![0.0; length],
            passed_to: vec![None; length],
            mispredicted: dispatches.map(|&(_, at)| (at, tallies[&at].arrivals.values().sum())).collect(),
            reaches: vec![OnceCell::new(); length],
            models: vec![OnceCell::new(); listing.blocks.len()],
        };
        blame.parcels = shift::parcels(&blame);
        blame.parcels.iter().for_each(|parcel| blame.waited[parcel.to] += parcel.samples);
        branches::charge(&mut blame);
        stalls::charge(&mut blame);
        for parcel in &mut blame.parcels {
            parcel.to = blame.passed_to[parcel.to].unwrap_or(parcel.to);
            blame.credit[parcel.to] += parcel.samples;
        }
        blame
    }

    pub(crate) fn instruction(&self, at: usize) -> &'a Instruction {
        &self.listing.instructions[at]
    }

    pub(crate) fn reach(&self, at: usize) -> Option<&Reach> {
        self.reaches[at].get_or_init(|| Reach::new(self.evidence, &self.paths, at).map(Box::new)).as_deref()
    }

    /// What the CPU said of a branch, which would have to explain this many samples.
    fn prediction(&self, at: usize, samples: f64) -> Option<Prediction> {
        self.evidence.measured.prediction((self.listing.module, self.instruction(at).address), samples)
    }

    /// The share of its loop's samples that is in the lap through a block.
    fn coverage(&self, block: usize) -> f64 {
        let block_of = &self.listing.block_of;
        let blocks = self.paths.lap(block).unwrap_or_default().chunk_by(|&a, &b| block_of[a] == block_of[b]);
        blocks.map(|block| self.paths.heat[block_of[block[0]]]).sum::<f64>() / self.surroundings(block)
    }

    /// The model of the lap through a block, however seldom the loop goes that way.
    pub(crate) fn any_model(&self, block: usize) -> Option<&Model> {
        let model = || {
            let mut lap = self.paths.lap(block).filter(|lap| !lap.is_empty())?.to_vec();
            let header = self.listing.loops[self.listing.blocks[block].in_loop?].header;
            let first = lap.iter().position(|&at| self.listing.block_of[at] == header).unwrap_or(0);
            lap.rotate_left(first);
            Some(Model::new(&self.listing.instructions, lap, &self.evidence.core, self.coverage(block)))
        };
        self.models[block].get_or_init(model).as_ref()
    }

    /// The same, if that way is typical.
    pub(crate) fn model(&self, block: usize) -> Option<&Model> {
        (self.coverage(block) >= pipeline::TYPICAL).then(|| self.any_model(block)).flatten()
    }

    /// The samples in a block's innermost loop and in what that calls, or else in the whole function.
    pub(crate) fn surroundings(&self, block: usize) -> f64 {
        self.listing.blocks[block].in_loop.map_or(self.all_heat, |it| self.loop_heat[it])
    }

    /// Whether an instruction has no reason of its own to hold up the rest for long.
    fn is_cheap(&self, at: usize) -> bool {
        let instruction = self.instruction(at);
        let unseen = |reach: &Reach| reach.footprint_bytes.is_none() && reach.pattern != Pattern::Fixed;
        // A load whose addresses could not be worked out shows a miss only by standing out.
        let stands_out = || self.waited[at] > self.surroundings(self.listing.block_of[at]) / 2.0;
        matches!(instruction.kind, Kind::Linear | Kind::Compare | Kind::Other)
            && !instruction.flow.is_call()
            && !self.reach(at).is_some_and(|reach| reach.misses() || unseen(reach) && stands_out())
            && self.blocking_store(at).is_none()
    }

    /// Whether it is a step of several cycles in a chain that goes round its loop.
    fn is_slow_link(&self, at: usize) -> bool {
        const SLOW: f32 = 3.0;
        let instruction = self.instruction(at);
        let chases = || self.reach(at).is_some_and(|reach| reach.pattern == Pattern::Chased);
        (instruction.timing.latency >= SLOW || instruction.load().is_some() && chases()) && self.paths.feeds_itself(at)
    }

    /// Makes `to` answer for what `from` held up, unless either has been dealt with.
    fn pass(&mut self, from: usize, to: usize) {
        if self.passed_to[from].is_none()
            && self.passed_to[to].is_none()
            && !self.mispredicted.contains_key(&from)
            && from != to
        {
            self.passed_to[from] = Some(to);
        }
    }
}
