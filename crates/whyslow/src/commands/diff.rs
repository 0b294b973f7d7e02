//! `diff`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use whyslow_analyze::diff::{self, ENOUGH_RECORDINGS, Level, Tally};
use whyslow_analyze::views::stalls;
use whyslow_analyze::{Analysis, Query, Weight};
use whyslow_lab::counters::usual_name;
use whyslow_profile::Unit;

use crate::args::{Selection, nanos, seconds};
use crate::output::{self, Format};
use crate::text::Page;
use crate::views::{self, View};

/// As text, this many rows are shown by default.
const SCREENFUL: usize = 20;

fn level(view: View, shortest_stall: Option<Duration>) -> Level {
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
        View::Stalls => Level::Stall(shortest_stall.map_or(stalls::DEFAULT_THRESHOLD, nanos)),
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
    /// What to compare: any view of `report`, such as lines, own, waits, locks, stalls, heap, footprint, gc or calls
    #[arg(long, value_enum, hide_possible_values = true, ignore_case = true, default_value = "hotspots")]
    view: View,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// At most this many rows [default: a screenful as text, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// In stalls, the shortest to count [default: 100ms]
    #[arg(long, value_name = "S", value_parser = seconds)]
    stall_threshold: Option<Duration>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Serialize)]
struct Summary {
    weight: Weight,
    unit: Unit,
    /// What is counted, if that is a sampled event other than time.
    event: Option<String>,
    before_recordings: usize,
    after_recordings: usize,
    before_total: Option<u64>,
    after_total: Option<u64>,
}

/// What the recordings say about themselves.
#[derive(Default)]
struct Remarks {
    /// Those that differ only in their figures count as one: the first, with its file, and how many there are.
    warnings: IndexMap<String, (String, String, usize)>,
    cpus: IndexSet<String>,
    events: IndexSet<String>,
    is_partial: bool,
}

impl Remarks {
    fn add(&mut self, file: &str, analysis: &Analysis<'_>, level: Level) {
        let summary = analysis.summary();
        for warning in analysis.warnings(&summary) {
            let kind = warning.replace(|it: char| it.is_ascii_digit() || ".,".contains(it), "");
            self.warnings.entry(kind).or_insert((file.into(), warning, 0)).2 += 1;
        }
        self.is_partial |= !summary.is_whole_run;
        self.cpus.extend(Some(analysis.profile.meta.machine.cpu.clone()).filter(|cpu| !cpu.is_empty()));
        let event = analysis
            .event()
            .filter(|it| it.unit != Unit::Nanoseconds && summary.weight == Weight::Cpu && level.is_weighed());
        self.events.extend(event.map(|it| usual_name(it.bare_name()).into()));
    }

    fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.warnings.values().map(|(file, warning, count)| match count - 1 {
            0 => format!("{file}: {warning}"),
            more => format!("{file}, and {more} more alike: {warning}"),
        }));
        if self.is_partial {
            warnings.push("Not every recording covers a whole run. Check that they cover the same work.".into());
        }
        if self.cpus.len() > 1 {
            warnings.push(format!(
                "The recordings are from different CPUs: {}.",
                Vec::from_iter(self.cpus.clone()).join("; ")
            ));
        }
        warnings
    }
}

fn tallies(files: &[PathBuf], query: &Query, level: Level, remarks: &mut Remarks) -> anyhow::Result<Vec<Tally>> {
    let tally = |file: &PathBuf| {
        let (profile, name) = (super::load(file)?, file.display());
        let analysis = Analysis::new(&profile, query).with_context(|| name.to_string())?;
        remarks.add(&name.to_string(), &analysis, level);
        Tally::new(&analysis, level).with_context(|| name.to_string())
    };
    files.iter().map(tally).collect()
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (mut query, mut remarks) = (args.selection.query()?, Remarks::default());
    let level = level(args.view, args.stall_threshold);
    query.weight = args.view.weight().unwrap_or(query.weight);
    let (before, after) = args.pair.split_at_checked(1).unwrap_or((&args.before, &args.after));
    let (before, after) = (tallies(before, &query, level, &mut remarks)?, tallies(after, &query, level, &mut remarks)?);
    let unit = before[0].unit();
    ensure!(before.iter().chain(&after).all(|it| it.unit() == unit), "the recordings' events have different units");
    let events = Vec::from_iter(remarks.events.clone()).join(" and ");
    ensure!(remarks.events.len() < 2, "the recordings count {events}: choose one that all have with --event");
    let mut warnings = remarks.warnings();
    warnings.extend(level.caveat(query.weight).map(String::from));
    if [&args.before, &args.after].iter().any(|side| IndexSet::<_>::from_iter(*side).len() < side.len()) {
        warnings.push("A file is given twice on one side, so its runs seem to vary less than they do.".into());
    }
    let is_assumed = before.len().min(after.len()) < ENOUGH_RECORDINGS;
    if is_assumed {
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
        event: remarks.events.first().cloned(),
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
    if let (Some(from), Some(to), false) = (summary.before_total, summary.after_total, rows.is_empty()) {
        let [from, to] = [from, to].map(|total| views::changes::amount(total as i64, unit));
        page.line(&format!("In all, {from} before and {to} after."));
        page.blank();
    }
    let what = summary.event.as_deref().unwrap_or(level.subject(query.weight));
    let noise = if is_assumed { "the assumed noise" } else { "the noise" };
    views::changes::show(&rows, level, [what, noise], args.limit.unwrap_or(SCREENFUL), &mut page);
    page.warnings(&warnings);
    Ok(out.write_all(page.text().as_bytes())?)
}
