//! A loop that should come back to its wait promptly, and now and then stays away for long.
//!
//! A worker of a pool stays away from its queue for as long as its job takes, and nobody minds. A thread that was only
//! kept from a core is the machine's doing. Both are left to the `stalls` view.

use std::collections::BTreeMap;

use whyslow_profile::{Blocker, NameId, Nanos};

use crate::findings::case::{Case, Claim};
use crate::findings::{Finding, Kind};
use crate::views::stalls::{self, Cause, Row};
use crate::{Certainty, Reason, bare_name, units};

/// A loop that waits for less of its time than this is a batch job, unless it waits for events.
const INTERACTIVE: f64 = 0.1;
const MOST_STALLS: usize = 2000;

/// Whether anyone would notice the stall.
pub(super) fn is_noticed(case: &Case<'_, '_>, row: &Row) -> bool {
    let (profile, Some(origin)) = (case.analysis.profile, &row.origin) else { return false };
    let is_pooled = |stack| {
        let waits_there = |span: &whyslow_profile::Span| span.wait.is_some_and(|it| profile.waits[it].stack == stack);
        profile.spans.iter().any(|(other, spans)| other != origin.thread && spans.iter().any(waits_there))
    };
    let is_first = profile.is_first(origin.thread);
    let is_interactive =
        origin.wait.map(|it| (&profile.waits[it.id], it.share)).is_none_or(|(wait, share)| match wait.blocker {
            Blocker::Events => true,
            Blocker::Sleep => share >= INTERACTIVE,
            _ => share >= INTERACTIVE && (is_first || !is_pooled(wait.stack)) && row.reason != Some(Reason::Join),
        });
    let is_reported = row.cause == Cause::Blocked && case.is_reported(origin.site);
    // A managed runtime waits for things of its own as it shuts down.
    let is_runtimes = !profile.roles.is_empty()
        && row.cause == Cause::Blocked
        && !origin.site.is_some_and(|it| case.analysis.ownership().is_own(it));
    is_interactive && !is_reported && !is_runtimes && origin.is_between_turns && row.cause != Cause::Queued
}

/// Whether one stall is only a wait for the thread of another.
fn waits_for(row: &Row, other: &Row) -> bool {
    let end = |row: &Row| row.start_ns + row.duration_ns;
    let overlap = end(row).min(end(other)).saturating_sub(row.start_ns.max(other.start_ns));
    let is_on_others = |row: &Row| row.reason.is_some_and(|reason| reason != Reason::Sleep);
    is_on_others(row) && !is_on_others(other) && 5 * overlap >= 4 * row.duration_ns.max(other.duration_ns)
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let mut groups: BTreeMap<Option<NameId>, Vec<Row>> = BTreeMap::new();
    let mut rows = stalls::rows(case.analysis, stalls::DEFAULT_THRESHOLD);
    rows.retain(|row| row.cause != Cause::Gc && is_noticed(case, row));
    rows.truncate(MOST_STALLS);
    for row in rows.iter().filter(|row| !rows.iter().any(|other| waits_for(row, other))).cloned() {
        groups
            .entry(row.origin.as_ref().and_then(|origin| origin.site).map(|site| case.function(site)))
            .or_default()
            .push(row);
    }
    let finding = |(function, rows): (Option<NameId>, Vec<Row>)| {
        let (longest, frozen) = (&rows[0], rows.iter().map(|row| row.duration_ns).sum::<Nanos>());
        let (site, function) = (longest.origin.as_ref()?.site, function?);
        case.reported_waits.insert(function);
        let inside: Vec<_> = case.stacks(Claim::Open).filter(|&stack| case.passes_through(stack, function)).collect();
        case.claim(&inside, Claim::Involved);
        let doing = match longest.reason {
            None => "computing",
            Some(Reason::Lock) => "waiting for a lock",
            Some(Reason::Sleep) => "sleeping",
            Some(Reason::Io) => "waiting for I/O",
            Some(_) => "waiting for another thread",
        };
        let evidence = format!(
            "The loop in {} usually comes back within {}, but {} it stayed away for up to {}, {doing} here.",
            bare_name(longest.loop_function.as_deref().unwrap_or(&longest.thread)),
            units::time(longest.usual_ns),
            units::times(rows.len() as u64),
            units::time(longest.duration_ns),
        );
        let advice = case.language(site).advise(
            "do it in small steps, or on another thread, and let the loop pick up the result",
            [
                "a worker and a queue",
                "std::async, or a worker and a queue",
                "thread::spawn and a channel, or spawn_blocking",
            ],
        );
        let impact = frozen as f64 / case.timeline.length as f64;
        let times = Some(longest.start_ns..longest.start_ns + longest.duration_ns);
        Some(Finding {
            times,
            tid: Some(longest.tid),
            ..Finding::new(Kind::Stall, site, impact, Certainty::Measured, evidence, &advice)
        })
    };
    groups.into_iter().filter_map(finding).collect()
}
