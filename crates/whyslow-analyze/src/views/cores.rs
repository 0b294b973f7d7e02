//! How many cores were kept busy, over time.

use serde::Serialize;

use crate::Analysis;

/// A stretch of time.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Row {
    /// When it starts.
    pub start_ns: u64,
    /// Its length.
    pub duration_ns: u64,
    /// The mean number of threads running.
    pub busy_cores: f64,
    /// The mean number waiting for a core.
    pub queued_threads: f64,
    /// The cores that the target could use, given its affinity and its cgroup's quota.
    pub usable_cores: Option<f64>,
}

/// The kept time in at most `count` equal stretches, in order.
pub fn rows(analysis: &Analysis<'_>, count: usize) -> Vec<Row> {
    let times = analysis.times();
    let length = (times.end - times.start).div_ceil(count.max(1) as u64).max(1);
    let usable_cores = analysis.profile.usable_cores();
    let row = |start: u64| {
        let end = start.saturating_add(length).min(times.end);
        let (mut running, mut runnable) = (0, 0);
        for (span, _) in analysis.threads().flat_map(|thread| analysis.waiting().spans(thread, start..end)) {
            running += span.running;
            runnable += span.runnable;
        }
        let mean = |time: u64| time as f64 / (end - start) as f64;
        Row {
            start_ns: start,
            duration_ns: end - start,
            busy_cores: mean(running),
            queued_threads: mean(runnable),
            usable_cores,
        }
    };
    times.clone().step_by(length as usize).map(row).collect()
}
