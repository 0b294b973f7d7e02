//! Much of the run is in the kernel, in very many calls that each do little.
//!
//! That they are small shows in one of three ways: the kernel counts few bytes for each read and write; many samples fall
//! on the way in and out; or the call is one that never does much. Large transfers are left to `hotspot`.

use std::sync::LazyLock;

use regex::Regex;
use whyslow_profile::{NameId, StackId};

use crate::findings::case::{Case, Claim, Group};
use crate::findings::usage::{self, Interval};
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

const LEAST_SHARE: f64 = 0.2;
/// Below this many bytes, a transfer costs mostly its call.
const SMALL_BYTES: f64 = 2048.0;
/// No small call takes longer than this, so fewer calls cannot explain the time.
const LONGEST_NS: f64 = 30_000.0;
/// The share of the samples in a wrapper or at its return, beyond which the calls are short.
const AT_THE_DOOR: f64 = 0.025;

static TRANSFERS: LazyLock<Regex> = LazyLock::new(|| Regex::new("^p?(read|write)").expect("it is valid"));
static ALWAYS_SMALL: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^([fl]?x?stat|open|close|lseek|f?access|readlink|get|clock_|times|fcntl|ioctl|epoll_ctl|.*sigmask|sigprocmask|sigaction)").expect("it is valid")
});

/// The C library's function that a stack's innermost user frame is in, as people know it.
fn wrapper(case: &Case<'_, '_>, stack: StackId) -> Option<String> {
    let (analysis, (_, frame)) = (case.analysis, case.analysis.profile.stacks.split(case.user_part(stack))?);
    let name = analysis.names.name(analysis.names.of(frame)[0]);
    let module = analysis.profile.modules[name.module?].name();
    let bare = ["_", "GI_", "libc_"]
        .iter()
        .cycle()
        .take(6)
        .fold(&*name.function, |name, start| name.trim_start_matches(start));
    ["libc.so", "libc-", "libpthread", "ld-musl"]
        .iter()
        .any(|start| module.starts_with(start))
        .then(|| bare.trim_end_matches("64").into())
}

fn finding(case: &Case<'_, '_>, function: NameId, kernel: &Group) -> Option<(Finding, Vec<StackId>)> {
    let analysis = case.analysis;
    let calls = case.groups(kernel.stacks.iter().copied(), |stack| wrapper(case, stack));
    let call = calls.first().filter(|it| it.1.share >= kernel.share / 2.0).map(|it| it.0.as_str());
    let is_wrapper = |&stack: &StackId| {
        !case.is_in_kernel(stack)
            && case.own_function(stack) == Some(function)
            && wrapper(case, stack).is_some_and(|it| calls.iter().any(|call| call.0 == it))
    };
    let wrappers = case.group(case.stacks(Claim::Involved).filter(is_wrapper));
    let cpu = |group: &Group, part: fn(&crate::Cost) -> u64| {
        group.stacks.iter().map(|&stack| part(&analysis.costs[stack])).sum::<u64>() as f64
    };
    // Where ticks in the kernel are withheld, those that do arrive fell on a call's return.
    let returns =
        if cpu(kernel, |cost| cost.inferred) > 0.0 { cpu(kernel, |cost| cost.weight - cost.inferred) } else { 0.0 };
    let at_the_door = (returns + cpu(&wrappers, |cost| cost.weight)) / cpu(kernel, |cost| cost.weight);

    let interval = usage::main_process(analysis, &kernel.stacks).and_then(|process| Interval::of(analysis, process));
    let rates = interval.and_then(|it| {
        it.per_second(|counts| Some(counts.transfers?.0)).zip(it.per_second(|counts| Some(counts.transfers?.1)))
    });
    let could_explain = |per_second: f64| per_second * LONGEST_NS / 1e9 >= kernel.share;
    let transfers =
        rates.filter(|&(calls, _)| could_explain(calls) && call.is_none_or(|call| TRANSFERS.is_match(call)));
    let switches =
        || analysis.sleeps().map(|sleep| f64::from(sleep.count)).sum::<f64>() * 1e9 / case.timeline.length as f64;
    let is_short = |call: &str| {
        let is_seen = cpu(kernel, |cost| cost.inferred) == 0.0;
        let is_hand_over = call.contains("futex") || call.contains("cond_");
        if is_hand_over {
            could_explain(switches())
        } else {
            at_the_door >= AT_THE_DOOR || is_seen && ALWAYS_SMALL.is_match(call)
        }
    };
    let (basis, sign) = match (transfers, call) {
        (Some((calls, bytes)), _) if bytes / calls <= SMALL_BYTES => {
            let (count, each) = (units::count(calls as u64), units::bytes((bytes / calls).round() as u64));
            (Certainty::Measured, format!("The process makes {count} reads and writes a second, of {each} each"))
        }
        (None, Some(call)) if is_short(call) => {
            (Certainty::Inferred, format!("It keeps calling {call}, and each call is short"))
        }
        (None, None) if calls.iter().all(|it| is_short(&it.0)) && at_the_door >= AT_THE_DOOR => {
            (Certainty::Inferred, "It keeps calling the kernel, and each call is short".into())
        }
        _ => return None,
    };
    let site = case.hottest_site(&Vec::from_iter(
        kernel.stacks.iter().copied().filter(|&it| case.own_function(it) == Some(function)),
    ));
    let advice = match transfers {
        Some(_) => case.language(site).advise(
            "buffer or batch them, so that each call moves many kilobytes",
            [
                "fread and fwrite, without fflush after each item",
                "a buffered stream, with '\\n' in place of std::endl",
                "wrap the file in a BufReader or BufWriter, and lock stdout once",
            ],
        ),
        None => "do more in each call, or keep the result instead of asking again.".into(),
    };
    let evidence = format!("{sign}. Calls from here spent {} in the kernel.", case.time(kernel.share));
    let stacks = kernel.stacks.iter().chain(&wrappers.stacks).copied().collect();
    Some((Finding::new(Kind::SyscallStorm, site, kernel.share + wrappers.share, basis, evidence, &advice), stacks))
}

/// The function that nearly all the samples at a call's return are in, with one of those stacks.
///
/// Withheld ticks are put only as deep as the samples around them agree, which can be some caller of that function.
fn usual_caller(case: &Case<'_, '_>, calls: &[StackId]) -> Option<(NameId, StackId)> {
    let seen = |&stack: &StackId| case.analysis.costs[stack].weight - case.analysis.costs[stack].inferred;
    let groups = case.groups(calls.iter().copied().filter(|stack| seen(stack) > 0), |stack| case.own_function(stack));
    let (function, group) = groups.iter().max_by_key(|(_, group)| group.stacks.iter().map(seen).sum::<u64>())?;
    let is_usual = 5 * group.stacks.iter().map(seen).sum::<u64>() >= 4 * calls.iter().map(seen).sum::<u64>();
    (is_usual && group.samples >= 4).then(|| (*function, group.stacks[0]))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let is_call = |&stack: &StackId| {
        case.is_in_kernel(stack) && !matches!(case.work[stack], Some(Work::Locking | Work::Spinning))
    };
    let calls: Vec<StackId> = case.stacks(Claim::Involved).filter(is_call).collect();
    let caller = usual_caller(case, &calls);
    let groups = case.groups(calls, |stack| {
        let function = case.own_function(stack)?;
        let is_above = |&(_, seen): &(NameId, StackId)| {
            case.analysis.costs[stack].inferred > 0 && case.passes_through(seen, function)
        };
        Some(caller.filter(is_above).map_or(function, |(caller, _)| caller))
    });
    let found: Vec<_> = groups
        .iter()
        .filter(|it| it.1.reaches(LEAST_SHARE))
        .filter_map(|(function, group)| finding(case, *function, group))
        .collect();
    let claim = |(finding, stacks): (Finding, Vec<StackId>)| {
        let function = finding.site.map(|site| case.function(site));
        let around: Vec<_> = case.stacks(Claim::Open).filter(|&stack| case.own_function(stack) == function).collect();
        case.claim(&around, Claim::Involved);
        case.claim(&stacks, Claim::Explained);
        finding
    };
    found.into_iter().map(claim).collect()
}
