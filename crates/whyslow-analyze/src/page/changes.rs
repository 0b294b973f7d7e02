//! The differential flame graph: both sides' call trees laid over each other.

use indexmap::IndexMap;
use serde::Serialize;
use whyslow_profile::Unit;

use crate::diff::{self, Lack, Level, Tally};
use crate::views::tree;
use crate::{Analysis, Weight, bare_name};

/// About a pixel.
const NARROWEST: f64 = 0.0008;

/// One recording's part in it.
pub struct Side {
    tally: Tally,
    tree: Vec<tree::Row>,
}

impl Side {
    /// Takes what `analysis` keeps.
    pub fn new(analysis: &Analysis<'_>) -> Result<Self, Lack> {
        Ok(Self { tally: Tally::new(analysis, Level::Function)?, tree: tree::rows(analysis, NARROWEST) })
    }

    /// What its amounts are in.
    pub fn unit(&self) -> Unit {
        self.tally.unit()
    }
}

/// A function, reached by one path. It is as wide as on its costlier side, so what has gone still shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChangedFrame {
    function: String,
    short: String,
    depth: usize,
    /// From 0 to 1.
    x: f64,
    width: f64,
    /// Before and after.
    own: [f64; 2],
    total: [f64; 2],
    /// 1 or -1 if the function's self cost grew or shrank beyond noise, and did so on this path.
    trend: i8,
}

/// A recording against its baselines.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Changes {
    weight: Weight,
    frames: Vec<ChangedFrame>,
    /// The significant ones.
    functions: Vec<diff::Row>,
}

/// `before` is not empty, and all have one unit.
pub fn changes(weight: Weight, before: Vec<Side>, after: Side) -> Changes {
    // A frame is found by its parent and its name, and comes after its parent.
    let mut frames: IndexMap<(Option<usize>, &str), ChangedFrame> = IndexMap::new();
    let sides = before.iter().map(|side| (0, before.len() as f64, side)).chain([(1, 1.0, &after)]);
    for (which, count, side) in sides {
        let mut path: Vec<usize> = Vec::new();
        for tree::Row { depth, place, figures, .. } in &side.tree {
            path.truncate(*depth);
            let entry = frames.entry((path.last().copied(), &place.function));
            path.push(entry.index());
            let (function, short) = (place.function.clone(), bare_name(&place.function));
            let frame = entry.or_insert(ChangedFrame { function, short, depth: *depth, ..ChangedFrame::default() });
            frame.own[which] += figures.own as f64 / count;
            frame.total[which] += figures.total as f64 / count;
        }
    }
    let (parents, mut frames): (Vec<_>, Vec<_>) =
        frames.into_iter().map(|((parent, _), frame)| (parent, frame)).unzip();
    let (larger, mut whole) = (|[a, b]: [f64; 2]| a.max(b), 0.0);
    for (nth, parent) in parents.iter().enumerate().rev() {
        let width = larger([frames[nth].width + larger(frames[nth].own), larger(frames[nth].total)]);
        frames[nth].width = width;
        *parent.map_or(&mut whole, |parent| &mut frames[parent].width) += width;
    }
    let tallies = Vec::from_iter(before.into_iter().map(|side| side.tally));
    let mut functions = diff::rows(&tallies, &[after.tally]);
    functions.retain(|row| row.significant);
    let trends = IndexMap::<_, _>::from_iter(
        functions.iter().map(|row| (&row.place.function, (row.after - row.before).signum())),
    );
    // Where the next child of each frame starts, and the next root.
    let mut starts = vec![0.0; frames.len() + 1];
    for (nth, frame) in frames.iter_mut().enumerate() {
        let (start, width) = (&mut starts[parents[nth].map_or(0, |parent| parent + 1)], frame.width / whole.max(1.0));
        (frame.x, frame.width, *start) = (*start, width, *start + width);
        starts[nth + 1] = frame.x;
        let trend = trends.get(&frame.function).filter(|&&trend| trend as f64 * (frame.own[1] - frame.own[0]) > 0.0);
        frame.trend = trend.map_or(0, |&trend| trend as i8);
    }
    Changes { weight, frames, functions }
}
