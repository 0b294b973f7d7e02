//! The time to compare two functions, beside criterion with its default settings.

use std::hint::black_box;
use std::time::{Duration, Instant};

use whyslow_bench::Group;

fn spin(steps: u64) -> u64 {
    (0..black_box(steps)).fold(3, |state: u64, _| state.wrapping_mul(state) ^ 1)
}

fn main() {
    let start = Instant::now();
    let rows = Group::new("spin").add("1000", || spin(1000)).add("1020", || spin(1020)).measure(Duration::from_secs(1));
    let (ours, start, directory) = (start.elapsed(), Instant::now(), tempfile::tempdir().unwrap());
    let mut criterion = criterion::Criterion::default().output_directory(directory.path());
    for steps in [1000, 1020] {
        criterion.bench_function(&steps.to_string(), |bencher| bencher.iter(|| spin(steps)));
    }
    let ratio = ours.as_secs_f64() / start.elapsed().as_secs_f64();
    println!("2% more work is {}, at {:.3} times", rows[1].verdict.unwrap(), rows[1].ratio.unwrap());
    println!(
        "{ratio:>12.3}  time to a verdict / criterion's (target: at most 0.2{})",
        if ratio > 0.2 { ", MISSED" } else { "" }
    );
}
