//! How well each function uses the CPU, from the samples of several events.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;
use whyslow_profile::Event;

use crate::slots::{SlotShares, Slots};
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
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "UarchRow"))]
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
    /// The pipeline's slots while it ran.
    pub slots: Option<u64>,
    /// The share of those in which no instruction had arrived.
    pub frontend_bound: Option<f64>,
    /// The share whose work was thrown away.
    pub bad_speculation: Option<f64>,
    /// The share that waited for data or for a free unit.
    pub backend_bound: Option<f64>,
    /// The share that was of use.
    pub retiring: Option<f64>,
}

/// The mean weight of a sample of cycles.
pub(crate) fn cycles_per_sample(analysis: &Analysis<'_>) -> f64 {
    let events = &analysis.profile.meta.events;
    let cycles = analysis.samples().filter(|it| EVENTS[0].contains(&events[it.event].bare_name()));
    let (sum, count) = cycles.fold((0.0, 0.0), |(sum, count), it| (sum + it.weight as f64, count + 1.0));
    sum / f64::max(count, 1.0)
}

/// The functions, by slots and cycles. There are none unless slots, or both events of some ratio, were sampled.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let (events, slots) = (&analysis.profile.meta.events, analysis.slots());
    let role = |event: &Event| EVENTS.iter().position(|names| names.contains(&event.bare_name()));
    let roles = Vec::from_iter(events.values().map(role));
    let has: [bool; 6] = std::array::from_fn(|nth| roles.contains(&Some(nth)));
    if slots.is_empty() && !has.chunks(2).any(|pair| pair == [true; 2]) {
        return Vec::new();
    }
    let mut functions: IndexMap<_, (_, [(u64, u64); 6])> = IndexMap::new();
    for sample in analysis.samples() {
        let role = roles[sample.event.0 as usize];
        let counts = role.is_some() || events[sample.event].slots.is_some();
        let Some(site) = analysis.leaf(sample.stack).filter(|_| counts) else { continue };
        let entry = functions.entry(analysis.names.sites[site].name).or_insert((site, [(0, 0); 6]));
        let Some((count, samples)) = role.map(|role| &mut entry.1[role]) else { continue };
        (*count, *samples) = (count.saturating_add(sample.weight), *samples + 1);
    }
    let mut rows = Vec::from_iter(functions.into_values().map(|(site, counts)| {
        let Place { function, module, .. } = analysis.place(site);
        let count = |nth: usize| has[nth].then_some(counts[nth].0);
        let ratio = |nth: usize| {
            count(nth + 1).filter(|_| counts[nth].1 >= FEWEST_SAMPLES).map(|it| it as f64 / counts[nth].0.max(1) as f64)
        };
        let (branch_miss_rate, cache_miss_rate) = (ratio(2), ratio(4));
        let slots = slots.get(&analysis.names.sites[site].name);
        let share = |cause: fn(SlotShares) -> f64| slots.and_then(Slots::shares).map(cause);
        Row {
            slots: slots.map(|slots| slots.total().max(0.0) as u64),
            frontend_bound: share(|it| it.frontend_bound),
            bad_speculation: share(|it| it.bad_speculation),
            backend_bound: share(|it| it.backend_bound),
            retiring: share(|it| it.retiring),
            function,
            module,
            cycles: count(0),
            instructions: count(1),
            ipc: ratio(0),
            branch_miss_rate,
            cache_miss_rate,
        }
    }));
    rows.sort_by_key(|row| Reverse((row.slots, row.cycles, row.instructions)));
    rows
}
