//! `diff`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use indexmap::IndexSet;
use serde::Serialize;
use whyslow_analyze::diff::{self, ENOUGH_RECORDINGS, Level, Tally};
use whyslow_analyze::{Analysis, Query, Weight};
use whyslow_profile::Unit;

use crate::args::Selection;
use crate::output::{self, Format};
use crate::text::Page;
use crate::views::{self, View};

/// As text, this many rows are shown by default.
const SCREENFUL: usize = 20;

fn level(view: View) -> Level {
    match view {
        View::Findings => Level::Finding,
        View::Hotspots => Level::Function,
        View::Own | View::Waits | View::Heap => Level::Own,
        View::Lines => Level::Line,
        View::Tree => Level::Tree,
        View::Callers => Level::Callers,
        View::Modules => Level::Module,
        View::Threads => Level::Thread,
        View::Cores => Level::Cores,
        View::Locks => Level::Lock,
        View::Stalls => Level::Stall,
        View::Deadlocks => Level::Deadlock,
        View::Calls => Level::Call,
        View::Footprint => Level::Footprint,
        View::Gc => Level::Pause,
        View::Uarch => Level::Cycles,
        View::Memory => Level::Memory,
        View::CacheLines => Level::CacheLine,
        View::Branches => Level::Branch,
        View::Blocks => Level::Block,
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// The earlier recording, and the later one
    #[arg(num_args = 2, value_names = ["BEFORE", "AFTER"], action = clap::ArgAction::Set, required_unless_present = "before", conflicts_with_all = ["before", "after"])]
    pair: Vec<PathBuf>,
    /// Several earlier recordings of the same work
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "after")]
    before: Vec<PathBuf>,
    /// Several later ones
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "before")]
    after: Vec<PathBuf>,
    /// What to compare
    #[arg(long, value_enum, ignore_case = true, default_value = "hotspots")]
    view: View,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// At most this many rows [default: a screenful as text, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Summary {
    weight: Weight,
    unit: Unit,
    before_recordings: usize,
    after_recordings: usize,
    before_total: Option<u64>,
    after_total: Option<u64>,
}

/// What the recordings say about themselves.
#[derive(Default)]
struct Remarks {
    warnings: IndexSet<String>,
    cpus: IndexSet<String>,
}

fn tallies(files: &[PathBuf], query: &Query, level: Level, remarks: &mut Remarks) -> anyhow::Result<Vec<Tally>> {
    let tally = |file: &PathBuf| {
        let (profile, name) = (super::load(file)?, file.display());
        let analysis = Analysis::new(&profile, query).with_context(|| name.to_string())?;
        let summary = analysis.summary();
        remarks.warnings.extend(analysis.warnings(&summary).iter().map(|warning| format!("{name}: {warning}")));
        if !summary.is_whole_run {
            remarks
                .warnings
                .insert("Not every recording covers a whole run. Check that they cover the same work.".into());
        }
        remarks.cpus.insert(profile.meta.machine.cpu.clone());
        Tally::new(&analysis, level).with_context(|| name.to_string())
    };
    files.iter().map(tally).collect()
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (mut query, mut remarks) = (args.selection.query()?, Remarks::default());
    let level = level(args.view);
    query.weight = args.view.weight().unwrap_or(query.weight);
    let (before, after) = args.pair.split_at_checked(1).unwrap_or((&args.before, &args.after));
    let (before, after) = (tallies(before, &query, level, &mut remarks)?, tallies(after, &query, level, &mut remarks)?);
    let unit = before[0].unit();
    ensure!(before.iter().chain(&after).all(|it| it.unit() == unit), "the recordings' events have different units");
    let mut warnings = Vec::from_iter(remarks.warnings);
    warnings.extend(level.caveat().map(String::from));
    if remarks.cpus.len() > 1 {
        warnings.push(format!("The recordings are from different CPUs: {}.", Vec::from_iter(remarks.cpus).join("; ")));
    }
    if before.len().min(after.len()) < ENOUGH_RECORDINGS {
        warnings.push(format!(
            "How much runs vary is assumed, not measured. To measure it and see smaller changes, give \
             {ENOUGH_RECORDINGS} or more recordings to each of --before and --after."
        ));
    }
    let mean =
        |side: &[Tally]| Some((side.iter().map(Tally::total).sum::<Option<f64>>()? / side.len() as f64).round() as u64);
    let summary = Summary {
        weight: query.weight,
        unit,
        before_recordings: before.len(),
        after_recordings: after.len(),
        before_total: mean(&before),
        after_total: mean(&after),
    };
    let (mut rows, mut out) = (diff::rows(&before, &after), io::stdout().lock());
    if args.format != Format::Text {
        rows.truncate(args.limit.unwrap_or(usize::MAX));
        return output::write_data(args.format, &summary, &rows, &warnings, &mut out);
    }
    let mut page = Page::for_stdout();
    if let (Some(from), Some(to)) = (summary.before_total, summary.after_total) {
        let [from, to] = [from, to].map(|total| views::changes::amount(total as i64, unit));
        page.line(&format!("In all, {from} before and {to} after."));
        page.blank();
    }
    views::changes::show(&rows, level.subject(query.weight), args.limit.unwrap_or(SCREENFUL), &mut page);
    page.warnings(&warnings);
    Ok(out.write_all(page.text().as_bytes())?)
}
