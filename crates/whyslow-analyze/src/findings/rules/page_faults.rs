//! The kernel spends much of the run handing out fresh pages, one first touch at a time.
//!
//! Samples of faults show where they are taken. By ptrace there are none, but the kernel counts the faults, and a thread
//! that is stopped during one is seen at the instruction that took it.

use std::collections::BTreeSet;

use whyslow_profile::{Sign, Source, StackId};

use crate::findings::case::{Case, Claim, Group};
use crate::findings::usage::{self, Interval};
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

const LEAST_SHARE: f64 = 0.2;
/// The most that a fault is taken to cost, with giving its page back.
const FAULT_NS: f64 = 4000.0;

/// The stacks whose time is faults', and the faults in a second.
fn sampled(case: &Case<'_, '_>) -> (Group, f64) {
    let faults = || {
        case.analysis
            .clues()
            .filter_map(|clue| if let Sign::Faults(count) = clue.sign { Some((clue.stack, count)) } else { None })
    };
    let rate = faults().map(|(_, count)| f64::from(count)).sum::<f64>() * 1e9 / case.timeline.length as f64;
    let touches: BTreeSet<StackId> = faults().map(|(stack, _)| stack).collect();
    let is_fault = |&stack: &StackId| case.is_in_kernel(stack) && touches.contains(&case.user_part(stack));
    (case.group(case.stacks(Claim::Involved).filter(is_fault)), rate)
}

fn counted(case: &Case<'_, '_>) -> Option<(Group, f64)> {
    let user: Vec<StackId> = case.stacks(Claim::Involved).filter(|&stack| !case.is_in_kernel(stack)).collect();
    let interval = Interval::of(case.analysis, usage::main_process(case.analysis, &user)?)?;
    let rate = interval.per_second(|counts| Some(counts.minor_faults))?;
    let cores = case.timeline.mean(|bin| case.timeline.running[bin]).max(1.0);
    let in_calls = case.group(case.stacks(Claim::Explained).filter(|&stack| case.is_in_kernel(stack))).share;
    let kernel = interval.per_second(|counts| Some(counts.kernel_time))? / 1e9 / cores - in_calls;
    let share = kernel.min(rate * FAULT_NS / 1e9 / cores);
    let touches = |stack: StackId| {
        let (listing, at) = case.evidence().leaf(case.as_sampled(stack))?;
        case.evidence().listings[listing].instructions[at]
            .access
            .filter(|access| !access.on_stack)
            .map(|_| (listing, at))
    };
    let hottest = case.groups(user.into_iter().filter(|_| share >= LEAST_SHARE), touches).into_iter();
    let taken = hottest.take_while(|(_, group)| group.share >= share / 4.0);
    let group = case.group(taken.flat_map(|(_, group)| group.stacks));
    Some((Group { share: group.share.min(share), ..group }, rate))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let by_ptrace = case.analysis.profile.meta.source == Source::Ptrace;
    let found = if by_ptrace { counted(case) } else { Some(sampled(case)) };
    let Some((group, rate)) = found.filter(|(group, _)| group.reaches(LEAST_SHARE)) else { return Vec::new() };
    let (before, hottest) =
        (group.share, case.groups(group.stacks.iter().copied(), |stack| case.site(case.as_sampled(stack))));
    let site = hottest
        .first()
        .filter(|it| it.1.share >= before / 2.0)
        .map(|it| it.0)
        .or_else(|| case.common_site(&group.stacks));
    case.claim(&group.stacks, Claim::Explained);
    // Giving the pages back is the same cost, and the touches themselves are cold misses.
    let hosts: BTreeSet<_> = group.stacks.iter().map(|&stack| case.host(stack)).collect();
    let rest: Vec<StackId> = case
        .stacks(Claim::Involved)
        .filter(|&stack| case.is_in_kernel(stack) || hosts.contains(&case.host(stack)))
        .collect();
    let is_minor = case.group(rest.iter().copied()).share < before;
    case.claim(&rest, if is_minor { Claim::Explained } else { Claim::Involved });

    let (faults, memory) = (units::count(rate as u64), units::bytes((rate * 4096.0) as u64));
    // Elsewhere a page can be larger.
    let bound = if case.analysis.profile.meta.machine.is_decodable() { "" } else { "at least " };
    let evidence = format!(
        "It takes {faults} page faults a second, which is {bound}{memory} of fresh memory. The kernel spent {} on them.",
        case.time(before)
    );
    let advice = case.language(site).advise(
        "keep the memory and reuse it; if it is all needed, ask for huge pages",
        [
            "allocate the buffer once, since free gives large blocks back to the kernel",
            "keep the container and clear() it, since large blocks go back to the kernel when freed",
            "keep the Vec and clear() it, since large blocks go back to the kernel when dropped",
        ],
    );
    let basis = if by_ptrace { Certainty::Inferred } else { Certainty::Measured };
    vec![Finding::new(Kind::PageFaults, site, before, basis, evidence, &advice)]
}
