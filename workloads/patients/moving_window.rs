//! Every window is summed from scratch. The cure slides the sum along.
use std::hint::black_box;

const WIDTH: usize = 400;

fn weight(sample: u32) -> u64 {
    u64::from((sample ^ (sample >> 3)).count_ones())
}

#[inline(never)]
fn window_scores(samples: &[u32]) -> u64 {
    samples.windows(WIDTH).map(|window| window.iter().map(|&s| weight(s)).sum::<u64>()).sum()
}

fn sliding_scores(samples: &[u32]) -> u64 {
    let mut score: u64 = samples[..WIDTH].iter().map(|&s| weight(s)).sum();
    let mut total = score;
    for (&old, &new) in samples.iter().zip(&samples[WIDTH..]) {
        score = score + weight(new) - weight(old);
        total += score;
    }
    total
}

fn main() {
    let score = if std::env::args().any(|arg| arg == "--fixed") { sliding_scores } else { window_scores };
    let samples: Vec<u32> = (0..20_000u32).map(|i| i.wrapping_mul(2_654_435_761)).collect();
    println!("checksum {:x}", (0..130).map(|_| score(black_box(&samples))).sum::<u64>());
}
