//! A computed call goes to many functions in an order that the core cannot learn.

use std::collections::BTreeSet;

use whyslow_binary::instruction::Flow;
use whyslow_profile::{Frame, FrameId, ModuleKind, NameId};

use crate::findings::case::{Case, Claim, Group};
use crate::findings::culprits::{Culprit, Suspects};
use crate::findings::{Finding, Kind};
use crate::{Cause, Certainty};

const LEAST_SHARE: f64 = 0.2;

fn fits(culprit: &Culprit) -> bool {
    culprit.cause == Cause::BranchMispredict && culprit.flow == Flow::IndirectCall
}

/// A JIT compiler's virtual call goes through a stub, and shows as time there and in callees too short to have any of
/// their own.
fn through_stubs(case: &mut Case<'_, '_>) -> Vec<Finding> {
    const LEAST_TARGETS: usize = 3;
    const MOST_INSTRUCTIONS: usize = 40;
    let (profile, names) = (case.analysis.profile, &case.analysis.names);
    let is_generated = |frame: FrameId| {
        profile.frames[frame].module().is_some_and(|it| profile.modules[it].kind == ModuleKind::Anonymous)
    };
    let is_stub = |frame: FrameId| names.name(names.of(frame)[0]).function == Frame::DISPATCH;
    let is_trivial = |stack| {
        let listing = case.evidence().leaf(stack).map(|(listing, _)| &case.evidence().listings[listing]);
        listing.is_some_and(|it| it.loops.is_empty() && it.instructions.len() <= MOST_INSTRUCTIONS)
    };
    let call = |stack| {
        let (caller, leaf) = profile.stacks.split(stack).filter(|&(_, leaf)| is_generated(leaf))?;
        (is_stub(leaf) || is_trivial(stack)).then_some(profile.stacks.split(caller)?.1)
    };
    let calls = case.groups(case.stacks(Claim::Involved), call);
    let finding = |(call, group): (FrameId, Group)| {
        let nodes =
            profile.stacks.iter().filter(|&(_, caller, _)| profile.stacks.split(caller).is_some_and(|it| it.1 == call));
        let targets: BTreeSet<NameId> = nodes
            .filter(|it| is_generated(it.2) && !names.name(names.of(it.2)[0]).function.starts_with('['))
            .map(|it| case.function(names.of(it.2)[0]))
            .collect();
        if targets.len() < LEAST_TARGETS {
            return None;
        }
        let lines = || names.of(call).iter().rev().copied();
        let site = lines().find(|&site| case.analysis.ownership().is_own(site)).or(case.common_site(&group.stacks));
        let evidence = format!(
            "This call goes to {} methods, too many to inline. Finding and entering them takes {}.",
            targets.len(),
            case.time(group.share)
        );
        let advice = "let each call see one or two types: keep a list for each type, or switch on a tag.";
        case.claim(&group.stacks, Claim::Explained);
        let host = case.function(names.of(call)[0]);
        let beside: Vec<_> = case.stacks(Claim::Involved).filter(|&stack| case.host(stack) == Some(host)).collect();
        case.claim(&beside, Claim::Explained);
        let finding = Finding::new(Kind::IndirectDispatch, site, group.share, Certainty::Measured, evidence, advice);
        Some(Finding { subject: Some(names.functions[host].function.to_string()), ..finding })
    };
    calls.into_iter().filter(|(_, group)| group.reaches(LEAST_SHARE)).filter_map(finding).collect()
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let managed = through_stubs(case);
    let suspects = case.suspects(LEAST_SHARE, fits);
    let finding = |it: Suspects| {
        let advice = case.language(it.site).advise(
            "group the items by what they call, so that the same target comes many times in a row",
            [
                "sort them by function, or keep a list for each",
                "sort them by type, or keep a vector for each",
                "keep a Vec for each type in place of one of dyn",
            ],
        );
        case.accuse(Kind::IndirectDispatch, &it, "call", &advice)
    };
    suspects.into_iter().map(finding).chain(managed).collect()
}
