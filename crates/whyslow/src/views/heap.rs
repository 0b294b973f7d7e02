//! The views of memory.

use whyslow_analyze::views::{footprint, heap};
use whyslow_profile::Unit;

use super::columns::{amount, function_and_line};
use super::threads::bar;
use crate::text::{Column, Kind, Page, Tone, units};

const LIFETIMES: [&str; 8] = ["<1 µs", "<10 µs", "<100 µs", "<1 ms", "<10 ms", "<100 ms", "<1 s", "≥1 s"];

fn bytes(bytes: Option<u64>) -> String {
    amount(bytes.unwrap_or(0), Unit::Bytes)
}

pub fn heap(rows: &[heap::Row], page: &mut Page) {
    let [function, line] = function_and_line(rows, |row| &row.place);
    page.table([
        Column::new("bytes", Kind::Number, rows, |row| bytes(Some(row.bytes))),
        Column::new("calls", Kind::Number, rows, |row| amount(row.calls, Unit::Count)),
        Column::new("at peak", Kind::Number, rows, |row| bytes(row.peak_bytes)),
        Column::new("never freed", Kind::Number, rows, |row| bytes(row.leaked_bytes)),
        Column::new("survived", Kind::Number, rows, |row| bytes(row.survived_bytes)),
        Column::new("lives", Kind::Number, rows, |row| row.median_lifetime.map_or("", |it| LIFETIMES[it]).into()),
        Column::new("realloc", Kind::Extra, rows, |row| units::percent(row.reallocs as f64 / row.calls.max(1) as f64)),
        Column::new("type", Kind::Name, rows, |row| row.allocated_type.clone()),
        function,
        line,
    ]);
}

/// The totals, and the lines that lead in bytes, at the peak, or in what was never freed.
pub fn overview(rows: &[heap::Row], count: usize, page: &mut Page) {
    let sum = |field: fn(&heap::Row) -> u64| rows.iter().map(field).sum::<u64>();
    let fields: [fn(&heap::Row) -> u64; 3] =
        [|row| row.bytes, |row| row.peak_bytes.unwrap_or(0), |row| row.leaked_bytes.unwrap_or(0)];
    let totals = fields.map(sum);
    let mut text = format!("{} in {}", units::bytes(totals[0]), units::counted(sum(|row| row.calls), "allocation"));
    if rows.iter().all(|row| row.peak_bytes.is_some()) {
        text += &format!(", {} at the peak, {} never freed", units::bytes(totals[1]), units::bytes(totals[2]));
    }
    page.item(("  ", Tone::Normal), &format!("{text}."));
    let leads = |row: &heap::Row| fields.iter().zip(totals).any(|(field, total)| field(row) > total / 5);
    let shown: Vec<heap::Row> =
        rows.iter().enumerate().filter(|&(rank, row)| rank < count || leads(row)).map(|(_, row)| row.clone()).collect();
    heap(&shown, page);
}

pub fn footprint(rows: &[footprint::Row], page: &mut Page) {
    let (room, scale) =
        (page.width().saturating_sub(36).min(50), rows.iter().map(|row| row.live_bytes).max().unwrap_or(0).max(1));
    page.table([
        Column::new("from", Kind::Number, rows, |row| units::time(row.start_ns)),
        Column::new("resident", Kind::Number, rows, |row| bytes(row.rss_bytes)),
        Column::new("live heap", Kind::Number, rows, |row| units::bytes(row.live_bytes)),
        Column::new("", Kind::Text, rows, |row| bar(row.live_bytes as f64 / scale as f64, room)),
    ]);
}
