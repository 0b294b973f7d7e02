//! Who calls whom, from the roots down. A function that calls itself is one row.

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{NameId, SiteId, StackId, Table};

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

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Function(NameId),
    Marker(&'static str),
}

#[derive(Default)]
struct Node {
    label: Option<Label>,
    parent: usize,
    children: Vec<usize>,
    own: Cost,
    /// The line to show, and the weight that earned it that.
    line: Option<(SiteId, u64)>,
}

struct Tree {
    nodes: Vec<Node>,
    children: FxHashMap<(usize, Label), usize>,
}

impl Tree {
    fn child(&mut self, parent: usize, label: Label) -> usize {
        if self.nodes[parent].label == Some(label) {
            return parent;
        }
        *self.children.entry((parent, label)).or_insert_with(|| {
            let child = self.nodes.len();
            self.nodes.push(Node { label: Some(label), parent, ..Node::default() });
            self.nodes[parent].children.push(child);
            child
        })
    }

    fn new(analysis: &Analysis<'_>) -> Self {
        let (names, stacks, inclusive) = (&analysis.names, &analysis.profile.stacks, analysis.inclusive_costs());
        let mut tree = Self { nodes: vec![Node::default()], children: FxHashMap::default() };
        let mut node_of: Table<StackId, usize> = Table::filled(stacks.count(), 0);
        for (stack, caller, frame) in stacks.iter().filter(|&(stack, ..)| !inclusive[stack].is_zero()) {
            let mut node = node_of[caller];
            if let Some(marker) = (node == 0).then(|| names.root_marker(stack)).flatten() {
                node = tree.child(node, Label::Marker(marker));
            }
            for &site in names.of(frame) {
                node = tree.child(node, Label::Function(names.sites[site].name));
                let line = &mut tree.nodes[node].line;
                if line.is_none_or(|(_, weight)| inclusive[stack].weight > weight) {
                    *line = Some((site, inclusive[stack].weight));
                }
            }
            node_of[stack] = node;
            tree.nodes[node].own += analysis.costs[stack];
        }
        tree
    }
}

/// The tree in reading order, costliest branch first, without the branches below `min_share`.
pub fn rows(analysis: &Analysis<'_>, min_share: f64) -> Vec<Row> {
    let Tree { mut nodes, .. } = Tree::new(analysis);
    let mut totals: Vec<Cost> = nodes.iter().map(|node| node.own).collect();
    for (index, node) in nodes.iter().enumerate().skip(1).rev() {
        let total = totals[index];
        totals[node.parent] += total;
    }

    let mut rows = Vec::new();
    let mut to_visit = vec![(0, 0)];
    while let Some((index, depth)) = to_visit.pop() {
        let node = &mut nodes[index];
        node.children.retain(|&child| analysis.share(totals[child].weight) >= min_share);
        node.children.sort_by_key(|&child| std::cmp::Reverse(totals[child].weight));
        to_visit.extend(node.children.iter().rev().map(|&child| (child, depth + usize::from(index > 0))));
        let place = match (node.label, node.line) {
            (Some(Label::Marker(marker)), _) => Place { function: marker.into(), ..Place::default() },
            (_, Some((site, _))) => analysis.place(site),
            _ => continue,
        };
        let code = node.line.map(|(site, _)| analysis.ownership().code(site)).unwrap_or_default();
        rows.push(Row { depth, place, figures: analysis.figures(node.own, totals[index]), code });
    }
    rows
}
