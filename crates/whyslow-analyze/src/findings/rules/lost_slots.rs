//! The CPU's counters put many of the pipeline's slots down to the front end, or to guesses that were wrong.
//!
//! Such time is often spread over more code than any one instruction could answer for.

use whyslow_profile::NameId;

use crate::findings::case::{Case, Claim, Group};
use crate::findings::{Finding, Kind};
use crate::slots::Slots;
use crate::{Certainty, units};

/// A cause must take this much of its code's slots, and that must be this much of the run.
const LEAST_OF_SLOTS: f64 = 0.3;
const LEAST_SHARE: f64 = 0.2;

/// What some functions lose most to, its share of their slots, and its share of the run.
fn loss(case: &Case<'_, '_>, functions: &[(NameId, Group, Slots)]) -> Option<(Kind, f64, f64)> {
    let shares = functions.iter().map(|it| it.2).sum::<Slots>().shares()?;
    // The front end also starves after each mispredict, which is then the cause of both.
    let (kind, lost) = if shares.bad_speculation >= LEAST_OF_SLOTS.min(shares.frontend_bound) {
        (Kind::BranchMispredict, shares.bad_speculation)
    } else {
        (Kind::FrontendBound, shares.frontend_bound)
    };
    let stacks = functions.iter().flat_map(|it| &it.1.stacks).copied();
    let group = case.group(stacks);
    (lost >= LEAST_OF_SLOTS && group.reaches(LEAST_SHARE / lost)).then_some((kind, lost, lost * group.share))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let slots = case.analysis.slots();
    let function = |stack| Some(case.function(case.analysis.leaf(stack)?));
    let groups = case.groups(case.stacks(Claim::Open).filter(|_| !slots.is_empty()), function);
    let mut functions =
        Vec::from_iter(groups.into_iter().filter_map(|(it, group)| Some((it, group, *slots.get(&it)?))));
    let alone = (0..functions.len()).find(|&nth| loss(case, &functions[nth..=nth]).is_some());
    if let Some(nth) = alone.filter(|_| loss(case, &functions).is_none()) {
        functions = vec![functions.swap_remove(nth)];
    }
    let Some((kind, lost, impact)) = loss(case, &functions) else { return Vec::new() };
    let (cause, verb, advice) = match kind {
        Kind::FrontendBound => (
            0,
            "found no instruction ready",
            "put less code on the hot path: build with profile-guided optimisation, inline and unroll less, and move rare cases out of line.",
        ),
        _ => (
            1,
            "went on work that was thrown away",
            "make the branches predictable, or do without them. `whyslow record --event branch-misses` shows which they are.",
        ),
    };
    functions.sort_by(|a, b| b.2.by_cause[cause].total_cmp(&a.2.by_cause[cause]));
    let (worst, group, _) = &functions[0];
    let (name, lost, time) = (case.name(*worst), units::whole_percent(lost), case.time(impact));
    let evidence = match functions.len() {
        1 => format!("In {name}, {lost} of the pipeline's slots {verb}, which is {time}."),
        count => {
            format!("In {count} functions, {lost} of the pipeline's slots {verb}, which is {time}. {name} lost most.")
        }
    };
    let finding = Finding::new(kind, case.hottest_site(&group.stacks), impact, Certainty::Measured, evidence, advice);
    functions.iter().for_each(|it| case.claim(&it.1.stacks, Claim::Involved));
    vec![finding]
}
