//! A ring of fixed-size records, with one writer and one reader. Neither ever waits.
//!
//! Positions only grow. The writer publishes records by releasing the head, and the reader gives their room back by
//! releasing the tail. `tests/loom.rs` checks this file.

use std::ops::Range;

use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed, Release};

/// One record.
pub type Words = [u64; 4];

/// Its room.
#[derive(Default)]
#[repr(C, align(32))]
pub struct Slot([AtomicU64; 4]);

#[derive(Default)]
#[repr(C, align(64))]
struct Tail(AtomicU64);

/// The writer's words and the reader's are on different cache lines.
#[derive(Default)]
#[repr(C)]
pub struct Header {
    head: AtomicU64,
    missed: AtomicU64,
    tail: Tail,
}

/// See the module.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    /// Its positions.
    pub header: &'a Header,
    /// A power of two of them.
    pub slots: &'a [Slot],
}

impl Ring<'_> {
    #[inline(always)]
    fn slot(&self, position: u64) -> &[AtomicU64; 4] {
        &self.slots[position as usize & (self.slots.len() - 1)].0
    }

    /// For the writer: adds all the records, or counts one miss. Gives the number that then wait.
    #[inline(always)]
    pub fn push(self, records: &[Words]) -> Option<u64> {
        let Header { head, missed, tail } = self.header;
        let start = head.load(Relaxed);
        let end = start.wrapping_add(records.len() as u64);
        let waiting = end.wrapping_sub(tail.0.load(Acquire));
        if waiting > self.slots.len() as u64 {
            missed.store(missed.load(Relaxed).wrapping_add(1), Relaxed);
            return None;
        }
        for (nth, words) in records.iter().enumerate() {
            let [a, b, c, d] = self.slot(start.wrapping_add(nth as u64));
            a.store(words[0], Relaxed);
            b.store(words[1], Relaxed);
            c.store(words[2], Relaxed);
            d.store(words[3], Relaxed);
        }
        head.store(end, Release);
        Some(waiting)
    }

    /// The positions of the records that wait.
    pub fn waiting(self) -> Range<u64> {
        let (tail, head) = (self.header.tail.0.load(Relaxed), self.header.head.load(Acquire));
        tail..head.min(tail.saturating_add(self.slots.len() as u64))
    }

    /// For the reader: the record at one of those.
    pub fn read(self, position: u64) -> Words {
        self.slot(position).each_ref().map(|word| word.load(Relaxed))
    }

    /// For the reader: gives back the room before `position`.
    pub fn free(self, position: u64) {
        self.header.tail.0.store(position, Release);
    }

    /// How many times there was no room.
    pub fn missed(self) -> u64 {
        self.header.missed.load(Relaxed)
    }
}
