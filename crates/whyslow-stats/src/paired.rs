//! Compares two things that are timed in pairs, and can stop early without being wrong more often for it.
//!
//! The order within each pair must be random. If the two are the same, each pair's difference is then as likely to have
//! one sign as the other, however the machine drifts.

use crate::{Interval, centre};

/// The chance of a wrong verdict that all the early looks have between them, and that the last one has.
const EARLY_ERROR: f64 = 0.01;
const LAST_ERROR: f64 = 0.035;
/// The first early look is at this many pairs, and each later one at half as many again.
const FIRST_LOOK: usize = 12;
/// Two things are the same if they are known to differ by less than this.
const SAME: f64 = 0.005;
/// A difference is known well enough to stop at once its interval is within this much of it, on each side.
const PRECISE: f64 = 0.5;

/// How the second compares with the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It takes less time.
    Faster,
    /// It takes more.
    Slower,
    /// Any difference is under half a percent.
    Same,
    /// More pairs are needed to tell.
    Undecided,
}

impl Verdict {
    /// Its word in output.
    pub fn word(self) -> &'static str {
        match self {
            Self::Faster => "faster",
            Self::Slower => "slower",
            Self::Same => "same",
            Self::Undecided => "undecided",
        }
    }
}

/// The outcome of a comparison.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    /// The second's time over the first's, with at least 95% confidence. With under six pairs, from 0 to infinity.
    pub ratio: Interval,
    /// What that amounts to.
    pub verdict: Verdict,
}

impl Comparison {
    /// From an interval for the ratio's logarithm.
    pub fn from_logs(Interval { low, estimate, high }: Interval) -> Self {
        let verdict = match (low, high) {
            _ if low > 0.0 => Verdict::Slower,
            _ if high < 0.0 => Verdict::Faster,
            _ if low > -SAME && high < SAME => Verdict::Same,
            _ => Verdict::Undecided,
        };
        Self { ratio: Interval { low: low.exp(), estimate: estimate.exp(), high: high.exp() }, verdict }
    }
}

/// A comparison in progress.
#[derive(Clone, Debug)]
pub struct Paired {
    log_ratios: Vec<f64>,
    /// How many comparisons share the chance of a wrong verdict.
    rivals: f64,
    looks: u32,
    next_look: usize,
    /// The look that settled it, and the number of pairs then.
    settled: Option<(Comparison, usize)>,
}

impl Paired {
    /// One of `comparisons` that are made at once. Together they are wrong at most 5% of the time.
    pub fn new(comparisons: usize) -> Self {
        Self {
            log_ratios: Vec::new(),
            rivals: comparisons.max(1) as f64,
            looks: 0,
            next_look: FIRST_LOOK,
            settled: None,
        }
    }

    fn look(&self, error: f64) -> Option<Comparison> {
        centre(&self.log_ratios, error / self.rivals).map(Comparison::from_logs)
    }

    /// Adds the two times of one pair, which are above 0.
    pub fn push(&mut self, first: f64, second: f64) {
        self.log_ratios.push((second / first).ln());
        if self.log_ratios.len() >= self.next_look && self.settled.is_none() {
            (self.looks, self.next_look) = (self.looks + 1, self.next_look * 3 / 2);
            // These sum to the whole, however many looks there are.
            let error = EARLY_ERROR * 4.0 / f64::from((self.looks + 3) * (self.looks + 4));
            let is_settled = |it: &Comparison| {
                let is_precise = (it.ratio.high / it.ratio.low).ln()
                    <= 2.0 * (PRECISE * it.ratio.estimate.ln().abs()).max(SAME / 2.0);
                it.verdict == Verdict::Same || it.verdict != Verdict::Undecided && is_precise
            };
            self.settled = self.look(error).filter(is_settled).map(|comparison| (comparison, self.pairs()));
        }
    }

    /// The number of pairs.
    pub fn pairs(&self) -> usize {
        self.log_ratios.len()
    }

    /// Whether more pairs are no longer needed.
    pub fn is_settled(&self) -> bool {
        self.settled.is_some()
    }

    /// The outcome, or `None` with no pairs. Stop only when it is settled, or for a reason that ignores which is ahead.
    pub fn finish(&self) -> Option<Comparison> {
        match self.settled {
            Some((comparison, pairs)) if pairs == self.pairs() => Some(comparison),
            _ => self.look(LAST_ERROR),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Up to 70 pairs on a machine that drifts by 20%, with 1% of jitter, and one run in ten delayed up to threefold.
    fn simulate(random: &mut fastrand::Rng, ratio: f64) -> (Comparison, usize) {
        let (mut paired, mut clock) = (Paired::new(1), 100.0 * random.f64());
        while paired.pairs() < 70 && !paired.is_settled() {
            let mut times = [1.0, ratio];
            for which in if random.bool() { [0, 1] } else { [1, 0] } {
                clock += 0.02;
                let jitter = 1.0 + 0.02 * (random.f64() + random.f64() + random.f64() - 1.5);
                times[which] *= (1.0 + 0.2 * f64::sin(clock))
                    * jitter
                    * if random.u8(..10) == 0 { 1.0 + 2.0 * random.f64() } else { 1.0 };
            }
            paired.push(times[0], times[1]);
        }
        (paired.finish().unwrap(), paired.pairs())
    }

    fn share(ratio: f64, holds: impl Fn(&(Comparison, usize)) -> bool) -> f64 {
        let mut random = fastrand::Rng::with_seed(9);
        (0..1500).map(|_| simulate(&mut random, ratio)).filter(holds).count() as f64 / 1500.0
    }

    #[test]
    fn intervals_cover_the_truth_through_drift_outliers_and_early_stops() {
        for ratio in [1.0, 1.02, 0.8] {
            let covered = share(ratio, |(it, _)| it.ratio.contains(ratio));
            assert!(covered >= 0.95, "{ratio}: {covered}");
        }
    }

    #[test]
    fn a_small_change_is_seen_and_a_large_one_ends_early() {
        assert!(share(1.02, |(it, _)| it.verdict == Verdict::Slower) >= 0.9);
        assert!(share(0.5, |&(it, pairs)| it.verdict == Verdict::Faster && pairs < 50) >= 0.9);
    }
}
