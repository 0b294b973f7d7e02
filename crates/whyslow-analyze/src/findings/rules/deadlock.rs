//! Threads that are blocked for good on locks. Such a run never ends, so all of it is at stake.

use crate::findings::case::{Case, mention};
use crate::findings::{Finding, Kind};
use crate::views::deadlocks;
use crate::{Certainty, units};

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let rows = deadlocks::rows(case.analysis);
    case.reported_waits.extend(rows.iter().filter_map(|row| row.site).map(|site| case.analysis.names.sites[site].name));
    let finding = |threads: &[deadlocks::Row]| {
        let first = threads.iter().find(|row| row.lock.is_some()).unwrap_or(&threads[0]);
        let describe = |row: &deadlocks::Row| {
            let holder = row.holder_tid.map(|tid| format!(", held by thread {tid}")).unwrap_or_default();
            let place = mention(&row.place.function, row.place.file.as_deref(), row.place.line);
            let awaited = row.lock.as_ref().map_or("a thread to end".into(), |lock| format!("lock {lock}{holder}"));
            format!("Thread {} waits in {place} for {awaited}.", row.tid)
        };
        let count = units::counted(threads.len() as u64, "thread");
        let since = units::time(threads.iter().map(|row| row.start_ns).fold(0, u64::max));
        let guess = if first.basis == Certainty::Inferred { ", and nothing is left that could wake them" } else { "" };
        let waits: Vec<String> = threads.iter().take(3).map(describe).collect();
        let evidence = format!("{count} stuck from {since} on{guess}. {}", waits.join(" "));
        let advice = match threads {
            [only] if only.holder_tid == Some(only.tid) => {
                "release the lock before calling code that takes it again.".into()
            }
            _ => case.language(first.site).advise(
                "take the locks in the same order everywhere",
                [
                    "order them by address, say",
                    "or take them together with std::scoped_lock",
                    "order them by index or address, say",
                ],
            ),
        };
        Finding::new(Kind::Deadlock, first.site, 1.0, first.basis, evidence, &advice)
    };
    rows.chunk_by(|a, b| a.deadlock == b.deadlock).map(finding).collect()
}
