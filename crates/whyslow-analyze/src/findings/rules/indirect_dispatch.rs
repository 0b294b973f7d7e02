//! A computed call goes to many functions in an order that the core cannot learn.

use whyslow_binary::instruction::Flow;

use crate::findings::case::Case;
use crate::findings::culprits::{Culprit, Suspects};
use crate::findings::{Finding, Kind};
use crate::{Cause, Certainty};

const LEAST_SHARE: f64 = 0.2;

fn fits(culprit: &Culprit) -> bool {
    culprit.cause == Cause::BranchMispredict && culprit.flow == Flow::IndirectCall
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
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
        let finding = Finding::new(
            Kind::IndirectDispatch,
            it.site,
            it.group.share,
            Certainty::Inferred,
            case.account(&it, "call"),
            &advice,
        );
        Finding { subject: Some(case.holder(it.worst)), ..finding }
    };
    suspects.into_iter().map(finding).collect()
}
