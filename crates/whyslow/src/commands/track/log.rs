//! `track log`.

use std::io::{self, Write};

use regex::Regex;
use whyslow_lab::track::series::{Point, series};
use whyslow_lab::track::store;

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

impl Args {
    fn is_wanted(&self, machine: &str, name: &str) -> bool {
        self.history.machine.as_ref().is_none_or(|it| it == machine)
            && self.name.as_ref().is_none_or(|it| it.is_match(name))
    }
}

fn show(rows: &[Point], page: &mut Page) {
    let (recent, last) = (&rows[rows.len().saturating_sub(PLOTTED)..], &rows[rows.len() - 1]);
    let (least, most) =
        recent.iter().fold((f64::MAX, f64::MIN), |(least, most), it| (least.min(it.median), most.max(it.median)));
    // Noise alone should not fill the plot's height.
    let bar = |row: &Point| BARS[((row.median - least) / (most - least).max(0.1 * least) * 7.0).round() as usize];
    let label = |row: &Point| format!("{:.10}{}", row.commit, if row.modified { " with changes" } else { "" });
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
    let (series, mut out) =
        (series(&entries, |machine, name| args.is_wanted(machine, name), &mut warnings), io::stdout().lock());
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
