//! Finds the cell for a call, and hands tables over.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::super::arch::detour;
use super::{Caller, wait_for_recorder};
use crate::calls::{CELLS, CLASS_BITS, Cell, Shared, Slot, Table};

/// A recorder that empties no table for this many seconds is stopped.
const PATIENCE: u32 = 2;

/// Sixteen classes for each power of two, so that a class is at most 6% wide.
#[inline(always)]
pub fn class(duration: i64) -> u64 {
    let duration = duration.max(0) as u64;
    let shift = (duration | 16).ilog2() - 4;
    u64::from(shift) * 16 + (duration >> shift)
}

impl Caller {
    #[inline(always)]
    fn current<'a>(&self, slot: &'a Slot) -> &'a Table {
        &slot.tables[self.table.load(Relaxed) as usize % 2]
    }

    /// Starts the window that `now` is in. If the other table has not been emptied yet, this one goes on.
    fn turn(&self, shared: &Shared, slot: &Slot, now: u64) -> Option<()> {
        let (origin, window) = (shared.origin.load(Relaxed), shared.window.load(Relaxed).max(1));
        let began = now.checked_sub(origin).map(|since| now - since % window);
        self.window_end.store(began.map_or(origin, |began| began.saturating_add(window)), Relaxed);
        let (table, other) = (self.current(slot), &slot.tables[(self.table.load(Relaxed) as usize + 1) % 2]);
        if table.used.load(Relaxed) as usize >= CELLS {
            wait_for_recorder(shared, &other.is_ready, PATIENCE)?;
            super::process::ring(&shared.doorbell.0);
        }
        if table.used.load(Relaxed) != 0 && other.is_ready.load(Acquire) == 0 {
            table.is_ready.store(1, Release);
            self.table.store(self.table.load(Relaxed) ^ 1, Relaxed);
        }
        if self.current(slot).used.load(Relaxed) == 0 {
            self.current(slot).began.store(began.unwrap_or(0), Relaxed);
        }
        self.debt.store(self.debt.load(Relaxed).wrapping_add(detour::ticks().saturating_sub(now)), Relaxed);
        Some(())
    }

    /// Counts a call that ends at `now`, and gives its cell.
    #[inline(always)]
    pub(super) fn count<'a>(
        &self,
        shared: &Shared,
        slot: &'a Slot,
        function: u64,
        class: u64,
        now: u64,
    ) -> Option<&'a Cell> {
        if now >= self.window_end.load(Relaxed) || self.current(slot).used.load(Relaxed) as usize >= CELLS {
            detour::saving_vectors(|| self.turn(shared, slot, now))?;
        }
        // One function's classes lie side by side, so that a thread touches few pages.
        const STEP: usize = 4099;
        let (table, key) = (self.current(slot), function << CLASS_BITS | class);
        let start = (function.wrapping_mul(0x9e37_79b9) >> 8).wrapping_add(class) as usize;
        for nth in 0..table.index.len() {
            let place = &table.index[start.wrapping_add(nth * STEP) % table.index.len()];
            if place.load(Relaxed) == 0 {
                let used = table.used.load(Relaxed);
                table.cells.get(used as usize)?.key.store(key, Relaxed);
                table.used.store(used + 1, Release);
                place.store(used as u16 + 1, Relaxed);
            }
            let cell = table.cells.get(usize::from(place.load(Relaxed)).wrapping_sub(1))?;
            if cell.key.load(Relaxed) == key {
                cell.count.store(cell.count.load(Relaxed).wrapping_add(1), Relaxed);
                return Some(cell);
            }
        }
        None
    }
}
