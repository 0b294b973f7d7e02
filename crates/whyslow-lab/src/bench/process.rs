//! Starts one command, and measures it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Instant;

use super::{Job, Plan};
use crate::counters::turns::{Counted, Turns};

/// Of a failed command's errors, this many bytes from the end are shown.
const OUTPUT_BYTES: u64 = 4000;
/// The shell's own commands that no program can stand in for.
const BUILT_IN: [&str; 16] = [
    "cd", "exit", "exec", "export", "set", "unset", "eval", ".", ":", "for", "while", "until", "if", "case", "ulimit",
    "umask",
];

/// What one run took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Run {
    /// From its start to its end.
    pub wall_ns: f64,
    /// CPU time in its own code, and that of the children that it waited for.
    pub user_ns: f64,
    /// The same in the kernel.
    pub system_ns: f64,
}

pub(super) struct Timed {
    pub run: Run,
    pub peak_rss_bytes: Option<u64>,
    /// Nothing for a run that does not count.
    pub counted: Option<Counted>,
}

/// Why benchmarking stopped.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A command could not be started.
    #[error("cannot run `{0}`: {1}")]
    Start(String, io::Error),
    /// The observer failed.
    #[error(transparent)]
    Observer(Box<dyn std::error::Error + Send + Sync>),
    /// A command failed.
    #[error("`{command}` failed{} ({status}){}{errors}", .run.map(|run| format!(" on run {run}")).unwrap_or_default(), if .errors.is_empty() { "" } else { ". It wrote:\n" })]
    Status {
        /// The command.
        command: String,
        /// Which run it was, with those of the warm-up, unless it was not timed.
        run: Option<usize>,
        /// How it ended.
        status: ExitStatus,
        /// The end of its standard error.
        errors: String,
    },
}

fn plain_words(command: &str) -> Option<Vec<String>> {
    let is_plain = !command.contains(['|', '&', ';', '<', '>', '(', ')', '$', '`', '*', '?', '[', '{', '~', '!', '\n']);
    let is_program = |first: &String| !first.contains('=') && !BUILT_IN.contains(&first.as_str());
    shlex::split(command).filter(|words| is_plain && words.first().is_some_and(is_program))
}

/// Whether a command may use more of a shell than its quoting.
pub fn needs_shell(command: &str) -> bool {
    plain_words(command).is_none()
}

/// The program and arguments that run a command.
pub fn words(command: &str) -> Vec<String> {
    plain_words(command).unwrap_or_else(|| vec!["/bin/sh".into(), "-c".into(), command.into()])
}

fn wait(pid: u32) -> io::Result<(ExitStatus, libc::rusage)> {
    // SAFETY: all of its fields are integers.
    let (mut status, mut usage) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: both pointers are to live values.
    while unsafe { libc::wait4(pid as i32, &mut status, 0, &mut usage) } < 0 {
        if io::Error::last_os_error().kind() != io::ErrorKind::Interrupted {
            return Err(io::Error::last_os_error());
        }
    }
    Ok((ExitStatus::from_raw(status), usage))
}

pub(super) struct Launcher<'a> {
    plan: &'a Plan,
    errors: File,
    pub turns: Turns,
    commands: HashMap<(String, Option<PathBuf>, bool), Command>,
}

impl<'a> Launcher<'a> {
    pub(super) fn new(plan: &'a Plan) -> Result<Self, Failure> {
        let errors = nix::sys::memfd::memfd_create("errors", nix::sys::memfd::MFdFlags::MFD_CLOEXEC);
        let errors = errors.map_err(|error| Failure::Start("anything".into(), error.into()))?.into();
        let turns =
            Turns::usual(plan.least_runs).map_err(|why| Failure::Start("anything".into(), io::Error::other(why)))?;
        Ok(Self { plan, errors, turns, commands: HashMap::new() })
    }

    fn command(&self, text: &str, directory: Option<&Path>, forks: bool) -> io::Result<Command> {
        let words = words(text);
        // Searching would otherwise be part of each run.
        let here = std::path::absolute(directory.unwrap_or(".".as_ref()))?;
        let found = which::which_in(&words[0], std::env::var_os("PATH"), here);
        let mut command = Command::new(found.unwrap_or_else(|_| (&words[0]).into()));
        if let Some(directory) = directory {
            command.current_dir(directory).env("PWD", directory);
        }
        command.arg0(&words[0]).args(&words[1..]).stdin(File::open("/dev/null")?);
        if self.plan.shows_output {
            command.stdout(io::stderr());
        } else {
            command.stdout(Stdio::from(File::create("/dev/null")?)).stderr(self.errors.try_clone()?);
        }
        if forks {
            // SAFETY: it does nothing. Having it makes the child a copy of this process, instead of a guest in it.
            unsafe { command.pre_exec(|| Ok(())) };
        }
        Ok(command)
    }

    fn launch(&mut self, text: &str, job: &Job, forks: bool, round: Option<usize>) -> io::Result<(ExitStatus, Timed)> {
        let key = (text.to_owned(), job.directory.clone(), forks);
        let mut command =
            self.commands.remove(&key).map_or_else(|| self.command(text, job.directory.as_deref(), forks), Ok)?;
        if self.errors.stream_position()? > 0 {
            self.errors.set_len(0).and_then(|()| self.errors.rewind())?;
        }
        let turn = round.map(|round| self.turns.begin(round));
        let start = Instant::now();
        let (status, usage) = wait(command.spawn()?.id())?;
        let elapsed = start.elapsed();
        let nanos = |time: libc::timeval| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3;
        let (user_ns, system_ns) = (nanos(usage.ru_utime), nanos(usage.ru_stime));
        let (faults, switches) = (usage.ru_minflt + usage.ru_majflt, usage.ru_nvcsw + usage.ru_nivcsw);
        let used = [(user_ns + system_ns) as u64, faults as u64, switches as u64];
        let counted = turn.map(|turn| self.turns.end(turn, used, elapsed));
        self.commands.insert(key, command);
        let run = Run { wall_ns: elapsed.as_nanos() as f64, user_ns, system_ns };
        Ok((status, Timed { run, peak_rss_bytes: Some(usage.ru_maxrss as u64 * 1024), counted }))
    }

    fn failure(&mut self, command: &str, run: Option<usize>, status: ExitStatus) -> Failure {
        let mut bytes = Vec::new();
        let start = self.errors.stream_position().unwrap_or(0).saturating_sub(OUTPUT_BYTES);
        let _ = self.errors.seek(SeekFrom::Start(start)).and_then(|_| self.errors.read_to_end(&mut bytes));
        Failure::Status {
            command: command.into(),
            run,
            status,
            errors: String::from_utf8_lossy(&bytes).trim_end().into(),
        }
    }

    /// Runs one of a job's untimed commands, if it has that one.
    pub(super) fn aside(&mut self, job: &Job, command: &Option<String>) -> Result<(), Failure> {
        let Some(text) = command else { return Ok(()) };
        let (status, ..) = self.launch(text, job, false, None).map_err(|error| Failure::Start(text.clone(), error))?;
        if status.success() { Ok(()) } else { Err(self.failure(text, None, status)) }
    }

    /// Times a command, and gives its peak memory too if that is known.
    ///
    /// The quick way to start a child counts our own peak as the child's, so a smaller one is seen only with `forks`.
    pub(super) fn time(&mut self, job: &Job, forks: bool, nth: usize) -> Result<Timed, Failure> {
        let text = job.command.as_str();
        let round = nth.checked_sub(self.plan.warmup.saturating_add(1));
        let (status, timed) =
            self.launch(text, job, forks, round).map_err(|error| Failure::Start(text.into(), error))?;
        if !status.success() && !self.plan.ignores_failure {
            return Err(self.failure(text, Some(nth), status));
        }
        let ours = || {
            nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_SELF)
                .map_or(0, |it| it.max_rss() as u64 * 1024)
        };
        // The kernel's counts are kept for each CPU, and only roughly summed.
        Ok(Timed { peak_rss_bytes: timed.peak_rss_bytes.filter(|&peak| forks || peak > ours() + (2 << 20)), ..timed })
    }
}
