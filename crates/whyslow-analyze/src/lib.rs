//! The views of a profile: pure functions from an [`Analysis`] to rows that can be serialised.
#![forbid(unsafe_code)]

mod analysis;
mod blame;
mod calltree;
mod cost;
pub mod diff;
mod doing;
pub mod findings;
mod own;
pub mod page;
mod pauses;
mod ranks;
mod slots;
mod summary;
mod totals;
mod types;
pub mod units;
pub mod views;
mod waiting;
mod warnings;
mod weight;

pub use analysis::{Analysis, Query, QueryError};
pub use blame::{Cause, Loads, Pattern, Reach, Sharing, correct_skid};
pub use cost::{Certainty, Cost, Figures, Place};
pub use own::Code;
pub use summary::Summary;
pub use waiting::{Primitive, Reason};
pub use weight::{Part, Weight};
pub use whyslow_profile::bare_name;
