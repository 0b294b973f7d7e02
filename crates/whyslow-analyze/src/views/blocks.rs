//! Cycles for the code between one taken branch and the next, or for each basic block of a processor trace.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;
use whyslow_profile::Runs;

use super::branches::{place, traced};
use crate::{Analysis, Place, ranks};

/// A longer run than this means that branches between its ends were not recorded.
const LONGEST_BYTES: u64 = 1 << 16;

/// Code that ran straight through, from a branch's target to the next branch that was taken. In a processor trace, it ends at
/// the next branch of any kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "BlockRow"))]
pub struct Row {
    /// The address of its first instruction, in hexadecimal.
    pub from: String,
    /// That of its last.
    pub to: String,
    /// Its first line.
    #[serde(flatten)]
    pub place: Place,
    /// How often it was seen.
    pub count: u64,
    /// The sum of those runs, where the CPU times them alone.
    pub cycles: Option<u64>,
    /// The quickest run.
    pub min_cycles: Option<u16>,
    /// The middle one.
    pub median_cycles: Option<u16>,
    /// The slowest.
    pub max_cycles: Option<u16>,
    /// How many runs those four figures are of. The last three are missing where they would be over 65,535.
    pub timed_runs: u64,
    /// Its first run in a trace, if that was timed alone.
    pub first_cycles: Option<u64>,
    /// Otherwise the time that covers that run and others, if there is one.
    pub first_shared_cycles: Option<u64>,
    /// The number of blocks in that time.
    pub first_shared_blocks: Option<u64>,
    /// The sum of the times that end with it, and cover blocks before it too.
    pub shared_cycles: Option<u64>,
    /// The mean number of blocks in one of those.
    pub shared_blocks: Option<f64>,
}

/// The row for all threads' runs of a block. Those of the thread that ran it first come first.
fn traced_row(analysis: &Analysis<'_>, all: &[&Runs]) -> Row {
    let (Runs { start, end, first, .. }, sum) =
        (all[0], |of: fn(&Runs) -> u64| all.iter().map(|it| of(it)).sum::<u64>());
    let mut times: BTreeMap<u32, u64> = BTreeMap::new();
    all.iter().flat_map(|runs| &runs.times).for_each(|&(cycles, count)| *times.entry(cycles).or_default() += count);
    let (timed_runs, laps) = (times.values().sum::<u64>(), sum(|it| it.shared_laps));
    let counts = times.iter().map(|(&cycles, &count)| (cycles, count));
    // From the slowest, so that a median between two runs is the slower.
    let percentile = |percent: u64| u16::try_from(ranks::percentile(counts.clone().rev(), 100 - percent)?).ok();
    let shared_first = first.filter(|lap| lap.blocks > 1);
    Row {
        from: format!("{:#x}", start.0),
        to: format!("{:#x}", end.0),
        place: place(analysis, start.1),
        count: sum(|it| it.count),
        cycles: (timed_runs > 0).then(|| sum(|it| it.cycles)),
        min_cycles: percentile(0),
        median_cycles: percentile(50),
        max_cycles: percentile(100),
        timed_runs,
        first_cycles: first.filter(|lap| lap.blocks == 1).map(|lap| lap.cycles),
        first_shared_cycles: shared_first.map(|lap| lap.cycles),
        first_shared_blocks: shared_first.map(|lap| lap.blocks),
        shared_cycles: (laps > 0).then(|| sum(|it| it.shared.cycles)),
        shared_blocks: (laps > 0).then(|| sum(|it| it.shared.blocks) as f64 / laps as f64),
    }
}

fn from_trace(analysis: &Analysis<'_>) -> Vec<Row> {
    let mut blocks: IndexMap<_, Vec<&Runs>> = IndexMap::new();
    traced(analysis).filter(|runs| runs.count > 0).for_each(|runs| blocks.entry(runs.start).or_default().push(runs));
    blocks.values().map(|all| traced_row(analysis, all)).collect()
}

fn from_trails(analysis: &Analysis<'_>) -> Vec<Row> {
    let mut blocks: IndexMap<_, Vec<u16>> = IndexMap::new();
    for pair in analysis.trails().flat_map(|trail| trail.windows(2)) {
        let (start, (end, _)) = (pair[0].to, pair[1].from);
        if end.checked_sub(start.0).is_some_and(|bytes| bytes < LONGEST_BYTES) {
            blocks.entry((start, end)).or_default().push(pair[1].cycles);
        }
    }
    let mut rows = Vec::new();
    for (((start, frame), end), mut cycles) in blocks {
        let count = cycles.len() as u64;
        cycles.retain(|&cycles| cycles > 0);
        cycles.sort_unstable();
        rows.push(Row {
            from: format!("{start:#x}"),
            to: format!("{end:#x}"),
            place: place(analysis, frame),
            count,
            cycles: cycles.iter().copied().map(u64::from).reduce(|sum, more| sum + more),
            min_cycles: cycles.first().copied(),
            median_cycles: cycles.get(cycles.len() / 2).copied(),
            max_cycles: cycles.last().copied(),
            timed_runs: cycles.len() as u64,
            ..Row::default()
        });
    }
    rows
}

/// The blocks, by the cycles that end with them and then by their count.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let mut rows = if analysis.profile.runs.is_empty() { from_trails(analysis) } else { from_trace(analysis) };
    rows.sort_by_key(|row| Reverse((row.cycles.unwrap_or(0) + row.shared_cycles.unwrap_or(0), row.count)));
    rows
}
