//! One process's heap. It holds the live blocks and a sum for each site, and nothing for an event that is over.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};

use rustc_hash::FxHashMap;
use whyslow_profile::{HeapFact, Turnover};
use whyslow_replay::{HeapNews, Origin};

#[derive(Clone, Copy)]
pub(super) struct Block {
    time: u64,
    size: u64,
    site: u32,
    /// How many blocks it stands for.
    weight: f32,
}

impl Block {
    fn bytes(&self) -> u64 {
        if self.weight == 1.0 { self.size } else { (self.size as f64 * f64::from(self.weight)).round() as u64 }
    }

    fn count(&self) -> u64 {
        (self.weight + 0.5) as u64
    }
}

/// Keeps the blocks of one page close together in the table. Programs allocate and free neighbours in a row, and with
/// millions of live blocks each would otherwise miss the cache.
#[derive(Default)]
struct NearbyHasher(u64);

impl Hasher for NearbyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |address, &byte| address.rotate_left(8) ^ u64::from(byte));
    }

    fn write_u64(&mut self, address: u64) {
        self.0 = address;
    }

    /// The table takes a position from the low bits, and a tag from the highest seven.
    fn finish(&self) -> u64 {
        let scatter = |value: u64| value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        ((scatter(self.0 >> 12) >> 24) + (self.0 & 0xfff) / 16) | scatter(self.0) >> 57 << 57
    }
}

struct Site {
    origin: Origin,
    turnover: Turnover,
    is_active: bool,
    live: u64,
    /// Its live bytes at the peak, good while `peak` is the ledger's. A site that has not changed since then still has them.
    at_peak: u64,
    peak: u64,
}

impl Site {
    /// The count of the blocks that live as long as this one, if it is freed at `time`.
    fn lifetime(&mut self, block: Block, time: u64) -> &mut u64 {
        let decade = (time.saturating_sub(block.time) / 100).checked_ilog10().unwrap_or(0);
        &mut self.turnover.lifetimes[decade.min(7) as usize]
    }
}

#[derive(Default)]
pub(super) struct Ledger {
    blocks: HashMap<u64, Block, BuildHasherDefault<NearbyHasher>>,
    mappings: BTreeMap<u64, Block>,
    sites: Vec<Site>,
    site_numbers: FxHashMap<Origin, u32>,
    /// The sites that have a turnover in this stretch.
    active: Vec<u32>,
    pub(super) live: u64,
    /// The most that has been live in this stretch.
    pub(super) highest: u64,
    peak: u64,
    peak_time: u64,
}

impl Ledger {
    pub(super) fn is_unused(&self) -> bool {
        self.sites.is_empty()
    }

    #[inline]
    fn site(&mut self, number: u32) -> &mut Site {
        let site = &mut self.sites[number as usize];
        if site.peak != self.peak {
            (site.at_peak, site.peak) = (site.live, self.peak);
        }
        if !std::mem::replace(&mut site.is_active, true) {
            self.active.push(number);
        }
        site
    }

    #[inline]
    fn hold(&mut self, block: Block, time: u64) {
        self.site(block.site).live += block.bytes();
        self.live += block.bytes();
        self.highest = self.highest.max(self.live);
        if self.live > self.peak {
            (self.peak, self.peak_time) = (self.live, time);
        }
    }

    /// Takes a block out of the live bytes, and gives its site's count for a lifetime that ends at `time`.
    #[inline]
    fn let_go(&mut self, block: Block, time: u64) -> &mut u64 {
        self.live -= block.bytes();
        let site = self.site(block.site);
        site.live -= block.bytes();
        site.lifetime(block, time)
    }

    #[inline]
    pub(super) fn allocate(
        &mut self,
        origin: Origin,
        address: u64,
        size: u64,
        weight: f32,
        is_resize: bool,
        time: u64,
    ) {
        let site = *self.site_numbers.entry(origin).or_insert_with(|| {
            self.sites.push(Site {
                origin,
                turnover: Turnover::default(),
                is_active: false,
                live: 0,
                at_peak: 0,
                peak: self.peak,
            });
            self.sites.len() as u32 - 1
        });
        let block = Block { time, size, site, weight };
        if origin.is_mapping {
            self.unmap(address, size, time);
            self.mappings.insert(address, block);
        } else if let Some(unseen_free) = self.blocks.insert(address, block) {
            self.let_go(unseen_free, time);
        }
        self.hold(block, time);
        let turnover = &mut self.site(site).turnover;
        turnover.calls += block.count();
        turnover.bytes += block.bytes();
        if is_resize {
            turnover.reallocs += block.count();
            turnover.realloc_bytes += block.bytes();
        }
    }

    /// A block from before a fork, or from before recording began, is not known.
    #[inline]
    pub(super) fn free(&mut self, address: u64, time: u64) -> Option<Block> {
        let block = self.blocks.remove(&address)?;
        *self.let_go(block, time) += block.count();
        Some(block)
    }

    /// Undoes a free that was made at `freed`.
    pub(super) fn restore(&mut self, address: u64, block: Block, freed: u64) {
        if (block.site as usize) < self.sites.len() {
            let count = self.site(block.site).lifetime(block, freed);
            *count = count.saturating_sub(block.count());
            self.hold(block, freed);
            self.blocks.insert(address, block);
        }
    }

    /// Says whether any of the range was anonymous memory that we knew.
    pub(super) fn unmap(&mut self, start: u64, size: u64, time: u64) -> bool {
        const PAGE: u64 = 4096;
        let end = start.saturating_add(size.div_ceil(PAGE) * PAGE);
        let overlapping = self.mappings.range(..end).rev().take_while(|&(&at, block)| at + block.size > start);
        let overlapping: Vec<(u64, Block)> = overlapping.map(|(&at, &block)| (at, block)).collect();
        for &(at, block) in &overlapping {
            self.mappings.remove(&at);
            let remains = [at..start, end..at + block.size];
            *self.let_go(block, time) += u64::from(remains.iter().all(|range| range.is_empty()));
            for range in remains.into_iter().filter(|range| !range.is_empty()) {
                let rest = Block { size: range.end - range.start, ..block };
                self.mappings.insert(range.start, rest);
                self.hold(rest, time);
            }
        }
        !overlapping.is_empty()
    }

    /// Ends the stretch that began at `start`.
    pub(super) fn take_turnover(&mut self, start: u64, news: &mut Vec<HeapNews>) {
        for number in self.active.drain(..) {
            let site = &mut self.sites[number as usize];
            site.is_active = false;
            news.push(HeapNews {
                time: start,
                origin: site.origin,
                fact: HeapFact::Turnover(std::mem::take(&mut site.turnover)),
            });
        }
        self.highest = self.live;
    }

    /// What each site held at the peak, and what it never freed. `stretch` gives the start of a time's stretch.
    pub(super) fn close(self, stretch: impl Fn(u64) -> u64, news: &mut Vec<HeapNews>) {
        for site in &self.sites {
            let held = if site.peak == self.peak { site.at_peak } else { site.live };
            news.extend((held > 0).then_some(HeapNews {
                time: self.peak_time,
                origin: site.origin,
                fact: HeapFact::AtPeak(held),
            }));
        }
        let mut left: BTreeMap<(u32, u64), (u64, u64)> = BTreeMap::new();
        for block in self.blocks.values().chain(self.mappings.values()) {
            let (blocks, bytes) = left.entry((block.site, stretch(block.time))).or_default();
            (*blocks, *bytes) = (*blocks + block.count(), *bytes + block.bytes());
        }
        news.extend(left.into_iter().map(|((site, time), (blocks, bytes))| HeapNews {
            time,
            origin: self.sites[site as usize].origin,
            fact: HeapFact::NeverFreed { blocks, bytes },
        }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(stack: u64, is_mapping: bool) -> Origin {
        Origin { stack, size_class: 0, is_mapping }
    }

    fn closed(ledger: Ledger) -> Vec<(u64, HeapFact)> {
        let mut news = Vec::new();
        ledger.close(|_| 0, &mut news);
        news.into_iter().map(|news| (news.origin.stack, news.fact)).collect()
    }

    #[test]
    fn a_site_is_charged_what_it_held_at_the_peak_and_not_its_own_peak() {
        let mut ledger = Ledger::default();
        ledger.allocate(origin(1, false), 0x10, 70, 1.0, false, 1);
        ledger.free(0x10, 2);
        ledger.allocate(origin(1, false), 0x10, 10, 1.0, false, 3);
        ledger.allocate(origin(2, false), 0x20, 90, 1.0, false, 4);
        let failed_realloc = ledger.free(0x10, 5).unwrap();
        ledger.restore(0x10, failed_realloc, 5);
        ledger.free(0x20, 6);
        ledger.allocate(origin(3, false), 0x20, 5, 1.0, false, 7);
        ledger.free(0x20, 8);
        assert_eq!(
            closed(ledger),
            [(1, HeapFact::AtPeak(10)), (2, HeapFact::AtPeak(90)), (1, HeapFact::NeverFreed { blocks: 1, bytes: 10 })]
        );
    }

    #[test]
    fn unmapping_the_middle_leaves_both_ends() {
        let mut ledger = Ledger::default();
        ledger.allocate(origin(1, true), 0x1000, 0x4000, 1.0, false, 1);
        assert!(ledger.unmap(0x2000, 1, 2) && !ledger.unmap(0x5000, 0x1000, 3));
        assert_eq!(closed(ledger)[1], (1, HeapFact::NeverFreed { blocks: 2, bytes: 0x3000 }));
    }
}
