//! Cycles for the code between one taken branch and the next.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;

use super::branches::place;
use crate::{Analysis, Place};

/// A longer run than this means that branches between its ends were not recorded.
const LONGEST_BYTES: u64 = 1 << 16;

/// Code that ran straight through, from a branch's target to the next branch that was taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    /// The sum of those runs, where the CPU times them.
    pub cycles: Option<u64>,
    /// The quickest run.
    pub min_cycles: Option<u16>,
    /// The middle one.
    pub median_cycles: Option<u16>,
    /// The slowest.
    pub max_cycles: Option<u16>,
}

/// The blocks, by their cycles and then by their count.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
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
        });
    }
    rows.sort_by_key(|row| Reverse((row.cycles, row.count)));
    rows
}
