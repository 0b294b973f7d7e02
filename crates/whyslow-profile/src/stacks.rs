//! Every distinct stack, as a tree of callers.

use serde::{Deserialize, Serialize};

use crate::{FrameId, Id, StackId};

/// How unwinding ended. Each value is a root of the tree, so every stack carries one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StackEnd {
    /// Unwind tables led to the thread's first frame.
    Complete,
    /// The outer frames are missing.
    Cut,
    /// The first frame was reached, but at least one step had no table to follow.
    Guessed,
}

impl StackEnd {
    /// Every ending, in the order of the roots' ids.
    pub const ALL: [Self; 3] = [Self::Complete, Self::Cut, Self::Guessed];

    /// The stack that has this ending and no frames.
    pub fn root(self) -> StackId {
        StackId(self as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Node {
    caller: StackId,
    frame: FrameId,
    end: StackEnd,
}

/// The tree. A stack's id is always greater than its caller's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stacks {
    nodes: Vec<Node>,
}

impl Stacks {
    const ROOTS: usize = StackEnd::ALL.len();

    /// The number of ids in use, the roots included.
    pub fn count(&self) -> usize {
        Self::ROOTS + self.nodes.len()
    }

    /// Whether `stack` is in the tree.
    pub fn has(&self, stack: StackId) -> bool {
        stack.index() < self.count()
    }

    pub(crate) fn push(&mut self, caller: StackId, frame: FrameId) -> StackId {
        self.nodes.push(Node { caller, frame, end: self.end(caller) });
        StackId::at(self.count() - 1)
    }

    fn node(&self, stack: StackId) -> Option<&Node> {
        stack.index().checked_sub(Self::ROOTS).map(|index| &self.nodes[index])
    }

    /// The callers and the innermost frame, or `None` for a root.
    pub fn split(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        self.node(stack).map(|node| (node.caller, node.frame))
    }

    /// How the stack ended.
    pub fn end(&self, stack: StackId) -> StackEnd {
        self.node(stack).map_or_else(|| StackEnd::ALL[stack.index()], |node| node.end)
    }

    /// The frames, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> + '_ {
        std::iter::successors(self.split(stack), |&(caller, _)| self.split(caller)).map(|(_, frame)| frame)
    }

    /// Every stack that has a frame, as (stack, callers, frame), callers first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, StackId, FrameId)> + '_ {
        self.nodes.iter().enumerate().map(|(index, node)| (StackId::at(Self::ROOTS + index), node.caller, node.frame))
    }
}
