//! What a processor trace tells of each basic block.

use serde::{Deserialize, Serialize};

use crate::{FrameId, StackId, ThreadId};

/// The cycles between two branches that the CPU timed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lap {
    /// The cycles.
    pub cycles: u64,
    /// The number of blocks that ran in them.
    pub blocks: u64,
}

/// All of one thread's runs of one block. A profile has these in the order of their first runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Runs {
    /// The thread.
    pub thread: ThreadId,
    /// The block's first frame, without callers.
    pub stack: StackId,
    /// The address of its first instruction in the process, and its place.
    pub start: (u64, FrameId),
    /// The same for its last, which is its only branch.
    pub end: (u64, FrameId),
    /// How often it ran. This is 0 if the trace only ever began inside it.
    pub count: u64,
    /// The sum of the runs that were timed alone.
    pub cycles: u64,
    /// How many of those took each number of cycles. All that took [`Runs::LONG`] or more have that number.
    pub times: Vec<(u32, u64)>,
    /// The sum of the laps that ended with it, and had other blocks too.
    pub shared: Lap,
    /// The number of those.
    pub shared_laps: u64,
    /// The lap that had its first run, if that was timed.
    pub first: Option<Lap>,
    /// Where its branch led when it was taken, and how often.
    pub targets: Vec<((u64, FrameId), u64)>,
}

impl Runs {
    /// Times are told apart below this many cycles, so that a block's table cannot grow without end.
    pub const LONG: u32 = 1 << 16;

    /// The sum of all its numbers.
    pub(crate) fn weight(&self) -> u64 {
        let counts = self.times.iter().map(|it| it.1).chain(self.targets.iter().map(|it| it.1));
        let sums = [self.count, self.cycles, self.shared.cycles, self.shared.blocks, self.shared_laps];
        counts.chain(sums).fold(0, u64::saturating_add)
    }
}
