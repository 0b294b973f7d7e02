//! Much of the run is inside the allocator. The place is where blocks are allocated, since that is where the fix is.

use crate::findings::case::{Case, Claim};
use crate::findings::usage::{self, Interval};
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

/// Programs that allocate with care still spend up to a tenth of their time on it.
const LEAST_SHARE: f64 = 0.13;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let all =
        case.group(case.stacks(Claim::Involved).filter(|&stack| case.work[stack].is_some_and(Work::is_allocator)));
    if !all.reaches(LEAST_SHARE) {
        return Vec::new();
    }
    let allocating = case.group(all.stacks.iter().copied().filter(|&stack| case.work[stack] == Some(Work::Allocating)));
    let sources = if allocating.stacks.is_empty() { &all } else { &allocating };
    let by_function = case.groups(sources.stacks.iter().copied(), |stack| case.own_function(stack));
    let Some((_, top)) = by_function.first() else { return Vec::new() };
    let (worst, part) = (case.hottest_site(&top.stacks), top.share / sources.share);
    let site = if part >= 0.5 { worst } else { case.common_site(&sources.stacks) };
    let whose = match worst.filter(|_| part < 0.5) {
        Some(worst) => format!("It is spread over {} functions, and {} does", by_function.len(), case.mention(worst)),
        None => "This function does".into(),
    };
    let growth =
        usage::main_process(case.analysis, &all.stacks).and_then(|process| Interval::of(case.analysis, process));
    let is_level =
        growth.and_then(|it| it.per_second(|counts| Some(counts.resident))).is_some_and(|growth| growth < 20e6);
    let evidence = format!(
        "Allocating and freeing took {}{}. {whose} {} of the allocating.",
        case.time(all.share),
        if is_level { ", while memory in use stayed about level" } else { "" },
        units::whole_percent(part),
    );
    let (general, means) = Work::Allocating.advice();
    let advice = case.language(site).advise(general, means);
    let around: Vec<_> = case
        .stacks(Claim::Open)
        .filter(|&stack| part >= 0.5 && case.own_function(stack) == site.map(|it| case.function(it)))
        .collect();
    case.claim(&around, Claim::Involved);
    case.claim(&all.stacks, Claim::Explained);
    vec![Finding::new(Kind::AllocationChurn, site, all.share, Certainty::Measured, evidence, &advice)]
}
