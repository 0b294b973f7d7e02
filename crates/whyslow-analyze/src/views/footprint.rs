//! The live heap and resident memory, over time.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use whyslow_profile::{MemoryLevel, ProcessId};

use crate::Analysis;

/// A stretch of time. Each figure is the sum over the kept processes of their highest in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// When it starts.
    pub start_ns: u64,
    /// Its length.
    pub duration_ns: u64,
    /// Bytes that were allocated and not yet freed.
    pub live_bytes: u64,
    /// Resident memory, which includes code, stacks and what the allocator keeps.
    pub rss_bytes: Option<u64>,
}

/// The kept time in at most `count` stretches, in order.
pub fn rows(analysis: &Analysis<'_>, count: usize) -> Vec<Row> {
    let (profile, times) = (analysis.profile, analysis.times());
    let processes: BTreeSet<ProcessId> = analysis.threads().map(|thread| profile.threads[thread].process).collect();
    let mut levels: Vec<&MemoryLevel> = profile
        .memory
        .iter()
        .filter(|level| processes.contains(&level.process) && times.contains(&level.time))
        .collect();
    levels.sort_by_key(|level| level.time);

    let length = (times.end - times.start).div_ceil(count.max(1) as u64).max(1);
    let mut start = times.start;
    let row = |levels: &[&MemoryLevel]| {
        let mut highest: BTreeMap<ProcessId, (u64, Option<u64>)> = BTreeMap::new();
        for level in levels {
            let (live, resident) = highest.entry(level.process).or_default();
            (*live, *resident) = (level.highest.max(*live), level.resident.max(*resident));
        }
        let end = levels[levels.len() - 1].time;
        Row {
            start_ns: start,
            duration_ns: end - std::mem::replace(&mut start, end),
            live_bytes: highest.values().map(|&(live, _)| live).sum(),
            rss_bytes: highest.values().filter_map(|&(_, resident)| resident).reduce(|sum, more| sum + more),
        }
    };
    levels.chunk_by(|a, b| (a.time - times.start) / length == (b.time - times.start) / length).map(row).collect()
}
