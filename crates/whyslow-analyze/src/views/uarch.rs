//! How well each function uses the CPU, from the samples of several events.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;

use crate::{Analysis, Place};

/// Fewer samples of a divisor than this would give a ratio that is mostly chance.
const FEWEST_SAMPLES: u64 = 20;

/// The names of cycles, instructions, branches, their misses, cache references and their misses.
const EVENTS: [&[&str]; 6] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["cache-references"],
    &["cache-misses"],
];

/// A function's own counts. Each is an estimate from samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// The function.
    pub function: String,
    /// Its executable or library.
    pub module: Option<String>,
    /// Core cycles.
    pub cycles: Option<u64>,
    /// Instructions retired.
    pub instructions: Option<u64>,
    /// Instructions per cycle.
    pub ipc: Option<f64>,
    /// The share of its branches that were mispredicted.
    pub branch_miss_rate: Option<f64>,
    /// The share of its references to the last cache that missed.
    pub cache_miss_rate: Option<f64>,
}

/// Which of `EVENTS` this is, as in `cycles:pp` or `cpu_core/cycles/u`.
fn role(name: &str) -> Option<usize> {
    let bare = name.split('/').nth(1).unwrap_or(name).split([':', ',']).next()?;
    EVENTS.iter().position(|names| names.contains(&bare))
}

/// The functions, by cycles. There are none unless both events of some ratio were sampled.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let roles = Vec::from_iter(analysis.profile.meta.events.iter().map(|(_, event)| role(&event.name)));
    let has: [bool; 6] = std::array::from_fn(|nth| roles.contains(&Some(nth)));
    if !has.chunks(2).any(|pair| pair == [true; 2]) {
        return Vec::new();
    }
    let mut functions: IndexMap<_, (_, [(u64, u64); 6])> = IndexMap::new();
    for sample in analysis.samples() {
        let Some((role, site)) = roles[sample.event.0 as usize].zip(analysis.leaf(sample.stack)) else { continue };
        let entry = functions.entry(analysis.names.sites[site].name).or_insert((site, [(0, 0); 6]));
        let (count, samples) = &mut entry.1[role];
        (*count, *samples) = (count.saturating_add(sample.weight), *samples + 1);
    }
    let mut rows = Vec::from_iter(functions.into_values().map(|(site, counts)| {
        let Place { function, module, .. } = analysis.place(site);
        let count = |nth: usize| has[nth].then_some(counts[nth].0);
        let ratio = |nth: usize| {
            count(nth + 1).filter(|_| counts[nth].1 >= FEWEST_SAMPLES).map(|it| it as f64 / counts[nth].0.max(1) as f64)
        };
        let (branch_miss_rate, cache_miss_rate) = (ratio(2), ratio(4));
        Row {
            function,
            module,
            cycles: count(0),
            instructions: count(1),
            ipc: ratio(0),
            branch_miss_rate,
            cache_miss_rate,
        }
    }));
    rows.sort_by_key(|row| Reverse((row.cycles, row.instructions)));
    rows
}
