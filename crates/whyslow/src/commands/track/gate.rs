//! `track gate`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::NonEmptyStringValueParser;
use whyslow_lab::bench::{self, Job, Plan};
use whyslow_lab::track::compare::{Pair, compare};
use whyslow_lab::track::{git, store};
use whyslow_stats::{Comparison, Interval};

use super::summary::{self, Check};
use super::{History, amount};
use crate::args::seconds;
use crate::commands::bench::explain;
use crate::commands::bench::{Ticker, results};
use crate::text::{markdown, units};

#[derive(clap::Args)]
pub struct Args {
    /// The revision to compare with
    #[arg(long, value_name = "REV")]
    base: String,
    /// What builds the programs. It runs in a copy of the base, and in one of the work tree
    #[arg(long, value_name = "CMD", conflicts_with = "results")]
    build: Option<String>,
    /// The slowdown to allow
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value = "5")]
    threshold: f64,
    /// The most seconds to spend on timing each command
    #[arg(long, value_name = "S", value_parser = seconds, default_value = "30")]
    budget: Duration,
    /// Append the Markdown summary to this file too
    #[arg(long, value_name = "FILE")]
    summary: Option<PathBuf>,
    /// Instead of running commands, compare these results with the base's stored ones
    #[arg(long, value_name = "FILE", conflicts_with = "commands")]
    results: Vec<PathBuf>,
    #[command(flatten)]
    history: History,
    /// The commands to time, each in quotes, as typed in the current directory
    #[arg(value_name = "CMD", required_unless_present = "results", value_parser = NonEmptyStringValueParser::new())]
    commands: Vec<String>,
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok().filter(|it: &f64| *it >= 0.0 && it.is_finite());
    number.ok_or("expected a percentage, such as 5")
}

impl Args {
    fn fails(&self, comparison: Option<Comparison>) -> bool {
        summary::fails(comparison, self.threshold)
    }

    fn build(&self, side: &str, directory: &Path) -> anyhow::Result<()> {
        ensure!(directory.is_dir(), "the {side} does not have the current directory: run the gate from further up");
        let Some(script) = &self.build else { return Ok(()) };
        let mut shell = Command::new("/bin/sh");
        // With one directory of outputs for both, the gate would compare a program with itself.
        shell.args(["-c", script]).current_dir(directory).env_remove("CARGO_TARGET_DIR");
        let status = shell.stdin(Stdio::null()).stdout(io::stderr()).status()?;
        ensure!(status.success(), "the build of the {side} failed ({status})");
        Ok(())
    }

    fn time(&self, command: &str, directories: &[PathBuf; 2], warnings: &mut Vec<String>) -> anyhow::Result<Check> {
        let jobs = directories.clone().map(|it| Job { command: command.into(), directory: Some(it), ..Job::default() });
        let plan = Plan { budget: self.budget, ..Plan::default() };
        let mut ticker = Ticker::new(&plan);
        let outcome = bench::run(&jobs, &plan, &mut |runs, elapsed| {
            ticker.show("timing", runs, elapsed);
            Ok(())
        });
        drop(ticker);
        outcome.failure.map_or(Ok(()), Err)?;
        let rows = Vec::from_iter(jobs.iter().zip(&outcome.series).filter_map(|(job, it)| results::row(job, it)));
        let (comparison, mut explanation) = (outcome.series[1].comparison, None);
        if self.fails(comparison) {
            match explain::explain(&jobs, &plan, &rows) {
                Ok(mut all) => explanation = all.pop(),
                Err(error) => warnings.push(format!("{command} could not be profiled: {error:#}")),
            }
        }
        Ok(Check {
            name: command.into(),
            figures: [0, 1].map(|nth| units::time(rows[nth].median_ns)),
            comparison,
            explanation,
        })
    }

    fn interleaved(&self, base: &str, warnings: &mut Vec<String>) -> anyhow::Result<Vec<Check>> {
        let ((root, prefix), scratch) = (git::position()?, tempfile::tempdir()?);
        for program in self.commands.iter().filter_map(|command| command.split_whitespace().next()) {
            ensure!(
                !Path::new(program).starts_with(&root),
                "{program} would be the same program on both sides: give its relative path"
            );
        }
        // The names are equally long, so that the two programs are laid out alike.
        let scratch_path = scratch.path().canonicalize()?;
        let tops = ["base", "head"].map(|name| scratch_path.join(name));
        git::export(&root, base, &tops[0])?;
        git::copy_work_tree(&root, &tops[1])?;
        let directories = tops.each_ref().map(|top| top.join(&prefix));
        ["base", "work tree"]
            .into_iter()
            .zip(&directories)
            .try_for_each(|(side, directory)| self.build(side, directory))?;
        let mut checks = Vec::new();
        for command in &self.commands {
            let mut check = self.time(command, &directories, warnings)?;
            let rows = check.explanation.iter_mut().flat_map(|it| it.functions.iter_mut().chain(&mut it.lines));
            for file in rows.filter_map(|row| row.place.file.as_mut()) {
                let inside = tops.iter().find_map(|top| Path::new(file).strip_prefix(top).ok());
                *file = inside.map_or(file.clone(), |inside| inside.display().to_string());
            }
            checks.push(check);
        }
        Ok(checks)
    }

    /// Compares `--results` with what is stored for the base.
    fn stored(&self, base: &str, warnings: &mut Vec<String>) -> anyhow::Result<Vec<Check>> {
        let (results, machine) = (super::read_results(&self.results)?, self.history.machine());
        let (entries, unread) = store::read(&self.history.directory()?)?;
        warnings.extend(unread);
        let entries = entries.iter().filter(|it| it.commit == base && !it.modified && it.machine == machine);
        let pairs = compare(entries.flat_map(|entry| &entry.results), &results, warnings)?;
        ensure!(
            !pairs.is_empty(),
            "none of these benchmarks is stored for {base:.10} on {machine}: see `whyslow track add`"
        );
        warnings.push("These results were not interleaved, so a machine that drifts can look like a change.".into());
        let check = |Pair { name, unit, medians, comparison }| Check {
            name: name.into(),
            figures: medians.map(|median| markdown::literal(&amount(median, unit))),
            comparison,
            explanation: None,
        };
        Ok(pairs.into_iter().map(check).collect())
    }
}

/// Whether it passed.
pub fn run(args: &Args) -> anyhow::Result<bool> {
    let (base, mut warnings) = (git::commit(&args.base)?.id, Vec::new());
    let open = |path: &PathBuf| {
        std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)
            .with_context(|| format!("cannot write {}", path.display()))
    };
    let file = args.summary.as_ref().map(open).transpose()?;
    let checks = if args.results.is_empty() {
        args.interleaved(&base, &mut warnings)?
    } else {
        args.stored(&base, &mut warnings)?
    };
    // Stored results often have wide intervals, so only those that seem to have regressed are named.
    let (worst, remedy): (fn(Interval) -> f64, _) = if args.results.is_empty() {
        (|it| it.high, "raise --budget")
    } else {
        (|it| it.estimate, "repeat the benchmark")
    };
    for check in checks.iter().filter(|check| !args.fails(check.comparison)) {
        if check.comparison.is_some_and(|it| worst(it.ratio) > 1.0 + args.threshold / 100.0) {
            warnings.push(format!(
                "For {}, a slowdown past the threshold is neither shown nor ruled out: {remedy}.",
                check.name
            ));
        }
    }
    let summary = summary::summarise(&base, args.threshold, &checks, &warnings);
    file.map(|mut file| file.write_all(summary.as_bytes())).transpose()?;
    // The status must say how the gate went even if nobody reads this.
    let _ = io::stdout().write_all(summary.as_bytes());
    Ok(!checks.iter().any(|check| args.fails(check.comparison)))
}
