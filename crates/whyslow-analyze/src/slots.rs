//! Where the pipeline's slots went, from samples of the events of `--event top-down`.

use std::iter::Sum;

use rustc_hash::FxHashMap;
use whyslow_profile::NameId;

use crate::Analysis;

/// With fewer samples the shares, which are differences of counts, are mostly chance.
const FEWEST_SAMPLES: u64 = 50;

/// The first level of top-down. The four add up to 1.
#[derive(Clone, Copy)]
pub(crate) struct SlotShares {
    /// No instruction had arrived.
    pub(crate) frontend_bound: f64,
    /// The work was thrown away.
    pub(crate) bad_speculation: f64,
    /// It waited for data or for a free unit.
    pub(crate) backend_bound: f64,
    /// It was of use.
    pub(crate) retiring: f64,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Slots {
    pub(crate) by_cause: [f64; 4],
    samples: u64,
}

impl Slots {
    pub(crate) fn total(&self) -> f64 {
        self.by_cause.iter().sum()
    }

    /// None if there are too few samples, or if the counts contradict each other.
    pub(crate) fn shares(&self) -> Option<SlotShares> {
        /// Skid moves samples over a function's edge, so a cause that is nothing can come out a little below that.
        const MOST_OVER: f64 = 1.15;
        let parts = self.by_cause.map(|slots| slots.max(0.0));
        let sum: f64 = parts.iter().sum();
        let [frontend_bound, bad_speculation, backend_bound, retiring] = parts.map(|part| part / sum);
        let is_sound = self.samples >= FEWEST_SAMPLES && retiring > 0.0 && sum <= MOST_OVER * self.total();
        is_sound.then_some(SlotShares { frontend_bound, bad_speculation, backend_bound, retiring })
    }
}

impl Sum for Slots {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            by_cause: std::array::from_fn(|cause| sum.by_cause[cause] + it.by_cause[cause]),
            samples: sum.samples + it.samples,
        })
    }
}

impl Analysis<'_> {
    /// Each function's own slots.
    pub(crate) fn slots(&self) -> FxHashMap<NameId, Slots> {
        let (events, mut functions) = (&self.profile.meta.events, FxHashMap::<NameId, Slots>::default());
        if events.values().all(|event| event.slots.is_none()) {
            return functions;
        }
        for sample in self.samples() {
            let Some((each, site)) = events[sample.event].slots.zip(self.leaf(sample.stack)) else { continue };
            let slots = functions.entry(self.names.sites[site].name).or_default();
            let more = Slots { by_cause: each.map(|slots| slots * sample.weight as f64), samples: 1 };
            *slots = [*slots, more].into_iter().sum();
        }
        functions
    }
}
