//! The core keeps guessing a branch wrongly, and refills its pipeline after it.

use crate::Cause;
use crate::findings::case::Case;
use crate::findings::culprits::{Culprit, Suspects};
use crate::findings::{Finding, Kind};

const LEAST_SHARE: f64 = 0.2;

fn fits(culprit: &Culprit) -> bool {
    culprit.cause == Cause::BranchMispredict
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let suspects = case.suspects(LEAST_SHARE, fits);
    let finding = |it: Suspects| {
        let advice = case.language(it.site).advise(
            "sort or partition the data first, or compute the result without a branch",
            [
                "add the condition as 0 or 1, or use a table",
                "add the condition as 0 or 1, or use a table",
                "usize::from(condition), a table, or hint::select_unpredictable",
            ],
        );
        case.accuse(Kind::BranchMispredict, &it, "branch", &advice)
    };
    suspects.into_iter().map(finding).collect()
}
