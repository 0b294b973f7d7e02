//! A thread that uses a core to wait.
//!
//! Any of three signs will do: a loop that only reads one place until it changes, a call that gives up the core, or
//! registers that are the same from one sample to the next. Spinning inside a lock belongs to that lock's contention.

use rustc_hash::FxHashMap;
use whyslow_profile::{Sign, StackId};

use crate::findings::case::{Case, Claim, Group};
use crate::findings::openmp::is_at_barrier;
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

const LEAST_SHARE: f64 = 0.15;
/// The share of a function's samples that must repeat an earlier one. The first at each address cannot.
const UNCHANGED: f64 = 0.5;

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let analysis = case.analysis;
    let mut repeats: FxHashMap<StackId, u64> = FxHashMap::default();
    for clue in analysis.clues().filter(|clue| clue.sign == Sign::Unchanged) {
        *repeats.entry(clue.stack).or_default() += 1;
    }
    let candidates = case.stacks(Claim::Involved).filter(|&stack| case.work[stack] != Some(Work::Locking));
    let mut findings = Vec::new();
    for (_, group) in
        case.groups(candidates, |stack| case.own_function(stack)).into_iter().filter(|it| it.1.reaches(LEAST_SHARE))
    {
        let stacks = || group.stacks.iter().copied();
        let spins = |&stack: &StackId| case.work[stack] == Some(Work::Spinning) || case.is_in_spin_loop(stack);
        let known = case.group(stacks().filter(spins));
        let sampled: std::collections::BTreeSet<StackId> =
            stacks().map(|stack| case.user_part(case.as_sampled(stack))).collect();
        let unchanged: u64 = sampled.iter().filter_map(|stack| repeats.get(stack)).sum();
        let seen: u64 = stacks()
            .map(|stack| analysis.costs[stack])
            .filter(|cost| cost.inferred == 0)
            .map(|cost| cost.samples)
            .sum();
        // A loop of system calls that do real work has unchanging registers too.
        let in_calls =
            case.group(stacks().filter(|&stack| case.is_in_kernel(stack) && !spins(&stack))).share > group.share / 3.0;
        let is_stuck = seen >= 20 && unchanged as f64 >= UNCHANGED * seen as f64;
        let yields = known.samples >= 5 && known.stacks.iter().any(|&stack| case.work[stack] == Some(Work::Spinning));
        let (spinning, sign): (&Group, String) = if is_stuck && (!in_calls || yields) {
            (
                &group,
                format!(
                    "{} of its samples have the same registers as the one before",
                    units::whole_percent(unchanged as f64 / seen as f64)
                ),
            )
        } else if yields && known.share >= group.share / 2.0 {
            (&group, "it keeps giving up the core, or retrying a spin lock".into())
        } else if known.reaches(LEAST_SHARE) {
            (&known, "it only reads one place until that changes".into())
        } else {
            continue;
        };
        let (site, cpu) = (case.hottest_site(&spinning.stacks), case.cpu(spinning));
        let is_crowded = case.timeline.mean(|bin| case.timeline.demand[bin]) > case.timeline.cores;
        let effect = if is_crowded {
            "Other threads queue for those cores meanwhile."
        } else {
            "Cores were free, so it may only waste power."
        };
        let evidence = format!("This loop used {} of CPU and got nowhere: {sign}. {effect}", units::time(cpu));
        let (general, means) = Work::Spinning.advice();
        let advice = if spinning.stacks.iter().any(|&stack| is_at_barrier(analysis, stack)) {
            "give each parallel region more work and share it evenly, with no more threads than free cores. \
             OMP_WAIT_POLICY=passive makes them sleep instead."
                .into()
        } else {
            case.language(site).advise(general, means)
        };
        findings.push(Finding::new(Kind::SpinWait, site, spinning.share, Certainty::Inferred, evidence, &advice));
        case.claim(&spinning.stacks, Claim::Explained);
    }
    findings
}
