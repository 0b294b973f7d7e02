//! Every lookup copies each part of its path into a short-lived box. The cure borrows.
use std::hint::black_box;

#[inline(never)]
fn owned_key(parts: &[&str]) -> Vec<String> {
    parts.iter().map(|part| part.to_string()).collect()
}

#[inline(never)]
fn bucket<S: AsRef<str>>(key: &[S]) -> usize {
    key.iter().map(|part| part.as_ref().len() + usize::from(part.as_ref().as_bytes()[0])).sum()
}

fn main() {
    let fixed = std::env::args().any(|arg| arg == "--fixed");
    let parts: Vec<&str> = "api/v2/regions/north/stores/17/shelves/4/items/991/price/history".split('/').collect();
    let mut sum = 0;
    for request in 0..2_000_000 {
        let path = black_box(&parts[request % 4..]);
        if fixed {
            sum += bucket(path);
        } else {
            sum += bucket(&owned_key(path));
        }
    }
    println!("checksum {sum:x}");
}
