//! A line whose blocks pile up all through the run and are never freed.
//!
//! What is built at the start and left for the exit to free is no leak, and nor is a cache that fills and stays level. So
//! the blocks must come from every part of the run, and the live heap must still be growing in its second half.

use std::collections::BTreeMap;
use std::ops::Range;

use whyslow_profile::{HeapFact, Nanos, ProcessId, Scope, SiteId};

use crate::findings::case::Case;
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

/// Sampling cannot place less than this with any confidence.
const LEAST_BYTES: u64 = 2_000_000;
/// The line's share of the heap at the end.
const LEAST_SHARE: f64 = 0.25;
/// Each of the last three quarters must add this much of the whole. A steady leak adds a quarter.
const STEADY: f64 = 0.1;
/// Resident memory must grow by this much before it is worth another recording.
const WORTH_A_LOOK: u64 = 10_000_000;

/// When, how many blocks, and their bytes.
type Pile = Vec<(Nanos, u64, u64)>;

fn quarter(life: &Range<Nanos>, time: Nanos) -> usize {
    (u128::from(time.saturating_sub(life.start)) * 4 / u128::from((life.end - life.start).max(1))).min(3) as usize
}

/// Levels over time: their span, and the highest in each quarter of it.
fn quarters(levels: impl Iterator<Item = (Nanos, u64)> + Clone) -> Option<(Range<Nanos>, [u64; 4])> {
    let times = levels.clone().map(|(time, _)| time);
    let (life, mut highest) = (times.clone().min()?..times.max()?, [0; 4]);
    levels.for_each(|(time, level)| highest[quarter(&life, time)] = highest[quarter(&life, time)].max(level));
    Some((life, highest))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let profile = case.analysis.profile;
    let mut piles: BTreeMap<(ProcessId, Option<SiteId>), Pile> = BTreeMap::new();
    for (entry, _) in case.analysis.heap_entries(&mut indexmap::IndexSet::new()) {
        if let HeapFact::NeverFreed { blocks, bytes } = entry.fact {
            let key = (profile.threads[entry.site.thread].process, case.site(entry.site.stack));
            piles.entry(key).or_default().push((entry.time, blocks, bytes));
        }
    }
    let finding = |((process, site), pile): ((ProcessId, Option<SiteId>), Pile)| {
        let (blocks, bytes) = pile.iter().fold((0, 0), |sums, it| (sums.0 + it.1, sums.1 + it.2));
        let levels = profile.memory.iter().filter(|level| level.process == process && bytes >= LEAST_BYTES);
        let (life, highest) = quarters(levels.map(|level| (level.time, level.highest)))?;
        let mut added = [0; 4];
        pile.iter().for_each(|&(time, _, bytes)| added[quarter(&life, time)] += bytes);
        let is_much = |part: u64| part as f64 >= STEADY * bytes as f64;
        let still_grows =
            is_much(highest[3].saturating_sub(highest[2])) && is_much(highest[2].saturating_sub(highest[1]));
        let share = bytes as f64 / highest[3].max(1) as f64;
        (added[1..].iter().copied().all(is_much) && still_grows && share >= LEAST_SHARE).then(|| {
            let rate = units::bytes((bytes as f64 * 1e9 / (life.end - life.start).max(1) as f64) as u64);
            let (bytes, blocks) = (units::bytes(bytes), units::counted(blocks, "block"));
            let evidence =
                format!("{bytes} in {blocks} from here were never freed, and grew steadily by {rate} a second.");
            let advice = case.language(site).advise(
                "unless the program needs them all, find the path that loses them",
                [
                    "look for an early return without free",
                    "look for a bare new, a cycle of shared_ptr, or a container that only grows",
                    "look for a cycle of Rc, mem::forget or Box::leak, or a collection that only grows",
                ],
            );
            Finding::new(Kind::Leak, site, share, Certainty::Measured, evidence, &advice)
        })
    };
    piles.into_iter().filter_map(finding).collect()
}

/// If a native program's resident memory keeps growing in a recording without allocations, the command that would show why.
pub(in crate::findings) fn growth_hint(case: &Case<'_, '_>) -> Option<String> {
    let (profile, meta) = (case.analysis.profile, &case.analysis.profile.meta);
    let mut readings: BTreeMap<ProcessId, Vec<(Nanos, u64)>> = BTreeMap::new();
    profile.usage.iter().for_each(|it| readings.entry(it.process).or_default().push((it.time, it.counts.resident)));
    let grows = |levels: &Vec<(Nanos, u64)>| {
        let (life, highest) = quarters(levels.iter().copied())?;
        let growth = highest[3].saturating_sub(highest[0]);
        let is_steady = highest.windows(2).all(|pair| pair[0] > 0 && pair[1].saturating_sub(pair[0]) >= growth / 6);
        let is_lasting = 2 * (life.end - life.start) >= case.timeline.length;
        (is_steady && is_lasting && growth >= WORTH_A_LOOK.max(highest[0] / 4)).then_some((highest[0], highest[3]))
    };
    let (from, to) = readings.values().filter(|_| meta.heap.is_none() && profile.roles.is_empty()).find_map(grows)?;
    let words = meta.command.iter().map(String::as_str);
    let command = shlex::try_join(words).ok().filter(|_| meta.scope == Scope::Launch).unwrap_or("PROGRAM".into());
    let (from, to) = (units::bytes(from), units::bytes(to));
    Some(format!(
        "Resident memory grew all through the run, from {from} to {to}. To see who holds it: whyslow --heap -- {command}"
    ))
}
