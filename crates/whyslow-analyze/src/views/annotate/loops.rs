//! Each loop's totals, and for the hot ones what limits them.

use serde::Serialize;

use super::{Block, Row};
use crate::blame::{Blame, Model};
use crate::{Cause, units};

/// A loop is modelled if this share of its function is in it, and not in its inner loops.
const HOT: f64 = 0.1;
/// What the model leaves out limits a loop if it has this share of it.
const OVERRULES: f64 = 0.33;

/// What sets the pace of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    /// The chain of results from one lap to the next.
    Latency,
    /// The amount of work for one part of the core.
    Throughput,
    /// The two bounds are too close to tell.
    Both,
    /// Waiting for memory, which the model leaves out.
    Memory,
    /// Mispredicted branches, which the model leaves out.
    Branches,
    /// What it calls, which the model leaves out.
    Calls,
    /// Nothing in particular: it has many ways round, and the model is of one.
    Unknown,
}

/// A step of a chain.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Link {
    /// The instruction's row.
    pub row: usize,
    /// The cycles that it adds.
    pub cycles: f64,
}

/// A model of the hottest way round a loop. It assumes that loads hit the nearest cache and branches are predicted.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Pipeline {
    /// The family of cores whose costs it uses.
    pub core: &'static str,
    /// The number of instructions in a lap.
    pub instructions: usize,
    /// The slowest chain of results from one lap to the next.
    pub chain: Vec<Link>,
    /// Its cycles for each lap.
    pub latency_cycles: f64,
    /// The cycles that the busiest part of the core needs for a lap.
    pub throughput_cycles: f64,
    /// That part.
    pub busiest_unit: &'static str,
    /// What sets the pace.
    pub limit: Limit,
    /// The same in a sentence.
    pub explanation: String,
    /// How long a lap really takes, where sampled addresses show that.
    pub measured_lap_ns: Option<f64>,
}

/// A loop.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Loop {
    /// The block where it is entered.
    pub header: usize,
    /// The loop around it.
    pub parent: Option<usize>,
    /// The share of the function's samples that landed in it.
    pub raw_share: f64,
    /// The share that it answers for.
    pub blame_share: f64,
    /// Its model, if it is hot.
    pub pipeline: Option<Pipeline>,
}

fn limit(blame: &Blame<'_>, rows: &[Row], model: &Model, block: usize) -> (Limit, String) {
    let (listing, whole) = (blame.listing, blame.surroundings(block));
    let inside = || (0..rows.len()).filter(|&at| rows[at].in_loop == listing.blocks[block].in_loop);
    let caused = |causes: &[Cause]| {
        let has_cause = |&at: &usize| rows[at].cause.is_some_and(|cause| causes.contains(&cause));
        inside().filter(has_cause).map(|at| blame.credit[at]).sum::<f64>() / whole
    };
    let called = inside().filter_map(|at| blame.tallies.get(&at)).map(|tally| tally.callees).sum::<f64>() / whole;
    let unmodelled = [
        (caused(&[Cause::CacheMiss, Cause::StoreForward]), Limit::Memory, "waiting for memory"),
        (caused(&[Cause::BranchMispredict]), Limit::Branches, "mispredicted branches"),
        (called, Limit::Calls, "what it calls"),
    ];
    match unmodelled.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).filter(|it| it.0 >= OVERRULES) {
        Some((share, limit, what)) => {
            (limit, format!("Neither bound limits it: {} of its time goes on {what}.", units::whole_percent(share)))
        }
        None if !model.is_typical() => {
            let share = units::whole_percent(model.coverage);
            (Limit::Unknown, format!("This lap has only {share} of the loop's time, so its bounds say little."))
        }
        None if model.is_chained() => {
            (Limit::Latency, "The chain limits it: shorten that, or run several independent ones side by side.".into())
        }
        None if model.latency >= 0.8 * model.throughput && model.latency >= 2.0 => {
            (Limit::Both, "The two bounds are close, so it gets faster only if both come down.".into())
        }
        None => {
            (Limit::Throughput, "Throughput limits it: it needs fewer or wider instructions, or fewer laps.".into())
        }
    }
}

fn pipeline(blame: &Blame<'_>, rows: &[Row], block: usize) -> Option<Pipeline> {
    let model = blame.any_model(block)?;
    let (limit, explanation) = limit(blame, rows, model, block);
    let lap_time = |&at: &usize| {
        let reach = rows[at].memory.as_ref()?;
        Some(reach.stride_bytes?.unsigned_abs() as f64 * 1e9 / reach.bytes_per_second?)
    };
    Some(Pipeline {
        core: blame.evidence.core.name,
        instructions: model.lap.len(),
        chain: model.chain.iter().map(|&(row, cycles)| Link { row, cycles }).collect(),
        latency_cycles: model.latency,
        throughput_cycles: model.throughput,
        busiest_unit: model.unit,
        limit,
        explanation,
        measured_lap_ns: model.lap.iter().find_map(lap_time),
    })
}

pub(super) fn describe(blame: &Blame<'_>, rows: &[Row], blocks: &[Block]) -> Vec<Loop> {
    let listing = blame.listing;
    let describe = |id: usize| {
        let it = &listing.loops[id];
        let own = || it.blocks.iter().copied().filter(|&block| listing.blocks[block].in_loop == Some(id));
        let is_hot = own().map(|block| blocks[block].blame_share).sum::<f64>() >= HOT;
        let hottest = own().max_by(|&a, &b| blocks[a].blame_share.total_cmp(&blocks[b].blame_share));
        Loop {
            header: it.header,
            parent: it.parent,
            raw_share: it.blocks.iter().map(|&block| blocks[block].raw_share).sum(),
            blame_share: it.blocks.iter().map(|&block| blocks[block].blame_share).sum(),
            pipeline: hottest.filter(|_| is_hot).and_then(|block| pipeline(blame, rows, block)),
        }
    };
    (0..listing.loops.len()).map(describe).collect()
}
