//! The garbage collector stops the program for much of the run, or for long enough to freeze a loop.
//!
//! A pause takes as long as there are living objects to trace and copy, so the place is where those come from.

use whyslow_profile::Nanos;

use crate::findings::case::{Case, Claim};
use crate::findings::garbage::{LEAST_PAUSED, Source};
use crate::findings::{Finding, Kind};
use crate::views::stalls::{self, Cause};
use crate::{Certainty, bare_name, units};

/// Any program can be stopped for this long while its heap finds its size.
const LEAST_TIME: Nanos = 50_000_000;

fn is_asked_for(cause: &str) -> bool {
    cause.contains("System.gc") || cause.starts_with("induced")
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let (analysis, all) = (case.analysis, case.analysis.collections());
    let pauses = || all.iter().map(|it| &it.pause);
    let Some(longest) = pauses().max_by_key(|pause| pause.length / u64::from(pause.count.max(1))) else {
        return Vec::new();
    };
    let (total, share) = (pauses().map(|pause| pause.length).sum::<Nanos>(), case.timeline.paused_share());
    let mut frozen = stalls::rows(analysis, stalls::DEFAULT_THRESHOLD);
    frozen.retain(|row| row.cause == Cause::Gc && super::stall::is_noticed(case, row));
    if (share < LEAST_PAUSED || total < LEAST_TIME || case.collects_only_churn()) && frozen.is_empty() {
        return Vec::new();
    }
    let asked_for: Nanos =
        pauses().filter(|it| it.cause.as_deref().is_some_and(is_asked_for)).map(|it| it.length).sum();
    let (source, advice) = if 2 * asked_for > total {
        let account = "The program asked for most of that.".into();
        (
            case.guessed_source().map(|it| Source { account, basis: Certainty::Measured, ..it }),
            "remove the call, and let the runtime choose when to collect.",
        )
    } else {
        let source = case.sampled_source(true).or_else(|| case.sampled_source(false)).or_else(|| case.guessed_source());
        let advice = "keep fewer objects alive across collections: reuse them, or hold the data in a few arrays of plain \
                      values. Failing that, give the heap more room, or choose a collector that works beside the program.";
        (source, advice)
    };
    let mut evidence = format!(
        "The collector stopped the program {}{}, for {} in all and up to {} ({}).",
        if case.has_sampled_pauses() { "at least " } else { "" },
        units::times(pauses().map(|pause| u64::from(pause.count)).sum()),
        units::time(total),
        units::time(longest.length / u64::from(longest.count.max(1))),
        longest.generation,
    );
    if let Some(worst) = frozen.first() {
        let function = bare_name(worst.loop_function.as_deref().unwrap_or(&worst.thread));
        evidence += &format!(" That froze the loop in {function} {}.", units::times(frozen.len() as u64));
    }
    evidence.extend(source.iter().map(|source| format!(" {}", source.account)));
    let (site, basis) = source.map_or((None, Certainty::Measured), |source| (source.site, source.basis));
    // A heap that grows with its survivors faults its pages in as it does.
    let function = site.map(|site| case.function(site));
    let there: Vec<_> =
        case.stacks(Claim::Involved).filter(|&it| function.is_some() && case.own_function(it) == function).collect();
    case.claim(&there, Claim::Explained);
    vec![Finding { times: Some(longest.times()), ..Finding::new(Kind::GcPause, site, share, basis, evidence, advice) }]
}
