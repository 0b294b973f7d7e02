//! One module for each view. Each has a `Row`, and a function `rows` that gives the most important first.

pub mod callers;
pub mod hotspots;
pub mod lines;
pub mod modules;
pub mod own;
pub mod tree;

#[cfg(test)]
mod tests;
