//! Each thread's life: running, runnable and blocked.

use std::collections::BTreeMap;

use serde::Serialize;
use whyslow_profile::Duty;

use crate::{Analysis, Reason};

/// A thread. Its three times add up to `wall_ns`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "ThreadRow"))]
pub struct Row {
    /// Its process's number.
    pub pid: u32,
    /// Its number.
    pub tid: u32,
    /// Its name.
    pub name: String,
    /// If it is a managed runtime's own, what it is for: `gc`, `compiler` or `service`.
    pub runtime: Option<&'static str>,
    /// The time on a CPU.
    pub running_ns: u64,
    /// The time waiting for a CPU.
    pub runnable_ns: u64,
    /// The time asleep.
    pub blocked_ns: u64,
    /// How long it lived, within the recording and the filters.
    pub wall_ns: u64,
    /// How often it left its CPU.
    pub switches: u64,
    /// How often that was to sleep.
    pub voluntary_switches: u64,
    /// How often it was preempted.
    pub forced_switches: u64,
    /// The commonest reason for its blocked time.
    pub reason: Option<Reason>,
}

/// The threads, busiest first.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let (profile, waiting) = (analysis.profile, analysis.waiting());
    let row = |id| {
        let thread = &profile.threads[id];
        let mut row = Row {
            pid: profile.processes[thread.process].pid,
            tid: thread.tid,
            name: thread.name.clone(),
            runtime: analysis.duties[id].map(|duty| match duty {
                Duty::Collecting => "gc",
                Duty::Compiling => "compiler",
                Duty::Serving => "service",
            }),
            ..Row::default()
        };
        let mut reasons: BTreeMap<Reason, u64> = BTreeMap::new();
        for (span, wait) in waiting.spans(id, analysis.times()) {
            row.running_ns += span.running;
            row.runnable_ns += span.runnable;
            row.blocked_ns += span.blocked;
            row.voluntary_switches += u64::from(span.voluntary);
            row.forced_switches += u64::from(span.forced);
            wait.inspect(|&wait| *reasons.entry(waiting.meanings[wait].reason).or_default() += span.blocked);
        }
        Row {
            wall_ns: row.running_ns + row.runnable_ns + row.blocked_ns,
            switches: row.voluntary_switches + row.forced_switches,
            reason: reasons.into_iter().max_by_key(|&(_, time)| time).map(|(reason, _)| reason),
            ..row
        }
    };
    let mut rows: Vec<Row> = analysis.threads().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.running_ns));
    rows
}

/// Each stretch of each thread's life: its pid, its tid, when, and its state in words.
pub fn states(analysis: &Analysis<'_>) -> Vec<(u32, u32, std::ops::Range<u64>, String)> {
    let (profile, waiting, mut all) = (analysis.profile, analysis.waiting(), Vec::new());
    for id in analysis.threads() {
        let thread = &profile.threads[id];
        let mut add = |times: std::ops::Range<u64>, state: String| {
            all.extend((!times.is_empty()).then(|| (profile.processes[thread.process].pid, thread.tid, times, state)));
        };
        for (span, wait) in waiting.spans(id, analysis.times()) {
            if span.is_mixed() {
                add(span.start..span.end(), "switching rapidly".into());
            } else {
                let reason = wait.map_or(Reason::Other, |wait| waiting.meanings[wait].reason);
                add(span.running_times(), "running".into());
                add(span.blocked_times(), format!("blocked ({reason:?})").to_lowercase());
                add(span.runnable_times(), "queued".into());
            }
        }
    }
    all
}
