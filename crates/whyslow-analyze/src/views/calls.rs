//! Traced functions: exact counts, times, and their slowest calls.

use std::collections::BTreeMap;

use serde::Serialize;
use whyslow_profile::{Call, Calls, FrameId, MarkKind, Nanos, ThreadId, Tracing, Unit};

use super::hotspots::hottest_lines;
use crate::doing::Doing;
use crate::{Analysis, Place, Reason, bare_name, ranks, units};

const SLOWEST: usize = 5;
/// Only the functions with the most time have their slowest calls looked into.
const EXPLAINED_ROWS: usize = 200;
/// The subtraction is good to about a tenth, so where probes take this many times the rest, what is left is much error.
const FULL_OF_PROBES: u64 = 4;

/// A slow call, and what its thread was doing. The three states add up to its time with the probes inside it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SlowCall {
    /// The thread.
    pub tid: u32,
    /// When it began.
    pub start_ns: u64,
    /// When it returned.
    pub end_ns: u64,
    /// How long it took, without the probes.
    pub duration_ns: u64,
    /// The time on a CPU.
    pub running_ns: u64,
    /// The time waiting for one.
    pub runnable_ns: u64,
    /// The time asleep.
    pub blocked_ns: u64,
    /// Why, if that was longer than it ran.
    pub reason: Option<Reason>,
    /// The function that most of its samples and waits were in, if it had any.
    pub mostly_in: Option<String>,
}

/// A function. Times are of the calls that returned, with the probes' cost taken out.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "CallsRow"))]
pub struct Row {
    /// The function, at its costliest line if it was sampled.
    #[serde(flatten)]
    pub place: Place,
    /// How often it was called. Unknown if it was skipped.
    pub calls: Option<u64>,
    /// How many of those have no time, mostly because they did not return.
    pub untimed_calls: Option<u64>,
    /// Their time. Recursion counts once.
    pub total_ns: Option<u64>,
    /// That, less the traced calls inside them.
    pub self_ns: Option<u64>,
    /// The same two, in `unit`.
    pub total: Option<u64>,
    /// See `total`.
    #[serde(rename = "self")]
    pub own: Option<u64>,
    /// Always time.
    #[cfg_attr(test, ts(type = "string"))]
    pub unit: Unit,
    /// The median, to within 6%.
    pub p50_ns: Option<u64>,
    /// What 99 of 100 calls stay within, to within 6%.
    pub p99_ns: Option<u64>,
    /// The longest.
    pub max_ns: Option<u64>,
    /// Whether its usual call is too short, beside the probes, for its times to mean anything.
    pub too_short: bool,
    /// Calls by duration: each key is a power of two, and counts the nanoseconds above half of it.
    pub histogram: BTreeMap<u64, u64>,
    /// Its slowest calls. Of several that are about equally slow in one thread and window, there is only one.
    pub slowest: Vec<SlowCall>,
    /// Why it was not traced, if it was not.
    pub skipped: Option<String>,
}

impl<'a> Analysis<'a> {
    /// The kept calls. A window is kept if it begins in the kept time, and a function if its own name passes.
    fn calls(&self) -> impl Iterator<Item = &'a Calls> + '_ {
        let filter = &self.query.filter;
        self.profile.calls.iter().filter(move |calls| {
            let name = &self.names.name(self.names.of(calls.function)[0]).function;
            let is_named = filter.focus.as_ref().is_none_or(|it| it.is_match(name))
                && !filter.ignore.as_ref().is_some_and(|it| it.is_match(name));
            is_named && filter.times().contains(&calls.time) && self.kept_threads[calls.thread]
        })
    }

    fn slow_call(&self, thread: ThreadId, call: Call, explains: bool) -> SlowCall {
        let (times, mut doing) = (call.start..call.start.saturating_add(call.elapsed), Doing::default());
        doing.add(self, thread, times.clone());
        SlowCall {
            tid: self.profile.threads[thread].tid,
            start_ns: times.start,
            end_ns: times.end,
            duration_ns: call.duration,
            running_ns: doing.computing,
            runnable_ns: doing.queued,
            blocked_ns: doing.blocked(),
            reason: doing.reason(),
            mostly_in: explains.then(|| doing.site(self)).flatten().map(|site| self.place(site).function),
        }
    }
}

/// Whether it is a span or a frame that the program marked itself.
fn is_marked(place: &Place) -> bool {
    place.module.as_deref().is_some_and(|module| MarkKind::MODULES.contains(&module))
}

fn row(analysis: &Analysis<'_>, function: FrameId, all: &[&Calls], explains: bool) -> Row {
    let mut durations: Vec<(Nanos, u64)> = all.iter().flat_map(|calls| calls.sums.durations.iter().copied()).collect();
    durations.sort_unstable();
    let (timed, untimed) =
        (durations.iter().map(|it| it.1).sum::<u64>(), all.iter().map(|it| it.sums.untimed).sum::<u64>());
    let percentile = |percent| ranks::percentile(durations.iter().copied(), percent);
    let mut histogram = BTreeMap::new();
    durations.iter().for_each(|&(mean, count)| {
        *histogram.entry(mean.checked_next_power_of_two().unwrap_or(1 << 63)).or_default() += count
    });
    let mut slowest: Vec<(ThreadId, Call)> =
        all.iter().flat_map(|it| it.sums.slowest.iter().map(|&call| (it.thread, call))).collect();
    slowest.sort_unstable_by_key(|it| std::cmp::Reverse(it.1.duration));
    let sum = |part: fn(&Calls) -> Nanos| (timed > 0).then(|| all.iter().map(|&calls| part(calls)).sum());
    let place = analysis.place(analysis.names.of(function)[0]);
    let (total, own, probe_cost) = (
        sum(|it| it.sums.total),
        sum(|it| it.sums.own),
        analysis.profile.tracing.as_ref().and_then(|it| it.probe_cost).filter(|_| !is_marked(&place)),
    );
    let crowded = slowest.iter().filter(|(_, call)| call.elapsed / (FULL_OF_PROBES + 1) > call.duration).count();
    let is_full_of_probes = 2 * crowded > slowest.len();
    Row {
        place,
        calls: Some(timed + untimed),
        untimed_calls: Some(untimed),
        total_ns: total,
        self_ns: own,
        total,
        own,
        unit: Unit::Nanoseconds,
        p50_ns: percentile(50),
        p99_ns: percentile(99),
        max_ns: slowest.first().map(|it| it.1.duration),
        too_short: percentile(50).zip(probe_cost).is_some_and(|(median, cost)| (median as f64) < cost)
            || is_full_of_probes,
        histogram,
        slowest: slowest
            .into_iter()
            .take(SLOWEST)
            .map(|(thread, call)| analysis.slow_call(thread, call, explains))
            .collect(),
        skipped: None,
    }
}

/// The functions that were called, by total time, and then those that were skipped.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    if analysis.profile.tracing.is_none() && analysis.profile.calls.is_empty() {
        return Vec::new();
    }
    let mut functions: BTreeMap<FrameId, Vec<&Calls>> = BTreeMap::new();
    analysis.calls().for_each(|calls| functions.entry(calls.function).or_default().push(calls));
    let mut functions: Vec<_> = functions.into_iter().collect();
    functions.sort_by_cached_key(|(_, all)| std::cmp::Reverse(all.iter().map(|calls| calls.sums.total).sum::<Nanos>()));

    let sampled = hottest_lines(analysis);
    let sampled = sampled.values().flatten().map(|&site| analysis.place(site));
    let sampled: BTreeMap<_, Place> =
        sampled.map(|place| ((place.function.clone(), place.module.clone()), place)).collect();
    let called = functions.iter().enumerate().map(|(rank, (function, all))| {
        let row = row(analysis, *function, all, rank < EXPLAINED_ROWS);
        let place = sampled.get(&(row.place.function.clone(), row.place.module.clone())).cloned();
        Row { place: place.unwrap_or(row.place), ..row }
    });
    let skipped = analysis.profile.tracing.iter().flat_map(|it| &it.skipped).map(|[function, module, reason]| Row {
        place: Place { function: function.clone(), module: Some(module.clone()), ..Place::default() },
        unit: Unit::Nanoseconds,
        skipped: Some(reason.clone()),
        ..Row::default()
    });
    called.chain(skipped).collect()
}

fn some_of<'a>(rows: impl Iterator<Item = &'a Row> + Clone, describe: impl Fn(&Row) -> String) -> Option<String> {
    const NAMED: usize = 3;
    let (named, all) = (Vec::from_iter(rows.clone().take(NAMED).map(describe)).join("; "), rows.count());
    (all > 0)
        .then(|| if all > NAMED { format!("{named}; and {} more", units::count((all - NAMED) as u64)) } else { named })
}

/// How far tracing changed the program, and what these rows leave out.
pub fn warnings(analysis: &Analysis<'_>, rows: &[Row]) -> Vec<String> {
    let (untraced, profile) = (Tracing::default(), analysis.profile);
    let Some(tracing) = profile.tracing.as_ref().or((!profile.calls.is_empty()).then_some(&untraced)) else {
        return vec!["This recording has no traced calls: record with --trace FUNCTION.".into()];
    };
    let probed = || rows.iter().filter(|row| !is_marked(&row.place));
    let (calls, name) = (probed().filter_map(|row| row.calls).sum::<u64>(), |row: &Row| bare_name(&row.place.function));
    let distortion = tracing.probe_cost.filter(|_| calls > 0).map(|cost| {
        let (added, cpu) = (cost * calls as f64, analysis.summary().cpu_ns.unwrap_or(0) as f64);
        let share = (cpu > 0.0).then(|| format!(", or {} of the CPU time", units::percent((added / cpu).min(1.0))));
        format!(
            "The probes cost about {cost:.0} ns a call: {} in all{}. That is subtracted from these times, but not what they do \
             to caches and to other threads.",
            units::time(added as u64),
            share.unwrap_or_default()
        )
    });
    let short = some_of(rows.iter().filter(|row| row.too_short), name).map(|names| {
        format!(
            "Shorter than the probes in and around them, so the count is exact but the times mean little (~): {names}."
        )
    });
    let untimed = some_of(rows.iter().filter(|row| row.untimed_calls > Some(0)), |row| {
        format!("{} of {}", units::count(row.untimed_calls.unwrap_or(0)), name(row))
    })
    .map(|counts| {
        format!(
            "Counted but not timed, mostly because an exception, a longjmp, a switch of stacks or the end came before the return: {counts}."
        )
    });
    let skipped = some_of(rows.iter().filter(|row| row.skipped.is_some()), |row| {
        format!("{}, since {}", name(row), row.skipped.as_deref().unwrap_or(""))
    })
    .map(|names| format!("Not traced: {names}."));

    let (names, frames) = (&analysis.names, analysis.profile.frames.iter());
    let inlined: rustc_hash::FxHashSet<&str> =
        frames.flat_map(|(id, _)| &names.of(id)[1..]).map(|&site| &*names.name(site).function).collect();
    let inlined = some_of(probed().filter(|row| row.calls.is_some() && inlined.contains(&*row.place.function)), name)
        .map(|names| format!("Also inlined in places, where there is no call to count: {names}."));
    let idle = (calls == 0 && tracing.patched > 0)
        .then(|| format!("{} traced, but not called in this time.", units::counted(tracing.patched, "function")));
    [distortion, idle, short, untimed, inlined, skipped].into_iter().flatten().collect()
}
