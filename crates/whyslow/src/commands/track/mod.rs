//! `track`.

mod gate;
mod log;
mod summary;

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use whyslow_lab::track::store::{self, Entry};
use whyslow_lab::track::{Measured, git, import};

use crate::text::{self, units};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store results under a commit
    Add(Add),
    /// Show the history, and where it changed
    Log(log::Args),
    /// Exit with 1 if the work tree is slower than a base revision
    Gate(gate::Args),
}

/// Which history.
#[derive(clap::Args)]
struct History {
    /// The directory of the history [default: whyslow-history, in .git]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// What to call this kind of machine [default: its CPU, and how many it has]
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
}

impl History {
    fn directory(&self) -> anyhow::Result<PathBuf> {
        Ok(self.store.clone().map_or_else(git::default_store, Ok)?)
    }

    fn machine(&self) -> String {
        let (cpu, count) =
            (whyslow_record::describe_machine(std::process::id()).cpu, std::thread::available_parallelism());
        self.machine
            .clone()
            .unwrap_or_else(|| format!("{cpu}, {}", units::counted(count.map_or(1, |it| it.get() as u64), "CPU")))
    }
}

#[derive(clap::Args)]
struct Add {
    /// The commit that was measured [default: HEAD]
    #[arg(long, value_name = "REV")]
    commit: Option<String>,
    #[command(flatten)]
    history: History,
    /// JSON from whyslow bench, whyslow-bench, hyperfine, JMH or Google Benchmark, or Go's text. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
}

fn read_results(files: &[PathBuf]) -> anyhow::Result<Vec<Measured>> {
    let mut results = Vec::new();
    for file in files {
        let (mut bytes, name) = (Vec::new(), || file.display().to_string());
        let source: Box<dyn Read> = if file == Path::new("-") {
            Box::new(io::stdin())
        } else {
            Box::new(std::fs::File::open(file).with_context(name)?)
        };
        source.take(MOST_BYTES + 1).read_to_end(&mut bytes).with_context(name)?;
        ensure!(bytes.len() as u64 <= MOST_BYTES, "{}: results are at most {}", name(), units::bytes(MOST_BYTES));
        results.extend(import::parse(&bytes).with_context(name)?);
    }
    Ok(results)
}

const MOST_BYTES: u64 = 100_000_000;

fn amount(value: f64, unit: &str) -> String {
    match unit {
        whyslow_lab::track::NANOSECONDS if value >= 1000.0 => units::time(value as u64),
        _ if value >= 1000.0 => format!("{} {unit}", units::count(value.round() as u64)),
        _ => format!("{value:.2} {unit}"),
    }
}

fn add(args: &Add) -> anyhow::Result<()> {
    let (results, commit) = (read_results(&args.files)?, git::commit(args.commit.as_deref().unwrap_or("HEAD"))?);
    let entry = Entry {
        format: store::FORMAT,
        commit: commit.id,
        commit_time: commit.time,
        commit_depth: commit.depth,
        modified: args.commit.is_none() && git::is_modified()?,
        machine: args.history.machine(),
        results,
    };
    store::add(&args.history.directory()?, &entry)?;
    let (count, state) =
        (units::counted(entry.results.len() as u64, "result"), if entry.modified { " with changes" } else { "" });
    Ok(writeln!(io::stdout(), "Stored {count} for {:.10}{state}, on {}.", entry.commit, text::plain(&entry.machine))?)
}

/// Whether all is well: false for a gate that failed.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    match &args.action {
        Action::Add(args) => add(args).map(|()| true),
        Action::Log(args) => log::run(args).map(|()| true),
        Action::Gate(args) => gate::run(args),
    }
}
