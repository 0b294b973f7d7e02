//! Benchmark results over a repository's history.

pub mod compare;
pub mod git;
pub mod import;
pub mod series;
pub mod store;

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The unit of every time.
pub const NANOSECONDS: &str = "ns";
/// The unit of every rate.
pub const PER_SECOND: &str = "ops/s";

/// What was measured of one benchmark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    /// The benchmark, with its parameters.
    pub name: String,
    /// [`NANOSECONDS`], [`PER_SECOND`], or another tool's word for something else.
    pub unit: String,
    /// At least one.
    pub values: Vec<f64>,
}

/// What went wrong.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Git failed.
    #[error("git: {0}")]
    Git(String),
    /// A file could not be read or written.
    #[error("{path}: {cause}", path = .0.display(), cause = .1)]
    File(PathBuf, io::Error),
    /// Results could not be understood.
    #[error("{0}")]
    Results(String),
}
