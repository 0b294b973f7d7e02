//! The views of why threads were blocked.

use whyslow_analyze::views::{deadlocks, locks, stalls, waits};
use whyslow_analyze::{Certainty, Place};

use super::columns::{function_and_line, location, time, word};
use crate::text::{Column, Kind, Page, Tone, short_name, units};

/// A time, marked with `~` if it is mostly an estimate.
fn waited(wait: u64, estimated: u64) -> String {
    format!("{}{}", if estimated > wait / 2 { "~" } else { "" }, units::time(wait))
}

fn waited_on(row: &waits::Row) -> String {
    let means = row.primitive.map(word).or(row.call.clone()).unwrap_or_default();
    match (&row.object, row.objects) {
        (Some(object), 1) => format!("{means} {object}"),
        (Some(object), count) => format!("{means} {object} and {} more", count - 1),
        (None, _) => means,
    }
}

pub fn waits(rows: &[waits::Row], page: &mut Page) {
    let [function, line] = function_and_line(rows, |row| &row.place);
    let is_shared = rows.iter().any(|row| row.threads > 1);
    page.table([
        Column::new("blocked", Kind::Number, rows, |row| waited(row.wait_ns, row.estimated_ns)),
        Column::new("times", Kind::Number, rows, |row| units::count(row.count)),
        Column::new("threads", Kind::Number, rows, |row| {
            if is_shared { units::count(row.threads as u64) } else { String::new() }
        }),
        Column::new("reason", Kind::Text, rows, |row| word(row.reason)),
        function,
        line,
        Column::new("on", Kind::Text, rows, waited_on),
    ]);
}

/// `function (file:line)`, short enough for a sentence.
fn mention(place: &Place) -> String {
    let name = short_name(&place.function, 60);
    if place.file.is_some() { format!("{name} ({})", location(place)) } else { name }
}

fn holder(row: &locks::Row) -> String {
    let Some(function) = row.holder.clone() else { return "The holder is not known.".into() };
    let place = Place { function, file: row.holder_file.clone(), line: row.holder_line, module: None };
    let doing = row.holder_reason.map_or_else(|| "computing".into(), |reason| format!("blocked ({})", word(reason)));
    let basis = if row.holder_basis == Some(Certainty::Inferred) { ", inferred from wake-ups," } else { "" };
    format!("The holder{basis} was {doing} in {}.", mention(&place))
}

pub fn locks(rows: &[locks::Row], page: &mut Page) {
    for row in rows {
        let label = format!("  {:>8}  ", waited(row.wait_ns, row.estimated_ns));
        let (threads, times) = (units::counted(row.threads as u64, "thread"), units::counted(row.count, "time"));
        let lock = format!("{} {}", row.primitive.map(word).unwrap_or_default(), short_name(&row.lock, 50));
        page.item((&label, Tone::Strong), &format!("{lock}: {threads} waited {times} in {}.", mention(&row.place)));
        page.item((&" ".repeat(label.chars().count()), Tone::Normal), &holder(row));
    }
}

pub fn stalls(rows: &[stalls::Row], page: &mut Page) {
    let [function, line] = function_and_line(rows, |row| &row.place);
    let cause = |row: &stalls::Row| {
        word(row.cause)
            + &row.reason.map(word).or(row.generation.clone()).map(|why| format!(" ({why})")).unwrap_or_default()
    };
    page.table([
        Column::new("stalled", Kind::Number, rows, |row| time(row.duration_ns)),
        Column::new("at", Kind::Number, rows, |row| units::time(row.start_ns)),
        Column::new("usually", Kind::Number, rows, |row| time(row.usual_ns)),
        Column::new("cause", Kind::Text, rows, cause),
        function,
        line,
        Column::new("thread", Kind::Extra, rows, |row| format!("{} {}", row.thread, row.tid)),
    ]);
}

pub fn deadlocks(rows: &[deadlocks::Row], page: &mut Page) {
    /// Frames shown of each stack, from the user's innermost.
    const FRAMES: usize = 8;
    for (nth, deadlock) in rows.chunk_by(|a, b| a.deadlock == b.deadlock).enumerate() {
        if nth > 0 {
            page.blank();
        }
        let (first, threads) = (&deadlock[0], units::counted(deadlock.len() as u64, "thread"));
        let since = units::time(deadlock.iter().map(|row| row.start_ns).max().unwrap_or(0));
        page.heading(&match first.basis {
            Certainty::Measured => format!("Deadlock in process {}, from {since} on: a cycle of {threads}.", first.pid),
            Certainty::Inferred => {
                format!("Probable deadlock in process {}, from {since} on: {threads} stuck on locks.", first.pid)
            }
        });
        for row in deadlock {
            let kind = row.primitive.map(word).unwrap_or_default();
            let awaited = match (&row.lock, row.holder_tid) {
                (Some(lock), Some(holder)) if holder == row.tid => format!("{kind} {lock}, which it holds itself"),
                (Some(lock), Some(holder)) => format!("{kind} {lock}, held by thread {holder}"),
                (Some(lock), None) => format!("{kind} {lock}, whose holder is not known"),
                (None, joined) => format!("thread {} to end", joined.unwrap_or(0)),
            };
            page.item(("  ", Tone::Normal), &format!("Thread {} ({}) waits for {awaited}:", row.tid, row.thread));
            for place in row.stack.iter().skip_while(|&place| *place != row.place).take(FRAMES) {
                page.item(("      ", Tone::Normal), &mention(place));
            }
        }
    }
}
