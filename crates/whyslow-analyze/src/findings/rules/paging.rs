//! The run waits while the kernel reads pages in: from a mapped file that is not cached, or from swap.

use crate::findings::case::Case;
use crate::findings::idle::{Awaited, Holdup};
use crate::findings::usage::Interval;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

const LEAST_SHARE: f64 = 0.15;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let holdups: Vec<&Holdup> = case.holdups().iter().filter(|it| it.awaited == Awaited::Page).collect();
    let share: f64 = holdups.iter().map(|it| it.share).sum();
    let Some(worst) = holdups.iter().max_by(|a, b| a.share.total_cmp(&b.share)).filter(|_| share >= LEAST_SHARE) else {
        return Vec::new();
    };
    let process = case.analysis.profile.threads[worst.sleeps[0].thread].process;
    let rate = Interval::of(case.analysis, process).and_then(|it| it.per_second(|counts| Some(counts.major_faults)));
    let rate = rate.map(|rate| format!(" The process took {} major faults a second.", units::count(rate as u64)));
    let evidence = format!(
        "This access was blocked on a page {}, with no other thread at work.{}",
        worst.rhythm(),
        rate.unwrap_or_default()
    );
    let advice = "touch the pages in order, or ask for them ahead with madvise(MADV_WILLNEED) or MAP_POPULATE. If it is swap, use less memory.";
    let mut finding = Finding::new(Kind::Paging, worst.site, share, Certainty::Measured, evidence, advice);
    finding.impact += case.claim_kernel_time(finding.site);
    vec![finding]
}
