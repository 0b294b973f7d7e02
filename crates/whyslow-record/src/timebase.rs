//! The CPU's counter, by which the agent and `whyslow-lwp` time things in the target.

use whyslow_lwp::wire::ticks;

use crate::clock::{self, MILLISECOND};

/// No sum of one window is larger, and with this bound no sum of sums overflows.
pub(crate) const LARGEST: u64 = 1 << 48;

/// Converts between the CPU's counter and the observations' clock. It gets more exact as the two readings move apart.
pub(crate) struct Timebase {
    first: (u64, u64),
    nanos_per_tick: f64,
}

/// The closest of a few pairs of readings, since the thread can be interrupted between two.
fn reading() -> (u64, u64) {
    let bracketed = (0..4).map(|_| (ticks(), clock::now(), ticks()));
    let (before, time, after) =
        bracketed.min_by_key(|(before, _, after)| after.wrapping_sub(*before)).unwrap_or_default();
    (before.midpoint(after), time)
}

impl Timebase {
    pub(crate) fn new() -> Self {
        Self { first: reading(), nanos_per_tick: 1.0 }
    }

    pub(crate) fn refine(&mut self) {
        std::thread::sleep(std::time::Duration::from_nanos((self.first.1 + MILLISECOND).saturating_sub(clock::now())));
        let (ticks, time) = reading();
        self.nanos_per_tick = (time - self.first.1) as f64 / ticks.saturating_sub(self.first.0).max(1) as f64;
    }

    pub(crate) fn nanos(&self, ticks: f64) -> f64 {
        ticks * self.nanos_per_tick
    }

    pub(crate) fn ticks_at(&self, time: u64) -> u64 {
        self.first.0.saturating_add((time.saturating_sub(self.first.1) as f64 / self.nanos_per_tick) as u64)
    }

    pub(crate) fn time_at(&self, ticks: u64) -> u64 {
        self.first.1 + self.length(ticks.wrapping_sub(self.first.0) as i64)
    }

    pub(crate) fn length(&self, ticks: i64) -> u64 {
        (self.nanos(ticks as f64).round() as u64).min(LARGEST)
    }
}
