//! What the page shows, beyond the views that it shares with the command line.

mod atlas;
mod changes;
mod lanes;
#[cfg(test)]
mod typescript;

pub use atlas::{Atlas, Label};
pub use changes::{Changes, Side, changes};
pub use lanes::{Lanes, lanes};
use serde::Serialize;
use whyslow_profile::{Nanos, Unit};

use crate::{Analysis, Part, Summary, Weight};

/// The page divides time into this many buckets: about one for each two pixels.
const BUCKETS: u64 = 600;

/// A thread.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Thread {
    tid: u32,
    name: String,
    process: String,
}

/// A weight, and the cells that it is the sum of.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Weighting {
    weight: Weight,
    #[cfg_attr(test, ts(type = "string"))]
    unit: Unit,
    parts: Vec<Part>,
}

/// The run as a whole.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Run {
    summary: Summary,
    warnings: Vec<String>,
    from_ns: Nanos,
    to_ns: Nanos,
    bucket_ns: Nanos,
    /// Cells and lanes name threads by their positions here.
    threads: Vec<Thread>,
    weights: Vec<Weighting>,
}

impl Analysis<'_> {
    fn bucket(&self) -> Nanos {
        (self.times().end - self.times().start).div_ceil(BUCKETS).max(1)
    }
}

/// Describes the run.
pub fn run(analysis: &Analysis<'_>) -> Run {
    let (profile, summary) = (analysis.profile, analysis.summary());
    let thread = |thread: &whyslow_profile::Thread| Thread {
        tid: thread.tid,
        name: thread.name.clone(),
        process: profile.processes[thread.process].name.clone(),
    };
    let weighting = |weight: Weight| Weighting {
        weight,
        unit: weight.unit(profile, analysis.event),
        parts: weight.parts().to_vec(),
    };
    let adds_up = |&weight: &Weight| weight != Weight::Wall || analysis.unit == Unit::Nanoseconds;
    Run {
        warnings: [analysis.warnings(&summary), analysis.about_waits(&summary)].concat(),
        summary,
        from_ns: analysis.times().start,
        to_ns: analysis.times().end,
        bucket_ns: analysis.bucket(),
        threads: profile.threads.values().map(thread).collect(),
        weights: [Weight::Cpu, Weight::Wait, Weight::Wall, Weight::Bytes]
            .into_iter()
            .filter(adds_up)
            .map(weighting)
            .collect(),
    }
}
