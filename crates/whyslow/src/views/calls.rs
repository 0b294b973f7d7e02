//! Traced calls as text.

use whyslow_analyze::views::calls::{Row, SlowCall};

use super::columns::{function_and_line, word};
use crate::text::{BARS, Column, Kind, Page, units};

/// Rows of the table of slow calls, and the most that one function gets of them.
const SLOW_ROWS: usize = 10;
const SLOW_EACH: usize = 3;
/// A histogram has one bar for each power of two, from this one on.
const SHORTEST: u32 = 4;

/// Heights are logarithmic, so that one slow call in a million shows.
fn histogram(row: &Row, longest: u32) -> String {
    let count = |power: u32| {
        row.histogram.iter().filter(|it| it.0.max(&1).ilog2().max(SHORTEST) == power).map(|it| it.1).sum::<u64>()
    };
    let most = (SHORTEST..=longest).map(count).max().unwrap_or(0) as f64;
    let bar = |count: u64| if count == 0 { '·' } else { BARS[((count as f64).ln_1p() / most.ln_1p() * 7.0) as usize] };
    if row.histogram.is_empty() { String::new() } else { (SHORTEST..=longest).map(count).map(bar).collect() }
}

fn doing(call: &SlowCall) -> String {
    let blocked = call.reason.map_or("blocked".into(), |reason| format!("blocked ({})", word(reason)));
    let states = [(call.running_ns, "running".into()), (call.runnable_ns, "queued".into()), (call.blocked_ns, blocked)];
    let all = states.iter().map(|state| state.0).sum::<u64>().max(1);
    let notable = states.into_iter().filter(|state| 10 * state.0 >= all);
    Vec::from_iter(notable.map(|(time, state)| format!("{} {state}", units::whole_percent(time as f64 / all as f64))))
        .join(", ")
}

pub fn calls(rows: &[Row], page: &mut Page) {
    let (called, skipped) = rows.split_at(rows.partition_point(|row| row.skipped.is_none()));
    let time = |title, value: fn(&Row) -> Option<u64>| {
        let mark = |row: &Row| if row.too_short && title != "max" { "~" } else { "" };
        Column::new(title, Kind::Number, called, |row| {
            value(row).map(|it| format!("{}{}", mark(row), units::time(it))).unwrap_or_default()
        })
    };
    let longest =
        called.iter().flat_map(|row| row.histogram.keys()).max().map_or(0, |it| it.max(&1).ilog2()).max(SHORTEST);
    let [function, _] = function_and_line(called, |row| &row.place);
    page.table([
        Column::new("calls", Kind::Number, called, |row| units::count(row.calls.unwrap_or(0))),
        time("total", |row| row.total_ns),
        time("self", |row| row.self_ns),
        time("p50", |row| row.p50_ns),
        time("p99", |row| row.p99_ns),
        time("max", |row| row.max_ns),
        function,
        Column::new("16 ns, doubling", Kind::Extra, called, |row| histogram(row, longest)),
    ]);

    // A function's only call is its total, and one that is as usual tells nothing more.
    let stands_out = |(row, call): &(&Row, &SlowCall)| row.calls > Some(1) && Some(call.duration_ns / 2) >= row.p50_ns;
    let slow = called.iter().flat_map(|row| row.slowest.iter().take(SLOW_EACH).map(move |call| (row, call)));
    let mut slow: Vec<(&Row, &SlowCall)> = slow.filter(stands_out).collect();
    slow.sort_by_key(|(_, call)| std::cmp::Reverse(call.duration_ns));
    slow.truncate(SLOW_ROWS);
    if !slow.is_empty() {
        page.blank();
        page.heading("Slowest calls");
        page.table([
            Column::new("took", Kind::Number, &slow, |it| units::time(it.1.duration_ns)),
            Column::new("at", Kind::Number, &slow, |it| format!("{:.4} s", it.1.start_ns as f64 / 1e9)),
            Column::new("thread", Kind::Number, &slow, |it| it.1.tid.to_string()),
            Column::new("function", Kind::Name, &slow, |it| it.0.place.function.clone()),
            Column::new("its thread was", Kind::Text, &slow, |it| doing(it.1)),
            Column::new("mostly in", Kind::Name, &slow, |it| {
                it.1.mostly_in.clone().filter(|name| *name != it.0.place.function).unwrap_or_default()
            }),
        ]);
    }
    if !skipped.is_empty() {
        page.blank();
        page.table([
            Column::new("not traced", Kind::Name, skipped, |row| row.place.function.clone()),
            Column::new("because", Kind::Text, skipped, |row| row.skipped.clone().unwrap_or_default()),
        ]);
    }
}
