//! The call tree and its weights, as columns that the page only has to sum.
//!
//! The columns are little-endian and follow each other, the widest first, so that each is aligned.

use serde::Serialize;
use whyslow_profile::{Id, Nanos};

use crate::calltree::{self, CallTree};
use crate::views::hotspots::hottest_lines;
use crate::{Analysis, Code, Cost, Part, Place, bare_name};

/// What a node of the tree is called.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Label {
    /// The function, at its costliest line of the whole run.
    #[serde(flatten)]
    place: Place,
    /// Its name without parameters.
    short: String,
    code: Code,
    /// Whether it only stands above stacks that did not end well.
    is_marker: bool,
}

/// The tree of a whole profile, whatever the filters.
pub struct Atlas {
    tree: CallTree,
    /// Each node's position in `labels`.
    positions: Vec<u32>,
    /// The labels.
    pub labels: Vec<Label>,
}

/// A node, a thread and a bucket of time, and whether the weight is there by inference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    node: u32,
    thread: u32,
    bucket: u16,
    is_inferred: bool,
}

fn pack(cells: &[(Cell, u64)]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(19 * cells.len());
    bytes.extend(cells.iter().flat_map(|&(_, weight)| (weight as f64).to_le_bytes()));
    bytes.extend(cells.iter().flat_map(|(cell, _)| cell.node.to_le_bytes()));
    bytes.extend(cells.iter().flat_map(|(cell, _)| cell.thread.to_le_bytes()));
    bytes.extend(cells.iter().flat_map(|(cell, _)| cell.bucket.to_le_bytes()));
    bytes.extend(cells.iter().map(|(cell, _)| u8::from(cell.is_inferred)));
    bytes
}

/// A cost's seen and inferred parts, where it has them.
fn split(cell: Cell, cost: Cost) -> impl Iterator<Item = (Cell, u64)> {
    [(cell, cost.weight - cost.inferred), (Cell { is_inferred: true, ..cell }, cost.inferred)]
        .into_iter()
        .filter(|it| it.1 > 0)
}

impl Atlas {
    /// Builds the tree. `analysis` only chooses which line stands for each function.
    pub fn new(analysis: &Analysis<'_>) -> Self {
        let (names, tree) = (&analysis.names, CallTree::new(analysis, |_| true, |_, _, _| ()));
        let mut lines = hottest_lines(analysis);
        names.sites.iter().for_each(|(id, site)| lines[site.name] = lines[site.name].or(Some(id)));
        let label = |site| {
            let place = analysis.place(site);
            Label { short: bare_name(&place.function), place, code: analysis.ownership().code(site), is_marker: false }
        };
        let mut labels: Vec<Label> = lines.values().map(|site| site.map(label).unwrap_or_default()).collect();
        let position = |label: &calltree::Label| match *label {
            calltree::Label::Root => u32::MAX,
            calltree::Label::Function(name) => name.0,
            calltree::Label::Marker(marker) => {
                let place = Place { function: marker.into(), ..Place::default() };
                labels.push(Label { place, short: marker.into(), code: Code::Other, is_marker: true });
                labels.len() as u32 - 1
            }
        };
        Self { positions: tree.labels.iter().map(position).collect(), labels, tree }
    }

    /// For each node: its parent and its label in 32 bits, and in 8 whether no caller is the same function.
    pub fn nodes(&self) -> Vec<u8> {
        let (first_child, next_sibling) = self.tree.links();
        let (mut on_path, mut is_outermost) = (vec![0u32; self.labels.len()], vec![0u8; self.positions.len()]);
        let mut node = first_child[0] as usize;
        while node != 0 {
            is_outermost[node] = u8::from(on_path[self.positions[node] as usize] == 0);
            on_path[self.positions[node] as usize] += 1;
            let mut next = first_child[node] as usize;
            while next == 0 && node != 0 {
                on_path[self.positions[node] as usize] -= 1;
                (next, node) = (next_sibling[node] as usize, self.tree.parents[node] as usize);
            }
            node = next;
        }
        let words = self.tree.parents.iter().chain(&self.positions);
        words.flat_map(|word| word.to_le_bytes()).chain(is_outermost).collect()
    }

    /// The weights that `analysis` has, summed over threads and time.
    pub fn sums(&self, analysis: &Analysis<'_>) -> Vec<u8> {
        let cell = |node| Cell { node, thread: 0, bucket: 0, is_inferred: false };
        pack(&Vec::from_iter(
            analysis.costly_stacks().flat_map(|(stack, cost)| split(cell(self.tree.node_of[stack]), cost)),
        ))
    }

    /// One part of the weights by node, thread and bucket: 64-bit float weights, 32-bit nodes and threads, 16-bit
    /// buckets, and 8 bits for whether they are inferred.
    pub fn cells(&self, analysis: &Analysis<'_>, part: Part) -> Vec<u8> {
        let (start, width, mut cells) = (analysis.times().start, analysis.bucket(), Vec::new());
        let bucket = |time: Nanos| (time.saturating_sub(start) / width).min(super::BUCKETS - 1);
        analysis.each_cost(part, |thread, times, stack, cost| {
            let (first, last) = (bucket(times.start), bucket(times.end.saturating_sub(1).max(times.start)));
            // Each bucket gets what was due by its end, less what was given before, so that nothing is lost to rounding.
            let mut given = 0;
            for bucket in first..=last {
                let passed = u128::from((start + (bucket + 1) * width).saturating_sub(times.start));
                let due = if bucket == last {
                    cost.weight
                } else {
                    (u128::from(cost.weight) * passed / u128::from(times.end - times.start)) as u64
                };
                let cell = Cell {
                    node: self.tree.node_of[stack],
                    thread: thread.index() as u32,
                    bucket: bucket as u16,
                    is_inferred: cost.inferred > 0,
                };
                cells.push((cell, due - std::mem::replace(&mut given, due)));
            }
        });
        cells.sort_unstable_by_key(|&(cell, _)| cell);
        pack(&Vec::from_iter(
            cells.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|it| it.1).sum())),
        ))
    }
}
