//! Notices new threads and processes without tracing their parents.
//!
//! Pids are handed out in order and the last one is public, so only the numbers since the last look need checking.

use std::fs::File;
use std::os::unix::fs::FileExt;

use whyslow_perf::Task;

use crate::clock::{MILLISECOND, SECOND};
use crate::proc::{self, Status};

/// A pid is taken a little before its thread appears in `/proc`.
const PATIENCE: u64 = 20 * MILLISECOND;
/// Past this many new pids, listing everything is cheaper.
const MAX_NEW: u32 = 1000;

pub(super) struct Newcomers {
    load: Option<File>,
    last_pid: Option<u32>,
    /// Pids that may be ours, and when each was taken.
    candidates: Vec<(u32, u64)>,
    /// When to list every process. It finds what the numbers miss: they wrap, and some sandboxes invent them.
    next_census: u64,
}

impl Newcomers {
    pub(super) fn new(now: u64) -> Self {
        let mut newcomers = Self {
            load: File::open("/proc/loadavg").ok(),
            last_pid: None,
            candidates: Vec::new(),
            next_census: now + SECOND / 4,
        };
        newcomers.last_pid = newcomers.read_last_pid();
        newcomers
    }

    fn read_last_pid(&self) -> Option<u32> {
        let mut buffer = [0; 128];
        let length = self.load.as_ref()?.read_at(&mut buffer, 0).ok()?;
        str::from_utf8(&buffer[..length]).ok()?.split_ascii_whitespace().nth(4)?.parse().ok()
    }

    /// Threads that belong to, or descend from, the processes in `family`. Some may be known already.
    pub(super) fn find(&mut self, now: u64, family: impl Fn() -> Vec<u32>) -> Vec<Task> {
        let last_pid = self.read_last_pid();
        match (std::mem::replace(&mut self.last_pid, last_pid), last_pid) {
            (Some(old), Some(new)) if new.wrapping_sub(old) <= MAX_NEW => {
                self.candidates.extend((old + 1..=new).map(|pid| (pid, now)));
            }
            _ => self.next_census = self.next_census.min(now + 50 * MILLISECOND),
        }
        if now >= self.next_census {
            let found = proc::with_descendants(family()).into_iter().flat_map(proc::threads).collect();
            let finished = crate::clock::now();
            self.next_census = finished + SECOND.max(500 * (finished - now));
            return found;
        }

        let mut found = Vec::new();
        let mut family = if self.candidates.is_empty() { Vec::new() } else { family() };
        self.candidates.retain(|&(tid, taken)| match Status::read(tid) {
            Some(Status { pid, parent, .. }) => {
                if pid != std::process::id() && (family.contains(&pid) || family.contains(&parent)) {
                    family.push(pid);
                    found.push(Task { pid, tid });
                }
                false
            }
            None => now < taken + PATIENCE,
        });
        found
    }
}
