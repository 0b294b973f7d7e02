//! The timer, and how many calls it takes to be well above its grain.

use std::hint::black_box;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

/// A batch aims to last this long: short enough that most escape a context switch.
const BATCH_NS: f64 = 200e3;
/// With the making of its inputs, it stops growing here, which bounds their memory.
const LONGEST_BATCH: Duration = Duration::from_millis(2);
/// Work that has been optimised away would never fill a batch.
const MOST_CALLS: u64 = 1 << 20;

/// Makes this many calls, and gives the nanoseconds that they took.
pub(crate) type Batch<'a> = Box<dyn FnMut(u64) -> f64 + 'a>;

/// All that is timed runs under this name, by which a profile finds it.
#[inline(never)]
fn whyslow_measured_region(work: impl FnOnce()) {
    work();
    // A tail call would take this frame off the stack.
    black_box(());
}

fn gross(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    whyslow_measured_region(work);
    start.elapsed().as_nanos() as f64
}

fn least(times: usize, measure: impl Fn() -> f64) -> f64 {
    (0..times).map(|_| measure()).fold(f64::INFINITY, f64::min)
}

/// What reading the timer adds to a measurement.
static TIMER_NS: LazyLock<f64> = LazyLock::new(|| least(1000, || gross(|| ())));

/// What a call costs that does nothing but keep its result.
pub(crate) static EMPTY_NS: LazyLock<f64> = LazyLock::new(|| {
    const CALLS: u64 = 20_000;
    least(20, || time(|| (0..black_box(CALLS)).for_each(|call| _ = black_box(call)))) / CALLS as f64
});

/// The nanoseconds that `work` takes, without the timer's. Always above 0.
pub(crate) fn time(work: impl FnOnce()) -> f64 {
    (gross(work) - *TIMER_NS).max(1.0)
}

/// The number of calls for a batch. Finding it warms the benchmark up.
pub(crate) fn calibrate(batch: &mut Batch<'_>) -> u64 {
    let (wanted, mut calls) = (BATCH_NS.max(1000.0 * *TIMER_NS), 1);
    // One delay must not end the search.
    let mut is_enough = |calls| {
        (0..2).all(|_| {
            let start = Instant::now();
            batch(calls) >= wanted || start.elapsed() >= LONGEST_BATCH
        })
    };
    while calls < MOST_CALLS && !is_enough(calls) {
        calls *= 2;
    }
    calls
}
