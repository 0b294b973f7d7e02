//! From the agent's tables and ticks to the model's sums. The target can write anything there, so nothing is trusted.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use whyslow_agent::calls::{CLASS_BITS, Cell, FUNCTIONS, Slot, Table, UNTIMED};
use whyslow_profile::{Call, CallSums};
use whyslow_replay::Traced;

use crate::agent::shared;
use crate::timebase::{LARGEST, Timebase};

/// Each function keeps its slowest call of a window, and up to this many if they are this long.
pub(crate) const SLOW_CALLS: (usize, u64) = (8, 100_000);

fn sum(cells: &[&Cell], timebase: &Timebase) -> CallSums {
    let (mut sums, mut total, mut own) = (CallSums::default(), 0i64, 0i64);
    for cell in cells.iter().rev() {
        let count = cell.count.load(Relaxed).min(LARGEST);
        if cell.key.load(Relaxed) & UNTIMED == UNTIMED {
            sums.untimed += count;
        } else if count > 0 {
            (total, own) = (total.wrapping_add(cell.total.load(Relaxed)), own.wrapping_add(cell.own.load(Relaxed)));
            sums.durations.push((timebase.length(cell.sum.load(Relaxed) / count as i64), count));
            let ([start, end], duration) =
                (cell.longest_times.each_ref().map(|it| it.load(Relaxed)), timebase.length(cell.longest.load(Relaxed)));
            if sums.slowest.is_empty() || sums.slowest.len() < SLOW_CALLS.0 && duration >= SLOW_CALLS.1 {
                let elapsed = timebase.length(end.wrapping_sub(start) as i64);
                sums.slowest.push(Call { start: timebase.time_at(start), elapsed, duration });
            }
        }
    }
    CallSums { total: timebase.length(total), own: timebase.length(own), ..sums }
}

/// Takes what a table has, and gives it back to its thread.
pub(super) fn empty(table: &Table, timebase: &Timebase) -> Option<Traced> {
    let mut cells: Vec<&Cell> = table.cells.iter().take(table.used.load(Acquire) as usize).collect();
    cells.sort_by_cached_key(|cell| cell.key.load(Relaxed));
    let function = |cell: &Cell| (cell.key.load(Relaxed) >> CLASS_BITS) as u32;
    let by_function = cells.chunk_by(|a, b| function(a) == function(b));
    let sums: Vec<(u32, CallSums)> = by_function.map(|cells| (function(cells[0]), sum(cells, timebase))).collect();
    let began = table.began.load(Relaxed);

    for cell in &cells {
        cell.count.store(0, Relaxed);
        [&cell.sum, &cell.total, &cell.own, &cell.longest].iter().for_each(|sum| sum.store(0, Relaxed));
    }
    table
        .index
        .iter()
        .filter(|place| !cells.is_empty() && place.load(Relaxed) != 0)
        .for_each(|place| place.store(0, Relaxed));
    table.used.store(0, Relaxed);
    shared::release(&table.is_ready);
    (began != 0 && !sums.is_empty()).then(|| Traced::Window(timebase.time_at(began), sums))
}

/// Takes the calls that a thread never returned from.
pub(super) fn still_open(slot: &Slot, time: u64) -> Option<Traced> {
    let mut sums: BTreeMap<u32, CallSums> = BTreeMap::new();
    for function in slot.open.iter().take(slot.depth.swap(0, Acquire) as usize).map(|call| call.function.load(Relaxed))
    {
        slot.nesting[function as usize % FUNCTIONS].store(0, Relaxed);
        sums.entry(function as u32).or_default().untimed += 1;
    }
    (!sums.is_empty()).then(|| Traced::Window(time, sums.into_iter().collect()))
}
