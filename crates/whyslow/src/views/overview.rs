//! What `run` prints, and the lines around every other view.

use whyslow_analyze::findings::{self, Kind};
use whyslow_analyze::views::{calls, cores, deadlocks, gc, heap, hotspots, locks, own, threads, waits};
use whyslow_analyze::{Analysis, Code, Reason, Summary, Weight};
use whyslow_profile::{Scope, Source};

use super::{Settings, flat};
use crate::text::{Page, units};

const FINDINGS: usize = 5;
const FUNCTIONS: usize = 10;
const LINES: usize = 6;
const WAITS: usize = 4;
/// Rows below this share are noise in an overview.
const LEAST_SHARE: f64 = 0.005;

const WORTH_A_TABLE: f64 = 0.1;

fn what_ran(summary: &Summary) -> String {
    let first = summary.command.first().map(String::as_str);
    let program = first.and_then(|word| word.rsplit('/').next()).unwrap_or("The program");
    let wall = units::time(summary.wall_ns);
    match (summary.scope, first) {
        (Scope::System, Some(cgroup)) => format!("In {wall}, the cgroup {cgroup}"),
        (Scope::System, None) => format!("In {wall}, the system"),
        (Scope::Launch, _) if summary.is_whole_run => format!("{program} ran for {wall} and"),
        _ => format!("In {wall}, {program}"),
    }
}

fn other_events(summary: &Summary) -> String {
    let others =
        Vec::from_iter(summary.events.iter().filter(|&name| Some(name) != summary.event.as_ref()).map(String::as_str));
    if others.is_empty() { String::new() } else { format!(" --event picks another: {}.", others.join(", ")) }
}

/// Another tool's profile may not be of time, nor of a whole run.
fn imported(format: &str, summary: &Summary, page: &mut Page) {
    let total =
        Some(super::amount(summary.total, summary.unit)).filter(|it| !it.is_empty()).unwrap_or("nothing".into());
    let measure =
        summary.event.clone().filter(|_| summary.weight == Weight::Cpu).unwrap_or_else(|| super::word(summary.weight));
    page.heading(&format!("From {format}: {total} of {measure}."));
    let mut facts = vec![units::counted(summary.samples, "sample")];
    facts.extend((summary.threads > 1).then(|| units::counted(summary.threads as u64, "thread")));
    page.aside(&format!("{}.{}", facts.join(", "), other_events(summary)));
}

pub fn headline(summary: &Summary, page: &mut Page) {
    if let Some(format) = &summary.imported {
        return imported(format, summary, page);
    }
    let cpu = summary.cpu_ns.unwrap_or(0);
    let busy = cpu as f64 / summary.wall_ns.max(1) as f64;
    let cores =
        summary.usable_cores.map_or_else(String::new, |cores| format!(" of {}", (cores * 100.0).round() / 100.0));
    page.heading(&match summary.samples {
        0 if cpu == 0 => format!("{} used too little CPU to be sampled.", what_ran(summary)),
        _ => format!("{} used {} of CPU: {busy:.2}{cores} cores busy.", what_ran(summary), units::time(cpu)),
    });

    let source = match summary.source {
        _ if summary.event.as_ref() != summary.events.first() => {
            format!(" of {}", summary.event.as_deref().unwrap_or_default())
        }
        Source::PerfEvents => " by perf events (timer)".into(),
        Source::Ptrace => " by ptrace".into(),
        Source::Unknown => String::new(),
    };
    let rate = summary.rate_hz.map_or_else(String::new, |rate| format!(" at {rate:.0} Hz"));
    let mut facts = vec![format!("{}{source}{rate}", units::counted(summary.samples, "sample"))];
    facts.extend((summary.processes > 1).then(|| units::counted(summary.processes as u64, "process")));
    facts.extend((summary.threads > summary.processes).then(|| units::counted(summary.threads as u64, "thread")));
    let complete = summary.complete_stack_share.map(|share| (share * 1000.0).floor() / 10.0);
    facts.extend(complete.map(|percent| format!("{percent}% of stacks complete")));
    facts.extend(summary.exit_status.filter(|&status| status != 0).map(|status| format!("exit status {status}")));
    page.aside(&format!("{}.{}", facts.join(", "), other_events(summary)));
}

pub fn footer(warnings: &[String], page: &mut Page) {
    if !warnings.is_empty() {
        page.blank();
        page.warnings(warnings);
    }
}

pub(super) fn section<R>(page: &mut Page, heading: Option<&str>, rows: &[R], show: fn(&[R], &mut Page)) {
    if !rows.is_empty() {
        page.blank();
        heading.inspect(|heading| page.heading(heading));
        show(rows, page);
    }
}

/// The account of the time that was not spent running, unless one thread simply ran throughout.
fn wall_time(analysis: &Analysis<'_>, summary: &Summary, settings: &Settings, found: &[Kind], page: &mut Page) {
    /// A wait is worth a line from one part in this many of the run.
    const NOTABLE: u64 = 20;
    let (mut threads, notable) = (threads::rows(analysis), summary.wall_ns / NOTABLE);
    threads.retain(|row| row.runtime.is_none() || row.running_ns > notable);
    let has_states = threads.iter().any(|row| row.running_ns > 0);
    if threads.iter().map(|row| row.wall_ns - row.running_ns).sum::<u64>() <= notable.max(1_000_000) {
        return;
    }
    if has_states {
        page.blank();
        page.heading("Wall time");
        super::threads::account(&threads, &cores::rows(analysis, page.width().saturating_sub(26).min(50)), page);
    }

    fn first<R>(rows: Vec<R>, count: usize, keep: impl Fn(&R) -> bool) -> Vec<R> {
        rows.into_iter().filter(keep).take(count).collect()
    }
    let count = settings.limit.unwrap_or(WAITS);
    // A thread that waits for another to end costs nothing itself.
    let waits = first(waits::rows(analysis), count, |row| row.wait_ns > notable && row.reason != Reason::Join);
    section(page, Some("Longest waits"), &waits, super::waits::waits);
    if !found.contains(&Kind::LockContention) && !found.contains(&Kind::Deadlock) {
        let locks = first(locks::rows(analysis), count, |row| row.wait_ns > notable);
        section(page, Some("Contended locks"), &locks, super::waits::locks);
    }
    if !found.contains(&Kind::Stall) {
        section(
            page,
            Some("Stalls of a loop"),
            &first(settings.stalls(analysis), count, |_| true),
            super::waits::stalls,
        );
    }
}

pub fn overview(analysis: &Analysis<'_>, settings: &Settings, page: &mut Page) {
    let limit = settings.limit;
    let summary = analysis.summary();
    headline(&summary, page);
    let mut found = Vec::new();
    if summary.weight == Weight::Cpu {
        let diagnosis = findings::diagnose(analysis);
        page.blank();
        super::findings::diagnosis(&diagnosis, limit.unwrap_or(FINDINGS), page);
        found.extend(diagnosis.rows.iter().map(|row| row.kind));
    }
    section(page, None, &deadlocks::rows(analysis), super::waits::deadlocks);

    let mut functions = hotspots::rows(analysis);
    functions.retain(|row| row.figures.self_share >= LEAST_SHARE);
    functions.truncate(limit.unwrap_or(FUNCTIONS));
    let mut lines = own::rows(analysis);
    // An address in a stripped program helps nobody here.
    let is_readable = |row: &own::Row| row.code == Code::Own && !row.place.function.contains("+0x");
    lines.retain(|row| row.figures.self_share >= 2.0 * LEAST_SHARE && is_readable(row));
    lines.truncate(limit.unwrap_or(LINES));

    let heading = match summary.weight {
        Weight::Cpu => "Hottest functions",
        Weight::Wait => "Functions by time blocked",
        Weight::Wall => "Functions by wall time",
        Weight::Bytes => "Functions by bytes allocated",
    };
    section(page, Some(heading), &functions, flat::hotspots);
    // Without lines or calls into libraries, this would only repeat the table above.
    let adds_something = |row: &&own::Row| row.place.line.is_some() || row.mostly_in.is_some();
    if lines.iter().filter(adds_something).map(|row| row.figures.self_share).sum::<f64>() >= WORTH_A_TABLE {
        section(page, Some("Your code, with the library and kernel time that it causes"), &lines, flat::own);
    }
    let traced = calls::rows(analysis);
    let about_calls = if analysis.profile.tracing.is_some() || !traced.is_empty() {
        calls::warnings(analysis, &traced)
    } else {
        Vec::new()
    };
    let called = traced.iter().take(limit.unwrap_or(FUNCTIONS)).take_while(|row| row.skipped.is_none()).count();
    section(page, Some("Traced calls"), &traced[..called], super::calls::calls);
    let allocations = heap::rows(analysis);
    if !allocations.is_empty() {
        page.blank();
        page.heading("Heap");
        super::heap::overview(&allocations, limit.unwrap_or(LINES), page);
    }
    if summary.gc_share >= Some(2.0 * LEAST_SHARE) {
        page.blank();
        page.heading("Garbage collection");
        super::gc::account(&gc::rows(analysis), &summary, page);
    }
    wall_time(analysis, &summary, settings, &found, page);
    footer(&[about_calls, analysis.warnings(&summary)].concat(), page);
}
