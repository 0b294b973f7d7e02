//! Allocates through Rust's containers.

use std::hint::black_box;

#[derive(Clone)]
struct Shot(#[allow(dead_code)] [u32; 6]);

#[inline(never)]
fn gather() {
    let mut shots = Vec::new();
    for nth in 0..1000 {
        shots.push(Shot([black_box(nth); 6]));
    }
    black_box(shots);
}

#[inline(never)]
fn label() {
    black_box(String::from(black_box("label")));
}

fn main() {
    gather();
    label();
    assert!(std::panic::catch_unwind(|| panic!("on purpose")).is_err());
}
