//! The few things that make a program slow, each with a place, evidence and a next step.
//!
//! Rules run in order, from the most specific. Each claims the samples that it explains, so that one cause gives one
//! finding. `docs/findings.md` says when each can be wrong.

mod case;
mod culprits;
mod garbage;
mod idle;
mod language;
mod openmp;
mod phases;
mod rules;
mod teams;
mod timeline;
mod usage;
mod work;

use case::Case;
use serde::Serialize;
use whyslow_profile::{Nanos, SiteId, Source};

use crate::{Analysis, Certainty, Place, units};

/// With fewer samples, the absence of a finding means little.
const ENOUGH_SAMPLES: u64 = 100;
/// One kind seldom has more causes than this that are worth reading about.
const MOST_OF_A_KIND: usize = 3;

/// A kind of problem.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs, reason = "`title` says it")]
pub enum Kind {
    #[default]
    Hotspot,
    DistributedCost,
    MemoryLatency,
    MemoryBandwidth,
    BranchMispredict,
    DependencyChain,
    IndirectDispatch,
    FalseSharing,
    LockContention,
    SpinWait,
    Deadlock,
    SerialSection,
    LoadImbalance,
    Oversubscription,
    IoWait,
    SleepPolling,
    SyscallStorm,
    PageFaults,
    AllocationChurn,
    Paging,
    Leak,
    Stall,
    GcPause,
    FrontendBound,
    ShortLives,
}

impl Kind {
    /// What people call it, and the view that has its evidence.
    fn title_and_view(self) -> (&'static str, &'static str) {
        match self {
            Self::Hotspot => ("Plain computation", "annotate"),
            Self::DistributedCost => ("A cost spread thin", "callers"),
            Self::MemoryLatency => ("Waiting on memory", "annotate"),
            Self::MemoryBandwidth => ("Limited by memory bandwidth", "annotate"),
            Self::BranchMispredict => ("Mispredicted branches", "annotate"),
            Self::DependencyChain => ("A chain of dependent steps", "annotate"),
            Self::IndirectDispatch => ("Unpredictable indirect calls", "annotate"),
            Self::FalseSharing => ("False sharing", "annotate"),
            Self::LockContention => ("Lock contention", "locks"),
            Self::SpinWait => ("Spinning while waiting", "tree"),
            Self::Deadlock => ("Deadlock", "deadlocks"),
            Self::SerialSection => ("A serial section", "cores"),
            Self::LoadImbalance => ("Unevenly shared work", "threads"),
            Self::Oversubscription => ("More threads than cores", "threads"),
            Self::IoWait => ("Waiting for I/O", "waits"),
            Self::SleepPolling => ("Sleeping between checks", "waits"),
            Self::SyscallStorm => ("Many small system calls", "tree"),
            Self::PageFaults => ("Page faults", "tree"),
            Self::AllocationChurn => ("Allocation churn", "tree"),
            Self::Paging => ("Waiting for pages from disk", "waits"),
            Self::Leak => ("Memory that is never freed", "heap"),
            Self::GcPause => ("Pauses for garbage collection", "gc"),
            Self::FrontendBound => ("Waiting for instructions", "uarch"),
            Self::ShortLives => ("Short-lived threads or processes", "threads"),
            Self::Stall => ("A loop that freezes", "stalls"),
        }
    }
}

/// What a rule reports.
struct Finding {
    kind: Kind,
    site: Option<SiteId>,
    impact: f64,
    basis: Certainty,
    evidence: String,
    advice: String,
    /// The function to look at in the kind's view, where that is not the site's.
    subject: Option<String>,
    /// When it was worst, if it comes and goes.
    times: Option<std::ops::Range<Nanos>>,
    /// The thread that it was in then.
    tid: Option<u32>,
}

impl Finding {
    fn new(kind: Kind, site: Option<SiteId>, impact: f64, basis: Certainty, evidence: String, advice: &str) -> Self {
        Self { kind, site, impact, basis, evidence, advice: advice.into(), subject: None, times: None, tid: None }
    }
}

/// A finding.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Finding"))]
pub struct Row {
    /// Its kind.
    pub kind: Kind,
    /// The kind in words.
    pub title: &'static str,
    /// The innermost of the user's functions that nearly all of its cost passes through.
    #[serde(flatten)]
    pub place: Place,
    /// The line's text.
    pub source: Option<String>,
    /// The most of the run's wall time that a fix could save. For a leak, its share of the heap.
    pub impact: f64,
    /// Whether the cause was seen, or follows from what was.
    pub basis: Certainty,
    /// The figures behind it.
    pub evidence: String,
    /// What to try.
    pub advice: String,
    /// The view that shows more: one of `report`'s, or `annotate`.
    pub view: &'static str,
    /// The function to look at there.
    pub subject: String,
    /// The start of its worst stretch, if it comes and goes.
    pub from_ns: Option<Nanos>,
    /// The end of that.
    pub to_ns: Option<Nanos>,
    /// The thread that it was in then.
    pub tid: Option<u32>,
}

/// The findings, and what to say beside them.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Diagnosis {
    /// The findings, by impact.
    pub rows: Vec<Row>,
    /// If there are none, what that means.
    pub verdict: Option<String>,
    /// Questions that another recording would settle, each with its command.
    pub hints: Vec<String>,
}

fn row(analysis: &Analysis<'_>, finding: Finding) -> Row {
    let unknown = || Place { function: "[unknown]".into(), ..Place::default() };
    let (place, (title, view)) =
        (finding.site.map_or_else(unknown, |site| analysis.place(site)), finding.kind.title_and_view());
    Row {
        kind: finding.kind,
        title,
        source: finding.site.and_then(|site| analysis.source(site)),
        impact: finding.impact.clamp(0.0, 1.0),
        basis: finding.basis,
        evidence: finding.evidence,
        advice: finding.advice,
        view,
        subject: finding.subject.unwrap_or_else(|| place.function.clone()),
        from_ns: finding.times.as_ref().map(|times| times.start),
        to_ns: finding.times.map(|times| times.end),
        tid: finding.tid,
        place,
    }
}

fn verdict(case: &Case<'_, '_>) -> String {
    let (analysis, samples, mut idle) = (case.analysis, case.analysis.total.samples, case.timeline.idle_share());
    // By ptrace, the CPU time of short processes is counted, though they are never seen running.
    if analysis.profile.meta.source == Source::Ptrace {
        let cpu: Nanos = analysis.samples().map(|sample| sample.weight).sum();
        idle = idle.min(1.0 - cpu as f64 / case.timeline.length as f64);
    }
    let is_idle = idle >= 0.5 && case.timeline.length >= 100_000_000;
    if is_idle {
        format!("Nothing stands out. For {} of the time no thread had anything to do.", units::whole_percent(idle))
    } else if samples < ENOUGH_SAMPLES {
        format!("Too few samples to tell ({samples}). Record a longer run, or raise --rate.")
    } else {
        "Nothing stands out.".into()
    }
}

/// Runs every rule.
pub fn diagnose(analysis: &Analysis<'_>) -> Diagnosis {
    // Findings are about time. A share of some other event, such as faults, is no share of the run.
    if analysis.event.0 != 0 && analysis.profile.meta.imported.is_none() {
        let query = crate::Query { event: None, ..analysis.query.clone() };
        if let Ok(timed) = Analysis::new(analysis.profile, &query) {
            return diagnose(&timed);
        }
    }
    let mut case = Case::new(analysis);
    let mut findings = Vec::new();
    for rule in rules::ALL {
        let mut found = rule(&mut case);
        found.sort_by(|a, b| b.impact.total_cmp(&a.impact));
        case.found.extend(found.iter().map(|finding| (finding.kind, finding.impact)));
        findings.extend(found.into_iter().take(MOST_OF_A_KIND));
    }
    findings.sort_by(|a, b| b.impact.total_cmp(&a.impact));
    Diagnosis {
        verdict: findings.is_empty().then(|| verdict(&case)),
        hints: Vec::from_iter(rules::growth_hint(&case)),
        rows: findings.into_iter().map(|finding| row(analysis, finding)).collect(),
    }
}
