//! `export`.

mod others;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use whyslow_analyze::page::Changes;
use whyslow_analyze::views::tree;
use whyslow_analyze::{Analysis, Code, Cost, Weight, bare_name, units};
use whyslow_formats::{Export, callgrind, chrome, firefox, folded, pprof, speedscope, svg};

use crate::args::Input;
use crate::page::baseline::Baseline;
use crate::{output, page, views};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// `root;…;leaf COUNT`, for flame graph tools
    Folded,
    /// The page of `whyslow view`, as one file that needs no server
    Html,
    /// A flame graph
    Svg,
    /// For `go tool pprof`, and services that take its files
    Pprof,
    /// For speedscope.app
    Speedscope,
    /// For profiler.firefox.com
    Firefox,
    /// Chrome's trace events, for Perfetto, with thread states, collections and the slowest traced calls
    Chrome,
    /// For KCachegrind and callgrind_annotate
    Callgrind,
}

impl Format {
    /// What it cannot carry, beyond what no other tool's format can.
    fn loss(self) -> Option<String> {
        let own = match self {
            Self::Folded | Self::Html | Self::Svg => return None,
            Self::Pprof => "times",
            Self::Speedscope => "lines and idle time",
            Self::Firefox => "modules",
            Self::Chrome => "lines and modules",
            Self::Callgrind => "times, threads and whole stacks",
        };
        Some(format!("This file has one weight (see --weight and --event), and lacks findings, code, {own}."))
    }
}

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, value_enum, ignore_case = true)]
    format: Format,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    baseline: Baseline,
    #[command(flatten)]
    input: Input,
}

fn flame_graph(analysis: &Analysis<'_>, out: impl Write) -> io::Result<()> {
    /// About a third of a pixel, which zooming can still make readable.
    const NARROWEST: f64 = 0.0003;
    let frame = |tree::Row { depth, place, figures, code }| svg::Frame {
        depth,
        share: figures.total_share,
        name: bare_name(&place.function),
        details: format!(
            "{}: {}, {} ({})",
            place.function,
            units::percent(figures.total_share),
            views::amount(figures.total, figures.unit),
            views::location(&place)
        ),
        fill: match code {
            Code::Own => "#f6c77d",
            Code::Standard => "#b9d5ec",
            Code::Other => "#d0d4da",
        },
    };
    let heading = format!("{}, by {}", analysis.profile.meta.command.join(" "), views::word(analysis.weight()));
    svg::write(&heading, &Vec::from_iter(tree::rows(analysis, NARROWEST).into_iter().map(frame)), out)
}

fn write(analysis: &Analysis<'_>, changes: Option<&Changes>, format: Format, out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    let is_uneven = analysis.profile.meta.imported.is_some();
    // Waits have lengths of their own, so those are counted in microseconds.
    let count = |cost: &Cost| match analysis.weight() {
        // Where samples differ in weight, their number would give the wrong shares.
        Weight::Cpu if is_uneven => cost.weight,
        Weight::Cpu => cost.samples,
        Weight::Wait | Weight::Wall => (cost.weight + 500) / 1000,
        Weight::Bytes => cost.weight,
    };
    match format {
        Format::Html => page::offline::write(analysis, changes, &mut out)?,
        Format::Svg => flame_graph(analysis, &mut out)?,
        Format::Pprof => pprof::write(&others::gather(analysis), &mut out)?,
        Format::Speedscope => speedscope::write(&others::gather(analysis), &mut out)?,
        Format::Firefox => firefox::write(&others::gather(analysis), &mut out)?,
        Format::Chrome => {
            chrome::write(&Export { stretches: others::timeline(analysis), ..others::gather(analysis) }, &mut out)?
        }
        Format::Callgrind => callgrind::write(&others::gather(analysis), &mut out)?,
        Format::Folded => {
            folded::write(&analysis.names, analysis.costs.iter().map(|(stack, cost)| (stack, count(cost))), &mut out)?
        }
    }
    out.flush()
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let mut query = args.input.selection.query()?;
    let is_page = matches!(args.format, Format::Html);
    ensure!(is_page || args.baseline.baseline.is_empty(), "--baseline needs --format html");
    let profile = super::load(&args.input.file)?;
    let changes = args.baseline.changes(&profile, &query)?;
    if is_page {
        // The page has every weight.
        query.weight = Weight::Cpu;
    }
    let analysis = Analysis::new(&profile, &query)?;
    match args.output.as_deref().filter(|&path| path != Path::new("-")) {
        None => write(&analysis, changes.as_ref(), args.format, io::stdout().lock())?,
        Some(path) => {
            let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
            let mut inputs = args.baseline.baseline.iter().chain([&args.input.file]);
            let is_input = identity(path).is_some_and(|output| inputs.any(|input| Some(output) == identity(input)));
            ensure!(!is_input, "{} is the recording itself: choose another name after -o", path.display());
            let written = File::create(path).and_then(|file| write(&analysis, changes.as_ref(), args.format, file));
            written.with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    output::warn(&Vec::from_iter(analysis.warnings(&analysis.summary()).into_iter().chain(args.format.loss())));
    Ok(())
}
