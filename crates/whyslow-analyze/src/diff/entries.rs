//! Each view's rows, as amounts that can be matched between recordings.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Level;
use crate::views::{
    blocks, branches, callers, calls, deadlocks, footprint, gc, heap, hotspots, lines, locks, memory, modules, own,
    stalls, threads, tree, uarch,
};
use crate::{Analysis, Code, Place, findings};

/// Narrower branches of a tree are left out.
pub(super) const NARROWEST: f64 = 0.001;
/// The peaks of several processes count as one if they fall in the same one of so many stretches.
const STRETCHES: usize = 1000;
/// With fewer calls, the 99th percentile is a matter of a few.
const CALLS_FOR_A_TAIL: u64 = 1000;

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

/// Standard functions that only pass a call on would repeat their neighbours' change.
fn branches_of(rows: Vec<tree::Row>) -> Vec<Entry> {
    let mut above: Vec<(u64, Option<String>)> = Vec::new();
    let entry = |row: tree::Row| {
        above.truncate(row.depth);
        let (path, item) = above.last().cloned().unwrap_or_default();
        let is_shown = row.code != Code::Standard || row.figures.own > 0;
        let nearest = if is_shown { Some(row.place.function.clone()) } else { item.clone() };
        above.push((FxBuildHasher.hash_one((path, &row.place.function)), nearest));
        is_shown.then(|| Entry { item, path, ..Entry::new(row.place, row.figures.total) })
    };
    rows.into_iter().filter_map(entry).collect()
}

fn traced(row: calls::Row) -> impl Iterator<Item = Entry> {
    let tail = row.p99_ns.filter(|_| row.calls >= Some(CALLS_FOR_A_TAIL) && !row.too_short);
    let tail = tail.map(|time| Entry::new(row.place.clone(), time).of("p99"));
    [Entry::new(row.place, row.total_ns.unwrap_or(0)).of("total").times(row.calls.unwrap_or(0))].into_iter().chain(tail)
}

fn held_memory(analysis: &Analysis<'_>) -> Vec<Entry> {
    let (levels, times) = (footprint::rows(analysis, STRETCHES), analysis.times());
    let mut resident = FxHashMap::from_iter(analysis.threads().map(|it| (analysis.profile.threads[it].process, 0)));
    for usage in analysis.profile.usage.iter().filter(|it| times.contains(&it.time)) {
        resident.entry(usage.process).and_modify(|peak| *peak = usage.counts.resident.max(*peak));
    }
    let resident = resident.into_values().chain(levels.iter().filter_map(|it| it.rss_bytes)).max();
    // Without a reading, as when no collection ran, all that was allocated may be live.
    let sites = heap::rows(analysis);
    let live = levels.iter().map(|it| it.live_bytes).max().unwrap_or_else(|| sites.iter().map(|it| it.bytes).sum());
    let peaks = [("[live heap]", live), ("[resident]", resident.unwrap_or(0))];
    let leaks = sites.into_iter().map(|it| Entry::new(it.place, it.leaked_bytes.unwrap_or(0)).of("never freed"));
    peaks.map(|(name, bytes)| Entry::named(name, bytes).of("peak")).into_iter().chain(leaks).collect()
}

fn each<R>(rows: Vec<R>, entry: impl FnMut(R) -> Entry) -> Vec<Entry> {
    rows.into_iter().map(entry).collect()
}

pub(super) fn entries(analysis: &Analysis<'_>, level: Level) -> Vec<Entry> {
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
            // A runtime's own threads sleep for as long as the program runs.
            let (name, shown) = (it.name.clone(), if it.runtime.is_some() { 2 } else { 3 });
            states(it).map(|(state, time)| Entry::named(&name, time).of(state)).into_iter().take(shown)
        })),
        Level::Cores => {
            let busy = threads::rows(analysis).into_iter().flat_map(|it| states(it).into_iter().take(2));
            busy.map(|(state, time)| Entry::named("[all threads]", time).of(state)).collect()
        }
        Level::Lock => each(locks::rows(analysis), |it| Entry::new(it.place, it.wait_ns).times(it.count)),
        Level::Stall(shortest) => {
            each(stalls::rows(analysis, shortest), |it| Entry::new(it.place, it.duration_ns).times(1))
        }
        Level::Deadlock => each(deadlocks::rows(analysis), |it| Entry::new(it.place, it.wait_ns).times(1)),
        Level::Call => calls::rows(analysis).into_iter().flat_map(traced).collect(),
        Level::Footprint => held_memory(analysis),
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
