//! Pauses for garbage collection, from the VM's counters.
//!
//! For each collector the VM counts the pauses and their time, and dates the last. So readings a few milliseconds apart
//! give each pause exactly, and pauses that come faster than that are still summed exactly.

use std::sync::Arc;

use whyslow_profile::Pause;

use super::counters::{Counters, Reading};
use super::vm::Vm;
use crate::remote;

/// The flag of a collector whose counters mix its pauses with the work that it does beside the program.
pub(super) const UNCOUNTED: &str = "UseShenandoahGC";
/// What the current cause is between collections.
const NO_CAUSE: &str = "No GC";

#[derive(Clone, Copy, Default, PartialEq)]
struct Tally {
    count: u64,
    time: u64,
    entered: u64,
    left: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Young,
    Full,
    /// A short step of a collection that otherwise runs beside the program.
    Concurrent,
}

struct Collector {
    work: Work,
    places: [u64; 4],
    last: Tally,
}

/// The bytes in use in the young generation's nursery, in the rest of it, and in the old one.
#[derive(Clone, Copy, Default)]
struct Sizes {
    eden: u64,
    survivors: u64,
    old: u64,
    eden_capacity: u64,
}

impl Sizes {
    fn total(self) -> u64 {
        self.eden.saturating_add(self.survivors).saturating_add(self.old)
    }
}

pub(super) struct Collectors {
    counters: Counters,
    span: (u64, u64),
    all: Vec<Collector>,
    /// The places of the current cause and of the last.
    causes: [Option<u64>; 2],
    spaces: [Option<u64>; 5],
    /// Whether the nursery's counter keeps up with allocation. Otherwise only its being full is known.
    counts_eden: bool,
    /// The sizes before the next pause, as far as they are known.
    sizes: Sizes,
    /// Our time when the VM's clock was 0.
    origin: u64,
    read_at: u64,
    /// Whether a pause has ended, and waits for the VM to bring the sizes up to date.
    is_settling: bool,
}

fn work(name: &str, nth: usize) -> Work {
    match nth {
        _ if name.starts_with('Z') || name.contains("concurrent") => Work::Concurrent,
        0 => Work::Young,
        _ => Work::Full,
    }
}

impl Collector {
    fn read(&self, reading: &Reading) -> Tally {
        let [count, time, entered, left] = self.places.map(|place| reading.at(place).u64().unwrap_or(0));
        Tally { count, time, entered, left }
    }
}

impl Collectors {
    /// `None` until the VM has started, and without its counters. Unless `is_from_start`, earlier pauses are left out.
    pub(super) fn new(vm: &Arc<Vm>, is_from_start: bool) -> Option<Self> {
        let mut counters = Counters::new(vm).filter(|_| !vm.is_on(UNCOUNTED))?;
        let began_ms = counters.number("sun.rt.createVmBeginTime").filter(|&time| time > 0)?;
        let collector = |nth| {
            let name = counters.text(&format!("sun.gc.collector.{nth}.name"))?;
            let names = ["invocations", "time", "lastEntryTime", "lastExitTime"];
            let [a, b, c, d] = names.map(|name| counters.place(&format!("sun.gc.collector.{nth}.{name}")));
            Some(Collector { work: work(&name, nth), places: [a?, b?, c?, d?], last: Tally::default() })
        };
        let all = (0..4).filter_map(collector).collect();
        let spaces = ["0.space.0.used", "0.space.1.used", "0.space.2.used", "1.space.0.used", "0.space.0.capacity"];
        let mut this = Self {
            all,
            causes: ["sun.gc.cause", "sun.gc.lastCause"].map(|name| counters.place(name)),
            spaces: spaces.map(|name| counters.place(&format!("sun.gc.generation.{name}"))),
            counts_eden: !vm.is_on("UseSerialGC") && !vm.is_on("UseParallelGC"),
            sizes: Sizes::default(),
            origin: began_ms.saturating_mul(1_000_000).saturating_add_signed(remote::unix_offset()) + 500_000,
            read_at: 0,
            is_settling: false,
            span: counters.span("sun.gc.")?,
            counters,
        };
        if !is_from_start {
            let reading = this.counters.read(this.span)?;
            for collector in &mut this.all {
                let tally = collector.read(&reading);
                collector.last =
                    Tally { count: tally.count - u64::from(tally.entered > tally.left).min(tally.count), ..tally };
            }
            this.sizes = this.sizes_in(&reading);
        }
        Some(this)
    }

    fn sizes_in(&self, reading: &Reading) -> Sizes {
        let [eden, first, second, old, eden_capacity] =
            self.spaces.map(|place| place.and_then(|place| reading.at(place).u64()).unwrap_or(0));
        Sizes { eden, survivors: first.saturating_add(second), old, eden_capacity }
    }

    /// How many collections have ended that an object must be reachable to live through. `None` if they are concurrent.
    pub(super) fn sweeps(&self) -> Option<u64> {
        let reading = self.counters.read(self.span)?;
        let sweeping =
            self.all.iter().filter(|collector| collector.work != Work::Concurrent).map(|it| it.read(&reading));
        sweeping
            .map(|tally| tally.count.saturating_sub((tally.entered > tally.left).into()))
            .reduce(u64::saturating_add)
    }

    /// The VM's start is known to a millisecond, or worse if the date was set since. But a pause that is new must have
    /// ended between the last reading and this one.
    fn date(&mut self, left: u64, now: u64) {
        self.origin = self.origin.max(self.read_at.saturating_sub(left)).min(now.saturating_sub(left));
    }

    /// Adds the pauses that have ended, and says whether one is under way.
    pub(super) fn poll(&mut self, out: &mut Vec<Pause>) -> Option<bool> {
        let asked = remote::now();
        let (reading, now) = (self.counters.read(self.span)?, remote::now());
        let tallies: Vec<Tally> = self.all.iter().map(|collector| collector.read(&reading)).collect();
        let [current, last] = self.causes.map(|place| reading.at(place?).text().filter(|cause| cause != NO_CAUSE));
        let is_paused = tallies.iter().any(|tally| tally.entered > tally.left || tally.count > 0 && tally.left == 0);
        let has_ended = |(collector, tally): (&Collector, &Tally)| {
            tally.left != collector.last.left && tally.entered <= tally.left && tally.time != collector.last.time
        };
        let mut ended: Vec<usize> =
            (0..tallies.len()).filter(|&nth| has_ended((&self.all[nth], &tallies[nth]))).collect();
        ended.sort_by_key(|&nth| tallies[nth].left);
        let Some(&latest) = ended.last() else {
            if !is_paused && tallies.iter().zip(&self.all).all(|(tally, collector)| tally.count == collector.last.count)
            {
                (self.sizes, self.read_at) = (self.sizes_in(&reading), asked);
            }
            return Some(is_paused);
        };
        self.date(tallies[latest].left, now);
        if current.is_some() && !is_paused && !std::mem::replace(&mut self.is_settling, true) {
            return Some(true);
        }
        let (mut before, after) = (self.sizes, self.sizes_in(&reading));
        let cause = if is_paused { current.or(last) } else { last.or(current) };
        let is_full = cause.as_deref() == Some("Allocation Failure");
        if !self.counts_eden && is_full {
            before.eden = before.eden_capacity;
        }
        let counts: Vec<u64> =
            ended.iter().map(|&nth| tallies[nth].count.saturating_sub(self.all[nth].last.count)).collect();
        let is_single = counts == [1];
        let is_all_young = ended.iter().all(|&nth| self.all[nth].work != Work::Full);
        for (&nth, count) in ended.iter().zip(counts) {
            let (collector, tally) = (&mut self.all[nth], tallies[nth]);
            let length = tally.time.saturating_sub(std::mem::replace(&mut collector.last, tally).time);
            let sweeps = collector.work != Work::Concurrent;
            let generation = match collector.work {
                Work::Young => "young",
                Work::Full => "full",
                Work::Concurrent => "concurrent",
            };
            out.push(Pause {
                start: self.origin.saturating_add(tally.left).saturating_sub(length),
                length,
                count: count.clamp(1, u32::MAX.into()) as u32,
                generation: generation.into(),
                cause: cause.clone().filter(|_| sweeps),
                before: Some(before.total())
                    .filter(|&bytes| bytes > 0 && is_single && sweeps && (self.counts_eden || is_full)),
                after: Some(after.total()).filter(|&bytes| bytes > 0 && nth == latest && !is_paused),
                // A pause that frees old objects too hides how many it added.
                promoted: after.old.checked_sub(before.old).filter(|_| collector.work == Work::Young && is_all_young),
            });
        }
        (self.sizes, self.read_at, self.is_settling) = (after, asked, false);
        Some(is_paused)
    }
}
