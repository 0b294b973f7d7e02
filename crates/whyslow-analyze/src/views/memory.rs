//! Sampled loads and stores, by what served them and by what they touched.

use std::cmp::Reverse;
use std::hash::Hash;

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use whyslow_profile::{Access, Level};

use crate::blame::LINE_BYTES;
use crate::{Analysis, Place};

/// What some accesses took.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Accesses"))]
pub struct Accesses {
    /// How many were sampled.
    pub samples: u64,
    /// How many of those are stores.
    pub stores: u64,
    /// How many found that another core had changed the line.
    pub contended: u64,
    /// The mean latency of those that have one.
    pub latency_cycles: Option<f64>,
    /// The sum of those latencies.
    pub total_cycles: u64,
}

/// A line of code's accesses that one level served.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "MemoryRow"))]
pub struct Row {
    /// The line.
    #[serde(flatten)]
    pub place: Place,
    /// `L1`, `fill-buffer`, `L2`, `L3`, `other-cache`, `RAM`, `remote-RAM` or `unknown`.
    pub level: &'static str,
    /// What they took.
    #[serde(flatten)]
    pub accesses: Accesses,
}

/// One process's accesses to a cache line.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "CacheLine"))]
pub struct Line {
    /// Its first address, in hexadecimal.
    pub address: String,
    /// The process.
    pub pid: u32,
    /// How many threads touched it.
    pub threads: usize,
    /// At how many different addresses.
    pub offsets: usize,
    /// The code of the slowest access.
    #[serde(flatten)]
    pub place: Place,
    /// What they took.
    #[serde(flatten)]
    pub accesses: Accesses,
}

fn name(level: Level) -> &'static str {
    match level {
        Level::L1 => "L1",
        Level::FillBuffer => "fill-buffer",
        Level::L2 => "L2",
        Level::L3 => "L3",
        Level::OtherCache => "other-cache",
        Level::Ram => "RAM",
        Level::RemoteRam => "remote-RAM",
        Level::Unknown => "unknown",
    }
}

fn grouped<'a, K: Eq + Hash>(
    analysis: &Analysis<'a>,
    key: impl Fn(&Access) -> Option<K>,
) -> IndexMap<K, Vec<&'a Access>> {
    let mut groups: IndexMap<K, Vec<&Access>> = IndexMap::new();
    for access in analysis.profile.accesses.iter().filter(|it| analysis.keeps(it.time, it.thread, it.stack)) {
        key(access).into_iter().for_each(|key| groups.entry(key).or_default().push(access));
    }
    groups
}

fn summed(analysis: &Analysis<'_>, group: &[&Access]) -> (Place, Accesses) {
    let count = |holds: fn(&Access) -> bool| group.iter().filter(|it| holds(it)).count() as u64;
    let timed = count(|it| it.touch.latency.is_some());
    let total_cycles = group.iter().filter_map(|it| it.touch.latency).map(u64::from).sum();
    let slowest = group.iter().max_by_key(|it| it.touch.latency).and_then(|it| analysis.leaf(it.stack));
    let accesses = Accesses {
        samples: group.len() as u64,
        stores: count(|it| it.touch.is_store),
        contended: count(|it| it.touch.is_contended),
        latency_cycles: (timed > 0).then(|| total_cycles as f64 / timed as f64),
        total_cycles,
    };
    (slowest.map(|site| analysis.place(site)).unwrap_or_default(), accesses)
}

/// The lines of code and levels, by their total latency.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let groups = grouped(analysis, |it| Some((analysis.leaf(it.stack), it.touch.level)));
    let mut rows = Vec::from_iter(groups.iter().map(|(&(_, level), group)| {
        let (place, accesses) = summed(analysis, group);
        Row { place, level: name(level), accesses }
    }));
    rows.sort_by_key(|row| Reverse((row.accesses.total_cycles, row.accesses.samples)));
    rows
}

/// The cache lines, the most contended first, then by their total latency.
pub fn lines(analysis: &Analysis<'_>) -> Vec<Line> {
    let profile = analysis.profile;
    let groups = grouped(analysis, |it| Some((profile.threads[it.thread].process, it.touch.address? / LINE_BYTES)));
    let mut rows = Vec::from_iter(groups.iter().map(|(&(process, line), group)| {
        let (place, accesses) = summed(analysis, group);
        Line {
            address: format!("{:#x}", line * LINE_BYTES),
            pid: profile.processes[process].pid,
            threads: IndexSet::<_>::from_iter(group.iter().map(|it| it.thread)).len(),
            offsets: IndexSet::<_>::from_iter(group.iter().map(|it| it.touch.address)).len(),
            place,
            accesses,
        }
    }));
    rows.sort_by_key(|Line { accesses, .. }| Reverse((accesses.contended, accesses.total_cycles, accesses.samples)));
    rows
}
