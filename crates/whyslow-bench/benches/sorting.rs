//! An example: `cargo bench -p whyslow-bench`.

use whyslow_bench::Group;

fn shuffled(length: u64) -> Vec<u64> {
    (0..length).map(|nth| nth.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect()
}

fn main() {
    Group::each("sort", [100, 10_000], |group, length| {
        group.items(length).add_with("stable", move || shuffled(length), |numbers| numbers.sort()).add_with(
            "unstable",
            move || shuffled(length),
            |numbers| numbers.sort_unstable(),
        )
    });
}
