//! The views of where threads' time went.

use whyslow_analyze::views::{cores, threads};

use super::columns::{time, word};
use crate::text::{Column, Kind, Page, Tone, units};

fn count(count: u64) -> String {
    if count == 0 { String::new() } else { units::count(count) }
}

pub fn threads(rows: &[threads::Row], page: &mut Page) {
    let has_processes = rows.iter().any(|row| row.pid != rows[0].pid);
    page.table([
        Column::new("pid", Kind::Number, rows, |row| if has_processes { row.pid.to_string() } else { String::new() }),
        Column::new("tid", Kind::Number, rows, |row| row.tid.to_string()),
        Column::new("thread", Kind::Text, rows, |row| row.name.clone()),
        Column::new("lived", Kind::Number, rows, |row| time(row.wall_ns)),
        Column::new("running", Kind::Number, rows, |row| time(row.running_ns)),
        Column::new("queued", Kind::Number, rows, |row| time(row.runnable_ns)),
        Column::new("blocked", Kind::Number, rows, |row| time(row.blocked_ns)),
        Column::new("mostly on", Kind::Extra, rows, |row| row.reason.map(word).unwrap_or_default()),
        Column::new("sleeps", Kind::Number, rows, |row| count(row.voluntary_switches)),
        Column::new("preempted", Kind::Number, rows, |row| count(row.forced_switches)),
    ]);
}

/// The number of cores that a full bar stands for.
fn scale(rows: &[cores::Row]) -> f64 {
    rows.iter().map(|row| row.usable_cores.unwrap_or(row.busy_cores)).fold(f64::MIN_POSITIVE, f64::max)
}

pub fn bar(share: f64, room: usize) -> String {
    let filled = ((share * room as f64).round() as usize).min(room);
    "█".repeat(filled) + &"·".repeat(room - filled)
}

pub fn cores(rows: &[cores::Row], page: &mut Page) {
    let (room, scale) = (page.width().saturating_sub(32).min(50), scale(rows));
    page.table([
        Column::new("from", Kind::Number, rows, |row| units::time(row.start_ns)),
        Column::new("busy", Kind::Number, rows, |row| format!("{:.2}", row.busy_cores)),
        Column::new("of the usable cores", Kind::Text, rows, |row| bar(row.busy_cores / scale, room)),
        Column::new("queued", Kind::Number, rows, |row| {
            if row.queued_threads < 0.005 { String::new() } else { format!("{:.2}", row.queued_threads) }
        }),
    ]);
}

/// How the threads' time divides, and the cores busy over time as one line.
pub fn account(threads: &[threads::Row], stretches: &[cores::Row], page: &mut Page) {
    let sum = |field: fn(&threads::Row) -> u64| threads.iter().map(field).sum::<u64>() as f64;
    let part = |field| format!("{:.0}%", 100.0 * sum(field) / sum(|row| row.wall_ns).max(1.0));
    page.item(
        ("  ", Tone::Normal),
        &format!(
            "{}: {} running, {} queued for a core, {} blocked.",
            units::counted(threads.len() as u64, "thread"),
            part(|row| row.running_ns),
            part(|row| row.runnable_ns),
            part(|row| row.blocked_ns)
        ),
    );
    let scale = scale(stretches);
    let line: String =
        stretches.iter().map(|row| crate::text::bar((row.busy_cores / scale * 8.0).round() as usize, '_')).collect();
    page.item(("  Cores busy over time: ", Tone::Normal), &line);
}
