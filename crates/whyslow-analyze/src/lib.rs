//! The views of a profile: pure functions from an [`Analysis`] to rows that can be serialised.
#![forbid(unsafe_code)]

mod analysis;
mod cost;
mod own;
mod summary;
mod totals;
pub mod views;
mod warnings;

pub use analysis::{Analysis, Query, QueryError};
pub use cost::{Cost, Figures, Place};
pub use own::Code;
pub use summary::Summary;
