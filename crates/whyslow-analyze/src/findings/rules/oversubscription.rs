//! Far more threads want to run than there are cores, and switching between them costs.
//!
//! Threads that merely take turns lose little, as in a parallel build, so the kernel's part of the time decides.

use std::collections::BTreeMap;

use whyslow_profile::{Nanos, SiteId};

use crate::findings::case::{Case, Claim};
use crate::findings::{Finding, Kind};
use crate::{Certainty, Reason, units};

/// The threads for each core from which the cores are crowded, and the share of the run that they must be.
const CROWDED: f64 = 4.0;
const LEAST_CROWDED: f64 = 0.3;
const LEAST_SHARE: f64 = 0.1;
/// What a switch costs, with the caches that it cools, where that was not measured: at least, and at most.
const SWITCH_NS: [f64; 2] = [2000.0, 30_000.0];

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let (analysis, timeline) = (case.analysis, &case.timeline);
    let is_crowded = |bin: usize| timeline.demand[bin] >= CROWDED * timeline.cores.max(1.0);
    let crowded = timeline.mean(|bin| f64::from(u8::from(is_crowded(bin))));
    if crowded < LEAST_CROWDED {
        return Vec::new();
    }
    let spans = || analysis.program_threads().flat_map(|thread| analysis.waiting().spans(thread, analysis.times()));
    let switches: u64 = spans().map(|(span, _)| u64::from(span.voluntary) + u64::from(span.forced)).sum();
    let cpu: Nanos = spans().map(|(span, _)| span.running).sum();
    let kernel = case.group(case.stacks(Claim::Involved).filter(|&stack| case.is_in_kernel(stack)));
    let [least, most] = SWITCH_NS.map(|each| switches as f64 * each / cpu.max(1) as f64);
    let impact = kernel.share.clamp(least, most).min(crowded);
    if impact < LEAST_SHARE {
        return Vec::new();
    }

    let mut meetings: BTreeMap<Option<SiteId>, u64> = BTreeMap::new();
    let mut on_locks = 0;
    for sleep in analysis.sleeps() {
        on_locks += if analysis.waiting().lock(&sleep).is_some() { sleep.blocked } else { 0 };
        if let Some(wait) = sleep.wait.filter(|&wait| analysis.waiting().meanings[wait].reason != Reason::Join) {
            *meetings.entry(case.site(analysis.profile.waits[wait].stack)).or_default() += sleep.blocked;
        }
    }
    // Threads that a lock keeps waking are that lock's problem. A barrier has a lock too, but much other waiting.
    let (queued, otherwise) = (spans().map(|(span, _)| span.runnable).sum(), meetings.values().sum::<u64>() - on_locks);
    if on_locks > queued / 2 && on_locks > 4 * otherwise {
        return Vec::new();
    }
    let all: Vec<_> = case.stacks(Claim::Involved).collect();
    let meeting = meetings.into_iter().max_by_key(|it| it.1).filter(|it| it.1 >= timeline.length).and_then(|it| it.0);
    let site = meeting.or_else(|| case.common_site(&all));
    let evidence = format!(
        "On average {:.0} threads wanted to run on {} cores, and queued for {} in all. They were switched {} times.",
        timeline.mean(|bin| if is_crowded(bin) { timeline.demand[bin] } else { 0.0 }) / crowded,
        timeline.cores,
        units::time(queued),
        units::count(switches),
    );
    let advice = case.language(site).advise(
        "run about one thread or process for each core, with more work each",
        [
            "sched_getaffinity gives the number",
            "std::thread::hardware_concurrency gives the number",
            "thread::available_parallelism gives the number",
        ],
    );
    case.claim(&all, Claim::Involved);
    case.claim(&kernel.stacks, Claim::Explained);
    vec![Finding::new(Kind::Oversubscription, site, impact, Certainty::Measured, evidence, &advice)]
}
