//! Reads the kernel's counts for the processes that are using the CPU.

use procfs::process::Process;
use rustc_hash::FxHashMap;
use whyslow_perf::Task;
use whyslow_profile::Counts;
use whyslow_replay::{Observation, What};

use crate::clock::{self, MILLISECOND, SECOND};

const INTERVAL: u64 = 100 * MILLISECOND;
/// The first rounds come sooner, so that a short run has some.
const EARLY_ROUNDS: u32 = 4;
/// The most processes in one round. The busiest go first.
const PER_ROUND: usize = 16;

#[derive(Default)]
pub(super) struct UsageReader {
    /// Each process's samples since the last round, and a thread that took one.
    active: FxHashMap<u32, (u32, Task)>,
    rounds: u32,
    due: u64,
}

fn read(pid: u32) -> Option<Counts> {
    let process = Process::new(pid as i32).ok()?;
    let stat = process.stat().ok().filter(|stat| stat.rss > 0)?;
    Some(Counts {
        kernel_time: stat.stime * (SECOND / procfs::ticks_per_second()),
        minor_faults: stat.minflt,
        major_faults: stat.majflt,
        transfers: process.io().ok().map(|io| (io.syscr + io.syscw, io.rchar + io.wchar)),
        resident: stat.rss * procfs::page_size(),
    })
}

impl UsageReader {
    pub(super) fn saw(&mut self, task: Task) {
        self.active.entry(task.pid).or_insert((0, task)).0 += 1;
    }

    pub(super) fn poll(&mut self, now: u64, out: &mut Vec<Observation>) {
        if now < self.due || self.active.is_empty() {
            return;
        }
        self.rounds += 1;
        self.due = now + if self.rounds <= EARLY_ROUNDS { INTERVAL / 4 } else { INTERVAL };
        let mut active: Vec<(u32, Task)> = self.active.drain().map(|(_, active)| active).collect();
        active.sort_by_key(|&(samples, _)| std::cmp::Reverse(samples));
        let reading =
            |(_, task): (u32, Task)| Some(Observation { what: What::Usage(read(task.pid)?), time: clock::now(), task });
        out.extend(active.into_iter().take(PER_ROUND).filter_map(reading));
    }
}
