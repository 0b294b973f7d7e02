//! Spans and frames that a program marked itself. Their sums are [`Calls`](crate::Calls); these are the longest.

use serde::{Deserialize, Serialize};

use crate::{FrameId, Nanos, ThreadId};

/// What a program marked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum MarkKind {
    /// One turn of a loop.
    Frame,
    /// A span, inside this many others.
    Span(u32),
}

impl MarkKind {
    /// The modules that the names of frames and of spans are in.
    pub const MODULES: [&str; 2] = ["[frames]", "[spans]"];
}

/// One span or frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    /// When it began.
    pub start: Nanos,
    /// How long it lasted.
    pub length: Nanos,
    /// The thread.
    pub thread: ThreadId,
    /// Its name.
    pub name: FrameId,
    /// What it is.
    pub kind: MarkKind,
}

impl Mark {
    /// When it began and ended.
    pub fn times(&self) -> std::ops::Range<Nanos> {
        self.start..self.start.saturating_add(self.length)
    }
}
