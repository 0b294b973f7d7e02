//! Taken branches, from the CPU's record of the last few before each sample.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;
use whyslow_profile::FrameId;

use crate::{Analysis, Place};

/// A branch, and one place that it led to.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    /// How many of those were mispredicted.
    pub mispredicted: u64,
    /// The second over the first.
    pub mispredict_rate: f64,
}

pub(super) fn place(analysis: &Analysis<'_>, frame: FrameId) -> Place {
    analysis.innermost(frame).map(|site| analysis.place(site)).unwrap_or_default()
}

/// The branches, the most mispredicted first, then the most taken.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let mut counts: IndexMap<_, (u64, u64)> = IndexMap::new();
    for branch in analysis.trails().flatten() {
        let (missed, count) = counts.entry([branch.from, branch.to]).or_default();
        (*missed, *count) = (*missed + u64::from(branch.is_missed), *count + 1);
    }
    counts.sort_by_cached_key(|_, &counts| Reverse(counts));
    let row = |([from, to], (mispredicted, count)): ([(u64, FrameId); 2], (u64, u64))| {
        let target = place(analysis, to.1);
        Row {
            from: format!("{:#x}", from.0),
            to: format!("{:#x}", to.0),
            place: place(analysis, from.1),
            to_function: target.function,
            to_line: target.line,
            count,
            mispredicted,
            mispredict_rate: mispredicted as f64 / count as f64,
        }
    };
    counts.into_iter().map(row).collect()
}
