//! Each interrupt goes to the instruction that ran just before it.

use whyslow_binary::instruction::{Flow, Kind};

use super::{Blame, Parcel};

/// Of more ways in than this, the coldest get nothing.
const MOST_WAYS: usize = 8;
const SELDOM: f64 = 0.1;

/// The last instruction of each way into a block, with its share.
fn ways_in(blame: &Blame<'_>, block: usize) -> Vec<(usize, f64)> {
    let listing = blame.listing;
    let through_padding = |&from: &usize| match listing.working(from).next() {
        Some(_) => vec![from],
        None => listing.blocks[from].predecessors.clone(),
    };
    let sources: Vec<usize> = listing.blocks[block].predecessors.iter().flat_map(through_padding).collect();
    let way = |&from: &usize| {
        let (last, length) = (listing.working(from).next_back()?, listing.working(from).count());
        // A block of one instruction leaves no sample in itself, so the other arm of its branch stands in for it.
        let is_twin =
            |&&other: &&usize| length == 1 && listing.blocks[other].predecessors == listing.blocks[from].predecessors;
        let mut weight = sources
            .iter()
            .filter(is_twin)
            .fold(blame.paths.heat[from], |heat, &other| heat.max(blame.paths.heat[other]))
            + 0.5;
        // A way from outside a loop is taken once for many laps, and a plain jump finishes with what comes before it.
        let is_plain_jump = length > 1 && matches!(blame.instruction(last).flow, Flow::Jump(_));
        if listing.depth(from) < listing.depth(block) || is_plain_jump {
            weight *= SELDOM;
        }
        Some((last, weight))
    };
    let mut ways: Vec<(usize, f64)> = sources.iter().filter_map(way).collect();
    ways.sort_by(|a, b| b.1.total_cmp(&a.1));
    ways.truncate(MOST_WAYS);
    let sum: f64 = ways.iter().map(|way| way.1).sum();
    ways.into_iter().map(|(at, weight)| (at, weight / sum)).collect()
}

/// Whether a core can stop in the middle of it, or at its start, while the one before cannot be slow.
fn holds_its_own(blame: &Blame<'_>, at: usize, before: usize) -> bool {
    let (instruction, before) = (blame.instruction(at), blame.instruction(before));
    let is_long =
        instruction.kind == Kind::Microcode || instruction.kind == Kind::Divide && instruction.timing.unit == "divide";
    is_long && before.access.is_none() && before.timing.latency <= 1.0 && !before.flow.is_call()
}

/// In order of the instruction that they came at.
pub(super) fn parcels(blame: &Blame<'_>) -> Vec<Parcel> {
    let listing = blame.listing;
    let mut sampled: Vec<(usize, f64)> = blame.tallies.iter().map(|(&at, it)| (at, it.interrupts - it.given)).collect();
    sampled.retain(|&(_, samples)| samples > 1e-9);
    sampled.sort_by_key(|&(at, _)| at);
    let mut parcels = Vec::new();
    for (from, samples) in sampled {
        let block = listing.block_of[from];
        let mut earlier = (listing.blocks[block].instructions.start..from).rev();
        let mut ways = match earlier.find(|&at| blame.instruction(at).kind != Kind::Padding) {
            Some(before) => vec![(before, 1.0)],
            None => ways_in(blame, block),
        };
        if ways.is_empty() {
            ways.push((from, 1.0));
        }
        parcels.extend(ways.into_iter().map(|(before, share)| Parcel {
            from,
            to: if holds_its_own(blame, from, before) { from } else { before },
            samples: samples * share,
        }));
    }
    parcels
}
