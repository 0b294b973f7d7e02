//! `track log`.

use std::io::{self, Write};

use indexmap::IndexMap;
use regex::Regex;
use serde::Serialize;
use whyslow_lab::track::store::{self, Entry};

use super::{History, amount};
use crate::output::{self, Format};
use crate::text::{BARS, Page, Tone, units};

/// The plot shows this many of the latest commits.
const PLOTTED: usize = 60;

#[derive(clap::Args)]
pub struct Args {
    /// Only the benchmarks that match
    #[arg(value_name = "REGEX")]
    name: Option<Regex>,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    #[command(flatten)]
    history: History,
}

/// One benchmark, on one machine, at one commit.
#[derive(Default, Serialize)]
struct Row {
    name: String,
    machine: String,
    unit: String,
    commit: String,
    commit_time: i64,
    modified: bool,
    median: f64,
    values: usize,
    /// If a new level starts here, its ratio to the one before.
    step: Option<f64>,
}

/// The rows of each series, and a warning for each benchmark that has several units.
fn series(entries: &[Entry], args: &Args, warnings: &mut Vec<String>) -> Vec<Vec<Row>> {
    let mut table: IndexMap<_, IndexMap<_, IndexMap<_, Vec<f64>>>> = IndexMap::new();
    for entry in entries.iter().filter(|it| args.history.machine.as_ref().is_none_or(|name| *name == it.machine)) {
        for it in entry.results.iter().filter(|it| args.name.as_ref().is_none_or(|name| name.is_match(&it.name))) {
            let points = table.entry((&it.name, &entry.machine)).or_default().entry(&it.unit).or_default();
            points.entry((&entry.commit, entry.commit_time, entry.modified)).or_default().extend(&it.values);
        }
    }
    let mut all = Vec::new();
    for ((name, machine), by_unit) in table {
        if by_unit.len() > 1 {
            let units = Vec::from_iter(by_unit.keys().map(|unit| unit.as_str())).join(" and ");
            warnings.push(format!("{name} has results in {units}. They are kept apart, and not compared."));
        }
        for (unit, points) in by_unit {
            let mut rows = Vec::new();
            for ((commit, commit_time, modified), values) in points {
                let [name, machine, unit, commit] = [name, machine, unit, commit].map(String::clone);
                rows.push(Row {
                    name,
                    machine,
                    unit,
                    commit,
                    commit_time,
                    modified,
                    median: whyslow_stats::median(values.iter().copied()),
                    values: values.len(),
                    step: None,
                });
            }
            let mut levels = Vec::from_iter(rows.iter_mut().filter(|row| row.median > 0.0));
            for (at, ratio) in whyslow_stats::change_points(&Vec::from_iter(levels.iter().map(|row| row.median))) {
                levels[at].step = Some(ratio);
            }
            all.push(rows);
        }
    }
    all
}

fn show(rows: &[Row], page: &mut Page) {
    let (recent, last) = (&rows[rows.len().saturating_sub(PLOTTED)..], &rows[rows.len() - 1]);
    let (least, most) =
        recent.iter().fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(it.median), most.max(it.median)));
    // Noise alone should not fill the plot's height.
    let bar = |row: &Row| BARS[((row.median - least) / (most - least).max(0.1 * least) * 7.0).round() as usize];
    let label = |row: &Row| format!("{:.10}{}", row.commit, if row.modified { " with changes" } else { "" });
    page.heading(&last.name);
    page.aside(&format!("{}, on {}", units::counted(rows.len() as u64, "commit"), last.machine));
    let range = format!("  {} to {}", amount(least, &last.unit), amount(most, &last.unit));
    if recent.len() > 1 {
        page.spans(&[(&String::from_iter(recent.iter().map(bar)), Tone::Place), (&range, Tone::Faint)]);
    }
    for (row, step) in rows.iter().filter_map(|row| Some((row, row.step?))) {
        page.line(&format!("{:+.1}% from {} on", 100.0 * (step - 1.0), label(row)));
    }
    page.line(&format!("{} at {}", amount(last.median, &last.unit), label(last)));
    page.blank();
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let directory = args.history.directory()?;
    let (entries, mut warnings) = store::read(&directory)?;
    let (series, mut out) = (series(&entries, args, &mut warnings), io::stdout().lock());
    if series.is_empty() {
        let hint = if entries.is_empty() {
            "Store some with: whyslow track add FILE"
        } else {
            "Leave the filters out to see all."
        };
        warnings.push(format!("{} has no such results. {hint}", directory.display()));
    }
    if args.format != Format::Text {
        let summary = serde_json::json!({"series": series.len()});
        return output::write_data(
            args.format,
            &summary,
            &Vec::from_iter(series.into_iter().flatten()),
            &warnings,
            &mut out,
        );
    }
    let mut page = Page::for_stdout();
    series.iter().for_each(|rows| show(rows, &mut page));
    page.warnings(&warnings);
    Ok(out.write_all(page.text().as_bytes())?)
}
