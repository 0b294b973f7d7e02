//! Much of the run is inside the allocator. The place is where blocks are allocated, since that is where the fix is.

use crate::findings::case::{Case, Claim};
use crate::findings::usage::{self, Interval};
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

/// Programs that allocate with care still spend up to a tenth of their time on it.
const LEAST_SHARE: f64 = 0.13;

/// A managed program allocates inline, where no sample can tell it from other work. But each byte is zeroed and goes
/// through the caches, which one core does at about this many a nanosecond.
const BYTES_PER_NANOSECOND: f64 = 4.0;
const LEAST_MANAGED_SHARE: f64 = 0.2;

fn managed(case: &mut Case<'_, '_>) -> Option<Finding> {
    let (bytes, timeline) = (case.allocated_bytes(), &case.timeline);
    let (rate, threads) = (bytes as f64 / timeline.length as f64, timeline.mean(|bin| timeline.running[bin]));
    let impact = (rate / BYTES_PER_NANOSECOND / threads.max(1.0)).min(threads) + timeline.paused_share();
    if impact < LEAST_MANAGED_SHARE && !case.collects_only_churn() || case.has_found(Kind::GcPause) {
        return None;
    }
    let source = case.sampled_source(false).or_else(|| case.guessed_source())?;
    let (bytes, rate) = (units::bytes(bytes), units::bytes((rate * 1e9) as u64));
    let evidence = format!("The program allocated {bytes} of objects, {rate} a second. {}", source.account);
    let advice =
        "reuse objects and buffers between calls, and avoid boxing, temporary strings and copies in the hot loop.";
    let function = source.site.map(|site| case.function(site));
    let there: Vec<_> = case.stacks(Claim::Involved).filter(|&stack| case.own_function(stack) == function).collect();
    // Allocating cannot take longer than the code that does it.
    let impact = impact.min(case.group(there.iter().copied()).share / source.part + case.timeline.paused_share());
    case.claim(&there, Claim::Explained);
    Some(Finding::new(Kind::AllocationChurn, source.site, impact, Certainty::Inferred, evidence, advice))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    if let Some(finding) = managed(case) {
        return vec![finding];
    }
    let all =
        case.group(case.stacks(Claim::Involved).filter(|&stack| case.work[stack].is_some_and(Work::is_allocator)));
    if !all.reaches(LEAST_SHARE) {
        return Vec::new();
    }
    let allocating = case.group(all.stacks.iter().copied().filter(|&stack| case.work[stack] == Some(Work::Allocating)));
    // A collector that works beside the program has none of the program's code on its stack.
    let called =
        case.group(allocating.stacks.iter().copied().filter(|&it| case.analysis.ownership().innermost(it).is_some()));
    let allocating =
        if case.analysis.profile.roles.is_empty() || called.stacks.is_empty() { allocating } else { called };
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
