//! Spins in two instances of one generic function.

use std::hint::black_box;

#[inline(never)]
fn churn<T: Copy>(value: T) {
    for _ in 0..100_000_000 {
        black_box(value);
    }
}

fn main() {
    churn(1u8);
    churn([1u8; 4]);
}
