//! One recording's amounts in one view, and how far each can be trusted.

use rustc_hash::FxHashMap;
use whyslow_profile::{HeapMode, Unit};

use super::Level;
use super::entries::{Entry, NARROWEST, entries};
use crate::views::{hotspots, uarch};
use crate::{Analysis, Query, Weight};

/// The standard deviation between runs that is assumed where it cannot be measured, for work, for waiting, and for
/// waiting that depends on how threads happen to meet.
pub(super) const WORK_SCATTER: f64 = 0.07;
const WAIT_SCATTER: f64 = 0.2;
const CHANCE_SCATTER: f64 = 0.3;
/// The time that one sample stands for, in a recording that does not say.
const USUAL_PERIOD_NS: f64 = 1e6;
/// One sample holds up to this many branches, and a loop repeats the same one.
const BRANCHES_IN_A_SAMPLE: f64 = 32.0;

/// Why a recording cannot be compared in a view.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the recording has no {0}")]
pub struct Lack(&'static str);

/// What a comparison needs of one recording.
pub struct Tally {
    pub(super) level: Level,
    pub(super) entries: Vec<Entry>,
    pub(super) total: Option<f64>,
    pub(super) unit: Unit,
    /// The amount that one sample stands for.
    pub(super) grain: f64,
    pub(super) scatter: f64,
    /// The view leaves out smaller amounts, so one that is absent may be this large.
    pub(super) threshold: f64,
    /// In a view that can leave out an amount of any size, how much more each function could have had.
    pub(super) ceilings: FxHashMap<String, f64>,
}

/// Without this check, what was not recorded would look like a cost that has gone.
fn lack(analysis: &Analysis<'_>, level: Level) -> Option<&'static str> {
    let profile = analysis.profile;
    match level {
        _ if analysis.weight() == Weight::Bytes && profile.meta.heap.is_none() => {
            Some("allocations: record it with --heap")
        }
        _ if analysis.weight() == Weight::Wait && profile.spans.values().all(Vec::is_empty) => {
            Some("waits: record it with whyslow")
        }
        Level::Pause if profile.meta.imported.is_some() && profile.collections.is_empty() => {
            Some("garbage collections: record it with whyslow")
        }
        Level::Footprint if profile.memory.is_empty() && profile.usage.is_empty() => Some("readings of memory in use"),
        Level::Call if profile.tracing.is_none() && profile.calls.is_empty() => {
            Some("traced calls: record it with --trace FUNCTION")
        }
        Level::Cycles if uarch::rows(analysis).iter().all(|it| it.cycles.is_none()) => {
            Some("cycles and instructions: record both with --event")
        }
        Level::Memory | Level::CacheLine if profile.accesses.is_empty() => {
            Some("sampled loads: record it with --event mem-loads")
        }
        Level::Branch if profile.trails.is_empty() || !profile.runs.is_empty() => {
            Some("mispredicts: record it with --event last-branches")
        }
        Level::Block if profile.trails.is_empty() && profile.runs.is_empty() => {
            Some("branch records: record it with --event last-branches")
        }
        _ => None,
    }
}

/// The time of each function with its callees, running or not.
fn wall_times(analysis: &Analysis<'_>) -> FxHashMap<String, f64> {
    let (query, mut times) = (Query { weight: Weight::Wall, ..analysis.query.clone() }, FxHashMap::default());
    for row in Analysis::new(analysis.profile, &query).iter().flat_map(hotspots::rows) {
        *times.entry(row.place.function).or_default() += row.figures.total as f64;
    }
    times
}

impl Tally {
    /// Sums what `analysis` keeps.
    pub fn new(analysis: &Analysis<'_>, level: Level) -> Result<Self, Lack> {
        use Level::*;
        if let Some(what) = lack(analysis, level) {
            return Err(Lack(what));
        }
        let (mut entries, profile) = (entries(analysis, level), analysis.profile);
        entries.retain(|it| it.amount > 0.0 || it.count > Some(0));
        for Entry { place, source, .. } in entries.iter_mut().filter(|_| level.is_by_line()) {
            *source = analysis.source_at(place.file.as_deref(), place.line);
        }
        let (weight, sum) = (analysis.total.weight as f64, entries.iter().map(|it| it.amount).sum::<f64>());
        let mean_event = sum / entries.iter().filter_map(|it| it.count).sum::<u64>().max(1) as f64;
        let sample = match (analysis.weight(), profile.meta.heap) {
            (Weight::Bytes, Some(HeapMode::Sampled)) => HeapMode::SAMPLED_BYTES as f64,
            (Weight::Bytes, _) => 1.0,
            (Weight::Cpu, _) => weight / analysis.total.samples.max(1) as f64,
            _ => analysis.summary().rate_hz.map_or(USUAL_PERIOD_NS, |rate| 1e9 / rate),
        };
        let (unit, grain) = match level {
            Call => (Unit::Nanoseconds, 1.0),
            Finding | Pause => (Unit::Nanoseconds, USUAL_PERIOD_NS),
            Cycles => (Unit::Count, uarch::cycles_per_sample(analysis)),
            Memory => (Unit::Count, mean_event),
            CacheLine => (Unit::Count, 1.0),
            Branch => (Unit::Count, BRANCHES_IN_A_SAMPLE),
            Block if profile.runs.is_empty() => (Unit::Count, BRANCHES_IN_A_SAMPLE * mean_event),
            Block => (Unit::Count, 1.0),
            _ => (analysis.unit, sample),
        };
        let threshold = match level {
            Tree | Callers => NARROWEST * weight,
            // Pauses are in no function's time.
            Finding => analysis.summary().gc_pause_ns.unwrap_or(0) as f64,
            // A function can take a few periods and still escape every sample.
            Call => 3.0 * sample.max(USUAL_PERIOD_NS),
            Stall(shortest) => shortest as f64,
            _ => 0.0,
        };
        let ceilings = if matches!(level, Finding | Call) { wall_times(analysis) } else { FxHashMap::default() };
        let total = match level {
            _ if level.is_weighed() => Some(weight),
            Finding | Thread | Cores | Call | Footprint => None,
            _ => Some(sum),
        };
        let scatter = match (level, analysis.weight()) {
            (Lock | Stall(_), _) => CHANCE_SCATTER,
            (Finding | Call | Pause, _) | (_, Weight::Wait | Weight::Wall) => WAIT_SCATTER,
            _ => WORK_SCATTER,
        };
        Ok(Self { level, entries, total, unit, grain, scatter, threshold, ceilings })
    }

    /// The cost of everything, where the rows have a sum.
    pub fn total(&self) -> Option<f64> {
        self.total
    }

    /// What it is in.
    pub fn unit(&self) -> Unit {
        self.unit
    }
}
