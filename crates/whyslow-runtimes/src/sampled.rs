//! Sums a runtime's sampled allocations by site and stretch of time.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{HeapFact, Turnover};

use crate::{Allocated, News, Told};

/// The length of a stretch.
pub(crate) const STRETCH: u64 = 50_000_000;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Site {
    stretch: u64,
    tid: u32,
    stack: Arc<[u64]>,
    is_complete: bool,
    name: Arc<str>,
    size_class: u8,
}

/// One object, and the bytes that it stands for.
pub(crate) struct Sample {
    site: Site,
    size: f64,
    bytes: f64,
}

impl Sample {
    pub(crate) fn new(time: u64, tid: u32, stack: Arc<[u64]>, is_complete: bool, name: &str, size: u64) -> Self {
        let size_class = size.checked_next_power_of_two().map_or(63, u64::ilog2) as u8;
        let site = Site { stretch: time / STRETCH, tid, stack, is_complete, name: name.into(), size_class };
        Self { site, size: size.max(1) as f64, bytes: size as f64 }
    }

    /// The runtime says how many bytes it stands for.
    pub(crate) fn standing_for(self, bytes: u64) -> Self {
        Self { bytes: bytes as f64, ..self }
    }

    /// It was picked by a point in its bytes, among points that are a mean of `distance` bytes apart.
    pub(crate) fn among(self, distance: f64) -> Self {
        Self { bytes: self.size / -(-self.size / distance).exp_m1(), ..self }
    }
}

/// Objects and bytes: those allocated, and those that survived.
#[derive(Default)]
pub(crate) struct Sums(FxHashMap<Site, [(f64, f64); 2]>);

impl Sums {
    fn add(&mut self, sample: &Sample, which: usize) {
        let sum = &mut self.0.entry(sample.site.clone()).or_default()[which];
        *sum = (sum.0 + sample.bytes / sample.size, sum.1 + sample.bytes);
    }

    pub(crate) fn allocate(&mut self, sample: &Sample) {
        self.add(sample, 0);
    }

    pub(crate) fn survive(&mut self, sample: &Sample) {
        self.add(sample, 1);
    }

    pub(crate) fn take(&mut self, out: &mut Vec<Told>) {
        /// No sum of one stretch is larger, and with this bound no sum of sums overflows.
        const LARGEST: f64 = (1u64 << 44) as f64;
        for (Site { stretch, tid, stack, is_complete, name, size_class }, sums) in self.0.drain() {
            let [(calls, bytes), (blocks, kept)] =
                sums.map(|(a, b)| (a.min(LARGEST).round() as u64, b.min(LARGEST) as u64));
            let allocated = (bytes > 0).then(|| HeapFact::Turnover(Turnover { calls, bytes, ..Turnover::default() }));
            for fact in allocated.into_iter().chain((kept > 0).then_some(HeapFact::Survived { blocks, bytes: kept })) {
                let (time, stack, name) = (stretch * STRETCH + STRETCH / 2, stack.clone(), name.clone());
                out.push(Told {
                    time,
                    tid,
                    news: News::Allocated(Allocated { time, stack, is_complete, name, size_class, fact }),
                });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_object_stands_for_the_distance_and_a_huge_one_for_itself() {
        let bytes = |size| Sample::new(0, 0, Arc::new([]), true, "", size).among(1000.0).bytes.round();
        assert_eq!([bytes(16), bytes(1000), bytes(100_000)], [1008.0, 1582.0, 100_000.0]);
    }
}
