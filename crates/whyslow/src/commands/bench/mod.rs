//! `bench`.

mod counted;
pub mod explain;
pub mod results;
mod scan;
pub mod show;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::ensure;
use clap::builder::NonEmptyStringValueParser;
use serde::Serialize;
use whyslow_lab::bench::{self, Job, Plan};
use whyslow_lab::counters::Figure;

use crate::args::seconds;
use crate::output;
use crate::text::{Page, units};

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Csv,
    Markdown,
}

#[derive(clap::Args)]
pub struct Args {
    /// Stop after this many seconds at the latest, once there are enough runs
    #[arg(long, value_name = "S", value_parser = seconds, default_value = "10")]
    budget: Duration,
    /// Runs of each command that come first, and do not count
    #[arg(short, long, value_name = "N", default_value_t = 1)]
    warmup: usize,
    /// Run each command exactly this many times
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=bench::MOST_RUNS as i64))]
    runs: Option<u32>,
    /// Run this first, once for each command
    #[arg(short, long, value_name = "CMD")]
    setup: Option<String>,
    /// Run this before every run, untimed. Give it once, or once for each command
    #[arg(short, long, value_name = "CMD")]
    prepare: Vec<String>,
    /// Run this last, once for each command
    #[arg(short, long, value_name = "CMD")]
    cleanup: Option<String>,
    #[command(flatten)]
    scan: scan::Args,
    /// Go on when a command's status is not 0
    #[arg(short, long)]
    ignore_failure: bool,
    /// Let the commands' output through
    #[arg(long)]
    show_output: bool,
    /// Profile the commands too, and show the functions and lines that differ
    #[arg(long)]
    explain: bool,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// The commands, each in quotes. The others are compared with the first
    #[arg(value_name = "CMD", required = true, value_parser = NonEmptyStringValueParser::new())]
    commands: Vec<String>,
}

#[derive(Serialize)]
struct Summary {
    cpu: String,
    explanations: Vec<explain::Explanation>,
    /// For each row, the figures as `stat` gives them.
    counters: Vec<Vec<Figure>>,
}

impl Args {
    fn jobs(&self) -> anyhow::Result<Vec<Job>> {
        let prepares = self.prepare.len();
        ensure!(prepares <= 1 || prepares == self.commands.len(), "give --prepare once, or once for each command");
        let job = |(nth, command): (usize, &String)| Job {
            command: command.clone(),
            directory: None,
            setup: self.setup.clone(),
            prepare: self.prepare.get(nth).or(self.prepare.first()).cloned(),
            cleanup: self.cleanup.clone(),
        };
        self.scan.expand(self.commands.iter().enumerate().map(job).collect())
    }

    fn plan(&self) -> Plan {
        let (least_runs, most_runs) =
            self.runs.map_or((bench::LEAST_RUNS, bench::MOST_RUNS), |runs| (runs as usize, runs as usize));
        Plan {
            budget: self.budget,
            warmup: self.warmup,
            least_runs,
            most_runs,
            ignores_failure: self.ignore_failure,
            shows_output: self.show_output,
        }
    }
}

/// The line that says how far we are. It is erased when dropped.
pub struct Ticker {
    /// When it is next drawn, if there is a terminal for it.
    next: Option<Duration>,
}

impl Ticker {
    const ERASE: &str = "\r\x1b[2K";

    pub fn new(plan: &Plan) -> Self {
        let is_free = io::stderr().is_terminal() && !plan.shows_output;
        Self { next: (is_free && !console::is_dumb()).then_some(Duration::ZERO) }
    }

    pub fn show(&mut self, doing: &str, runs: usize, elapsed: Duration) {
        if self.next.is_some_and(|next| elapsed >= next) {
            self.next = Some(elapsed + Duration::from_millis(250));
            let (runs, seconds) = (units::counted(runs as u64, "run"), elapsed.as_secs_f64());
            let _ =
                io::stderr().write_all(format!("{}whyslow: {doing}, {runs}, {seconds:.1} s", Self::ERASE).as_bytes());
        }
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        if self.next.is_some() {
            let _ = io::stderr().write_all(Self::ERASE.as_bytes());
        }
    }
}

fn write(format: Format, summary: &Summary, rows: &[results::Row], warnings: &[String]) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    match format {
        Format::Json => output::write_data(output::Format::Json, summary, rows, warnings, &mut out),
        Format::Csv => output::write_data(output::Format::Csv, summary, rows, warnings, &mut out),
        Format::Markdown => Ok(out.write_all(show::markdown(rows, &summary.explanations, warnings).as_bytes())?),
        Format::Text => {
            let mut page = Page::for_stdout();
            show::text(rows, &summary.explanations, &mut page);
            page.warnings(warnings);
            Ok(out.write_all(page.text().as_bytes())?)
        }
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (jobs, plan) = (args.jobs()?, args.plan());
    ensure!(!args.explain || jobs.len() > 1, "--explain compares commands: give at least two");
    ensure!(!args.explain || args.format != Format::Csv, "CSV has no place for --explain: choose another --format");
    let mut ticker = Ticker::new(&plan);
    let outcome = bench::run(&jobs, &plan, &mut |runs, elapsed| {
        ticker.show("timing", runs, elapsed);
        Ok(())
    });
    drop(ticker);
    let rows = Vec::from_iter(jobs.iter().zip(&outcome.series).filter_map(|(job, it)| results::row(job, it)));
    let explanations = match outcome.failure {
        Some(failure) => Err(failure.into()),
        None if args.explain => explain::explain(&jobs, &plan, &rows),
        None => Ok(Vec::new()),
    };
    // What was measured before a failure is still given.
    let (explanations, ending) = explanations.map_or_else(|error| (Vec::new(), Err(error)), |all| (all, Ok(())));
    if !rows.is_empty() {
        let cpu = whyslow_record::describe_machine(std::process::id()).cpu;
        let summary = Summary { cpu, explanations, counters: rows.iter().map(|row| row.counted.0.clone()).collect() };
        let limit = if args.runs.is_some() { "--runs" } else { "--budget" };
        write(args.format, &summary, &rows, &[results::warnings(&rows, limit), outcome.notes].concat())?;
    }
    ending
}
