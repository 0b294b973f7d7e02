//! `report`.

use std::io::{self, BufWriter, Write};
use std::time::Duration;

use whyslow_analyze::Analysis;

use crate::args::{Input, nanos, seconds};
use crate::output::Format;
use crate::views::{self, Settings, View};

#[derive(clap::Args)]
pub struct Args {
    /// What to show [default: the overview that `run` prints; hotspots in JSON and CSV]
    #[arg(long, value_enum, ignore_case = true)]
    view: Option<View>,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// At most this many rows [default: a screenful as text, otherwise all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// In tree and callers, leave out branches below this percentage [default: 1 as text, otherwise 0]
    #[arg(long, value_name = "PERCENT", value_parser = percentage)]
    min_percent: Option<f64>,
    /// In stalls, the shortest to show [default: 100ms]
    #[arg(long, value_name = "S", value_parser = seconds)]
    stall_threshold: Option<Duration>,
    #[command(flatten)]
    input: Input,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number| (0.0..=100.0).contains(number));
    number.ok_or("expected a number from 0 to 100")
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut query = args.input.selection.query()?;
    query.weight = args.view.and_then(View::weight).unwrap_or(query.weight);
    // Not in `load`: it makes the filters of the page's server an eighth slower.
    whyslow_record::keep_freed_memory();
    let profile = super::load(&args.input.file)?;
    let analysis = Analysis::new(&profile, &query)?;
    let min_share = args.min_percent.unwrap_or(if args.format == Format::Text { 1.0 } else { 0.0 }) / 100.0;
    let mut out = BufWriter::new(io::stdout().lock());
    views::write(
        &analysis,
        args.view,
        &Settings {
            format: args.format,
            limit: args.limit,
            min_share,
            stall_threshold: args.stall_threshold.map(nanos),
        },
        &mut out,
    )?;
    Ok(out.flush()?)
}
