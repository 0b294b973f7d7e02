//! The view of garbage collection.

use whyslow_analyze::Summary;
use whyslow_analyze::views::{gc, heap};

use super::columns::function_and_line;
use crate::text::{Column, Kind, Page, Tone, units};

fn bytes(bytes: Option<u64>) -> String {
    bytes.map(units::bytes).unwrap_or_default()
}

/// One line on all the pauses.
pub fn account(rows: &[gc::Row], summary: &Summary, page: &mut Page) {
    let Some((time, share)) = summary.gc_pause_ns.zip(summary.gc_share) else { return };
    let count = units::counted(rows.iter().map(|row| u64::from(row.count)).sum(), "pause");
    let promoted = rows.iter().filter_map(|row| row.promoted_bytes).reduce(|sum, more| sum + more);
    let promoted = promoted.map(|bytes| format!(", and promoted {}", units::bytes(bytes))).unwrap_or_default();
    page.item(
        ("  ", Tone::Normal),
        &format!("{count} took {}, {} of the run{promoted}.", units::time(time), units::percent(share)),
    );
}

pub fn pauses(rows: &[gc::Row], page: &mut Page) {
    let is_shared = rows.iter().any(|row| row.pid != rows[0].pid);
    page.table([
        Column::new("paused", Kind::Number, rows, |row| units::time(row.pause_ns)),
        Column::new("times", Kind::Number, rows, |row| {
            if row.count > 1 { units::count(row.count.into()) } else { String::new() }
        }),
        Column::new("at", Kind::Number, rows, |row| units::time(row.start_ns)),
        Column::new("before", Kind::Number, rows, |row| bytes(row.before_bytes)),
        Column::new("after", Kind::Number, rows, |row| bytes(row.after_bytes)),
        Column::new("promoted", Kind::Number, rows, |row| bytes(row.promoted_bytes)),
        Column::new("generation", Kind::Text, rows, |row| row.generation.clone()),
        Column::new("cause", Kind::Text, rows, |row| row.cause.clone().unwrap_or_default()),
        Column::new("pid", Kind::Extra, rows, |row| if is_shared { row.pid.to_string() } else { String::new() }),
    ]);
}

pub fn survivors(rows: &[heap::Row], page: &mut Page) {
    let [function, line] = function_and_line(rows, |row| &row.place);
    page.table([
        Column::new("survived", Kind::Number, rows, |row| bytes(row.survived_bytes)),
        Column::new("of", Kind::Number, rows, |row| units::bytes(row.bytes)),
        Column::new("type", Kind::Name, rows, |row| row.allocated_type.clone()),
        function,
        line,
    ]);
}
