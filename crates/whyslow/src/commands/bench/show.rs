//! Results for people: in the terminal, and as Markdown.

use whyslow_analyze::diff;

use super::counted;
use super::explain::Explanation;
use super::results::Row;
use crate::text::markdown::{self, literal};
use crate::text::{Column, Kind, Page, Tone, units};
use crate::views::{changes, location};

const BINS: usize = 40;
/// Of an explanation, this many functions and lines are shown.
const CHANGES: usize = 8;

/// A histogram between two times. Any that are later count in the last bin.
fn plot(times: &[f64], from: u64, to: u64) -> String {
    let mut bins = [0usize; BINS];
    for time in times {
        bins[(((time - from as f64) / (to - from).max(1) as f64 * BINS as f64) as usize).min(BINS - 1)] += 1;
    }
    let tallest = bins.into_iter().fold(1, usize::max);
    bins.iter().map(|count| crate::text::bar((count * 8_usize).div_ceil(tallest), ' ')).collect()
}

/// Such as `slower, at 1.020 times the first's time (1.015 to 1.026)`, or nothing for the first command.
fn comparison(row: &Row) -> String {
    let Some((verdict, ratio)) = row.verdict.zip(row.ratio) else { return String::new() };
    let range = row.ratio_low.zip(row.ratio_high).map(|(low, high)| format!(" ({low:.3} to {high:.3})"));
    format!("{verdict}, at {ratio:.3} times the first's time{}", range.unwrap_or_default())
}

type Figure = (&'static str, fn(&Row) -> String);

const FIGURES: [Figure; 8] = [
    ("median", |row| units::time(row.median_ns)),
    ("spread", |row| format!("±{:.1}%", 100.0 * row.spread)),
    ("p99", |row| units::time(row.p99_ns)),
    ("max", |row| units::time(row.max_ns)),
    ("runs/s", |row| format!("{:.*}", if row.runs_per_second < 10.0 { 3 } else { 1 }, row.runs_per_second)),
    ("user", |row| units::time(row.user_ns)),
    ("system", |row| units::time(row.system_ns)),
    ("memory", |row| row.peak_rss_bytes.map(units::bytes).unwrap_or_default()),
];

fn nothing_found(explanation: &Explanation) -> String {
    format!("In {} profiles of each, no function differs beyond noise.", explanation.recordings)
}

pub fn text(rows: &[Row], explanations: &[Explanation], page: &mut Page) {
    let numbered = Vec::from_iter(rows.iter().zip((1..).map(|nth: usize| nth.to_string())));
    for (row, number) in &numbered {
        page.item((&format!("{number}  "), Tone::Faint), &row.command);
    }
    page.blank();
    page.heading(&format!("{} of each", units::counted(rows[0].runs as u64, "run")));
    let number = || Column::new("", Kind::Number, &numbered, |(_, number)| number.clone());
    let figures = FIGURES.map(|(title, figure)| Column::new(title, Kind::Number, rows, figure));
    page.table([number()].into_iter().chain(figures));
    counted::text(rows, page);
    page.blank();
    let (from, to) = rows.iter().fold((u64::MAX, 0), |(from, to), row| (from.min(row.min_ns), to.max(row.p99_ns)));
    page.heading(&format!("Runs from {} to {}", units::time(from), units::time(to)));
    for (row, number) in &numbered {
        page.spans(&[
            (&format!("{number:>3} │"), Tone::Faint),
            (&plot(&row.times_ns, from, to), Tone::Normal),
            ("│", Tone::Faint),
        ]);
    }
    if rows.len() > 1 {
        page.blank();
    }
    for (row, number) in &numbered[1..] {
        page.heading(&format!("{number} is {}.", comparison(row)));
    }
    for (explanation, (_, number)) in explanations.iter().zip(&numbered[1..]) {
        if explanation.functions.is_empty() {
            page.blank();
            page.line(&format!("From 1 to {number}: {}", nothing_found(explanation)));
        }
        let has_lines = explanation.lines.iter().any(|row| row.place.line.is_some());
        for (level, rows, is_wanted) in
            [("function", &explanation.functions, true), ("line", &explanation.lines, has_lines)]
        {
            if is_wanted && !rows.is_empty() {
                page.blank();
                page.heading(&format!(
                    "From 1 to {number}: {} by {level}",
                    diff::Level::Function.subject(explanation.weight)
                ));
                changes::table(&rows[..rows.len().min(CHANGES)], diff::Level::Function, page);
            }
        }
    }
}

pub fn explanation_markdown(it: &Explanation) -> String {
    let cells = |row: &diff::Row| {
        let [change, low, high] =
            [row.after - row.before, row.change_low, row.change_high].map(|it| changes::signed(it, row.unit));
        let (function, source) = (literal(&row.place.function), literal(row.source.as_deref().unwrap_or("").trim()));
        vec![change, format!("{low} to {high}"), function, literal(&location(&row.place)), source]
    };
    // A function whose change is spread thinly has no line of its own.
    let is_lineless = |row: &&diff::Row| it.lines.iter().all(|line| line.place.function != row.place.function);
    let mut rows = Vec::from_iter(it.lines.iter().chain(it.functions.iter().filter(is_lineless)));
    rows.sort_by_key(|row| std::cmp::Reverse(row.after.abs_diff(row.before)));
    let table = markdown::table(
        vec!["change", "likely range", "function", "where", "source"],
        rows.iter().copied().take(CHANGES).map(cells),
    );
    let body = if rows.is_empty() { nothing_found(it) + "\n" } else { table };
    format!("Changes in {}, for {}:\n\n{body}", diff::Level::Function.subject(it.weight), literal(&it.command))
}

pub fn markdown(rows: &[Row], explanations: &[Explanation], warnings: &[String]) -> String {
    let figures = Vec::from_iter(FIGURES.iter().filter(|(_, figure)| rows.iter().any(|row| !figure(row).is_empty())));
    let titles = ["command", "runs"].into_iter().chain(figures.iter().map(|it| it.0)).chain(["verdict"]);
    let cells = |row: &Row| {
        let figures = figures.iter().map(|(_, figure)| figure(row));
        [literal(&row.command), row.runs.to_string()].into_iter().chain(figures).chain([comparison(row)]).collect()
    };
    let mut parts = vec![markdown::table(titles.collect(), rows.iter().map(cells))];
    parts.extend(counted::markdown(rows));
    parts.extend(explanations.iter().map(explanation_markdown));
    parts.extend(warnings.iter().map(|warning| markdown::quote(warning)));
    parts.join("\n")
}
