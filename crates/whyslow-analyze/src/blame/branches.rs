//! Mispredicted branches. After one, the pipeline is empty, and the first instruction of the right path seems slow.
//!
//! By the time that an instruction is the oldest, its inputs are ready. So a cheap one can hold up the rest for long
//! only if it has not arrived yet.

use whyslow_binary::instruction::{Flow, Instruction, Kind};

use super::evidence::{At, Evidence};
use super::paths::Paths;
use super::{Blame, Prediction, Reach};

/// Fewer samples than this could be chance.
const LEAST_SAMPLES: f64 = 12.0;
/// A way on counts if it has this share of all the waiting after the branch.
const LEAST_WAY: f64 = 0.08;
/// How many times its due an instruction must wait: where several ways do, and where one does alone.
const EXCESS_OF_SEVERAL: f64 = 3.0;
const EXCESS_OF_ONE: f64 = 8.0;
/// A branch with this share of its loop also answers for the cheap instructions that decide it: they seem slow only
/// because nothing overlaps them.
const DOMINANT: f64 = 0.15;

/// The cycles that a cheap instruction may be the oldest for.
fn due(evidence: &Evidence<'_>, instruction: &Instruction) -> f64 {
    let load = instruction.load().map_or(0.0, |load| evidence.core.loads[usize::from(load.is_vector)].latency);
    f64::from((load + instruction.timing.latency).max(1.0))
}

/// Whether a branch depends on anything but counters and constants, which a predictor learns.
fn depends_on_data(blame: &Blame<'_>, branch: usize) -> bool {
    let lead_up = blame.paths.lead_up(branch);
    let slice = blame.paths.slice(lead_up.iter().copied(), blame.instruction(branch).inputs());
    let is_data = |at: usize| {
        let instruction = blame.instruction(at);
        instruction.load().is_some() || !matches!(instruction.kind, Kind::Linear | Kind::Compare)
    };
    lead_up.last() != Some(&branch) || blame.instruction(branch).load().is_some() || slice.into_iter().any(is_data)
}

/// The first instructions of a branch's ways on that wait for too long, with their samples, if it is mispredicted.
fn refills(blame: &Blame<'_>, block: usize) -> Option<(Vec<usize>, f64)> {
    let (listing, ways) = (blame.listing, &blame.listing.blocks[block].successors);
    let head = |&way: &usize| {
        let past_padding = || listing.working(*listing.blocks[way].successors.first()?).next();
        listing.working(way).next().or_else(past_padding)
    };
    let mut heads: Vec<usize> = ways.iter().filter_map(head).collect();
    heads.retain(|&at| blame.waited[at] > 0.0 && blame.passed_to[at].is_none());
    let samples = |heads: &[usize]| heads.iter().map(|&at| blame.waited[at]).sum::<f64>();
    if samples(&heads) < LEAST_SAMPLES {
        return None;
    }
    heads.retain(|&at| blame.is_cheap(at) && !blame.is_slow_link(at));

    let mut blocks: Vec<usize> = heads.iter().map(|&at| listing.block_of[at]).chain([block]).collect();
    blocks.sort_unstable();
    blocks.dedup();
    let is_plain = |&at: &usize| !heads.contains(&at) && (blame.waited[at] == 0.0 || blame.is_cheap(at));
    let others: Vec<usize> = blocks.iter().flat_map(|&block| listing.working(block)).filter(is_plain).collect();
    let dues = |all: &[usize]| all.iter().map(|&at| due(blame.evidence, blame.instruction(at))).sum::<f64>();
    let usual = (samples(&others) + 1.0) / dues(&others).max(1.0);

    let least = LEAST_WAY * samples(&heads) * 2.0 / heads.len().max(2) as f64;
    heads.retain(|&at| blame.waited[at] >= least);
    let excess = samples(&heads) / (usual * dues(&heads) / heads.len().max(1) as f64);
    let is_mispredicted = match heads[..] {
        [] => false,
        // A short loop finishes a lap at a time, which puts every sample on the same instruction.
        [only] => {
            let way = &listing.blocks[listing.block_of[only]];
            let leaves = listing.depth(listing.block_of[only]) < listing.depth(block);
            (leaves || way.predecessors.len() == 1 && blame.instruction(only).access.is_none())
                && excess >= EXCESS_OF_ONE
                && blame.waited[only] >= DOMINANT * blame.surroundings(block)
                && blame.waited[only] <= 0.8 * blame.surroundings(block)
        }
        _ => excess >= EXCESS_OF_SEVERAL && depends_on_data(blame, listing.blocks[block].last()),
    };
    let refill = samples(&heads);
    let is_mispredicted = match blame.prediction(listing.blocks[block].last(), refill) {
        Some(Prediction::Bad(_)) => true,
        Some(Prediction::Good) => false,
        // A loop's exit is the way that is not taken.
        Some(Prediction::GoodWhenTaken) => is_mispredicted && heads.len() == 1,
        None => is_mispredicted,
    };
    (is_mispredicted && refill >= LEAST_SAMPLES).then_some((heads, refill))
}

pub(super) fn charge(blame: &mut Blame<'_>) {
    let listing = blame.listing;
    let branches = |&block: &usize| {
        let last = listing.blocks[block].last();
        let has_run = blame.paths.heat[block] > 0.0 || matches!(blame.prediction(last, 0.0), Some(Prediction::Bad(_)));
        matches!(listing.instructions[last].flow, Flow::Branch(_) | Flow::IndirectJump) && has_run
    };
    let suspect = |block| refills(blame, block).map(|(heads, refill)| (block, heads.len().min(2), refill));
    let mut suspects: Vec<_> = (0..listing.blocks.len()).filter(branches).filter_map(suspect).collect();
    // Where two branches lead to one place, the one with the better case has it.
    suspects.sort_by(|a, b| {
        b.1.cmp(&a.1).then(b.2.total_cmp(&a.2)).then(blame.paths.heat[b.0].total_cmp(&blame.paths.heat[a.0]))
    });
    for (block, ..) in suspects {
        let Some((heads, refill)) = refills(blame, block) else { continue };
        let branch = listing.blocks[block].last();
        blame.passed_to[branch] = None;
        blame.mispredicted.insert(branch, refill);
        heads.into_iter().for_each(|head| blame.pass(head, branch));
    }

    let mut branches: Vec<(usize, f64)> = blame.mispredicted.iter().map(|(&at, &refill)| (at, refill)).collect();
    branches.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
    branches.retain(|&(at, refill)| refill >= DOMINANT * blame.surroundings(listing.block_of[at]));
    for (branch, _) in branches {
        let mut deciders = blame.paths.slice(blame.paths.lead_up(branch), blame.instruction(branch).inputs());
        deciders.retain(|&at| blame.is_cheap(at) && !blame.is_slow_link(at));
        deciders.into_iter().for_each(|at| blame.pass(at, branch));
    }
}

/// Whether a computed call is mispredicted: it has several targets, and most of their time goes on arriving.
pub(super) fn is_mispredicted_call(evidence: &Evidence<'_>, (listing, at): At) -> bool {
    let tally = &evidence.tallies[listing][&at];
    let is_cheap = |&(&(callee, first), _): &(&At, &f64)| {
        let listing = &evidence.listings[callee];
        let paths = Paths::new(listing, vec![0.0; listing.blocks.len()]);
        let is_distant = |reach: Reach| reach.sharing.is_some() || reach.fits_in == Some("RAM");
        matches!(listing.instructions[first].kind, Kind::Linear | Kind::Compare | Kind::Other)
            && !Reach::new(evidence, &paths, first).is_some_and(is_distant)
    };
    let arrivals: Vec<f64> = tally.arrivals.iter().filter(is_cheap).map(|(_, &samples)| samples).collect();
    let (refill, commonest) = (arrivals.iter().sum::<f64>(), arrivals.iter().copied().fold(0.0, f64::max));
    let key = (evidence.listings[listing].module, evidence.listings[listing].instructions[at].address);
    refill >= LEAST_SAMPLES
        && match evidence.measured.prediction(key, refill) {
            Some(prediction) => matches!(prediction, Prediction::Bad(_)),
            None => commonest <= (1.0 - LEAST_WAY) * refill && refill >= 2.0 * DOMINANT * (tally.callees + tally.taken),
        }
}
