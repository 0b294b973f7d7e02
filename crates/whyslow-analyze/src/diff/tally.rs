//! One recording's amounts in one view, and how far each can be trusted.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use whyslow_profile::{HeapMode, Unit};

use crate::views::{
    blocks, branches, callers, calls, deadlocks, footprint, gc, hotspots, lines, locks, memory, modules, own, stalls,
    threads, tree, uarch,
};
use crate::{Analysis, Place, Weight, findings};

/// The standard deviation between runs that is assumed where it cannot be measured, for work and for waiting.
pub(super) const WORK_SCATTER: f64 = 0.07;
const WAIT_SCATTER: f64 = 0.2;
/// The time that one sample stands for, in a recording that does not say.
const USUAL_PERIOD_NS: f64 = 1e6;
/// Narrower branches of a tree are left out.
const NARROWEST: f64 = 0.001;
/// The peaks of several processes count as one if they fall in the same one of so many stretches.
const STRETCHES: usize = 1000;
/// About the share of the run from which a problem is a finding.
const LEAST_IMPACT: f64 = 0.2;
/// One sample holds up to this many branches, and a loop repeats the same one.
const BRANCHES_IN_A_SAMPLE: f64 = 32.0;

/// What a row stands for. A line is known by its function and its text, so that it is still found when it has moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A function, known by its name.
    Function,
    /// A line.
    Line,
    /// A line of the user's own, with the library and kernel code that it calls.
    Own,
    /// An executable or a library, known by its name.
    Module,
    /// A function with its callees, on one path from the top.
    Tree,
    /// A function's self cost, on one path up through its callers.
    Callers,
    /// A kind of finding in one function.
    Finding,
    /// The threads of one name, in one state.
    Thread,
    /// All threads, running or queued.
    Cores,
    /// A line that waits for a lock.
    Lock,
    /// A line that stalls a loop.
    Stall,
    /// A line that is deadlocked.
    Deadlock,
    /// A traced function.
    Call,
    /// The peak of the heap, or of resident memory.
    Footprint,
    /// The pauses of one generation.
    Pause,
    /// A function's cycles.
    Cycles,
    /// A line's loads from one level of the memory.
    Memory,
    /// A line that touches contended cache lines. Their addresses differ from run to run.
    CacheLine,
    /// A line's branches to one function.
    Branch,
    /// The blocks that start on a line.
    Block,
}

impl Level {
    /// What the amounts are of.
    pub fn subject(self, weight: Weight) -> &'static str {
        match (self, weight) {
            (Self::Finding, _) => "the most that a fix could save",
            (Self::Thread | Self::Cores, _) => "threads' time",
            (Self::Lock, _) => "time waiting for locks",
            (Self::Stall, _) => "time stalled",
            (Self::Deadlock, _) => "time deadlocked",
            (Self::Call, _) => "time in traced calls",
            (Self::Footprint, _) => "peak memory",
            (Self::Pause, _) => "pauses for garbage collection",
            (Self::Cycles | Self::Block, _) => "cycles",
            (Self::Memory, _) => "cycles of sampled loads",
            (Self::CacheLine, _) => "sampled contended accesses",
            (Self::Branch, _) => "sampled mispredicts",
            (_, Weight::Wait) => "time blocked",
            (_, Weight::Bytes) => "bytes allocated",
            (Self::Own | Self::Tree, Weight::Cpu) => "CPU time",
            (Self::Own | Self::Tree, Weight::Wall) => "wall time",
            (_, Weight::Cpu) => "self CPU time",
            (_, Weight::Wall) => "self wall time",
        }
    }

    /// What must hold for the comparison to mean anything, where the recordings cannot show it.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Finding => Some("A problem that is too small to be a finding counts as 0."),
            Self::Stall => Some("A delay that is too short to be a stall counts as 0."),
            Self::Call => Some("A function that one side did not trace counts as never called there."),
            Self::Memory | Self::CacheLine | Self::Branch | Self::Block => {
                Some("These are counts of what was sampled: both sides need the same event and period.")
            }
            _ => None,
        }
    }

    pub(super) fn is_by_line(self) -> bool {
        use Level::*;
        matches!(self, Line | Own | Lock | Stall | Deadlock | Memory | CacheLine | Branch | Block)
    }
}

/// Why a recording cannot be compared in a view.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the recording has no {0}")]
pub struct Lack(&'static str);

#[derive(Default)]
pub(super) struct Entry {
    pub(super) place: Place,
    pub(super) source: Option<String>,
    /// What tells apart the rows of one place.
    pub(super) item: Option<String>,
    /// In a tree, a hash of the functions that lead here.
    pub(super) path: u64,
    pub(super) amount: f64,
    pub(super) count: Option<u64>,
}

impl Entry {
    fn new(place: Place, amount: u64) -> Self {
        Self { place, amount: amount as f64, ..Self::default() }
    }

    fn named(name: &str, amount: u64) -> Self {
        Self::new(Place { function: name.into(), ..Place::default() }, amount)
    }

    fn of(self, item: impl Into<String>) -> Self {
        Self { item: Some(item.into()), ..self }
    }

    fn times(self, count: u64) -> Self {
        Self { count: Some(count), ..self }
    }
}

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
}

fn branches_of(rows: Vec<tree::Row>) -> Vec<Entry> {
    let mut above: Vec<(u64, String)> = Vec::new();
    let entry = |row: tree::Row| {
        above.truncate(row.depth);
        let (path, item) = above.last().cloned().unzip();
        above.push((FxBuildHasher.hash_one((path, &row.place.function)), row.place.function.clone()));
        Entry { item, path: path.unwrap_or(0), ..Entry::new(row.place, row.figures.total) }
    };
    rows.into_iter().map(entry).collect()
}

fn each<R>(rows: Vec<R>, entry: impl FnMut(R) -> Entry) -> Vec<Entry> {
    rows.into_iter().map(entry).collect()
}

fn entries(analysis: &Analysis<'_>, level: Level) -> Vec<Entry> {
    let states = |thread: threads::Row| {
        [("running", thread.running_ns), ("queued", thread.runnable_ns), ("blocked", thread.blocked_ns)]
    };
    match level {
        Level::Function => each(hotspots::rows(analysis), |it| Entry::new(it.place, it.figures.own)),
        Level::Line => each(lines::rows(analysis), |it| Entry::new(it.place, it.figures.own)),
        Level::Own => each(own::rows(analysis), |it| Entry::new(it.place, it.figures.own)),
        Level::Module => each(modules::rows(analysis), |it| {
            let function = it.module.clone().unwrap_or("[none]".into());
            Entry::new(Place { function, module: it.module, ..Place::default() }, it.figures.own)
        }),
        Level::Tree => branches_of(tree::rows(analysis, NARROWEST)),
        Level::Callers => branches_of(callers::rows(analysis, NARROWEST)),
        Level::Finding => {
            let (mut rows, times) = (findings::diagnose(analysis).rows, analysis.times());
            // A leak's impact is no time.
            rows.retain(|it| it.kind != findings::Kind::Leak);
            each(rows, |it| Entry::new(it.place, (it.impact * (times.end - times.start) as f64) as u64).of(it.title))
        }
        Level::Thread => Vec::from_iter(threads::rows(analysis).into_iter().flat_map(|it| {
            let name = it.name.clone();
            states(it).map(|(state, time)| Entry::named(&name, time).of(state))
        })),
        Level::Cores => {
            let busy = threads::rows(analysis).into_iter().flat_map(|it| states(it).into_iter().take(2));
            busy.map(|(state, time)| Entry::named("[all threads]", time).of(state)).collect()
        }
        Level::Lock => each(locks::rows(analysis), |it| Entry::new(it.place, it.wait_ns).times(it.count)),
        Level::Stall => {
            each(stalls::rows(analysis, stalls::DEFAULT_THRESHOLD), |it| Entry::new(it.place, it.duration_ns).times(1))
        }
        Level::Deadlock => each(deadlocks::rows(analysis), |it| Entry::new(it.place, it.wait_ns).times(1)),
        Level::Call => each(calls::rows(analysis), |it| {
            Entry::new(it.place, it.total_ns.unwrap_or(0)).times(it.calls.unwrap_or(0))
        }),
        Level::Footprint => {
            let rows = footprint::rows(analysis, STRETCHES);
            let peak = |of: fn(&footprint::Row) -> Option<u64>| rows.iter().filter_map(of).max().unwrap_or(0);
            vec![
                Entry::named("[live heap]", peak(|it| Some(it.live_bytes))),
                Entry::named("[resident]", peak(|it| it.rss_bytes)),
            ]
        }
        Level::Pause => each(gc::rows(analysis), |it| {
            Entry::named("[collector]", it.pause_ns).of(it.generation).times(it.count.into())
        }),
        Level::Cycles => each(uarch::rows(analysis), |it| {
            Entry::new(Place { function: it.function, module: it.module, ..Place::default() }, it.cycles.unwrap_or(0))
        }),
        Level::Memory => each(memory::rows(analysis), |it| {
            Entry::new(it.place, it.accesses.total_cycles).of(it.level).times(it.accesses.samples)
        }),
        Level::CacheLine => each(memory::lines(analysis), |it| Entry::new(it.place, it.accesses.contended)),
        Level::Branch => each(branches::rows(analysis), |it| {
            Entry::new(it.place, it.mispredicted.unwrap_or(0)).of(it.to_function).times(it.count)
        }),
        Level::Block => each(blocks::rows(analysis), |it| {
            Entry::new(it.place, it.cycles.unwrap_or(0) + it.shared_cycles.unwrap_or(0)).times(it.count)
        }),
    }
}

/// Without this check, what was not recorded would look like a cost that has gone.
fn lack(analysis: &Analysis<'_>, level: Level) -> Option<&'static str> {
    let profile = analysis.profile;
    match level {
        _ if analysis.weight() == Weight::Bytes && profile.meta.heap.is_none() => {
            Some("allocations: record it with --heap")
        }
        Level::Thread | Level::Cores | Level::Lock | Level::Stall | Level::Deadlock
            if profile.spans.values().all(Vec::is_empty) =>
        {
            Some("states of threads: record it with whyslow")
        }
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

impl Tally {
    /// Sums what `analysis` keeps.
    pub fn new(analysis: &Analysis<'_>, level: Level) -> Result<Self, Lack> {
        use Level::*;
        if let Some(what) = lack(analysis, level) {
            return Err(Lack(what));
        }
        let (mut entries, profile, times) = (entries(analysis, level), analysis.profile, analysis.times());
        entries.retain(|it| it.amount > 0.0 || it.count > Some(0));
        for Entry { place, source, .. } in entries.iter_mut().filter(|_| level.is_by_line()) {
            let text = place.file.as_deref().zip(place.line).and_then(|(file, line)| profile.source_line(file, line));
            *source = text.map(|text| text.trim().into());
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
        let waits = matches!(analysis.weight(), Weight::Wait | Weight::Wall) || matches!(level, Call | Pause);
        let threshold = match level {
            Tree | Callers => NARROWEST * weight,
            Finding => LEAST_IMPACT * (times.end - times.start) as f64,
            Stall => stalls::DEFAULT_THRESHOLD as f64,
            _ => 0.0,
        };
        let total = match level {
            Function | Line | Own | Module | Tree | Callers => Some(weight),
            Finding | Thread | Cores | Call | Footprint => None,
            _ => Some(sum),
        };
        let scatter = if waits { WAIT_SCATTER } else { WORK_SCATTER };
        Ok(Self { level, entries, total, unit, grain, scatter, threshold })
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
