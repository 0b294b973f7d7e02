//! What this machine lets this user do, and the command that would allow more.

use std::fs;
use std::io;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use whyslow_binary::host;
use whyslow_perf::{Counter, Event, Spec, Stacks, Target};

use crate::launch::{Held, Inherited};
use crate::{machine, perf, stops};

/// Something that does not work here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle {
    /// Why not.
    pub cause: String,
    /// What would change that.
    pub remedy: String,
}

impl Obstacle {
    fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into() }
    }
}

impl std::fmt::Display for Obstacle {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}. To allow it: {}", self.cause, self.remedy)
    }
}

pub(crate) fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/{}", name.replace('.', "/"))).ok()?.trim().parse().ok()
}

fn is_filtered() -> bool {
    let status = procfs::process::Process::myself().and_then(|us| us.status());
    status.is_ok_and(|status| status.seccomp == Some(2))
}

/// Why an event that needs `perf_event_paranoid` at `needed` or lower was refused.
fn explain_perf(error: &io::Error, needed: i64, paranoid: Option<i64>, filtered: bool) -> Obstacle {
    let errno = Errno::from_raw(error.raw_os_error().unwrap_or(0));
    let lower = format!("sudo sysctl kernel.perf_event_paranoid={needed}");
    let too_high = paranoid.filter(|&level| level > needed);
    match (errno, too_high) {
        (Errno::EPERM | Errno::ENOSYS, _) if filtered => Obstacle::new(
            "a seccomp filter refuses perf_event_open, as containers do by default",
            "start the container with `docker run --cap-add PERFMON`",
        ),
        (Errno::EACCES | Errno::EPERM, Some(level)) => {
            Obstacle::new(format!("kernel.perf_event_paranoid is {level}"), lower)
        }
        (Errno::EACCES | Errno::EPERM, None) => Obstacle::new(
            "a security module refuses perf_event_open",
            "sudo setcap cap_perfmon+ep \"$(command -v whyslow)\", or change the SELinux or AppArmor policy",
        ),
        (Errno::EMFILE, _) => Obstacle::new("too few files may be open", "ulimit -Hn 65536, as root"),
        _ => Obstacle::new(
            format!("perf_event_open fails: {error}"),
            "use Linux 4.17 or later, built with CONFIG_PERF_EVENTS",
        ),
    }
}

pub(crate) fn perf_refused(error: &io::Error, needed: i64) -> Obstacle {
    explain_perf(error, needed, sysctl("kernel.perf_event_paranoid"), is_filtered())
}

fn try_perf(kernel: bool, target: Target<'_>, needed: i64) -> Result<(), Obstacle> {
    let stacks = Stacks { registers: host::PERF_REGISTERS, user_bytes: 8, kernel };
    let spec = Spec { sampling: Some((1 << 30, stacks)), ..Spec::new(Counter::CpuClock) };
    let cpu = machine::online_cpus().last().copied().unwrap_or(0);
    Event::open(&spec, target, cpu).map(drop).map_err(|error| perf_refused(&error, needed))
}

/// Sampling one's own processes by perf events.
pub fn perf_events() -> Result<(), Obstacle> {
    try_perf(false, Target::Caller, 2)
}

/// Samples taken in the kernel, with its frames.
pub fn kernel_frames() -> Result<(), Obstacle> {
    try_perf(true, Target::Caller, 1)
}

/// Sampling the whole machine, or a cgroup. The event that tries it is never started.
pub fn system_wide() -> Result<(), Obstacle> {
    try_perf(true, Target::Everything, 0)
}

/// The names of kernel functions.
pub fn kernel_names() -> Result<(), Obstacle> {
    use std::io::BufRead;
    let lines = fs::File::open("/proc/kallsyms").into_iter().flat_map(|file| io::BufReader::new(file).lines());
    match lines.map_while(Result::ok).find(|line| line.contains(" T ")) {
        Some(line) if !line.starts_with("0000000000000000") => Ok(()),
        _ => Err(Obstacle::new(
            "/proc/kallsyms hides its addresses",
            "sudo sysctl kernel.kptr_restrict=0 kernel.perf_event_paranoid=1",
        )),
    }
}

pub(crate) fn locked_memory() -> Obstacle {
    let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(0, |(soft, _)| soft >> 10);
    Obstacle::new(
        format!("only {limit} KiB of memory may be locked, beyond kernel.perf_event_mlock_kb"),
        "sudo sysctl kernel.perf_event_mlock_kb=8192",
    )
}

/// The size of each CPU's ring of samples.
pub fn ring_bytes() -> Result<usize, Obstacle> {
    perf::Rings::map().map(|rings| rings.sample_bytes)
}

fn explain_ptrace(scope: Option<i64>, descendant: bool, filtered: bool) -> Obstacle {
    match scope.filter(|&scope| scope > i64::from(descendant)) {
        Some(3) => Obstacle::new("kernel.yama.ptrace_scope is 3", "set it lower in /etc/sysctl.d, and reboot"),
        Some(scope) => Obstacle::new(
            format!("kernel.yama.ptrace_scope is {scope}"),
            format!("sudo sysctl kernel.yama.ptrace_scope={}", i64::from(descendant)),
        ),
        None if filtered && descendant => Obstacle::new(
            "a seccomp filter refuses ptrace",
            "start the container with `docker run --cap-add SYS_PTRACE`",
        ),
        None => Obstacle::new("the process belongs to another user, or is not dumpable", "run whyslow with sudo"),
    }
}

pub(crate) fn ptrace_refused(descendant: bool) -> Obstacle {
    explain_ptrace(sysctl("kernel.yama.ptrace_scope"), descendant, is_filtered())
}

/// Stopping the threads of a program that we launched.
pub fn ptrace() -> Result<(), Obstacle> {
    let held = Inherited::take().and_then(|inherited| Held::fork(&[], &[], &inherited));
    let held = held.map_err(|error| Obstacle::new(error.to_string(), "raise the limit on processes"))?;
    stops::try_tracing(held.pid).map_err(|_| ptrace_refused(true))
}

/// Looking into a process of the same user that we did not launch.
pub fn ptrace_others() -> Result<(), Obstacle> {
    const CAP_SYS_PTRACE: u32 = 19;
    let status = procfs::process::Process::myself().and_then(|us| us.status());
    let is_privileged = status.is_ok_and(|status| status.capeff >> CAP_SYS_PTRACE & 1 == 1);
    match sysctl("kernel.yama.ptrace_scope") {
        Some(1 | 2) if is_privileged => Ok(()),
        Some(1..) => Err(ptrace_refused(false)),
        _ => Ok(()),
    }
}

/// The CPU's own counters.
pub fn hardware_counters() -> Result<(), Obstacle> {
    let mut sources = fs::read_dir("/sys/bus/event_source/devices").into_iter().flatten().flatten();
    if sources.any(|source| whyslow_perf::is_core_pmu(&source.path())) {
        return Ok(());
    }
    Err(Obstacle::new("the kernel sees none, as in most VMs", "nothing needs them: sampling uses the timer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_refusal_gets_the_command_that_lifts_it() {
        let remedy = |errno: Errno, paranoid, filtered| explain_perf(&errno.into(), 2, Some(paranoid), filtered).remedy;
        assert_eq!(remedy(Errno::EACCES, 4, false), "sudo sysctl kernel.perf_event_paranoid=2");
        assert_eq!(remedy(Errno::EACCES, 3, true), "sudo sysctl kernel.perf_event_paranoid=2");
        assert!(remedy(Errno::EPERM, 2, true).contains("--cap-add PERFMON"));
        assert!(remedy(Errno::EACCES, 2, false).contains("cap_perfmon"));
        assert!(remedy(Errno::ENOENT, 2, false).contains("CONFIG_PERF_EVENTS"));

        assert_eq!(explain_ptrace(Some(1), false, false).remedy, "sudo sysctl kernel.yama.ptrace_scope=0");
        assert_eq!(explain_ptrace(Some(2), true, false).remedy, "sudo sysctl kernel.yama.ptrace_scope=1");
        assert!(explain_ptrace(Some(1), true, true).remedy.contains("SYS_PTRACE"));
    }
}
