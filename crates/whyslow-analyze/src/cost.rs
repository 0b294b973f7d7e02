//! What rows are made of.

use serde::Serialize;
use whyslow_profile::Unit;

/// An amount of the chosen weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The amount.
    pub weight: u64,
    /// The number of samples that it comes from.
    pub samples: u64,
    /// The part of the amount whose stack is inferred.
    pub inferred: u64,
}

impl Cost {
    pub(crate) fn new(weight: u64, samples: u64, is_inferred: bool) -> Self {
        Self { weight, samples, inferred: if is_inferred { weight } else { 0 } }
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.weight == 0 && self.samples == 0
    }
}

impl std::ops::AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.weight += other.weight;
        self.samples += other.samples;
        self.inferred += other.inferred;
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut sum = Self::default();
        costs.for_each(|cost| sum += cost);
        sum
    }
}

/// How something is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Certainty {
    /// It was seen.
    Measured,
    /// It follows from what was seen, and can be wrong.
    #[default]
    Inferred,
}

/// Where in the code.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Place {
    /// The demangled name.
    pub function: String,
    /// The executable or library.
    pub module: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line in it.
    pub line: Option<u32>,
}

/// How much was spent somewhere: in it (self), and in it and all that it calls (total).
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Figures"))]
pub struct Figures {
    /// The number of samples behind the self figures.
    pub samples: u64,
    /// Self, if the weight is time.
    pub self_ns: Option<u64>,
    /// Total, if the weight is time.
    pub total_ns: Option<u64>,
    /// Self, as a share of all that the filters kept.
    pub self_share: f64,
    /// Total, as a share of all that the filters kept.
    pub total_share: f64,
    /// Self, in `unit`.
    #[serde(rename = "self")]
    pub own: u64,
    /// Total, in `unit`.
    pub total: u64,
    /// The weight's unit.
    #[cfg_attr(test, ts(type = "string"))]
    pub unit: Unit,
    /// The part of `self_share` that is here by inference.
    pub inferred_self_share: f64,
    /// The part of `total_share` that is here by inference.
    pub inferred_total_share: f64,
}
