//! Where a history's level changes, by binary segmentation.

use crate::median;

/// A step must be this many standard errors high. That is strict, since every place is tried.
const LEAST_SCORE: f64 = 5.0;
/// And this high, in the logarithm.
const LEAST_STEP: f64 = 0.02;
/// A level needs this many values, so that one odd result is not a step.
const LEAST_VALUES: usize = 2;

/// The place that leaves the least squared error about two levels.
fn best_split(values: &[f64]) -> Option<usize> {
    let (count, total, mut sum) = (values.len() as f64, values.iter().sum::<f64>(), 0.0);
    let gains = (1..values.len()).map(|at| {
        sum += values[at - 1];
        (at, (sum - total * at as f64 / count).powi(2) / (at as f64 * (count - at as f64)))
    });
    let allowed = gains.filter(|&(at, _)| at.min(values.len() - at) >= LEAST_VALUES);
    allowed.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(at, _)| at)
}

/// The positions at which a new level starts, in order, each with its ratio to the level before. `values` are above 0.
pub fn change_points(values: &[f64]) -> Vec<(usize, f64)> {
    let logs = Vec::from_iter(values.iter().map(|value| value.ln()));
    // Steps are few, so the median difference between neighbours shows only the noise.
    let noise = 1.05 * median(logs.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
    // A median of three removes lone spikes, and leaves steps where they are.
    let around = |at: usize| at.saturating_sub(1).min(logs.len().saturating_sub(3));
    let smooth = Vec::from_iter((0..logs.len()).map(|at| median(logs[around(at)..].iter().take(3).copied())));
    let step = |from: usize, at: usize, to: usize| median(logs[at..to].to_vec()) - median(logs[from..at].to_vec());
    let (mut edges, mut spans) = (vec![0, logs.len()], vec![(0, logs.len())]);
    while let Some((from, to)) = spans.pop() {
        let Some(at) = best_split(&smooth[from..to]).map(|at| from + at) else { continue };
        let error = 1.25 * noise * (1.0 / (at - from) as f64 + 1.0 / (to - at) as f64).sqrt();
        let means = [&smooth[from..at], &smooth[at..to]].map(|part| part.iter().sum::<f64>() / part.len() as f64);
        if (means[1] - means[0]).abs() > (LEAST_SCORE * error).max(LEAST_STEP) {
            edges.push(at);
            spans.extend([(from, at), (at, to)]);
        }
    }
    edges.sort_unstable();
    edges.windows(3).map(|it| (it[1], step(it[0], it[1], it[2]).exp())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_are_found_and_noise_and_spikes_are_not() {
        let mut random = fastrand::Rng::with_seed(3);
        let mut places = |level: fn(usize) -> f64| {
            let values = Vec::from_iter((0..60).map(|at| level(at) * (1.0 + 0.03 * (random.f64() - random.f64()))));
            Vec::from_iter(change_points(&values).into_iter().map(|(at, _)| at))
        };
        assert!((0..200).filter(|_| places(|at| if at % 29 == 1 { 3.0 } else { 1.0 }).is_empty()).count() >= 190);
        assert!(
            (0..200).filter(|_| places(|at| if (20..45).contains(&at) { 1.2 } else { 1.0 }) == [20, 45]).count() >= 180
        );
        assert_eq!((change_points(&[]), change_points(&[1.0, 1.0, 1.0, 2.0, 2.0])), (vec![], vec![(3, 2.0)]));
    }
}
