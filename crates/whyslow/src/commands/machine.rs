//! `machine`.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, ensure};
use serde::Serialize;
use whyslow_lab::machine::{self, Row, cache};

use crate::output::{self, Format};
use crate::text::{Column, Kind, Page, Tone, units};

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Measure again, instead of showing the saved table
    #[arg(long)]
    refresh: bool,
    /// Measure again, with the disk that holds this directory [default: the current one]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

#[derive(Serialize)]
struct Summary<'a> {
    cpu: &'a str,
    kernel: &'a str,
    measured_unix: u64,
    /// Whether the table comes from an earlier run.
    cached: bool,
}

fn time(nanos: f64) -> String {
    match nanos {
        ..9.995 => format!("{nanos:.2} ns"),
        ..99.95 => format!("{nanos:.1} ns"),
        _ => units::time(nanos.round() as u64),
    }
}

fn cycles(cycles: f64) -> String {
    if cycles < 99.95 { format!("{cycles:.1}") } else { units::count(cycles.round() as u64) }
}

fn age(measured_unix: u64) -> String {
    let seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().saturating_sub(measured_unix);
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|&(length, _)| seconds >= length).unwrap_or((1, "second"));
    units::counted(seconds / length, unit)
}

fn show(rows: &[Row], summary: &Summary, page: &mut Page) {
    page.heading(&format!("{}, Linux {}", summary.cpu, summary.kernel));
    page.blank();
    let bandwidth = |bytes: f64| format!("{}/s", units::bytes(bytes as u64));
    page.table([
        Column::new("", Kind::Name, rows, |row| row.name.clone()),
        Column::new("latency", Kind::Number, rows, |row| row.latency_ns.map_or("unknown".into(), time)),
        Column::new("best", Kind::Number, rows, |row| row.best_latency_ns.map(time).unwrap_or_default()),
        Column::new("cycles", Kind::Number, rows, |row| row.cycles.map(cycles).unwrap_or_default()),
        Column::new("reading", Kind::Number, rows, |row| row.bytes_per_second.map(bandwidth).unwrap_or_default()),
        Column::new("", Kind::Extra, rows, |row| row.what.clone().unwrap_or_default()),
    ]);
    page.blank();
    for row in rows {
        row.reason.iter().for_each(|reason| page.item((&format!("no {}: ", row.name), Tone::Warning), reason));
    }
    if summary.cached {
        page.aside(&format!("Measured {} ago. Measure again: whyslow machine --refresh", age(summary.measured_unix)));
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(directory) = &args.dir {
        ensure!(directory.is_dir(), "{} is not a directory", directory.display());
    }
    let this = whyslow_record::describe_machine(std::process::id());
    let saved = if args.refresh || args.dir.is_some() { None } else { cache::load(&this) };
    let cached = saved.is_some();
    if !cached && io::stderr().is_terminal() {
        let _ = writeln!(io::stderr(), "Measuring, for a few seconds…");
    }
    let measure = || machine::measure(&this, args.dir.as_deref().unwrap_or(Path::new(".")));
    let table = saved.map_or_else(measure, Ok).context("cannot start measuring")?;
    let mut warnings = table.warnings();
    if !cached && let Err(error) = cache::store(&this, &table) {
        warnings.push(format!("The table could not be saved, so recordings will not carry it: {error}"));
    }

    let summary = Summary { cpu: &this.cpu, kernel: &this.kernel, measured_unix: table.measured_unix, cached };
    let mut out = io::stdout().lock();
    if args.format != Format::Text {
        return output::write_data(args.format, &summary, &table.rows, &warnings, &mut out);
    }
    let mut page = Page::for_stdout();
    show(&table.rows, &summary, &mut page);
    page.warnings(&warnings);
    Ok(out.write_all(page.text().as_bytes())?)
}
