//! What the last records add up to: where the thread was, and which values it saw.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::{Kind, Record, clock, code_at};

/// Code that is not registered is counted in ranges of this many bytes.
const GRAIN: u64 = 256;

/// A range of code, and its samples.
#[derive(Clone, Debug, PartialEq)]
pub struct Hot {
    /// All of some registered code, or else 256 bytes.
    pub addresses: Range<u64>,
    /// Its name, if it is registered.
    pub name: Option<Arc<str>>,
    /// The samples in it.
    pub count: u64,
    /// Their share of those of their kind.
    pub share: f64,
}

/// A value, and how often it was seen.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Common {
    /// The value.
    pub value: u64,
    /// The records that have it.
    pub count: u64,
    /// Their share of those of their id.
    pub share: f64,
}

/// The last records that were added.
pub struct Recent {
    records: VecDeque<Record>,
    most: usize,
}

impl Recent {
    /// It keeps this many, and allocates their room now.
    pub fn new(records: usize) -> Self {
        let most = records.clamp(1, crate::Config::MOST_RECORDS);
        Self { records: VecDeque::with_capacity(most), most }
    }

    /// Adds one, in place of the oldest if it is full.
    pub fn add(&mut self, record: &Record) {
        if self.records.len() == self.most {
            self.records.pop_front();
        }
        self.records.push_back(*record);
    }

    /// Forgets those that are older than this. Zero forgets all.
    pub fn keep_last(&mut self, age: Duration) {
        let oldest = clock::now().saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX));
        self.records.retain(|record| record.time > oldest && !age.is_zero());
    }

    fn sorted(&self, key: impl Fn(&Record) -> Option<u64>) -> Vec<u64> {
        let mut keys = Vec::from_iter(self.records.iter().filter_map(key));
        keys.sort_unstable();
        keys
    }

    /// The code that the records of one kind fell in, hottest first.
    pub fn hottest(&self, kind: Kind) -> Vec<Hot> {
        let addresses = self.sorted(|record| record.address().filter(|_| record.kind == kind));
        let mut ranges: Vec<Hot> = Vec::new();
        for same in addresses.chunk_by(PartialEq::eq) {
            let start = same[0] / GRAIN * GRAIN;
            let grain = (start..start.saturating_add(GRAIN), None);
            let (addresses, name) = code_at(same[0]).map_or(grain, |code| (code.addresses, Some(code.name)));
            // Small registered code can lie in the middle of a grain.
            let mut near = ranges.iter_mut().rev().take_while(|hot| hot.addresses.end > start);
            match near.find(|hot| hot.addresses == addresses && hot.name == name) {
                Some(hot) => hot.count += same.len() as u64,
                None => ranges.push(Hot { addresses, name, count: same.len() as u64, share: 0.0 }),
            }
        }
        ranges.iter_mut().for_each(|hot| hot.share = hot.count as f64 / addresses.len() as f64);
        ranges.sort_by_key(|hot| Reverse(hot.count));
        ranges
    }

    /// The values that were sampled or inserted with an id, commonest first.
    pub fn commonest(&self, id: u32) -> Vec<Common> {
        let values = self.sorted(|record| (record.id() == Some(id)).then_some(record.value));
        let share = |same: &[u64]| same.len() as f64 / values.len() as f64;
        let common = |same: &[u64]| Common { value: same[0], count: same.len() as u64, share: share(same) };
        let mut all = Vec::from_iter(values.chunk_by(PartialEq::eq).map(common));
        all.sort_by_key(|common| Reverse(common.count));
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_last_samples_count_and_registered_code_counts_whole() {
        crate::register_code("small", 0x7010..0x7020);
        let mut recent = Recent::new(5);
        for address in [0x9000, 0x9000, 0x7000, 0x7010, 0x701f, 0x7020, 0x70ff] {
            recent.add(&Record { time: 1, address, value: 0, id: 0, latency: 0, kind: Kind::Timer });
        }
        let hot = Vec::from_iter(recent.hottest(Kind::Timer).into_iter().map(|it| (it.addresses, it.name, it.share)));
        assert_eq!(hot, [(0x7000..0x7100, None, 0.6), (0x7010..0x7020, Some("small".into()), 0.4)]);
        recent.keep_last(Duration::from_millis(1));
        assert_eq!(recent.hottest(Kind::Timer), []);
    }
}
