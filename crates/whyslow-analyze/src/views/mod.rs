//! One module for each view. Each has a `Row`, and a function `rows` that gives the most important first.

pub mod annotate;
pub mod blocks;
pub mod branches;
pub mod callers;
pub mod calls;
pub mod cores;
pub mod deadlocks;
pub mod footprint;
pub mod gc;
pub mod heap;
pub mod hotspots;
pub mod lines;
pub mod locks;
pub mod memory;
pub mod modules;
pub mod own;
pub mod stalls;
pub mod threads;
pub mod tree;
pub mod uarch;
pub mod waits;

#[cfg(test)]
mod tests;
