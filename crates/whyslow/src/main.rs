//! The command line of whyslow.

mod args;
mod commands;
mod output;
mod page;
mod progress;
mod text;
mod views;
mod watchdog;

use std::io::{self, Write};
use std::process::ExitCode;

use args::Command;

/// `run`, `record` and `stat` pass on the target's status, so their own failures take numbers that programs seldom use.
const RECORDER_FAILED: u8 = 125;
const GATE_FAILED: u8 = 1;
const FAILED: u8 = 2;

/// Prints an error, unless it only means that the reader of our output has gone.
fn complain(error: &anyhow::Error) -> bool {
    let is_closed_pipe =
        error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
    if !is_closed_pipe {
        let lines: Vec<String> = format!("{error:#}").lines().map(text::plain).collect();
        let _ = writeln!(io::stderr(), "whyslow: {}", lines.join("\n"));
    }
    !is_closed_pipe
}

fn main() -> ExitCode {
    let command = match args::parse(std::env::args_os().collect()) {
        Ok(command) => command,
        Err(status) => return status.into(),
    };
    let result = match command {
        Command::Run(args) => return commands::record::run(args, true).into(),
        Command::Record(args) => return commands::record::run(args, false).into(),
        Command::Stat(args) => return commands::stat::run(&args).into(),
        Command::Report(args) => commands::report::run(&args),
        Command::Annotate(args) => commands::annotate::run(&args),
        Command::Asm(args) => commands::asm::run(&args),
        Command::Machine(args) => commands::machine::run(&args),
        Command::View(args) => commands::view::run(&args),
        Command::Top(args) => commands::top::run(&args),
        Command::Describe(args) => commands::describe::run(&args),
        Command::Diff(args) => commands::diff::run(&args),
        Command::Bench(args) => commands::bench::run(&args),
        Command::Track(args) => match commands::track::run(&args) {
            Ok(false) => return GATE_FAILED.into(),
            outcome => outcome.map(drop),
        },
        Command::Export(args) => commands::export::run(&args),
        Command::Doctor(args) => match commands::doctor::run(&args) {
            Ok(false) => return GATE_FAILED.into(),
            outcome => outcome.map(drop),
        },
    };
    if result.is_err_and(|error| complain(&error)) { FAILED.into() } else { ExitCode::SUCCESS }
}
