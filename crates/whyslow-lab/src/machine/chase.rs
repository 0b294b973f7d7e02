//! Memory in which each cache line points to another, in one random cycle that no prefetcher can follow.
#![allow(unsafe_code)]

use std::io;

use memmap2::{Advice, MmapMut};

const HUGE_PAGE: usize = 2 << 20;

pub struct Chase {
    map: MmapMut,
    /// The part in use, which starts at a huge page.
    part: std::ops::Range<usize>,
    /// The address of the line to load next.
    position: usize,
}

impl Chase {
    pub fn new(bytes: usize, line_bytes: usize) -> io::Result<Self> {
        if !line_bytes.is_multiple_of(size_of::<usize>()) || line_bytes == 0 || bytes < line_bytes {
            return Err(io::Error::other("the kernel reports implausible cache sizes"));
        }
        let mut map = MmapMut::map_anon(bytes.next_multiple_of(HUGE_PAGE) + HUGE_PAGE)?;
        // With small pages, misses of the TLB would be counted as the memory's latency.
        let _ = map.advise(Advice::HugePage);
        let base = map.as_mut_ptr().expose_provenance();
        let first = base.next_multiple_of(HUGE_PAGE);
        let part = first - base..first - base + bytes;
        // SAFETY: every pattern of bits is a `usize`. The part is aligned, so the middle slice is all of it.
        let words = unsafe { map[part.clone()].align_to_mut::<usize>().1 };
        let (lines, stride) = (bytes / line_bytes, line_bytes / size_of::<usize>());
        (0..lines).for_each(|line| words[line * stride] = first + line * line_bytes);
        // Sattolo's shuffle, which leaves a single cycle.
        let mut random = fastrand::Rng::new();
        (1..lines).rev().for_each(|line| words.swap(line * stride, random.usize(..line) * stride));
        Ok(Self { map, part, position: first })
    }

    pub fn words(&self) -> &[usize] {
        // SAFETY: every pattern of bits is a `usize`.
        unsafe { self.map[self.part.clone()].align_to().1 }
    }

    /// Makes `loads` loads, each from the address that the last one gave.
    pub fn follow(&mut self, loads: usize) {
        let mut position = self.position;
        for _ in 0..loads {
            // SAFETY: `new` left the address of a line in each line, and nothing has been written since.
            position = unsafe { *std::ptr::with_exposed_provenance::<usize>(position) };
        }
        self.position = std::hint::black_box(position);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cycle_visits_every_line() {
        let mut chase = Chase::new(64 * 1000, 64).unwrap();
        let step = |_| {
            chase.follow(1);
            chase.position
        };
        assert_eq!((0..1000).map(step).collect::<std::collections::BTreeSet<_>>().len(), 1000);
    }
}
