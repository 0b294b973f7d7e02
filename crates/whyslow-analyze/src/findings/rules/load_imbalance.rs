//! Threads do the same work, but some get much more of it, and the others' cores stand idle.

use crate::doing::Doing;
use crate::findings::case::{Case, Claim};
use crate::findings::phases::Phases;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

/// In a VM, equal shares of work often take 70% longer on one core than on another. On two cores that looks like this.
const LEAST_SHARE: f64 = 0.21;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let Some(Phases { width, wide_share, stragglers: late, .. }) = case.phases() else { return Vec::new() };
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
    // A small core, or one whose hyperthread is busy, can take up to twice as long.
    let (certainty, doubt) = if late.share < *wide_share {
        (Certainty::Inferred, " One core that is slower than the others would look the same: see if it recurs.")
    } else {
        (Certainty::Measured, "")
    };
    let evidence = format!(
        "Up to {width} threads share this work, but for {} of the run most had finished and were waiting for the \
         rest.{doubt}",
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
    vec![Finding::new(Kind::LoadImbalance, site, impact, certainty, evidence, &advice)]
}
