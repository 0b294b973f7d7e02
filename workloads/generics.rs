//! Gives the compiler about a second of work: every collection, instantiated for several types.

use std::collections::{BTreeMap, BinaryHeap, HashMap, VecDeque};
use std::fmt::Debug;
use std::hash::Hash;

fn exercise<T: Clone + Debug + Hash + Ord>(items: impl Iterator<Item = T>) {
    let mut queue: VecDeque<T> = items.collect();
    queue.make_contiguous().sort();
    let counts: HashMap<T, usize> = queue.iter().cloned().zip(0..).collect();
    let ordered: BTreeMap<_, _> = counts.into_iter().collect();
    let heap: BinaryHeap<_> = ordered.into_keys().collect();
    println!("{:?}", heap.into_sorted_vec());
}

fn main() {
    exercise(std::env::args());
    exercise(std::env::args().map(|word| word.len()));
}
