//! What stands in for the hand-written loops on other architectures.

use std::time::Duration;

pub fn cycle_ns() -> Option<f64> {
    None
}

pub fn branch_on_bits(_: &[u64]) -> Option<Duration> {
    None
}

pub fn add_in_chain(_: u64) -> Option<()> {
    None
}

pub fn flush<'a>(_: impl Iterator<Item = &'a usize>) -> Option<()> {
    None
}

pub fn read_all(words: &[usize]) {
    std::hint::black_box(std::hint::black_box(words).iter().fold(0, |all, word| all ^ word));
}
