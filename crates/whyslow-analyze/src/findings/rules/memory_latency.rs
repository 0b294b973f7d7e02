//! The blame falls on loads from addresses that no prefetcher can guess.
//!
//! When many functions each miss, as a compiler's passes over one tree do, that is one problem with one cure.

use crate::findings::case::Case;
use crate::findings::culprits::{Culprit, Suspects};
use crate::findings::{Finding, Kind};
use crate::{Cause, Pattern, Reach};

const LEAST_SHARE: f64 = 0.2;

/// From this many functions on, the cure is to visit the data less often.
const MANY: usize = 5;
const LARGE: u64 = 4 << 20;

fn fits(culprit: &Culprit) -> bool {
    // The second level of cache answers in a few cycles, and a sweep that fits the third is merely ordinary work.
    let misses = |reach: &Reach| {
        let is_swept =
            reach.pattern == Pattern::Strided && reach.stride_bytes.is_some_and(|stride| stride.unsigned_abs() <= 512);
        // Misses that overlap each other cost little unless they go far.
        let is_large = reach
            .footprint_bytes
            .is_none_or(|bytes| reach.is_far && (bytes >= LARGE || reach.pattern == Pattern::Chased));
        let is_large = reach.seen_to_miss().map_or(is_large, |loads| !loads.are_contended());
        reach.sharing.is_none() && !is_swept && !culprit.is_bulk && is_large
    };
    culprit.cause == Cause::CacheMiss && culprit.reach.as_ref().is_some_and(misses)
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let suspects = case.suspects(LEAST_SHARE, fits);
    let finding = |it: Suspects| {
        let advice = match case.culprits().by_instruction[&it.worst].reach.as_ref().map(|reach| reach.pattern) {
            _ if it.functions >= MANY => {
                "if they walk the same data, fuse them into one pass, so that each item is fetched once; and store it in the order of the walk.".into()
            }
            Some(Pattern::Chased) => case.language(it.site).advise(
                "store the items side by side, in the order that they are visited",
                ["an array in place of linked nodes", "a std::vector or a flat map in place of nodes", "a Vec in place of Boxes"],
            ),
            _ => String::from("make the data smaller or visit it in order; or look several items up at once, and prefetch them."),
        };
        case.accuse(Kind::MemoryLatency, &it, "access", &advice)
    };
    suspects.into_iter().map(finding).collect()
}
