//! The tree of functions that call each other: stacks without their lines, inlining or direct recursion.

use rustc_hash::FxHashMap;
use whyslow_profile::{NameId, SiteId, StackId, Table};

use crate::Analysis;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Label {
    Root,
    Function(NameId),
    /// What stands above a stack that did not end well.
    Marker(&'static str),
}

/// Node 0 is the root, and a parent comes before its children.
pub(crate) struct CallTree {
    pub(crate) parents: Vec<u32>,
    pub(crate) labels: Vec<Label>,
    /// The node where each stack ends.
    pub(crate) node_of: Table<StackId, u32>,
}

impl CallTree {
    /// The tree of the stacks that `keep` picks, which must include their callers. `visit` sees each line with its node.
    pub(crate) fn new(
        analysis: &Analysis<'_>,
        keep: impl Fn(StackId) -> bool,
        mut visit: impl FnMut(usize, StackId, SiteId),
    ) -> Self {
        let (names, stacks) = (&analysis.names, &analysis.profile.stacks);
        let mut tree = Self { parents: vec![0], labels: vec![Label::Root], node_of: Table::filled(stacks.count(), 0) };
        // Most nodes have one child, which then needs no place in the map.
        let (mut first_children, mut others) = (vec![0u32], FxHashMap::<(u32, Label), u32>::default());
        let mut child = |tree: &mut Self, parent: u32, label: Label| {
            let (first, new) = (first_children[parent as usize], tree.parents.len() as u32);
            let found = match first {
                _ if tree.labels[parent as usize] == label => parent,
                0 => new,
                _ if tree.labels[first as usize] == label => first,
                _ => *others.entry((parent, label)).or_insert(new),
            };
            if found == new {
                first_children[parent as usize] = if first == 0 { new } else { first };
                first_children.push(0);
                tree.parents.push(parent);
                tree.labels.push(label);
            }
            found
        };
        for (stack, caller, frame) in stacks.iter().filter(|&(stack, ..)| keep(stack)) {
            let mut node = tree.node_of[caller];
            if let Some(marker) = (node == 0).then(|| names.root_marker(stack)).flatten() {
                node = child(&mut tree, node, Label::Marker(marker));
            }
            for &site in names.of(frame) {
                node = child(&mut tree, node, Label::Function(names.sites[site].name));
                visit(node as usize, stack, site);
            }
            tree.node_of[stack] = node;
        }
        tree
    }

    /// Each node's first child and next sibling, or 0 for none.
    pub(crate) fn links(&self) -> (Vec<u32>, Vec<u32>) {
        let (mut first_child, mut next_sibling) = (vec![0; self.parents.len()], vec![0; self.parents.len()]);
        for (node, &parent) in self.parents.iter().enumerate().skip(1).rev() {
            next_sibling[node] = std::mem::replace(&mut first_child[parent as usize], node as u32);
        }
        (first_child, next_sibling)
    }
}
