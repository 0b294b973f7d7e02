//! Which CPU a thread runs on.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Keeps this thread, and those that it starts, on one CPU.
pub fn pin(cpu: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(THIS_THREAD, &set)
}

/// Keeps this thread where it is, and says where that is.
pub fn stay() -> nix::Result<usize> {
    sched_getcpu().and_then(|cpu| pin(cpu).map(|()| cpu))
}

/// The CPUs that this thread may use.
pub fn allowed() -> Vec<usize> {
    let set = sched_getaffinity(THIS_THREAD).unwrap_or_default();
    (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).collect()
}

/// The nearest in number of `cpus` that is not a hyperthread of the same core as `cpu`.
pub fn other_core(cpu: usize, cpus: &[usize]) -> Option<usize> {
    let siblings = |cpu| fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok();
    let own = siblings(cpu);
    let others = cpus.iter().copied().filter(|&other| other != cpu && (own.is_none() || siblings(other) != own));
    others.min_by_key(|other| other.abs_diff(cpu))
}
