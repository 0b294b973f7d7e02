//! `top`: the last seconds of a running process, in the terminal.
//!
//! The calling thread samples, the recorder's own unwinds, a third finds names, and a fourth owns the screen. So keys are
//! answered while a large program's debug information is being read.

mod content;
mod display;
mod feed;
mod keys;
mod screen;
mod state;
mod terminal;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use clap::ArgGroup;
use nix::sys::signal::{Signal, kill};
use nix::unistd::getpid;
use whyslow_record::{Target, Watch};

use feed::Feed;
use terminal::Terminal;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("target").required(true))]
pub struct Args {
    /// Watch this running process and its descendants
    #[arg(short, long, group = "target")]
    pid: Option<u32>,
    /// Watch everything on the machine
    #[arg(long, group = "target")]
    system: bool,
    /// With --system: only the cgroup that has this directory
    #[arg(long, value_name = "PATH", requires = "system", conflicts_with = "pid")]
    cgroup: Option<PathBuf>,
    /// Show the last this many seconds
    #[arg(long, value_name = "S", default_value = "5", value_parser = window)]
    window: Duration,
    /// Samples per second of CPU time [default: 1000, or 250 by ptrace]
    #[arg(long, value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=50_000))]
    rate: Option<u32>,
}

fn window(text: &str) -> Result<Duration, String> {
    let is_allowed = |time: &Duration| time.subsec_nanos() == 0 && (1..=60).contains(&time.as_secs());
    Some(crate::args::seconds(text)?).filter(is_allowed).ok_or("expected whole seconds, from 1 to 60".into())
}

/// Ends the sampling when the display ends, even by a panic.
struct StopSampling;

impl Drop for StopSampling {
    fn drop(&mut self) {
        let _ = kill(getpid(), Signal::SIGTERM);
    }
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (target, title, flag) = match args.pid {
        Some(pid) => (Target::Attach(pid), format!("pid {pid}"), format!("--pid {pid}")),
        None => (Target::System(args.cgroup.clone()), "system".into(), "--system".into()),
    };
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    if is_dumb || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        bail!("top needs a terminal. Without one: whyslow record {flag} --duration 5, and then whyslow report");
    }
    let terminal = Terminal::new().context("cannot use the terminal")?;
    let shield = std::process::id();
    let feed = Arc::new(Feed::default());
    let inlet = Arc::clone(&feed);
    let watch = Watch::start(target, args.rate, args.window, move |window| inlet.offer(window), &|| terminal.rescue())?;

    terminal.close_on_panic();
    let shown = Arc::clone(&terminal);
    let display = thread::Builder::new().name("display".into()).spawn(move || {
        let _stop = StopSampling;
        let ended = feed.start().map_err(Into::into).and_then(|()| display::run(&shown, &feed, &title, shield));
        shown.close();
        ended
    });
    if display.is_err() {
        drop(StopSampling);
    }
    let target_ended = watch.run();
    terminal.close();
    display?.join().map_err(|_| anyhow!("the display failed, which is a bug in whyslow"))??;
    if target_ended? {
        let _ = writeln!(io::stderr(), "whyslow: the target has ended.");
    }
    if terminal.saw_panic() {
        bail!("top failed, which is a bug in whyslow");
    }
    Ok(())
}
