//! Taken branches, from the CPU's record of the last few before each sample, or from a processor trace.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;
use whyslow_profile::{FrameId, Runs};

use crate::{Analysis, Place};

/// A branch, and one place that it led to.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "BranchRow"))]
pub struct Row {
    /// Its address in the process, in hexadecimal.
    pub from: String,
    /// That of its target.
    pub to: String,
    /// Its line.
    #[serde(flatten)]
    pub place: Place,
    /// The function that it led to.
    pub to_function: String,
    /// The line there.
    pub to_line: Option<u32>,
    /// How often it was seen taken.
    pub count: u64,
    /// How many of those were mispredicted. A processor trace does not tell.
    pub mispredicted: Option<u64>,
    /// The second over the first.
    pub mispredict_rate: Option<f64>,
}

/// The kept blocks of a processor trace. They are totals, so a part of the time has none.
pub(super) fn traced<'a>(analysis: &Analysis<'a>) -> impl Iterator<Item = &'a Runs> {
    let is_whole = analysis.query.filter.times() == (0..u64::MAX);
    analysis.profile.runs.iter().filter(move |runs| is_whole && analysis.keeps(0, runs.thread, runs.stack))
}

pub(super) fn place(analysis: &Analysis<'_>, frame: FrameId) -> Place {
    analysis.innermost(frame).map(|site| analysis.place(site)).unwrap_or_default()
}

/// The branches, the most mispredicted first, then the most taken.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let mut counts: IndexMap<_, (u64, u64)> = IndexMap::new();
    // A trace has every branch, so samples would count some twice.
    let is_sampled = analysis.profile.runs.is_empty();
    for runs in traced(analysis) {
        runs.targets.iter().for_each(|&(target, count)| counts.entry([runs.end, target]).or_default().1 += count);
    }
    for branch in analysis.trails().filter(|_| is_sampled).flatten() {
        let (missed, count) = counts.entry([branch.from, branch.to]).or_default();
        (*missed, *count) = (*missed + u64::from(branch.is_missed), *count + 1);
    }
    counts.sort_by_cached_key(|_, &counts| Reverse(counts));
    let row = |([from, to], (mispredicted, count)): ([(u64, FrameId); 2], (u64, u64))| {
        let (target, mispredict_rate) = (place(analysis, to.1), mispredicted as f64 / count as f64);
        Row {
            from: format!("{:#x}", from.0),
            to: format!("{:#x}", to.0),
            place: place(analysis, from.1),
            to_function: target.function,
            to_line: target.line,
            count,
            mispredicted: is_sampled.then_some(mispredicted),
            mispredict_rate: is_sampled.then_some(mispredict_rate),
        }
    };
    counts.into_iter().map(row).collect()
}
