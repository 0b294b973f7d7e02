//! Threads do the same work, but some get much more of it, and the others' cores stand idle.

use crate::doing::Doing;
use crate::findings::case::{Case, Claim};
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

/// Equal shares of work can take a third longer on one core than on another, which on two cores looks like this much.
const LEAST_SHARE: f64 = 0.17;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let Some((width, late)) = case.phases().map(|phases| (phases.width, &phases.stragglers)) else { return Vec::new() };
    // A thread that other programs kept from its core finishes late too.
    let spans = late.threads.iter().flat_map(|&thread| case.analysis.waiting().spans(thread, case.analysis.times()));
    let timeline = &case.timeline;
    let displaced = spans
        .filter(|(span, _)| timeline.demand[timeline.bin(span.end())] <= timeline.cores + 0.5)
        .map(|it| it.0.runnable);
    let excused = displaced.sum::<u64>() as f64 / timeline.length as f64 / 2.0;
    let impact = late.saving * (1.0 - excused / late.share.max(f64::MIN_POSITIVE)).max(0.0);
    if impact < LEAST_SHARE {
        return Vec::new();
    }
    let site = Doing::of(late.stacks.clone()).site(case.analysis);
    let evidence = format!(
        "Up to {width} threads share this work, but for {} of the run most had finished and were waiting for the rest.",
        units::whole_percent(late.share)
    );
    let advice = case.language(site).advise(
        "hand the work out in small pieces, as threads come free",
        [
            "an atomic counter, or OpenMP's schedule(dynamic)",
            "a std::atomic counter, or OpenMP's schedule(dynamic)",
            "an AtomicUsize counter, or rayon",
        ],
    );
    let stacks: Vec<_> = late.stacks.keys().copied().collect();
    case.claim(&stacks, Claim::Involved);
    vec![Finding::new(Kind::LoadImbalance, site, impact, Certainty::Measured, evidence, &advice)]
}
