//! The commands, and the flags that several of them share.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::{Args, CommandFactory, Parser, Subcommand};
use regex::Regex;
use whyslow_analyze::{Query, Weight};
use whyslow_profile::{Filter, Selector};

use crate::commands::{
    annotate, asm, bench, describe, diff, doctor, export, machine, record, report, stat, top, track, view,
};

pub const DEFAULT_FILE: &str = "profile.whyslow";

#[derive(Parser)]
#[command(
    version,
    about = "Tells you why a Linux program is slow",
    override_usage = "whyslow [OPTIONS] PROGRAM [ARGS]...    short for `whyslow run`\n       whyslow COMMAND",
    after_help = "Examples:\n  whyslow ./app input.txt\n  whyslow --pid 1234 --duration 10\n  whyslow report --view callers --focus malloc",
    arg_required_else_help = true,
    args_conflicts_with_subcommands = true,
    max_term_width = 110
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    describe: describe::Args,
}

/// All commands and flags.
pub fn command() -> clap::Command {
    Cli::command()
}

#[derive(Subcommand)]
pub enum Command {
    /// Record a program, then print where its time went
    Run(record::Args),
    /// Record a program, a running process or the whole system
    Record(record::Args),
    /// Print a view of a recording
    Report(report::Args),
    /// Show a function's source and instructions, and which of them is slow
    Annotate(annotate::Args),
    /// Explore a recording in the browser
    View(view::Args),
    /// Watch a running process's hot functions and threads, live
    Top(top::Args),
    /// Write a recording in another tool's format
    Export(export::Args),
    /// Count a program's cycles, cache misses, faults and energy, and say what holds the CPU up
    Stat(stat::Args),
    /// Show what changed between two recordings
    Diff(diff::Args),
    /// Time commands against each other, on a noisy machine too
    Bench(bench::Args),
    /// Keep benchmark results by commit, and fail a build that is slower
    Track(track::Args),
    /// Measure the latency and throughput of instructions
    Asm(asm::Args),
    /// Measure what caches, locks, system calls and disks cost on this machine
    Machine(machine::Args),
    /// Show what works on this machine, and how to allow the rest
    Doctor(doctor::Args),
    #[command(skip)]
    Describe(describe::Args),
}

/// The command, or the status to exit with once help or an error has been printed.
pub fn parse(mut words: Vec<OsString>) -> Result<Command, u8> {
    let first = words.get(1).map(|word| word.to_string_lossy().into_owned());
    let mut records = matches!(first.as_deref(), Some("run" | "record" | "stat"));
    match first.as_deref() {
        None | Some("help" | "-h" | "--help" | "-V" | "--version" | "--man-page") => {}
        Some(word) if word.split('=').next() == Some("--completions") => {}
        Some(word) if Cli::command().find_subcommand(word).is_some() => {}
        Some(_) => {
            words.insert(1, "run".into());
            records = true;
        }
    }
    Cli::try_parse_from(words).map(|cli| cli.command.unwrap_or(Command::Describe(cli.describe))).map_err(|error| {
        let _ = error.print();
        match error.exit_code() {
            0 => 0,
            _ if records => crate::RECORDER_FAILED,
            _ => crate::FAILED,
        }
    })
}

/// A number of seconds, or a number with `ms`, `s` or `min`.
pub fn seconds(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = [("ms", 1e-3), ("s", 1.0), ("min", 60.0)]
        .into_iter()
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))
        .unwrap_or((&text, 1.0));
    let value =
        number.trim_end().parse::<f64>().ok().and_then(|number| Duration::try_from_secs_f64(number * unit).ok());
    value.ok_or_else(|| "expected seconds, such as 1.5, or a time such as 200ms or 2min".into())
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum WeightName {
    /// Time running
    #[default]
    Cpu,
    /// Time blocked
    Wait,
    /// Time running, blocked, and queued for a core
    Wall,
    /// Bytes allocated, in a recording made with --heap
    Bytes,
}

/// A recording, and the part of it to look at.
#[derive(Args)]
pub struct Input {
    /// The recording
    #[arg(default_value = DEFAULT_FILE)]
    pub file: PathBuf,
    #[command(flatten)]
    pub selection: Selection,
}

/// What to count in a recording.
#[derive(clap::Args)]
pub struct Selection {
    /// What stacks are weighted by
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    weight: WeightName,
    /// The sampled event to show [default: the first]
    #[arg(short, long, value_name = "NAME")]
    event: Option<String>,
    /// Functions, files or modules that are your own code [default: a guess]
    #[arg(long, value_name = "REGEX")]
    own: Option<Regex>,
    /// Start at this many seconds into the recording
    #[arg(long, value_name = "S", value_parser = seconds, help_heading = "Filters")]
    from: Option<Duration>,
    /// End at this many seconds into the recording
    #[arg(long, value_name = "S", value_parser = seconds, help_heading = "Filters")]
    to: Option<Duration>,
    /// Only this thread; repeat for more
    #[arg(long, value_name = "NAME|TID", help_heading = "Filters")]
    thread: Vec<String>,
    /// Only this process; repeat for more
    #[arg(long, value_name = "NAME|PID", help_heading = "Filters")]
    process: Vec<String>,
    /// Only stacks that pass through a matching function
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    focus: Option<Regex>,
    /// No stacks that pass through a matching function
    #[arg(long, value_name = "REGEX", help_heading = "Filters")]
    ignore: Option<Regex>,
    /// Only allocations of a matching type
    #[arg(long = "type", value_name = "REGEX", help_heading = "Filters")]
    allocated_type: Option<Regex>,
}

impl Selection {
    pub fn query(&self) -> anyhow::Result<Query> {
        ensure!(self.from.zip(self.to).is_none_or(|(from, to)| from < to), "--from must be earlier than --to");
        let selectors = |texts: &[String]| texts.iter().cloned().map(Selector).collect();
        let filter = Filter {
            from: self.from.map(nanos),
            to: self.to.map(nanos),
            threads: selectors(&self.thread),
            processes: selectors(&self.process),
            focus: self.focus.clone(),
            ignore: self.ignore.clone(),
        };
        let weight = match self.weight {
            WeightName::Cpu => Weight::Cpu,
            WeightName::Wait => Weight::Wait,
            WeightName::Wall => Weight::Wall,
            WeightName::Bytes => Weight::Bytes,
        };
        Ok(Query {
            filter,
            weight,
            event: self.event.as_deref().map(|name| whyslow_lab::counters::usual_name(name).into()),
            own: self.own.clone(),
            allocated_type: self.allocated_type.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, milliseconds) in [("1.5", 1500), ("2S", 2000), ("200ms", 200), (" 2 min", 120_000), (".25", 250)] {
            assert_eq!(seconds(text), Ok(Duration::from_millis(milliseconds)), "{text}");
        }
        for text in ["", "-1", "1,5", "nan", "inf", "2m"] {
            assert!(seconds(text).is_err(), "{text}");
        }
    }
}
