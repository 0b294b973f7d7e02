//! Gathers what the writers of other tools' formats need.

use whyslow_analyze::views::{calls, gc, threads};
use whyslow_analyze::{Analysis, Weight};
use whyslow_formats::{Entry, Export, Stretch};

use crate::views::word;

/// Threads' states, pauses, and the slowest traced calls.
pub fn timeline(analysis: &Analysis<'_>) -> Vec<Stretch> {
    let states = threads::states(analysis).into_iter().map(|(pid, tid, times, name)| Stretch {
        track: "state",
        pid,
        tid: Some(tid),
        times,
        name,
    });
    let pause = |row: gc::Row| {
        let times = row.start_ns..row.start_ns.saturating_add(row.pause_ns);
        Stretch { track: "GC", pid: row.pid, tid: None, times, name: row.generation }
    };
    let pids =
        std::collections::HashMap::<_, _>::from_iter(threads::rows(analysis).into_iter().map(|row| (row.tid, row.pid)));
    let slowest = |row: calls::Row| {
        let stretch = |call: &calls::SlowCall| {
            let (pid, name) = (pids.get(&call.tid).copied().unwrap_or(0), row.place.function.clone());
            Stretch { track: "slowest calls", pid, tid: Some(call.tid), times: call.start_ns..call.end_ns, name }
        };
        Vec::from_iter(row.slowest.iter().map(stretch))
    };
    states
        .chain(gc::rows(analysis).into_iter().map(pause))
        .chain(calls::rows(analysis).into_iter().flat_map(slowest))
        .collect()
}

pub fn gather<'a>(analysis: &'a Analysis<'_>) -> Export<'a> {
    let (summary, mut entries) = (analysis.summary(), Vec::new());
    analysis.each_weight(|thread, times, stack, cost| {
        entries.extend((cost.weight > 0).then_some(Entry {
            thread,
            time: times.start,
            stack,
            weight: cost.weight,
            samples: cost.samples,
        }));
    });
    let measure = summary.event.filter(|_| analysis.weight() == Weight::Cpu).unwrap_or_else(|| word(analysis.weight()));
    Export {
        profile: analysis.profile,
        names: &analysis.names,
        measure,
        unit: summary.unit,
        entries,
        stretches: Vec::new(),
    }
}
