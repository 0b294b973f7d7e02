//! Where a managed program's objects come from, for the rules about its collector.

use std::collections::BTreeMap;

use whyslow_profile::{HeapFact, Pause, Shape, SiteId, StackId};

use super::case::Case;
use super::work::Work;
use crate::{Certainty, units};

/// The share of the run from which pauses are a problem.
pub(super) const LEAST_PAUSED: f64 = 0.1;

/// The line that leads in some measure of allocation.
pub(super) struct Source {
    pub(super) site: Option<SiteId>,
    /// A sentence that says how it leads.
    pub(super) account: String,
    /// Its part of the whole.
    pub(super) part: f64,
    pub(super) basis: Certainty,
}

/// The key with the most, with that, and the sum of all.
fn leader<K: Ord>(weights: impl Iterator<Item = (K, u64)>) -> Option<(K, u64, u64)> {
    let mut sums: BTreeMap<K, u64> = BTreeMap::new();
    weights.for_each(|(key, weight)| *sums.entry(key).or_default() += weight);
    let all = sums.values().sum();
    sums.into_iter().max_by_key(|it| it.1).filter(|it| it.1 > 0).map(|(key, most)| (key, most, all))
}

impl Case<'_, '_> {
    /// From sampled objects: by the bytes that survived, or by all.
    pub(super) fn sampled_source(&self, by_survivors: bool) -> Option<Source> {
        let mut types = indexmap::IndexSet::new();
        let entries = self.analysis.heap_entries(&mut types).into_iter();
        let managed = entries.filter(|(entry, _)| self.analysis.object_type(entry.site.stack).is_some());
        let ((site, kind), most, all) = leader(managed.filter_map(|(entry, kind)| {
            let bytes = match entry.fact {
                HeapFact::Survived { bytes, .. } if by_survivors => bytes,
                HeapFact::Turnover(sums) if !by_survivors => sums.bytes,
                _ => return None,
            };
            Some(((self.site(entry.site.stack), kind), bytes))
        }))?;
        let account = format!(
            "{} from here is {} of the {} {}.",
            types[kind],
            units::whole_percent(most as f64 / all as f64),
            units::bytes(all),
            if by_survivors { "that lived through a collection" } else { "allocated" },
        );
        Some(Source { site, account, part: most as f64 / all as f64, basis: Certainty::Measured })
    }

    /// Without those: a thread is seen in the runtime's allocator when it needs more room, or starts a collection, and
    /// each line is there about in proportion to its bytes.
    pub(super) fn guessed_source(&self) -> Option<Source> {
        let (analysis, profile) = (self.analysis, self.analysis.profile);
        let allocates = |stack: &StackId| self.work[*stack] == Some(Work::Allocating);
        let held = analysis.sleeps().filter_map(|sleep| Some(&profile.waits[sleep.wait?]));
        let held =
            held.filter(|wait| wait.word().is_some_and(|word| word.shape == Shape::Runtime)).map(|wait| wait.stack);
        let running = || analysis.samples().filter(|it| it.event == analysis.event && analysis.is_programs(it.thread));
        // Where the allocator has no names, the thread that runs during a pause is the one that began it.
        let collecting = running().filter(|it| analysis.pauses.is_paused(profile.threads[it.thread].process, it.time));
        let seen = held
            .chain(running().map(|sample| sample.stack))
            .filter(allocates)
            .chain(collecting.map(|sample| sample.stack));
        let lines = seen.filter_map(|stack| analysis.ownership().innermost(stack));
        let (site, most, all) = leader(lines.map(|site| (site, 1)))?;
        let share = units::whole_percent(most as f64 / all as f64);
        let hint = if profile.meta.heap.is_none() && !self.has_sampled_pauses() {
            " For types and survivors, record with --heap."
        } else {
            ""
        };
        let account = format!("This line was in the allocator {share} of the times that one was seen there.{hint}");
        Some(Source { site: Some(site), account, part: most as f64 / all as f64, basis: Certainty::Inferred })
    }

    /// Whether pauses are known only from samples. Such a runtime says nothing of its objects either.
    pub(super) fn has_sampled_pauses(&self) -> bool {
        self.analysis.collections().iter().any(|it| it.pause.cause.as_deref() == Some(Pause::SAMPLED))
    }

    /// Whether pauses take much of the run only by their number: they are short, and nearly nothing lives through them.
    pub(super) fn collects_only_churn(&self) -> bool {
        const SHORT: u64 = 5_000_000;
        const FEW: u64 = 50;
        let all = self.analysis.collections();
        let sum = |field: fn(&Pause) -> u64| all.iter().map(|it| field(&it.pause)).sum::<u64>();
        self.timeline.paused_share() >= LEAST_PAUSED
            && sum(|pause| pause.length) < SHORT * sum(|pause| pause.count.into())
            && sum(|pause| pause.promoted.unwrap_or(0)) < self.allocated_bytes() / FEW
    }

    /// The bytes of objects that were allocated: from samples, or else from how the heap grew between pauses.
    pub(super) fn allocated_bytes(&self) -> u64 {
        let entries = self.analysis.heap_entries(&mut indexmap::IndexSet::new());
        let managed = entries.iter().filter(|(entry, _)| self.analysis.object_type(entry.site.stack).is_some());
        let sampled: u64 =
            managed.map(|(it, _)| if let HeapFact::Turnover(sums) = it.fact { sums.bytes } else { 0 }).sum();
        let mut levels = BTreeMap::new();
        let grown = self.analysis.collections().into_iter().filter_map(|it| {
            let earlier = levels.insert(it.process, it.pause.after)??;
            it.pause.before?.checked_sub(earlier)
        });
        if sampled > 0 { sampled } else { grown.sum() }
    }
}
