//! Allocations, summed by site and stretch of time: a recording does not grow with their number.
//!
//! In a sampled recording every figure is an unbiased estimate.

use serde::{Deserialize, Serialize};

use crate::{Nanos, ProcessId, StackId, ThreadId};

/// How allocations were recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeapMode {
    /// Every call.
    Exact,
    /// A random sample of the bytes.
    #[serde(other)]
    Sampled,
}

impl HeapMode {
    /// The mean distance between samples. A gigabyte gives 8,000, which place a site with a tenth of it to within 4%.
    pub const SAMPLED_BYTES: u64 = 128 << 10;
}

/// Where blocks of about one size come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HeapSite {
    /// The thread that allocated them.
    pub thread: ThreadId,
    /// Its stack, down to the caller of the allocator. That of a managed object ends in a frame that names its type.
    pub stack: StackId,
    /// They have at most 2 to this power bytes, and more than half as many.
    pub size_class: u8,
    /// Whether they are anonymous mappings.
    pub is_mapping: bool,
}

/// What was allocated in a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turnover {
    /// The number of calls.
    pub calls: u64,
    /// The bytes asked for. A `realloc` counts as its whole new size.
    pub bytes: u64,
    /// The calls that resized a block.
    pub reallocs: u64,
    /// Their bytes.
    pub realloc_bytes: u64,
    /// The blocks that were freed in the stretch, by lifetime: under 1 µs, under 10 µs, and so on to 1 s or more.
    pub lifetimes: [u64; 8],
}

/// What is known of a site's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HeapFact {
    /// What it allocated in the stretch that starts at the entry's time.
    Turnover(Turnover),
    /// The bytes that it held at the entry's time, when its process's heap was largest.
    AtPeak(u64),
    /// Of what it allocated in the stretch that starts at the entry's time, this was never freed.
    NeverFreed {
        /// The number of blocks.
        blocks: u64,
        /// Their bytes.
        bytes: u64,
    },
    /// Of what it allocated in that stretch, this lived through a garbage collection.
    Survived {
        /// The number of objects.
        blocks: u64,
        /// Their bytes.
        bytes: u64,
    },
}

/// A fact about a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeapEntry {
    /// When.
    pub time: Nanos,
    /// Whose blocks.
    pub site: HeapSite,
    /// What.
    pub fact: HeapFact,
}

/// A process's memory at one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryLevel {
    /// When.
    pub time: Nanos,
    /// The process.
    pub process: ProcessId,
    /// The bytes that were allocated and not yet freed.
    pub live: u64,
    /// The most that they had been since the previous level.
    pub highest: u64,
    /// Its resident memory.
    pub resident: Option<u64>,
}
