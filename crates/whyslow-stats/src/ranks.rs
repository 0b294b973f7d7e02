//! Hodges and Lehmann's estimate of a centre, with Wilcoxon's interval. Both go by ranks, so outliers hardly move them.

use statrs::distribution::{ContinuousCDF, Normal};

use crate::Interval;

/// Up to this many values, the distribution of the rank sum is counted out. Beyond, the normal one is close, and wider.
const EXACT: usize = 60;

/// How many of the means of pairs can be left out at each end. `None` if even all of them are too few.
fn trimmed(count: usize, error: f64) -> Option<usize> {
    let sums = count * (count + 1) / 2;
    if count > EXACT {
        let spread = (sums as f64 * (2 * count + 1) as f64 / 12.0).sqrt();
        return Some((sums as f64 / 2.0 + spread * Normal::standard().inverse_cdf(error / 2.0) - 0.5).max(0.0) as usize);
    }
    let mut chances = vec![0.0; sums + 1];
    chances[0] = 0.5f64.powi(count as i32);
    for rank in 1..=count {
        (rank..=sums).rev().for_each(|sum| chances[sum] += chances[sum - rank]);
    }
    let mut so_far = 0.0;
    let beyond = chances.iter().position(|chance| {
        so_far += chance;
        so_far > error / 2.0
    });
    beyond?.checked_sub(1)
}

/// The `nth` smallest mean of two values, each also paired with itself. There are too many of those to list.
fn nth_mean(sorted: &[f64], nth: usize) -> f64 {
    let at_most = |limit: f64| {
        let mut end = sorted.len();
        let partners = |(first, value): (usize, &f64)| {
            while end > first && value.midpoint(sorted[end - 1]) > limit {
                end -= 1;
            }
            end.saturating_sub(first)
        };
        sorted.iter().enumerate().map(partners).sum::<usize>()
    };
    let (mut low, mut high) = (sorted[0], sorted[sorted.len() - 1]);
    // Many equal values at 0 must give exactly 0, or they would seem to differ from it.
    match (at_most(-f64::MIN_POSITIVE) > nth, at_most(0.0) > nth) {
        (false, true) => return 0.0,
        _ if at_most(low) > nth => return low,
        _ => {}
    }
    for _ in 0..60 {
        let middle = low.midpoint(high);
        *(if at_most(middle) > nth { &mut high } else { &mut low }) = middle;
    }
    high
}

/// The centre of values that scatter symmetrically about it. The interval misses it with a chance of at most `error`.
pub fn centre(values: &[f64], error: f64) -> Option<Interval> {
    let sorted = crate::sorted(values.iter().copied().filter(|value| value.is_finite()));
    let last = (sorted.len() * (sorted.len() + 1) / 2).checked_sub(1)?;
    let estimate = nth_mean(&sorted, last / 2).midpoint(nth_mean(&sorted, last.div_ceil(2)));
    let ends =
        trimmed(sorted.len(), error).map(|trimmed| (nth_mean(&sorted, trimmed), nth_mean(&sorted, last - trimmed)));
    let (low, high) = ends.unwrap_or((f64::NEG_INFINITY, f64::INFINITY));
    Some(Interval { low, estimate, high })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_critical_sums_are_those_of_the_tables() {
        assert_eq!([5, 6, 10, 20, 30].map(|count| trimmed(count, 0.05)), [None, Some(0), Some(8), Some(52), Some(137)]);
    }

    #[test]
    fn it_agrees_with_listing_every_mean() {
        let values = [3.0, -1.0, 4.0, 1.5, 9.0, 2.5, 6.0, 5.0, 3.5, 80.0];
        let means = crate::sorted((0..10).flat_map(|a| (a..10).map(move |b| f64::midpoint(values[a], values[b]))));
        let found = centre(&values, 0.05).unwrap();
        for (ours, nth) in [(found.low, 8), (found.estimate, 27), (found.high, 46)] {
            assert!((ours - means[nth]).abs() < 1e-12, "{found:?}");
        }
        assert!(centre(&[0.0; 40], 0.05).unwrap().contains(0.0) && centre(&[], 0.05).is_none());
    }
}
