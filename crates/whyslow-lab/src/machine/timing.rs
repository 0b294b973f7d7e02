//! Samples an operation for a bounded time.
//!
//! A sample is far shorter than a time slice, so on a busy machine few are interrupted, and the median is not.

use std::time::{Duration, Instant};

use super::{Outcome, Reason, Row};
use crate::samples::{ENOUGH, Sample, Spread};

/// For each figure. All of them together, with their preparation, must stay well under 10 s.
const BUDGET: Duration = Duration::from_millis(150);
/// How long a slow operation may take to give the fewest samples that will do.
const PATIENCE: Duration = Duration::from_millis(700);

/// The nanoseconds that each of `count` operations took, which `work` does.
pub fn each(count: usize, work: impl FnOnce() -> Outcome<()>) -> Outcome<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_nanos() as f64 / count as f64)
}

/// The nanoseconds that `operation` takes, from `count` in a row.
pub fn repeat(count: usize, mut operation: impl FnMut() -> Outcome<()>) -> Outcome<f64> {
    each(count, || (0..count).try_for_each(|_| operation()))
}

/// A row from samples, each of which gives the nanoseconds for one operation.
pub fn row(what: impl Into<String>, mut sample: impl FnMut() -> Outcome<f64>) -> Outcome {
    let (mut samples, start) = (Vec::new(), Instant::now());
    while start.elapsed() < if samples.len() < ENOUGH { PATIENCE } else { BUDGET } {
        samples.push(Sample::take(&mut sample)?);
    }
    let nanos = Spread::of(samples.iter().map(|sample| sample.nanos))
        .ok_or_else(|| Reason("too few usable samples: the machine is too busy, or the operation too slow".into()))?;
    // From the same median, so that the two figures agree.
    let cycle = Spread::of(samples.iter().map(|sample| sample.cycle_before.min(sample.cycle_after)));
    Ok(Row {
        latency_ns: Some(nanos.median),
        best_latency_ns: Some(nanos.best),
        cycles: cycle.map(|cycle| nanos.median / cycle.median),
        what: Some(what.into()),
        ..Row::default()
    })
}
