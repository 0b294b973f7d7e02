//! Pauses for garbage collection, and the objects that live through them.

use serde::Serialize;
use whyslow_profile::Collection;

use super::heap;
use crate::Analysis;

/// A pause.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Pause"))]
pub struct Row {
    /// Its process.
    pub pid: u32,
    /// When it began.
    pub start_ns: u64,
    /// How long the program stood still.
    pub pause_ns: u64,
    /// How many pauses this is. It is more than 1 where they came too fast to be told apart.
    pub count: u32,
    /// What was collected, in the runtime's words.
    pub generation: String,
    /// Why, likewise.
    pub cause: Option<String>,
    /// The heap before.
    pub before_bytes: Option<u64>,
    /// The heap after.
    pub after_bytes: Option<u64>,
    /// What moved to an older generation.
    pub promoted_bytes: Option<u64>,
}

/// The pauses, longest first.
pub fn rows(analysis: &Analysis<'_>) -> Vec<Row> {
    let row = |Collection { process, pause }: &Collection| Row {
        pid: analysis.profile.processes[*process].pid,
        start_ns: pause.start,
        pause_ns: pause.length,
        count: pause.count,
        generation: pause.generation.clone(),
        cause: pause.cause.clone(),
        before_bytes: pause.before,
        after_bytes: pause.after,
        promoted_bytes: pause.promoted,
    };
    let mut rows: Vec<Row> = analysis.collections().into_iter().map(row).collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.pause_ns));
    rows
}

/// The lines and types whose objects lived through a collection, the most first. It takes a recording of the heap.
pub fn survivors(analysis: &Analysis<'_>) -> Vec<heap::Row> {
    let mut rows = heap::rows(analysis);
    rows.retain(|row| row.survived_bytes > Some(0));
    rows.sort_by_key(|row| std::cmp::Reverse(row.survived_bytes));
    rows
}
