//! A scratch folder with whyslow in it, and ways to build, record and read.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::Value;

pub const NOBODY: u32 = 65534;
pub const WORKLOADS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../workloads");

/// Why a test cannot run here.
pub struct Skip(pub String);
pub type Outcome<T = ()> = Result<T, Skip>;

pub fn skip_unless(holds: bool, reason: &str) -> Outcome {
    if holds { Ok(()) } else { Err(Skip(reason.into())) }
}

pub fn need(tool: &str) -> Outcome {
    let found = Command::new("sh").args(["-c", "command -v \"$0\"", tool]).output().unwrap().status.success();
    skip_unless(found, &format!("{tool} is not installed"))
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Best,
    Perf,
    Ptrace,
}

pub struct Done {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Done {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

impl Done {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self
    }
}

/// A command in a process group of its own, which is killed if the test leaves it running.
pub struct Running(Option<Child>);

impl Running {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.as_ref().unwrap().id() as i32)
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// Its status, without waiting for descendants that hold its output open.
    pub fn status(mut self) -> i32 {
        let group = self.pid();
        let status = self.0.take().unwrap().wait().unwrap();
        let _ = killpg(group, Signal::SIGKILL);
        status.code().unwrap()
    }

    pub fn finish(mut self) -> Done {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if self.0.is_some() {
            let _ = killpg(self.pid(), Signal::SIGKILL);
            let _ = self.0.take().map(|mut child| child.wait());
        }
    }
}

pub struct Rig {
    directory: tempfile::TempDir,
    pub source: Source,
    user: Option<u32>,
}

impl Rig {
    pub fn new(source: Source) -> Outcome<Self> {
        let directory = tempfile::Builder::new().prefix("whyslow-test").tempdir().unwrap();
        fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o777)).unwrap();
        let rig = Self { directory, source, user: geteuid().is_root().then_some(NOBODY) };
        let binary = env!("CARGO_BIN_EXE_whyslow");
        fs::hard_link(binary, rig.path("whyslow"))
            .or_else(|_| fs::copy(binary, rig.path("whyslow")).map(drop))
            .unwrap();
        match source {
            Source::Best => {
                skip_unless(rig.can("perf-events") || rig.can("ptrace"), "neither perf events nor ptrace are allowed")?
            }
            Source::Perf => skip_unless(rig.can("perf-events"), "perf events are not allowed")?,
            Source::Ptrace => {
                skip_unless(rig.can("ptrace"), "ptrace is not allowed")?;
                rig.build("deny_perf.c", "");
            }
        }
        Ok(rig)
    }

    /// Whether one of `doctor`'s checks passes.
    pub fn can(&self, check: &str) -> bool {
        let doctor: Value = serde_json::from_str(&self.sh("./whyslow doctor --format json").ok().stdout).unwrap();
        doctor["rows"].as_array().unwrap().iter().any(|row| row["check"] == check && row["works"] == true)
    }

    /// Runs commands as whoever started the tests.
    pub fn as_self(&mut self) {
        self.user = None;
    }

    pub fn as_root(&mut self) -> Outcome {
        self.as_self();
        skip_unless(geteuid().is_root(), "needs root")
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs a step of a build. The toolchain may be in the home of whoever started the tests.
    #[track_caller]
    pub fn make(&self, script: &str) {
        let script = format!("umask 022; set -e; {script}");
        Done::from(Command::new("sh").args(["-c", &script]).current_dir(self.directory.path()).output().unwrap()).ok();
    }

    /// Copies a workload here, and compiles it to its name without the ending.
    #[track_caller]
    pub fn build_with(&self, compiler: &str, file: &str, flags: &str) {
        for file in [file, "work.h"].into_iter().filter(|file| !self.path(file).exists()) {
            fs::copy(Path::new(WORKLOADS).join(file), self.path(file)).unwrap();
        }
        let name = file.split('.').next().unwrap();
        self.make(&format!("{compiler} -o {name} {file} {flags}"));
    }

    #[track_caller]
    pub fn build(&self, file: &str, flags: &str) {
        let compiler = if file.ends_with(".cpp") { "c++" } else { "cc" };
        self.build_with(&format!("{compiler} -O2 -g -fomit-frame-pointer -pthread"), file, flags);
    }

    /// Starts a shell script, in which `$W` is whyslow with this rig's source of samples.
    pub fn start(&self, script: &str) -> Running {
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.directory.path()).process_group(0).env_clear();
        command.env("W", if self.source == Source::Ptrace { "./deny_perf ./whyslow" } else { "./whyslow" });
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin")
            .env("HOME", self.directory.path())
            .env("LC_ALL", "C.UTF-8");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        Running(Some(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    pub fn sh(&self, script: &str) -> Done {
        self.start(script).finish()
    }

    #[track_caller]
    pub fn record(&self, arguments: &str) -> Done {
        self.sh(&format!("$W record --rate 1000 {arguments}")).ok()
    }

    #[track_caller]
    pub fn report(&self, arguments: &str) -> Report {
        Report(
            serde_json::from_str(&self.sh(&format!("./whyslow report --format json {arguments}")).ok().stdout).unwrap(),
        )
    }

    /// Whether the recording, which is being written, has samples yet.
    pub fn has_samples(&self) -> bool {
        self.sh("./whyslow export --format folded").stdout.contains(';')
    }

    /// Of the samples that pass through `function`, the share whose folded stack satisfies `holds`.
    #[track_caller]
    pub fn stack_share(&self, function: &str, holds: impl Fn(&[&str]) -> bool) -> f64 {
        let folded = self.sh("./whyslow export --format folded").ok().stdout;
        let (mut all, mut good) = (0.0, 0.0);
        for (stack, count) in folded.lines().map(|line| line.rsplit_once(' ').unwrap()) {
            let stack: Vec<&str> = stack.split(';').collect();
            let count = if stack.contains(&function) { count.parse().unwrap() } else { 0.0 };
            all += count;
            good += if holds(&stack) { count } else { 0.0 };
        }
        assert!(all > 0.0, "no stack has {function}:\n{folded}");
        good / all
    }
}

pub struct Report(pub Value);

impl Report {
    pub fn rows(&self) -> &[Value] {
        self.0["rows"].as_array().unwrap()
    }

    #[track_caller]
    pub fn row(&self, function: &str) -> &Value {
        self.rows()
            .iter()
            .find(|row| row["function"] == function)
            .unwrap_or_else(|| panic!("no {function} in {:#}", self.0))
    }

    #[track_caller]
    pub fn figure(&self, function: &str, field: &str) -> f64 {
        self.row(function)[field].as_f64().unwrap()
    }

    #[track_caller]
    pub fn summary(&self, field: &str) -> f64 {
        self.0["summary"][field].as_f64().unwrap()
    }

    pub fn warns(&self, text: &str) -> bool {
        self.0["warnings"].to_string().contains(text)
    }
}

#[track_caller]
pub fn assert_near(value: f64, truth: f64, tolerance: f64) {
    assert!((value - truth).abs() <= tolerance, "{value} is not {truth} ± {tolerance}");
}
