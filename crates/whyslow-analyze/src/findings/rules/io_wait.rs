//! The run waits for a file, a pipe or a socket, and nothing else goes on meanwhile.
//!
//! A server that waits for its next request is idle, not slow. So waits for events, connections and terminals never count,
//! and reading from a peer counts only in a program that was followed to its end and does not accept connections meanwhile.

use std::collections::BTreeSet;

use whyslow_profile::Blocker;

use crate::findings::case::Case;
use crate::findings::idle::{Awaited, Holdup};
use crate::findings::{Finding, Kind};
use crate::{Certainty, units};

const LEAST_SHARE: f64 = 0.2;

fn serves(case: &Case<'_, '_>, holdup: &Holdup) -> bool {
    let (profile, thread) = (case.analysis.profile, &case.analysis.profile.threads[holdup.sleeps[0].thread]);
    let accepts = |other: &Holdup| {
        let is_accept = other.usual().is_some_and(|wait| profile.waits[wait].call.starts_with("accept"));
        is_accept
            && other.blocked() > case.timeline.length / 2
            && profile.threads[other.sleeps[0].thread].process == thread.process
    };
    let is_first = profile.is_first(holdup.sleeps[0].thread);
    profile.progress.exit_status.is_none() || !is_first && case.holdups().iter().any(accepts)
}

fn finding(case: &Case<'_, '_>, holdup: &Holdup) -> Option<Finding> {
    let wait = &case.analysis.profile.waits[holdup.usual()?];
    if holdup.awaited == Awaited::Peer && wait.blocker == Blocker::Input && serves(case, holdup) {
        return None;
    }
    let waits = holdup.sleeps.iter().filter_map(|sleep| sleep.wait);
    let objects: BTreeSet<&String> =
        waits.filter_map(|wait| case.analysis.profile.waits[wait].object.as_ref()).collect();
    let others = if objects.len() > 1 {
        format!(" and {}", units::counted(objects.len() as u64 - 1, "other"))
    } else {
        String::new()
    };
    let object = wait.object.as_ref().map(|object| format!(" on {object}{others},")).unwrap_or_default();
    let (call, total) = (&wait.call, units::time(holdup.blocked()));
    let evidence = format!(
        "It was blocked in {call}{object} {}: {total} in all, mostly with no other thread at work.",
        holdup.rhythm()
    );
    let advice = match (holdup.awaited, wait.blocker) {
        _ if call.contains("sync") => {
            "sync once for many records, or on another thread, if a crash may lose the last few."
        }
        (Awaited::Disk, Blocker::Output) => {
            "write larger pieces, without O_SYNC or O_DIRECT if you can, or on another thread."
        }
        (Awaited::Disk, _) => "read larger pieces in order, or several at once, and announce them with posix_fadvise.",
        (_, Blocker::Output) => "the reader at the other end is the slow part: speed that up, or send less.",
        _ => "ask for many things in one request, or keep several requests in flight; or speed up the other end.",
    };
    Some(Finding::new(Kind::IoWait, holdup.site, holdup.share, Certainty::Measured, evidence, advice))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let counts = |it: &&Holdup| {
        matches!(it.awaited, Awaited::Disk | Awaited::Peer) && it.share >= LEAST_SHARE && !case.is_reported(it.site)
    };
    let mut findings: Vec<Finding> = case.holdups().iter().filter(counts).filter_map(|it| finding(case, it)).collect();
    findings.iter_mut().for_each(|finding| finding.impact += case.claim_kernel_time(finding.site));
    findings
}
