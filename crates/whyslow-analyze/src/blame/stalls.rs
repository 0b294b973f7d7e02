//! Cheap instructions that wait because of an expensive one nearby.

use whyslow_binary::instruction::{Flow, Kind};

use super::Blame;

/// How many instructions back a store can be and still not have reached the cache.
const STORE_WINDOW: usize = 32;
/// With less of a function than this, an instruction's samples are not worth tracing further.
const NEGLIGIBLE: f64 = 0.002;
const FEW: f64 = 2.5;

impl Blame<'_> {
    /// The recent store that a load overlaps without lying inside it. The load must then wait for it to reach the cache.
    pub(crate) fn blocking_store(&self, at: usize) -> Option<usize> {
        let load = self.instruction(at).load()?;
        let lead_up = self.paths.lead_up(at);
        for (nth, &earlier) in lead_up.iter().enumerate().take(STORE_WINDOW) {
            let Some(store) = self.instruction(earlier).store().filter(|store| store.base == load.base) else {
                continue;
            };
            let moved = |register| self.paths.growth(&lead_up[..nth], register);
            let base = moved(load.base)?;
            if (store.index, store.scale) != (load.index, load.scale) {
                // An element of a small array, which the load takes whole.
                let fills =
                    load.index.is_empty() && store.displacement == load.displacement && store.bytes < load.bytes;
                if fills && base == 0 {
                    return Some(earlier);
                }
                continue;
            }
            let Some(index) = moved(load.index) else { continue };
            let start =
                load.displacement.wrapping_sub(store.displacement).wrapping_add(base + index * i64::from(load.scale));
            let (end, stored) = (start.saturating_add(load.bytes.into()), i64::from(store.bytes));
            if start < stored && end > 0 {
                return (start < 0 || end > stored).then_some(earlier);
            }
        }
        None
    }

    /// A comparison that misses the cache can finish as one with its branch.
    fn fused_load(&self, at: usize) -> Option<usize> {
        let before = at.checked_sub(1).filter(|_| matches!(self.instruction(at).flow, Flow::Branch(_)))?;
        (self.instruction(before).kind == Kind::Compare && self.reach(before)?.misses()).then_some(before)
    }

    /// A store finishes at once, and waits in a queue. One that misses fills the queue, and then any store waits.
    fn missing_store(&self, at: usize) -> Option<usize> {
        self.instruction(at).store()?;
        let misses = |&other: &usize| {
            self.instruction(other).store().is_some() && self.reach(other).is_some_and(|it| it.misses())
        };
        self.paths.lead_up(at).into_iter().find(misses)
    }

    /// A busy divider finishes each division before it is the oldest, so the wait shows on what uses the result.
    fn busy_divider(&self, at: usize) -> Option<usize> {
        let model = self.model(self.listing.block_of[at]).filter(|model| model.divider >= 0.6 * model.cycles())?;
        let slice = self.paths.slice(self.paths.lead_up(at), self.instruction(at).inputs());
        let divide = slice.into_iter().find(|&earlier| self.instruction(earlier).kind == Kind::Divide)?;
        (model.link(at).is_none() || model.link(divide).is_some()).then_some(divide)
    }

    /// The quick steps of a chain finish together with the slow step before them.
    fn slow_link(&self, at: usize) -> Option<usize> {
        let instruction = self.instruction(at);
        let model = self.model(self.listing.block_of[at])?;
        let is_quick = |at| model.link(at).is_none_or(|cycles| cycles <= 1.0) && self.instruction(at).access.is_none();
        if instruction.timing.latency > 1.0 || !is_quick(at) {
            return None;
        }
        let slice = self.paths.slice(self.paths.lead_up(at), instruction.reads);
        let link = slice.into_iter().find(|&earlier| model.link(earlier).is_some() && !is_quick(earlier))?;
        self.is_slow_link(link).then_some(link)
    }
}

pub(super) fn charge(blame: &mut Blame<'_>) {
    for at in 0..blame.waited.len() {
        if blame.waited[at] > (NEGLIGIBLE * blame.total).max(FEW) && blame.passed_to[at].is_none() && blame.is_cheap(at)
        {
            let finders = [Blame::fused_load, Blame::missing_store, Blame::busy_divider, Blame::slow_link];
            if let Some(culprit) = finders.iter().find_map(|find| find(blame, at)) {
                blame.pass(at, culprit);
            }
        }
    }
}
