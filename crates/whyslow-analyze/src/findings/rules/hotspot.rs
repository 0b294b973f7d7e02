//! One function takes most of the run, and no other rule says why.
//!
//! Every program has a hottest function, so being first is not enough. A function pays for the standard library and the
//! kernel below it, but another library's function stands for itself.

use whyslow_profile::{NameId, StackId};

use crate::findings::case::{Case, Claim, Group};
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

/// A function dominates with this share of the run; or with the second, if it is this far ahead of the next.
const DOMINATES: f64 = 0.55;
const LEADS: (f64, f64) = (0.42, 2.5);
const LEAST_SAMPLES: u64 = 50;

/// The library function, called from the user's code, that most of the time is in.
fn callee(case: &Case<'_, '_>, group: &Group) -> Option<NameId> {
    let names = &case.analysis.names;
    let called = |stack: StackId| {
        let own = case.site(stack)?;
        names.outward(stack).take_while(|&site| site != own).last().map(|site| case.function(site))
    };
    let is_call = |&stack: &StackId| {
        case.analysis
            .profile
            .stacks
            .split(stack)
            .zip(case.site(stack))
            .is_some_and(|((_, frame), site)| !names.of(frame).contains(&site))
    };
    let callees = case.groups(group.stacks.iter().copied().filter(is_call), called);
    callees.first().filter(|it| it.1.share > group.share / 2.0).map(|it| it.0)
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let groups = case.groups(case.stacks(Claim::Open), |stack| case.host(stack));
    let (next, Some((host, group))) = (groups.get(1).map_or(0.0, |it| it.1.share), groups.first()) else {
        return Vec::new();
    };
    let dominates = group.reaches(DOMINATES) || group.reaches(LEADS.0) && group.share >= LEADS.1 * next;
    if !dominates || group.samples < LEAST_SAMPLES {
        return Vec::new();
    }
    // Plain computation can seldom be removed whole, so beside a named problem it must be far larger to be worth a word.
    if case.found.iter().any(|&(kind, impact)| kind == Kind::Leak || 2.0 * impact >= group.share) {
        return Vec::new();
    }
    let (site, stacks) = (case.common_site(&group.stacks), || group.stacks.iter().copied());
    let is_most = |part: &Group| part.share > group.share / 2.0;
    let work =
        case.groups(stacks(), |stack| case.work[stack]).into_iter().next().filter(|it| is_most(&it.1)).map(|it| it.0);
    let culprit = case
        .groups(stacks(), |stack| case.instruction(stack))
        .into_iter()
        .next()
        .filter(|it| it.1.share > group.share / 3.0);
    let culprit = culprit.and_then(|(at, _)| case.culprits().by_instruction.get(&at));
    let less = "do less of it: a better algorithm, fewer calls, or keeping results. Nothing in how it runs stands out.";
    let (detail, advice) = if let Some(work) = work {
        (format!(" Most of that is {}.", work.noun()), case.language(site).advise(work.advice().0, work.advice().1))
    } else if is_most(&case.group(stacks().filter(|&stack| case.is_in_kernel(stack)))) {
        (
            " Most of that is in the kernel.".into(),
            "give the kernel less to do from here: fewer calls, or fewer bytes.".into(),
        )
    } else if let Some(culprit) = culprit.filter(|culprit| !culprit.sentence.is_empty()) {
        let detail =
            format!(" One instruction has {} of it. {}", units::whole_percent(culprit.prominence), culprit.sentence);
        (detail, "replace that instruction with cheaper ones, or run it less often.".into())
    } else {
        let callee = callee(case, group).filter(|callee| callee != host);
        (callee.map(|callee| format!(" Most of that is in {}.", case.name(callee))).unwrap_or_default(), less.into())
    };
    let rest = if next > 0.0 { format!(", and the next function {}", case.time(next)) } else { String::new() };
    let evidence = format!("{} takes {}{rest}.{detail}", case.name(*host), case.time(group.share));
    let finding = Finding::new(Kind::Hotspot, site, group.share, Certainty::Measured, evidence, &advice);
    vec![Finding { subject: Some(case.analysis.names.functions[*host].function.to_string()), ..finding }]
}
