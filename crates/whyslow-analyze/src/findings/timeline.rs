//! How many of the program's threads ran, and how many wanted to, at each moment.

use std::ops::Range;

use whyslow_profile::Nanos;

use super::openmp::Barriers;
use crate::Analysis;

/// Bins are this short unless there would be too many. Phases of a millisecond are then still seen.
const FINEST: Nanos = 250_000;
const MOST_BINS: u64 = 200_000;

/// A number of threads for each bin, summed as changes from one bin to the next.
pub(super) struct Level {
    start: Nanos,
    width: Nanos,
    changes: Vec<f64>,
}

impl Level {
    /// Adds `amount` of one thread's time, spread evenly over `times`.
    pub(super) fn add(&mut self, times: Range<Nanos>, amount: Nanos) {
        if amount > 0 && !times.is_empty() {
            let height = amount as f64 / (times.end - times.start) as f64;
            for (time, height) in [(times.start, height), (times.end, -height)] {
                let position =
                    (time.saturating_sub(self.start) as f64 / self.width as f64).min((self.changes.len() - 2) as f64);
                self.changes[position as usize] += height * (1.0 - position.fract());
                self.changes[position as usize + 1] += height * position.fract();
            }
        }
    }

    pub(super) fn finish(mut self) -> Vec<f64> {
        self.changes.truncate(self.changes.len() - 2);
        let mut level = 0.0;
        for change in &mut self.changes {
            level += *change;
            *change = level.max(0.0);
        }
        self.changes
    }
}

pub(super) struct Timeline {
    start: Nanos,
    pub(super) length: Nanos,
    pub(super) width: Nanos,
    /// The threads on a CPU in each bin.
    pub(super) running: Vec<f64>,
    /// Those, and the threads that wait for one.
    pub(super) demand: Vec<f64>,
    /// The part of each bin in which a collector had stopped the program.
    paused: Vec<f64>,
    /// When threads only spun at a barrier. They count as asleep then.
    pub(super) barriers: Barriers,
    /// The cores that the target could use.
    pub(super) cores: f64,
    /// Whether threads' states were recorded at all.
    pub(super) is_known: bool,
}

impl Timeline {
    pub(super) fn new(analysis: &Analysis<'_>) -> Self {
        let times = analysis.times();
        let length = (times.end - times.start).max(1);
        let mut timeline = Self {
            start: times.start,
            length,
            width: length.div_ceil(MOST_BINS).max(FINEST),
            running: Vec::new(),
            demand: Vec::new(),
            paused: Vec::new(),
            barriers: Barriers::default(),
            cores: analysis.profile.usable_cores().unwrap_or(1.0).max(f64::MIN_POSITIVE),
            is_known: analysis.profile.spans.values().flatten().any(|span| span.running > 0),
        };
        let (mut running, mut demand) = (timeline.level(), timeline.level());
        for (span, _) in analysis.program_threads().flat_map(|thread| analysis.waiting().spans(thread, times.clone())) {
            running.add(span.running_times(), span.running);
            demand.add(span.running_times(), span.running);
            demand.add(span.runnable_times(), span.runnable);
        }
        (timeline.running, timeline.demand) = (running.finish(), demand.finish());
        // With cores short, a thread that spins keeps another from its work.
        if timeline.is_known && timeline.mean(|bin| timeline.demand[bin]) <= timeline.cores + 0.5 {
            timeline.discount(Barriers::new(analysis));
        }
        let mut paused = timeline.level();
        analysis.collections().iter().for_each(|it| paused.add(it.pause.times(), it.pause.length));
        timeline.paused = paused.finish();
        timeline
    }

    fn discount(&mut self, barriers: Barriers) {
        if barriers.stretches().next().is_none() {
            return;
        }
        let mut spinning = self.level();
        barriers.stretches().for_each(|times| spinning.add(times.clone(), times.end - times.start));
        for (bin, threads) in spinning.finish().into_iter().enumerate() {
            let threads = threads.min(self.running[bin]);
            self.running[bin] -= threads;
            self.demand[bin] -= threads;
        }
        self.barriers = barriers;
    }

    pub(super) fn level(&self) -> Level {
        Level {
            start: self.start,
            width: self.width,
            changes: vec![0.0; self.length.div_ceil(self.width) as usize + 2],
        }
    }

    pub(super) fn bins(&self) -> Range<usize> {
        0..self.running.len()
    }

    pub(super) fn bin(&self, time: Nanos) -> usize {
        ((time.saturating_sub(self.start) / self.width) as usize).min(self.running.len() - 1)
    }

    pub(super) fn times(&self, bin: usize) -> Range<Nanos> {
        let start = self.start + bin as u64 * self.width;
        start..start.saturating_add(self.width)
    }

    /// The mean of something over the run.
    pub(super) fn mean(&self, of_bin: impl Fn(usize) -> f64) -> f64 {
        self.bins().map(of_bin).sum::<f64>() / self.running.len() as f64
    }

    /// The part of a bin in which no thread wanted to run.
    pub(super) fn idle(&self, bin: usize) -> f64 {
        if self.is_known { (1.0 - self.demand[bin].max(self.paused[bin])).max(0.0) } else { 0.0 }
    }

    pub(super) fn idle_share(&self) -> f64 {
        self.mean(|bin| self.idle(bin))
    }

    /// The share of the run in which pauses held everything up. One process's pause is no loss while another runs.
    pub(super) fn paused_share(&self) -> f64 {
        self.mean(|bin| self.paused[bin].min(1.0) / self.demand[bin].max(1.0))
    }

    /// The share of the run that a nanosecond of CPU time in this bin stands for. Threads that run at once split it.
    pub(super) fn worth(&self, bin: usize) -> f64 {
        /// A sample in a nearly idle bin stands for time that was mostly spent in other bins.
        const LEAST: f64 = 0.5;
        let running = self.running[bin];
        let wall = if running < LEAST { 1.0 } else { self.demand[bin].min(1.0) / running };
        wall / self.length as f64
    }
}
