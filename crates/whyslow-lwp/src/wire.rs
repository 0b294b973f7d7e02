//! The memory through which spans, frames and code reach `whyslow record`. It is no part of the API.
//!
//! The recorder makes it, and each thread claims a lane. Programs keep the version of this that they were built with,
//! so the layout behind one `MAGIC` never changes.
#![allow(missing_docs)]

use std::sync::atomic::{AtomicU32, AtomicU64};

pub use crate::clock::ticks;
use crate::ring::{Header, Slot};
pub use crate::ring::{Ring, Words};

/// The name of the memfd, which is among the recorder's first descriptors. A program finds it in one of its ancestors,
/// so its environment can stay as it was.
pub const FILE_NAME: &str = "whyslow-lwp";
pub const MAGIC: u64 = u64::from_le_bytes(*b"WSLWP001");
pub const LANES: usize = 512;
pub const LANE_RECORDS: usize = 1 << 15;
/// A longer name is cut.
pub const NAME_BYTES: usize = 256;
/// In an owner: its thread has ended.
pub const ENDED: u64 = 1 << 63;

/// The low byte of a record's last word. The rest of that word is a depth, or the length of the text in the records that
/// follow. A name is known by its key, which stands for one text in one lane until another `Name` has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    /// Nothing, the key, nothing; text.
    Name,
    /// Nothing, the key, nothing.
    Begin,
    /// The time in ticks, the key, the time of the start.
    End,
    /// The time, the key, nothing.
    Frame,
    /// The time, the first address, the length; text.
    Code,
}

impl Tag {
    pub fn split(word: u64) -> Option<(Self, usize)> {
        let tag = [Self::Name, Self::Begin, Self::End, Self::Frame, Self::Code].get(word as u8 as usize)?;
        Some((*tag, (word >> 8) as usize))
    }

    pub(crate) fn with(self, number: usize) -> u64 {
        self as u64 | (number as u64) << 8
    }
}

#[repr(C, align(4096))]
pub struct Lane {
    header: Header,
    slots: [Slot; LANE_RECORDS],
}

impl Lane {
    pub fn ring(&self) -> Ring<'_> {
        Ring { header: &self.header, slots: &self.slots }
    }
}

/// Only the pages in use ever exist.
#[repr(C)]
pub struct Shared {
    pub magic: AtomicU64,
    /// Whether the recorder is reading.
    pub is_read: AtomicU32,
    /// How many threads have found no lane.
    pub turned_away: AtomicU32,
    /// For each lane, the pid in the high half and the tid in the low, or 0 while it is free.
    pub owners: [AtomicU64; LANES],
    pub lanes: [Lane; LANES],
}
