//! The difference between the means of two sets of measurements that were not paired.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

use crate::Interval;

/// Repeated measurements of one thing.
#[derive(Clone, Copy, Debug)]
pub struct Measurements<'a> {
    /// At least one.
    pub values: &'a [f64],
    /// The variance that each is known to have, whatever they happen to show.
    pub least_variance: f64,
}

impl Measurements<'_> {
    /// Their mean.
    pub fn mean(&self) -> f64 {
        self.values.iter().sum::<f64>() / self.values.len() as f64
    }

    fn freedom(&self) -> f64 {
        (self.values.len() as f64 - 1.0).max(1.0)
    }

    /// The variance that they show.
    pub fn variance(&self) -> f64 {
        let mean = self.mean();
        self.values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / self.freedom()
    }

    /// The variance of the mean as the values show it, and its degrees of freedom.
    fn seen(&self) -> (f64, f64) {
        (self.variance() / self.values.len() as f64, self.freedom())
    }
}

/// `after` less `before`: the wider of Welch's interval and the one from the known variances.
pub fn difference(before: Measurements<'_>, after: Measurements<'_>, error: f64) -> Interval {
    let known = [before, after].map(|it| it.least_variance / it.values.len() as f64).iter().sum::<f64>();
    let by_known = known.sqrt() * Normal::standard().inverse_cdf(1.0 - error / 2.0);
    let ((a, a_freedom), (b, b_freedom)) = (before.seen(), after.seen());
    let freedom = (a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom);
    // With two or three values, Student's tails would hide any change at a strict level. A known variance guards those.
    let error = if known > 0.0 { error.max(0.01) } else { error };
    let by_seen = StudentsT::new(0.0, 1.0, freedom).map_or(0.0, |t| (a + b).sqrt() * t.inverse_cdf(1.0 - error / 2.0));
    let (estimate, margin) = (after.mean() - before.mean(), by_known.max(by_seen));
    Interval { low: estimate - margin, estimate, high: estimate + margin }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wider_of_the_two_intervals_counts() {
        let of = |values, least_variance| Measurements { values, least_variance };
        let single = difference(of(&[100.0], 50.0), of(&[130.0], 50.0), 0.05);
        assert_eq!([single.low, single.high].map(|end| (end * 10.0).round()), [104.0, 496.0]);
        // Student's t is 2.776 for four degrees of freedom.
        let repeated = difference(of(&[90.0, 100.0, 110.0], 1.0), of(&[120.0, 130.0, 140.0], 1.0), 0.05);
        assert_eq!((repeated.low * 10.0).round(), 73.0);
    }
}
