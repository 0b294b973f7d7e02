//! What `/proc` tells of a target. Names and paths there need not be UTF-8, and some files are read thousands of times a
//! second, so these are parsed here.

mod files;
mod maps;
mod memory;
mod thread;

use std::fs;

#[cfg(target_arch = "x86_64")]
pub(crate) use files::open_flags;
pub(crate) use files::socket_protocol;
pub(crate) use maps::Maps;
pub(crate) use memory::copy_memory;
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;
pub(crate) use thread::{Activity, Schedule, Sleeper, Status, Switches, ThreadFiles};
use whyslow_perf::Task;
use whyslow_replay::{Observation, What};

fn numbered_entries(directory: &str) -> Vec<u32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut numbers: Vec<u32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    numbers
}

/// A process's threads, the first one first.
pub(crate) fn threads(pid: u32) -> Vec<Task> {
    let mut tids = numbered_entries(&format!("/proc/{pid}/task"));
    tids.sort_by_key(|&tid| tid != pid);
    tids.into_iter().map(|tid| Task { pid, tid }).collect()
}

/// `roots` and all their descendants, parents first, without ourselves.
pub(crate) fn with_descendants(roots: impl IntoIterator<Item = u32>) -> Vec<u32> {
    let mut children: FxHashMap<u32, Vec<u32>> = FxHashMap::default();
    for stat in procfs::process::all_processes().into_iter().flatten().filter_map(|process| process.ok()?.stat().ok()) {
        children.entry(stat.ppid as u32).or_default().push(stat.pid as u32);
    }
    let mut family: Vec<u32> = roots.into_iter().collect();
    let mut next = 0;
    while let Some(parent) = family.get(next) {
        family.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    family.retain(|&pid| pid != std::process::id());
    family
}

pub(crate) fn command_line(pid: u32) -> Vec<String> {
    let bytes = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(str::to_owned).collect()
}

/// Introduces a thread that is already running, with its process's mappings if it is the first thread.
pub(crate) fn introduce(task: Task, time: u64, out: &mut Vec<Observation>) {
    let Some(status) = Status::read(task.tid) else { return };
    out.push(Observation { time, task, what: What::Found { name: status.name, parent: status.parent } });
    // A first thread that has exited has no mappings of its own, though the others run on.
    let read = |task: Task| Maps::read(task.tid);
    if task.tid == task.pid
        && let Some(maps) = read(task).or_else(|| threads(task.pid).into_iter().find_map(read))
    {
        out.push(Observation { time, task, what: What::Maps(maps.code) });
    }
}

/// How many more files we could open if we had `used` open, leaving some for the recording and for binaries.
pub(crate) fn spare_files(used: u64) -> u64 {
    const RESERVED: u64 = 32;
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft).saturating_sub(used + RESERVED)
}

pub(crate) fn exists(task: Task) -> bool {
    fs::exists(format!("/proc/{}/task/{}", task.pid, task.tid)).unwrap_or(true)
}

pub(crate) fn resident_bytes(pid: u32) -> Option<u64> {
    let pages = procfs::process::Process::new(pid as i32).ok()?.statm().ok()?.resident;
    (pages > 0).then(|| pages * procfs::page_size())
}
