//! Timing, interleaving and printing.

use std::time::Instant;

use crate::rig::Rig;

pub const PERF: &str =
    "perf record -q -N -B --no-bpf-event -e cpu-clock:u -F 1000 --user-callchains --call-graph dwarf -o perf.data";

pub fn show(what: &str, figure: f64) {
    println!("  {figure:>10.3}  {what}");
}

/// Shows a figure that has a target.
pub fn at_most(what: &str, figure: f64, limit: f64) {
    show(&format!("{what} (target: at most {limit}{})", if figure > limit { ", MISSED" } else { "" }), figure);
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Each measure's results over `rounds`, taken in a random order in each round so that drift hits all alike.
pub fn interleaved<const N: usize>(rounds: usize, measures: [&dyn Fn() -> f64; N]) -> [Vec<f64>; N] {
    let mut results = [const { Vec::new() }; N];
    for _ in 0..rounds {
        let mut order: Vec<usize> = (0..N).collect();
        fastrand::shuffle(&mut order);
        order.into_iter().for_each(|which| results[which].push(measures[which]()));
    }
    results
}

/// The median of the ratios within rounds.
pub fn ratio(above: &[f64], below: &[f64]) -> f64 {
    median(above.iter().zip(below).map(|(above, below)| above / below).collect())
}

pub fn seconds(rig: &Rig, script: &str) -> f64 {
    let start = Instant::now();
    rig.sh(script).ok();
    start.elapsed().as_secs_f64()
}

/// The target's own run time under `profiler`, without the profiler's start and finish.
pub fn target_seconds(rig: &Rig, profiler: &str, target: &str) -> f64 {
    let script = format!("{profiler} bash -c 'a=$EPOCHREALTIME; {{ {target}; }} >/dev/null; echo $a $EPOCHREALTIME'");
    let times = numbers(&rig.sh(&script).ok().stdout);
    times[1] - times[0]
}

/// The numbers in `text`.
pub fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// A command that keeps the compiler busy for about a second.
pub fn rustc(rig: &Rig) -> String {
    rig.make(&format!("rustc --print sysroot >sysroot; cp {}/generics.rs .", crate::rig::WORKLOADS));
    format!("{}/bin/rustc -O -g generics.rs", std::fs::read_to_string(rig.path("sysroot")).unwrap().trim())
}
