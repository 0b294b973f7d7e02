//! Runs a batch of each benchmark in a random order, again and again.

use std::time::{Duration, Instant};

use whyslow_stats::{Comparison, Paired};

use crate::{Benchmark, timing};

/// Even a verdict that is plain at once waits for this long, so that the times are not those of one moment.
const SHORTEST: Duration = Duration::from_millis(200);
/// Whatever the budget.
const LEAST_ROUNDS: usize = 12;

pub(crate) struct Series {
    /// Each batch's time for one call.
    pub times_ns: Vec<f64>,
    pub calls: u64,
    /// Against the first benchmark.
    pub comparison: Option<Comparison>,
}

pub(crate) fn measure(benchmarks: &mut [Benchmark<'_>], budget: Duration) -> Vec<Series> {
    let begin = |it: &mut Benchmark<'_>| Series {
        times_ns: Vec::new(),
        calls: timing::calibrate(&mut it.batch),
        comparison: None,
    };
    let mut series = Vec::from_iter(benchmarks.iter_mut().map(begin));
    let Some(rivals) = series.len().checked_sub(1) else { return series };
    let (mut pairs, mut order) = (vec![Paired::new(rivals); rivals], Vec::from_iter(0..=rivals));
    let start = Instant::now();
    for round in 0.. {
        fastrand::shuffle(&mut order);
        for &which in &order {
            let Series { times_ns, calls, .. } = &mut series[which];
            times_ns.push((benchmarks[which].batch)(*calls) / *calls as f64);
        }
        for (pairs, rival) in pairs.iter_mut().zip(&series[1..]) {
            pairs.push(series[0].times_ns[round], rival.times_ns[round]);
        }
        let limit = if pairs.iter().all(Paired::is_settled) { budget.min(SHORTEST) } else { budget };
        if round + 1 >= LEAST_ROUNDS && start.elapsed() >= limit {
            break;
        }
    }
    series[1..].iter_mut().zip(pairs).for_each(|(series, pairs)| series.comparison = pairs.finish());
    series
}
