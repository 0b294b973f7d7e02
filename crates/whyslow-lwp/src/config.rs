//! What a thread wants in its ring.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use crate::reader::{Filter, Shared};
use crate::stream::Stream;
use crate::{Reader, Source, thread};

/// What a thread wants in its ring. By default that is its inserted events, spans and frames.
///
/// ```
/// use whyslow_lwp::{Config, Kind, Source};
///
/// if Source::Timer.is_available() {
///     let mut reader = Config::new().source(Source::Timer, 1_000_000).randomised(true).enable()?;
///     let mut ticks = 0;
///     while ticks < 3 {
///         reader.drain(|record| ticks += u32::from(record.kind() == Kind::Timer));
///     }
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    capacity: usize,
    sources: Vec<(Source, u64)>,
    values: u64,
    is_randomised: bool,
    wake_at: Option<usize>,
    filter: Filter,
}

impl Default for Config {
    fn default() -> Self {
        let filter = Filter { addresses: 0..u64::MAX, least_latency: 0 };
        Self { capacity: 4096, sources: Vec::new(), values: 0, is_randomised: false, wake_at: None, filter }
    }
}

impl Config {
    /// The most records that a ring can be asked to hold.
    pub const MOST_RECORDS: usize = 1 << 24;

    /// The default.
    pub fn new() -> Self {
        Self::default()
    }

    /// Room for at least this many of the program's events, and as many from each source. The default is 4,096.
    ///
    /// A source's room is locked memory, and is less where the limit on that is near.
    pub fn capacity(self, records: usize) -> Self {
        Self { capacity: records, ..self }
    }

    /// Takes a sample of `source` for every `interval` of it.
    pub fn source(mut self, source: Source, interval: u64) -> Self {
        self.sources.retain(|it| it.0 != source);
        self.sources.push((source, interval));
        self
    }

    /// Keeps one of every `interval` calls of [`value`](crate::value). The default, 0, keeps none.
    pub fn values(self, interval: u64) -> Self {
        Self { values: interval, ..self }
    }

    /// Varies the intervals, so that samples cannot fall into step with a loop. Their means stay.
    ///
    /// Each gap between values is drawn anew. The kernel can only repeat one interval, so the timer and page faults get
    /// two events with random, unequal intervals; and a hardware counter one that is up to 3% off.
    pub fn randomised(self, is_randomised: bool) -> Self {
        Self { is_randomised, ..self }
    }

    /// Lets [`Reader::wait`] return once this many records of the program, or of one source, are waiting.
    ///
    /// The event that reaches the threshold makes one system call, which does not block.
    pub fn wake_at(self, records: usize) -> Self {
        Self { wake_at: Some(records), ..self }
    }

    /// Keeps only the sources' samples whose instruction is in this range.
    pub fn addresses(mut self, range: Range<u64>) -> Self {
        self.filter.addresses = range;
        self
    }

    /// Keeps only the cache misses that took at least this many cycles. Those of unknown latency are kept.
    pub fn least_latency(mut self, cycles: u16) -> Self {
        self.filter.least_latency = cycles;
        self
    }

    /// The intervals of the events that together sample a source.
    fn intervals(&self, source: Source, interval: u64, random: u64) -> Vec<u64> {
        const SHORTEST_VARIED: u64 = 16;
        let chance = (random >> 11) as f64 / (1u64 << 53) as f64;
        match source {
            _ if !self.is_randomised || interval < SHORTEST_VARIED => vec![interval],
            Source::ContextSwitches => vec![interval],
            Source::Timer | Source::PageFaults => {
                let share = 0.35 + 0.1 * chance;
                [share, 1.0 - share].map(|share| (interval as f64 / share).round() as u64).into()
            }
            _ => vec![(interval as f64 * (0.97 + 0.06 * chance)) as u64 | 1],
        }
    }

    fn check(&self) -> Result<(), String> {
        if !(1..=Self::MOST_RECORDS).contains(&self.capacity) {
            return Err(format!("a ring holds from 1 to {} records, not {}", Self::MOST_RECORDS, self.capacity));
        } else if let Some(records) = self.wake_at.filter(|records| !(1..=self.capacity).contains(records)) {
            return Err(format!("a ring of {} records cannot wake at {records}", self.capacity));
        }
        match self.sources.iter().find(|(_, interval)| !(1..1 << 60).contains(interval)) {
            Some((source, interval)) => Err(format!("{source:?} cannot be sampled at an interval of {interval}")),
            None => Ok(()),
        }
    }

    /// Starts profiling the calling thread, in place of what it had enabled before. After an error that goes on.
    pub fn enable(&self) -> io::Result<Reader> {
        self.check().map_err(|why| io::Error::new(io::ErrorKind::InvalidInput, why))?;
        let (random, mut streams) = (RandomState::new(), Vec::new());
        for &(source, interval) in &self.sources {
            let intervals = self.intervals(source, interval, random.hash_one(source));
            let share = |records: usize| records.div_ceil(intervals.len());
            let room = (share(self.capacity), self.wake_at.map(share));
            for &interval in &intervals {
                streams.push(Stream::open(source, interval, self.filter.least_latency, room)?);
            }
        }
        let shared = Arc::new(Shared::new(self.capacity, self.wake_at, streams)?);
        let reader = Reader::new(shared.clone(), self.filter.clone());
        thread::enable(shared, self.values, self.is_randomised.then(|| random.hash_one(()) | 1))?;
        Ok(reader)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varied_intervals_keep_their_rate() {
        for random in [0, 1 << 63, u64::MAX] {
            let intervals = Config::new().randomised(true).intervals(Source::Timer, 1_000_000, random);
            let rate: f64 = intervals.iter().map(|&interval| 1e6 / interval as f64).sum();
            assert!((rate - 1.0).abs() < 1e-5 && intervals[0] != intervals[1], "{intervals:?}");
        }
    }
}
