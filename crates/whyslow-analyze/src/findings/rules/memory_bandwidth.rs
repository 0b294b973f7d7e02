//! The blame falls on accesses that sweep steadily through more than the caches hold. Their latency is hidden, so only
//! touching fewer cache lines helps.

use crate::findings::case::Case;
use crate::findings::culprits::{Culprit, Suspects};
use crate::findings::{Finding, Kind};
use crate::{Cause, Pattern, Reach};

const LEAST_SHARE: f64 = 0.2;

fn fits(culprit: &Culprit) -> bool {
    let sweeps = |reach: &Reach| match reach.pattern {
        Pattern::Chased => false,
        pattern => {
            reach.sharing.is_none()
                && (pattern == Pattern::Strided || reach.bytes_per_second.is_some() || culprit.is_bulk)
        }
    };
    culprit.cause == Cause::CacheMiss
        && culprit.reach.as_ref().is_some_and(|reach| sweeps(reach) && reach.fits_in == Some("RAM"))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let suspects = case.suspects(LEAST_SHARE, fits);
    let finding = |it: Suspects| {
        let advice = String::from(
            match case.culprits().by_instruction[&it.worst].reach.as_ref().and_then(|reach| reach.stride_bytes) {
                Some(stride) if stride.unsigned_abs() > 512 => {
                    "walk the memory in order, by swapping the loops or working in tiles."
                }
                Some(stride) if stride.unsigned_abs() > 32 => {
                    "if only part of each record is used, keep that field in an array of its own; else do several passes in one."
                }
                _ => {
                    "move fewer bytes: do several passes in one, work in pieces that fit the cache, or use smaller types."
                }
            },
        );
        case.accuse(Kind::MemoryBandwidth, &it, "access", &advice)
    };
    suspects.into_iter().map(finding).collect()
}
