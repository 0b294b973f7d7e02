//! Threads that wait for a lock while cores are idle, or that fight over one atomic variable.
//!
//! The most that a fix can save is what the waiters would have done on the idle cores, plus the CPU time of the locking
//! itself. With every core busy, a wait costs nothing.

use std::collections::{BTreeMap, BTreeSet};

use whyslow_profile::{NameId, Nanos, StackId, Wait};

use crate::findings::case::{Case, Claim, mention};
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::views::locks::{self, Row};
use crate::waiting::{LockKey, Sleep};
use crate::{Certainty, Primitive, Reason, Sharing, units};

const LEAST_SHARE: f64 = 0.12;
/// Only the locks with the most waiting are weighed.
const MOST_LOCKS: usize = 8;

const SHORTEN: &str = "hold the lock for less time, or take it less often";
const SPLIT: &str = "give each thread its own data, and merge at the end.";

/// The waits for one lock, or in one function for any of many.
#[derive(Default)]
struct Contention {
    places: BTreeSet<locks::Group>,
    sleeps: Vec<Sleep>,
    waited: Nanos,
}

fn contentions(case: &Case<'_, '_>) -> Vec<Contention> {
    let (analysis, mut by_function) = (case.analysis, BTreeMap::<Option<NameId>, Vec<(locks::Group, Sleep)>>::new());
    for sleep in analysis.sleeps() {
        let Some((lock, wait)) = analysis.waiting().lock(&sleep).zip(sleep.wait) else { continue };
        let stack = analysis.profile.waits[wait].stack;
        if !case.is_reported(case.site(stack)) && !case.work[stack].is_some_and(Work::is_allocator) {
            by_function.entry(case.own_function(stack)).or_default().push(((lock, case.site(stack)), sleep));
        }
    }
    let mut by_lock: BTreeMap<Option<LockKey>, Contention> = BTreeMap::new();
    for sleeps in by_function.into_values() {
        let mut waited: BTreeMap<LockKey, Nanos> = BTreeMap::new();
        sleeps.iter().for_each(|((lock, _), sleep)| *waited.entry(*lock).or_default() += sleep.blocked);
        let contention = by_lock.entry(waited.iter().max_by_key(|it| it.1).map(|it| *it.0)).or_default();
        contention.waited += waited.values().sum::<Nanos>();
        contention.places.extend(sleeps.iter().map(|&(place, _)| place));
        contention.sleeps.extend(sleeps.into_iter().map(|(_, sleep)| sleep));
    }
    let mut all: Vec<Contention> = by_lock.into_values().collect();
    all.sort_by_key(|contention| std::cmp::Reverse(contention.waited));
    all.truncate(MOST_LOCKS);
    all
}

/// The share of the run that would go if the waiters could use the idle cores.
fn saving(case: &Case<'_, '_>, sleeps: &[Sleep]) -> f64 {
    let (timeline, mut level) = (&case.timeline, case.timeline.level());
    sleeps.iter().for_each(|sleep| level.add(sleep.times.clone(), sleep.blocked));
    let waiters = level.finish();
    timeline.mean(|bin| {
        let busy = timeline.running[bin].max(timeline.demand[bin].min(1.0));
        let possible = timeline.cores.min(busy + waiters[bin]);
        if possible > busy { (possible - busy) / possible.max(1.0) } else { 0.0 }
    })
}

fn describe(row: &Row, waited: Nanos, count: u64) -> (String, &'static str) {
    let kind = if row.primitive == Some(Primitive::Rwlock) { "the reader-writer lock" } else { "the lock" };
    let name = if row.lock.starts_with("0x") { format!("at {}", row.lock) } else { row.lock.clone() };
    let (threads, times) = (units::counted(row.threads as u64, "thread"), units::counted(count, "time"));
    let waits = format!("{threads} waited {times} for {kind} {name}, {} in all", units::time(waited));
    let Some(holder) = row.holder.as_ref().map(|holder| mention(holder, row.holder_file.as_deref(), row.holder_line))
    else {
        return (format!("{waits}."), SHORTEN);
    };
    let known = if row.holder_basis == Some(Certainty::Inferred) { "probably " } else { "" };
    match row.holder_reason {
        Some(_) => {
            (format!("{waits}, {known}while its holder was blocked in {holder}."), "release the lock before that wait")
        }
        None => (
            format!("{waits}, {known}while its holder was in {holder}."),
            "do that work before or after taking the lock, and hold it only to touch what is shared",
        ),
    }
}

fn on_lock(case: &mut Case<'_, '_>, contention: &Contention) -> Option<Finding> {
    let takers: BTreeSet<NameId> =
        contention.places.iter().filter_map(|&(_, site)| Some(case.function(site?))).collect();
    let is_taker = |stack: StackId| case.own_function(stack).is_some_and(|function| takers.contains(&function));
    let switches =
        |stack| case.work[stack] == Some(Work::Locking) || case.is_in_kernel(stack) && case.work[stack].is_none();
    let locking = case.group(case.stacks(Claim::Involved).filter(|&stack| is_taker(stack) && switches(stack)));
    let (idle, count) =
        (saving(case, &contention.sleeps), contention.sleeps.iter().map(|it| u64::from(it.count)).sum::<u64>());
    // The locking is the contention's cost only if threads really do collide.
    let collides = contention.waited >= case.timeline.length / 20;
    let impact = idle + if collides { locking.share * (1.0 - idle) } else { 0.0 };
    if impact < LEAST_SHARE {
        return None;
    }
    let row = locks::rows_where(case.analysis, |group| contention.places.contains(&group)).into_iter().next()?;
    let inside: Vec<StackId> = case
        .stacks(Claim::Open)
        .filter(|&stack| takers.iter().any(|&taker| case.passes_through(stack, taker)))
        .collect();
    case.claim(&inside, Claim::Involved);
    case.claim(&locking.stacks, Claim::Explained);
    let holder_waits =
        row.holder_site.filter(|_| row.holder_reason == Some(Reason::Sleep)).map(|site| case.function(site));
    case.reported_waits.extend(takers.into_iter().chain(holder_waits));
    let (evidence, general) = describe(&row, contention.waited, count.max(row.count));
    let advice = if row.lock == Wait::INTERPRETER_LOCK {
        "only one thread at a time runs interpreted code: use processes for this work, or a native library that lets go of the GIL.".into()
    } else {
        format!("{general}; or {SPLIT}")
    };
    Some(Finding::new(Kind::LockContention, row.site, impact, Certainty::Measured, evidence, &advice))
}

/// A lock whose waiters spin until they get it, and so are never seen waiting.
fn on_spinning(case: &mut Case<'_, '_>) -> Option<Finding> {
    let locking = case.stacks(Claim::Involved).filter(|&stack| case.work[stack] == Some(Work::Locking));
    let (site, all) = case.groups(locking, |stack| case.site(stack)).into_iter().next()?;
    let spinning = case.group(all.stacks.iter().copied().filter(|&stack| case.is_in_spin_loop(stack)));
    if !spinning.reaches(LEAST_SHARE) {
        return None;
    }
    case.claim(&all.stacks, Claim::Explained);
    let cpu = case.cpu(&spinning);
    let evidence = format!("Threads spun for {} in all, waiting for the lock that is taken here.", units::time(cpu));
    let advice = format!("{SHORTEN}; or {SPLIT}");
    Some(Finding::new(Kind::LockContention, Some(site), all.share, Certainty::Inferred, evidence, &advice))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let contentions = if case.has_found(Kind::Oversubscription) { Vec::new() } else { contentions(case) };
    let mut findings: Vec<Finding> = contentions.iter().filter_map(|contention| on_lock(case, contention)).collect();
    let is_shared = |culprit: &crate::findings::culprits::Culprit| {
        culprit.reach.as_ref().is_some_and(|reach| reach.sharing == Some(Sharing::SameBytes))
    };
    for it in case.suspects(2.0 * LEAST_SHARE, is_shared) {
        let advice =
            "give each thread its own copy and combine them now and then, or update it once for a batch of work.";
        let finding = case.accuse(Kind::LockContention, &it, "instruction", advice);
        let evidence = format!("No thread sleeps, but they take turns at one variable. {}", finding.evidence);
        findings.push(Finding { evidence, subject: None, ..finding });
    }
    if findings.is_empty() {
        findings.extend(on_spinning(case));
    }
    findings
}
