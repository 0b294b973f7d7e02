//! Who calls whom, from the roots down. A function that calls itself is one row.

use serde::Serialize;
use whyslow_profile::{SiteId, StackId};

use crate::calltree::{CallTree, Label};
use crate::{Analysis, Code, Cost, Figures, Place};

/// A function, reached by one path.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// 0 for a root. A row belongs to the nearest row above it that is one less deep.
    pub depth: usize,
    /// The function, and the line in it that the costliest of these stacks goes through.
    #[serde(flatten)]
    pub place: Place,
    /// Its cost on this path.
    #[serde(flatten)]
    pub figures: Figures,
    /// Whose code it is.
    pub code: Code,
}

/// The tree in reading order, costliest branch first, without the branches below `min_share`.
pub fn rows(analysis: &Analysis<'_>, min_share: f64) -> Vec<Row> {
    let inclusive = analysis.inclusive_costs();
    // For each node, the line to show and the weight that earned it that.
    let mut lines: Vec<Option<(SiteId, u64)>> = Vec::new();
    let see = |node: usize, stack: StackId, site| {
        lines.resize(lines.len().max(node + 1), None);
        if lines[node].is_none_or(|(_, weight)| inclusive[stack].weight > weight) {
            lines[node] = Some((site, inclusive[stack].weight));
        }
    };
    let tree = CallTree::new(analysis, |stack| !inclusive[stack].is_zero(), see);
    let mut own = vec![Cost::default(); tree.parents.len()];
    analysis.costly_stacks().for_each(|(stack, cost)| own[tree.node_of[stack] as usize] += cost);
    let mut totals = own.clone();
    for (node, &parent) in tree.parents.iter().enumerate().skip(1).rev() {
        let total = totals[node];
        totals[parent as usize] += total;
    }

    let ((first_child, next_sibling), mut rows, mut to_visit) = (tree.links(), Vec::new(), vec![(0, 0)]);
    while let Some((node, depth)) = to_visit.pop() {
        let children =
            std::iter::successors(Some(first_child[node] as usize), |&child| Some(next_sibling[child] as usize));
        let mut children: Vec<usize> = children.take_while(|&child| child != 0).collect();
        children.retain(|&child| analysis.share(totals[child].weight) >= min_share);
        children.sort_by_key(|&child| std::cmp::Reverse(totals[child].weight));
        to_visit.extend(children.iter().rev().map(|&child| (child, depth + usize::from(node > 0))));
        let (place, code) = match (tree.labels[node], lines.get(node).copied().flatten()) {
            (Label::Marker(marker), _) => (Place { function: marker.into(), ..Place::default() }, Code::Other),
            (_, Some((site, _))) => (analysis.place(site), analysis.ownership().code(site)),
            _ => continue,
        };
        rows.push(Row { depth, place, figures: analysis.figures(own[node], totals[node]), code });
    }
    rows
}
