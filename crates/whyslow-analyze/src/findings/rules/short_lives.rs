//! A thread or a process is started for each small job, and starting and ending it is most of the job.

use std::sync::LazyLock;

use regex::Regex;
use rustc_hash::FxHashSet;
use whyslow_profile::{Nanos, SiteId, StackId, ThreadId};

use crate::findings::case::{Case, Claim};
use crate::findings::{Finding, Kind};
use crate::{Certainty, Reason, units};

const LEAST_SHARE: f64 = 0.25;
const LEAST_LIVES: usize = 100;
/// With less CPU time than this, a life is mostly its start and end: that of a thread or a fork, and of a new program.
const BRIEF: [Nanos; 2] = [150_000, 2_000_000];
/// About what it costs a thread to start another.
const START_NS: f64 = 25_000.0;

static STARTERS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^_*(GI_)?_*(libc_)?(pthread_create|v?fork|Fork|posix_spawn|spawni|system|popen)").expect("it is valid")
});

/// The line that starts them if it was sampled, or else the one that waits for them.
fn starter(case: &Case<'_, '_>, brief: &FxHashSet<ThreadId>) -> Option<SiteId> {
    let (analysis, names) = (case.analysis, &case.analysis.names);
    let starts = |&stack: &StackId| names.outward(stack).any(|site| STARTERS.is_match(&names.name(site).function));
    let lasting: FxHashSet<StackId> =
        analysis.samples().filter(|it| !brief.contains(&it.thread)).map(|it| it.stack).collect();
    let sampled = case.hottest_site(&Vec::from_iter(lasting.into_iter().filter(starts)));
    sampled.filter(|&site| analysis.ownership().is_own(site)).or_else(|| {
        let mut waits = analysis.sleeps().filter(|it| !brief.contains(&it.thread)).filter_map(|it| it.wait);
        let wait = waits.find(|&it| analysis.waiting().meanings[it].reason == Reason::Join)?;
        case.site(analysis.profile.waits[wait].stack)
    })
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let (analysis, profile, timeline) = (case.analysis, case.analysis.profile, &case.timeline);
    let spans = |thread| analysis.waiting().spans(thread, analysis.times()).map(|(span, _)| span);
    let is_program = |thread: ThreadId| {
        let process = &profile.processes[profile.threads[thread].process];
        profile.is_first(thread) && process.parent.is_some_and(|parent| profile.processes[parent].name != process.name)
    };
    let is_brief = |&thread: &ThreadId| {
        let running: Nanos = profile.spans[thread].iter().map(|span| span.running).sum();
        let has_lived = profile.threads[thread].end.is_some() && spans(thread).next().is_some();
        has_lived && (1..BRIEF[usize::from(is_program(thread))]).contains(&running)
    };
    let brief: FxHashSet<ThreadId> = analysis.program_threads().filter(is_brief).collect();
    if brief.len() < LEAST_LIVES {
        return Vec::new();
    }
    let (mut cpu, mut share) = (0, 0.0);
    for span in brief.iter().flat_map(|&thread| spans(thread)) {
        cpu += span.running;
        share += span.running as f64 * timeline.worth(timeline.bin(span.start));
    }
    let each = cpu / brief.len() as u64;
    let impact = share * (1.0 + START_NS / each.max(1) as f64);
    // Their time has no stacks, so it is outside any focus.
    if impact < LEAST_SHARE || analysis.kept_stacks.values().any(|is_kept| !is_kept) {
        return Vec::new();
    }
    let are_processes = 2 * brief.iter().filter(|&&thread| profile.is_first(thread)).count() > brief.len();
    let (what, advice) = if are_processes {
        ("processes", "give one process many items, or do the work in this one.")
    } else {
        ("threads", "keep a few threads, and hand them the jobs through a queue.")
    };
    let evidence = format!(
        "It starts {} {what} that use only {} of CPU each. Much of so short a life goes to its start and end.",
        units::count(brief.len() as u64),
        units::time(each)
    );
    let site = starter(case, &brief);
    let theirs: FxHashSet<StackId> =
        analysis.samples().filter(|it| brief.contains(&it.thread)).map(|it| it.stack).collect();
    case.claim(&Vec::from_iter(theirs), Claim::Explained);
    case.claim_kernel_time(site);
    vec![Finding::new(Kind::ShortLives, site, impact, Certainty::Inferred, evidence, advice)]
}
