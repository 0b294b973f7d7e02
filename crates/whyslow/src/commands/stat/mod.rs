//! `stat`.

pub mod show;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Serialize;
use whyslow_lab::counters::{Counters, Figure, Plan, Sheet, System};
use whyslow_record::{Subject, capabilities};

use crate::args::{nanos, seconds};
use crate::output::{self, Format};
use crate::text::{self, Page};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").required(true))]
pub struct Args {
    /// Write to this file, or with - to standard output [default: standard error]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// Count these instead of the usual events: page-faults, '{cycles,instructions}', r01c2, cpu/event=0xc0/,
    /// sched:sched_switch, mem:0x404040:w
    #[arg(short, long, value_name = "NAME")]
    event: Vec<String>,
    /// Give figures for each stretch of this many seconds
    #[arg(long, value_name = "S", value_parser = interval)]
    interval: Option<Duration>,
    /// Count in this running process, until it ends or Ctrl-C
    #[arg(short, long, group = "target")]
    pid: Option<u32>,
    /// Count for this many seconds [default: until the target ends, or Ctrl-C]
    #[arg(long, value_name = "S", value_parser = seconds)]
    duration: Option<Duration>,
    /// Give figures for each thread too
    #[arg(long)]
    per_thread: bool,
    /// The program to run, and its arguments
    #[arg(value_name = "PROGRAM", group = "target", trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(seconds(text)?).filter(|time| *time >= SHORTEST_INTERVAL).ok_or("expected 10ms or more".into())
}

#[derive(Default, Serialize)]
struct Row {
    #[serde(flatten)]
    figure: Figure,
    /// The end of the stretch of time.
    end_ns: u64,
    tid: Option<u32>,
    thread: Option<String>,
}

#[derive(Serialize)]
struct Summary {
    command: Vec<String>,
    pid: u32,
    duration_ns: u64,
    cpu: String,
    counts_kernel: bool,
    exit_status: Option<i32>,
}

/// Prints text as it comes, and keeps rows for JSON and CSV.
struct Printer {
    format: Format,
    is_file: bool,
    out: Box<dyn Write>,
    title: String,
    rows: Vec<Row>,
    explained: Vec<String>,
    /// The first failure to write. The program runs on regardless.
    outcome: io::Result<()>,
}

impl Printer {
    fn print(&mut self, fill: impl FnOnce(&mut Page, &mut Vec<String>)) {
        let mut page = Page::for_stderr();
        fill(&mut page, &mut self.explained);
        let text = if self.is_file { console::strip_ansi_codes(page.text()) } else { page.text().into() };
        if self.outcome.is_ok() {
            self.outcome = self.out.write_all(text.as_bytes());
        }
    }

    fn add(&mut self, sheets: Vec<Sheet>, end: Duration, is_whole: bool) {
        if self.format == Format::Text {
            let title = if is_whole { self.title.clone() } else { format!("{}, up to {end:.2?}", self.title) };
            return self.print(|page, explained| show::sheets(&title, &sheets, explained, page));
        }
        for Sheet { thread, figures } in sheets {
            let (tid, thread) = thread.unzip();
            let row = |figure| Row { figure, end_ns: nanos(end), tid, thread: thread.clone() };
            self.rows.extend(figures.into_iter().map(row));
        }
    }
}

/// Gives the status to exit with, unless `--duration` passed first, and how long was counted.
fn watch(
    args: &Args,
    subject: &mut Subject,
    counters: &mut Counters,
    printer: &mut Printer,
) -> (Option<i32>, Duration) {
    let (start, end) = (Instant::now(), args.duration.unwrap_or(Duration::MAX));
    let (mut glance, mut due) = (counters.patience(), args.interval.unwrap_or(Duration::MAX));
    loop {
        let status = subject.wait(glance.min(due).min(end).saturating_sub(start.elapsed()));
        let now = start.elapsed();
        let is_over = status.is_some() || now >= end;
        if is_over || now >= due {
            let is_whole = args.interval.is_none();
            printer.add(counters.take(args.per_thread, is_whole), now, is_whole);
            while due <= now {
                due = due.saturating_add(args.interval.unwrap_or(Duration::MAX));
            }
        } else if now >= glance {
            counters.glance();
        }
        if is_over {
            return (status, now);
        }
        glance = if now >= glance { now + counters.patience() } else { glance };
    }
}

fn count(args: &Args) -> anyhow::Result<u8> {
    ensure!(
        !args.per_thread || args.interval.or(args.duration).is_none() || args.pid.is_some(),
        "the threads of a launched program are counted as they end: leave out --interval and --duration, or use --pid"
    );
    let counts_kernel = capabilities::kernel_frames().is_ok();
    let plan = Plan::new(&System::at("/".as_ref()), &args.event, counts_kernel).map_err(anyhow::Error::msg)?;
    let out: Box<dyn Write> = match &args.output {
        Some(path) if path.as_os_str() == "-" => Box::new(io::stdout()),
        Some(path) => Box::new(File::create(path).with_context(|| format!("cannot create {}", path.display()))?),
        None => Box::new(io::stderr()),
    };
    let command = Vec::from_iter(args.command.iter().map(|word| word.to_string_lossy().into_owned()));
    let words = Vec::from_iter(command.iter().map(|word| text::shell_word(word)));
    let title = args.pid.map_or(words.join(" "), |pid| format!("Process {pid}"));
    let (format, is_file) = (args.format, args.output.is_some());
    let mut printer = Printer { format, is_file, out, title, rows: Vec::new(), explained: Vec::new(), outcome: Ok(()) };

    let mut subject = args.pid.map_or_else(|| Subject::launch(&args.command), Subject::attach)?;
    let cpu = whyslow_record::describe_machine(subject.pid).cpu;
    let mut counters = match args.pid {
        Some(_) => Counters::of_process(plan, subject.pid)?,
        None => Counters::of_child(plan, subject.pid, args.per_thread),
    };
    subject.release()?;
    let (status, duration) = watch(args, &mut subject, &mut counters, &mut printer);

    let notes = counters.notes();
    let written = if format == Format::Text {
        printer.print(|page, _| page.warnings(notes));
        printer.outcome.map_err(Into::into)
    } else {
        let exit_status = status.filter(|_| args.pid.is_none());
        let summary =
            Summary { command, pid: subject.pid, duration_ns: nanos(duration), cpu, counts_kernel, exit_status };
        let mut out = io::BufWriter::new(printer.out);
        output::write_data(format, &summary, &printer.rows, notes, &mut out).and_then(|()| Ok(out.flush()?))
    };
    // Nobody may be listening on stderr, and that must not change the exit status.
    written.or_else(|error| if is_file { Err(error.context("cannot write the figures")) } else { Ok(()) })?;
    // A launched program runs on, and its status is still ours.
    let ending = || std::iter::repeat_with(|| subject.wait(Duration::from_secs(1))).flatten().next();
    Ok(status.or(args.pid.map(|_| 0)).or_else(ending).unwrap_or(0) as u8)
}

pub fn run(args: &Args) -> u8 {
    count(args).unwrap_or_else(|error| {
        crate::complain(&error);
        error.downcast_ref().map_or(crate::RECORDER_FAILED, super::record::failure_status)
    })
}
