//! Intervals and tests for noisy timings. `docs/benchmarks.md` gives the reasoning.

mod means;
mod paired;
mod ranks;
mod steps;

pub use means::{Measurements, difference};
pub use paired::{Comparison, Paired, Verdict};
pub use ranks::centre;
pub use steps::change_points;

/// An estimate, and the range that the truth is likely to be in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    /// The lower end, which may be infinite.
    pub low: f64,
    /// The best guess.
    pub estimate: f64,
    /// The upper end, which may be infinite.
    pub high: f64,
}

impl Interval {
    /// Whether `value` is in it.
    pub fn contains(&self, value: f64) -> bool {
        (self.low..=self.high).contains(&value)
    }
}

/// The value that a `share` of the `sorted` values stay within, between its two neighbours. `None` if there are none.
pub fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    let position = sorted.len().checked_sub(1)? as f64 * share.clamp(0.0, 1.0);
    let (below, above) = (sorted[position.floor() as usize], sorted[position.ceil() as usize]);
    Some(below + (above - below) * position.fract())
}

/// The middle value, or 0 if there are none.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(&sorted(values), 0.5).unwrap_or(0.0)
}

/// A sorted copy.
pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}
