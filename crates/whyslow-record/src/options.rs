//! What to record.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use whyslow_profile::{HeapMode, Machine, MachineCost};

/// Whose time to sample.
#[derive(Clone, Debug)]
pub enum Target {
    /// A command line to start, and all its descendants.
    Launch(Vec<OsString>),
    /// A running process, and its descendants.
    Attach(u32),
    /// The whole machine, or the cgroup with this directory.
    System(Option<PathBuf>),
}

/// A recording's settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// Whose time to sample.
    pub target: Target,
    /// The file to write.
    pub output: PathBuf,
    /// How long to wait before sampling.
    pub delay: Duration,
    /// How long to sample. By default, until the target ends.
    pub duration: Option<Duration>,
    /// Samples per second of CPU time. The default depends on what a sample costs.
    pub rate: Option<u32>,
    /// Groups of events to sample beside the timer. A name comes again for each kind of core.
    pub events: Vec<Vec<whyslow_perf::Sampled>>,
    /// Copy each stack whole, by stopping its thread.
    pub deep_stacks: bool,
    /// Record allocations too, by injecting the agent.
    pub heap: Option<HeapMode>,
    /// Count and time the calls of the functions that match these globs, likewise.
    pub trace: Vec<String>,
    /// On attaching, have a managed runtime compile its code again with full line tables.
    pub recompile: bool,
    /// Save the source lines that the samples refer to.
    pub source: bool,
    /// Looks up what was measured on a machine earlier. It must be quick: the target waits for it.
    pub known_costs: fn(&Machine) -> Vec<MachineCost>,
}

impl Options {
    /// The first of each name among `events`. In the recording they follow the timer, in this order.
    pub(crate) fn named_events(&self) -> impl Iterator<Item = &whyslow_perf::Sampled> {
        let mut seen = std::collections::HashSet::new();
        let sampled = self.events.iter().flatten().filter(|event| event.detail != whyslow_perf::Detail::Companion);
        sampled.filter(move |event| seen.insert(&event.name))
    }

    /// The CPU time between samples. It is 0.3% off the rate's, so as not to keep step with a target's own timers.
    pub(crate) fn period(&self, default_rate: u32) -> u64 {
        1_003_009_027 / u64::from(self.rate.unwrap_or(default_rate).max(1))
    }
}
