//! Blocked time, by the line that waited and the reason.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use whyslow_profile::{SiteId, ThreadId, WaitId};

use crate::{Analysis, Place, Primitive, Reason};

/// The waits of one line, for one reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Wait"))]
pub struct Row {
    /// The innermost line of the user's own.
    #[serde(flatten)]
    pub place: Place,
    /// Why it waited.
    pub reason: Reason,
    /// How long, over all threads.
    pub wait_ns: u64,
    /// How many times.
    pub count: u64,
    /// The part of `wait_ns` that was too short to catch, and is here because it resembles waits that were caught.
    pub estimated_ns: u64,
    /// How many threads waited here.
    pub threads: usize,
    /// The system call that most of the time was in.
    pub call: Option<String>,
    /// The means of synchronisation that most of the time was on.
    pub primitive: Option<Primitive>,
    /// The file, pipe, socket or lock that most of the time was on.
    pub object: Option<String>,
    /// How many different ones there were.
    pub objects: usize,
}

#[derive(Default)]
struct Group {
    row: Row,
    threads: BTreeSet<ThreadId>,
    waits: BTreeMap<WaitId, u64>,
}

/// The waits, longest first.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let (profile, waiting) = (analysis.profile, analysis.waiting());
    let site = |stack| analysis.ownership().site(&analysis.names, stack);
    let sites = profile.waits.map(|wait| site(wait.stack));
    let mut groups: BTreeMap<(Option<SiteId>, Reason), Group> = BTreeMap::new();
    for sleep in analysis.sleeps() {
        let key = sleep.wait.map_or((analysis.uncaught.and_then(site), Reason::Other), |wait| {
            (sites[wait], waiting.meanings[wait].reason)
        });
        let group = groups.entry(key).or_default();
        group.row.wait_ns += sleep.blocked;
        group.row.count += u64::from(sleep.count);
        group.row.estimated_ns += if sleep.is_estimated && sleep.wait.is_some() { sleep.blocked } else { 0 };
        group.threads.insert(sleep.thread);
        sleep.wait.inspect(|&wait| *group.waits.entry(wait).or_default() += sleep.blocked);
    }

    let row = |((site, reason), Group { row, threads, waits }): ((Option<SiteId>, Reason), Group)| {
        let mut objects: BTreeMap<String, u64> = BTreeMap::new();
        for (&wait, &time) in &waits {
            let object = if reason == Reason::Lock {
                Some(analysis.lock_name(wait))
            } else {
                profile.waits[wait].object.clone()
            };
            object.into_iter().for_each(|object| *objects.entry(object).or_default() += time);
        }
        let longest = waits.into_iter().max_by_key(|&(_, time)| time).map(|(wait, _)| wait);
        Row {
            place: site.map(|site| analysis.place(site)).unwrap_or_default(),
            reason,
            // A wait that began before the recording, or the filter, did not start in it.
            count: row.count.max(threads.len() as u64),
            threads: threads.len(),
            call: longest.map(|wait| profile.waits[wait].call.clone()),
            primitive: longest.and_then(|wait| waiting.meanings[wait].primitive),
            objects: objects.len(),
            object: objects.into_iter().max_by_key(|&(_, time)| time).map(|(object, _)| object),
            ..row
        }
    };
    let mut rows: Vec<Row> = groups.into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.wait_ns));
    rows
}
