//! Threads use different bytes of one cache line at the same time, one of them writes, and the blame falls there.

use crate::Sharing;
use crate::findings::case::Case;
use crate::findings::culprits::{Culprit, Suspects};
use crate::findings::{Finding, Kind};

const LEAST_SHARE: f64 = 0.15;

fn fits(culprit: &Culprit) -> bool {
    culprit.reach.as_ref().is_some_and(|reach| reach.sharing == Some(Sharing::SameLine))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let suspects = case.suspects(LEAST_SHARE, fits);
    let finding = |it: Suspects| {
        let advice = case.language(it.site).advise(
            "count in a local variable and store it at the end, or give each thread's data its own cache line",
            ["_Alignas(64)", "alignas(64)", "#[repr(align(64))]"],
        );
        case.accuse(Kind::FalseSharing, &it, "access", &advice)
    };
    suspects.into_iter().map(finding).collect()
}
