//! Each lap of a hot loop waits for a slow result of the lap before, while most of the core has nothing to do.
//!
//! The model must show the chain to be well above what the work alone would take, and the samples must fall on it.

use crate::findings::case::{Case, Claim};
use crate::findings::{Finding, Kind};
use crate::{Cause, Certainty, units};

/// Nearly every hash and sum is a chain, so it is a finding only where it is most of the program.
const LEAST_SHARE: f64 = 0.4;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let chain = |stack| case.culprits().chains.get(&case.instruction(stack)?).copied();
    let mut findings = Vec::new();
    for (link, group) in case.groups(case.stacks(Claim::Open), |stack| Some(chain(stack)?.link)) {
        let Some(model) = chain(group.stacks[0]).filter(|_| group.reaches(LEAST_SHARE)) else { continue };
        let at_link: Vec<_> =
            group.stacks.iter().copied().filter(|&stack| case.instruction(stack) == Some(link)).collect();
        let site = case.hottest_site(&at_link).or_else(|| case.hottest_site(&group.stacks));
        let divides = case.culprits().by_instruction.get(&link).is_some_and(|culprit| culprit.cause == Cause::Divide);
        let evidence = format!(
            "Each lap of this loop needs the result of the one before{}. By a model of the core, that chain takes {:.0} cycles, and the rest of the work {:.0}. The loop takes {} of the run.",
            if divides { ", through a division" } else { "" },
            model.latency,
            model.work,
            units::whole_percent(group.share),
        );
        let advice = match divides {
            true => "take the division out of the chain: multiply by a reciprocal, or divide once at the end.",
            false => {
                "run several independent chains side by side, such as four accumulators or four inputs, and combine them at the end."
            }
        };
        let impact = group.share * (1.0 - model.work / model.latency);
        let finding = Finding::new(Kind::DependencyChain, site, impact, Certainty::Inferred, evidence, advice);
        findings.push((Finding { subject: Some(case.holder(link)), ..finding }, group));
    }
    findings.iter().for_each(|(_, group)| case.claim(&group.stacks, Claim::Explained));
    findings.into_iter().map(|(finding, _)| finding).collect()
}
