//! `run` and `record`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ArgGroup;
use whyslow_analyze::{Analysis, Query};
use whyslow_lab::counters::{self, System};
use whyslow_profile::HeapMode;
use whyslow_record::{Ending, Error, Options, Recorded, Session, Target};

use crate::args::{DEFAULT_FILE, seconds};
use crate::progress::Progress;
use crate::text::{self, Page, units};
use crate::watchdog::Watchdog;
use crate::{RECORDER_FAILED, complain, views};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Heap {
    Sampled,
    Exact,
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Args {
    /// The file to write; one that is there is kept as FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Attach to this running process and its descendants
    #[arg(short, long, group = "target")]
    pid: Option<u32>,
    /// Record everything on the machine
    #[arg(long, group = "target")]
    system: bool,
    /// With --system: only the cgroup that has this directory
    #[arg(long, value_name = "PATH", requires = "system", conflicts_with_all = ["pid", "command"])]
    cgroup: Option<PathBuf>,
    /// Wait this many seconds before sampling
    #[arg(long, value_name = "S", value_parser = seconds)]
    delay: Option<Duration>,
    /// Sample for this many seconds [default: until the target ends, or Ctrl-C]
    #[arg(long, value_name = "S", value_parser = seconds)]
    duration: Option<Duration>,
    /// Samples per second of CPU time [default: 1000, or 250 by ptrace]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=50_000))]
    rate: Option<u32>,
    /// Sample this event too, such as cache-misses, top-down, mem-loads, last-branches or mem:0x404040:w; NAME@N for every Nth. Repeat for more
    #[arg(short, long, value_name = "NAME", conflicts_with = "deep_stacks")]
    event: Vec<String>,
    /// Get whole stacks beyond 64 KiB, by stopping threads briefly
    #[arg(long, conflicts_with = "system")]
    deep_stacks: bool,
    /// Record allocations too: a sample of the bytes, or with =exact every call
    #[arg(long, value_enum, value_name = "MODE", ignore_case = true, num_args = 0..=1, require_equals = true, default_missing_value = "sampled")]
    heap: Option<Heap>,
    /// Count and time every call of the matching functions; `*` and `?` are wildcards. Repeat for more
    #[arg(long, value_name = "GLOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    trace: Vec<String>,
    /// With --pid: have a JVM compile its code again, so that inlined methods and lines are right. It pauses briefly
    #[arg(long, requires = "pid")]
    recompile: bool,
    /// Leave source lines out of the recording
    #[arg(long)]
    no_source: bool,
    /// The program to run, and its arguments
    #[arg(value_name = "PROGRAM", group = "target", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    fn options(self) -> Result<Options, Error> {
        let events = match &self.event[..] {
            [] => Vec::new(),
            events => {
                let kernel = whyslow_record::capabilities::kernel_frames().is_ok();
                counters::to_sample(&System::at("/".as_ref()), events, kernel).map_err(Error::Denied)?
            }
        };
        let target = match self.pid {
            Some(pid) => Target::Attach(pid),
            None if self.system => Target::System(self.cgroup),
            None => Target::Launch(self.command),
        };
        Ok(Options {
            target,
            events,
            output: self.output,
            delay: self.delay.unwrap_or_default(),
            duration: self.duration,
            rate: self.rate,
            deep_stacks: self.deep_stacks,
            heap: self.heap.map(|heap| if matches!(heap, Heap::Exact) { HeapMode::Exact } else { HeapMode::Sampled }),
            trace: self.trace,
            recompile: self.recompile,
            source: !self.no_source,
            known_costs: whyslow_lab::machine::cache::costs,
        })
    }
}

/// The statuses that a shell gives for a command that it cannot start.
pub fn failure_status(error: &Error) -> u8 {
    match error {
        Error::Exec { cause, .. } if cause.kind() == io::ErrorKind::NotFound => 127,
        Error::Exec { .. } => 126,
        _ => RECORDER_FAILED,
    }
}

/// What to say once the file is written. The target owns stdout, so it goes to stderr.
fn conclude(path: &Path, recorded: Recorded, with_report: bool) -> anyhow::Result<()> {
    let mut page = Page::for_stderr();
    if with_report && recorded.ending == Ending::Finished && path.is_file() {
        let (profile, query) = (super::load(path)?, Query::default());
        page.blank();
        views::overview(&Analysis::new(&profile, &query)?, &views::Settings::default(), &mut page);
        page.blank();
    }
    let name = path.display().to_string();
    let argument = if name == DEFAULT_FILE { String::new() } else { format!(" {}", text::shell_word(&name)) };
    let command = if with_report { "view" } else { "report" };
    let (samples, size) = (units::counted(recorded.samples, "sample"), units::bytes(recorded.bytes));
    page.line(&format!("Saved {name} ({samples}, {size}). Explore it: whyslow {command}{argument}"));
    // Nobody may be listening, and that must not change the exit status.
    let _ = io::stderr().write_all(page.text().as_bytes());
    Ok(())
}

pub fn run(args: Args, with_report: bool) -> u8 {
    let path = args.output.clone();
    let mut session = match args.options().and_then(Session::start) {
        Ok(session) => session,
        Err(error) => {
            let status = failure_status(&error);
            complain(&error.into());
            return status;
        }
    };
    let mut progress = Progress::default();
    let mut watchdog = Watchdog::new(path.clone());
    let recorded = session.record(&mut |status| {
        progress.show(status);
        watchdog.poll(status.suspicions);
    });
    drop(progress);
    let concluded = match recorded {
        // Whoever started us has been killed, and has moved on.
        Ok(Recorded { ending: Ending::Abandoned(9), .. }) => Ok(()),
        Ok(recorded) => conclude(&path, recorded, with_report),
        Err(error) => Err(error.into()),
    };
    let failed = concluded.is_err_and(|error| complain(&error));
    let status = session.wait();
    if failed { RECORDER_FAILED } else { status as u8 }
}
