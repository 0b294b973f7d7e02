//! A closure's thread gets the long rows, and `main` the short ones. The cure deals them in turn.
use std::hint::black_box;

const ROWS: u64 = 4000;

#[inline(never)]
fn sum_rows(first: u64, end: u64, step: usize) -> u64 {
    let mut sum = 0u64;
    for row in (first..end).step_by(step) {
        sum = (0..200 * row).fold(sum, |sum, cell| sum.wrapping_add(black_box(cell).wrapping_mul(cell) >> 7));
    }
    sum
}

fn main() {
    let is_fixed = std::env::args().any(|argument| argument == "--fixed");
    let [mine, theirs] = if is_fixed { [(0, ROWS, 2), (1, ROWS, 2)] } else { [(0, ROWS / 2, 1), (ROWS / 2, ROWS, 1)] };
    let helper = std::thread::spawn(move || black_box(sum_rows(theirs.0, theirs.1, theirs.2)));
    println!("checksum {:x}", sum_rows(mine.0, mine.1, mine.2).wrapping_add(helper.join().unwrap()));
}
