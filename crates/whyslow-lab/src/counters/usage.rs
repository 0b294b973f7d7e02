//! What the kernel accounts to every program, with perf events or without.

use std::collections::HashMap;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use procfs::process::{Process, Task};

/// CPU time in nanoseconds, page faults, and context switches.
pub(crate) type Usage = [u64; 3];
pub(super) const NAMES: [&str; 3] = ["task-clock", "page-faults", "context-switches"];

fn minus(now: Usage, before: Usage) -> Usage {
    std::array::from_fn(|nth| now[nth].saturating_sub(before[nth]))
}

fn of_children() -> Option<Usage> {
    let it = getrusage(UsageWho::RUSAGE_CHILDREN).ok()?;
    let (time, faults) = (it.user_time() + it.system_time(), it.minor_page_faults() + it.major_page_faults());
    let switches = it.voluntary_context_switches() + it.involuntary_context_switches();
    Some([time.num_nanoseconds() as u64, faults as u64, switches as u64])
}

fn of_thread(task: Task) -> Option<(u32, Usage)> {
    let (stat, status) = (task.stat().ok()?, task.status().ok()?);
    let ticks = (stat.utime + stat.stime) * (1_000_000_000 / procfs::ticks_per_second());
    let time = task.schedstat().map_or(ticks, |it| it.sum_exec_runtime);
    let switches = status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?;
    Some((task.tid as u32, [time, stat.minflt + stat.majflt, switches]))
}

pub(super) enum Source {
    /// Known only once the child has ended. This is what earlier children used.
    Children(Option<Usage>),
    Process {
        process: Process,
        before: HashMap<u32, Usage>,
        latest: HashMap<u32, Usage>,
    },
}

impl Source {
    pub(super) fn children() -> Self {
        Self::Children(of_children())
    }

    pub(super) fn process(process: Process) -> Self {
        let mut source = Self::Process { process, before: HashMap::new(), latest: HashMap::new() };
        source.take(false);
        source
    }

    /// Keeps the figures of threads that may end before they are taken.
    pub(super) fn glance(&mut self) {
        if let Self::Process { process, latest, .. } = self {
            latest.extend(process.tasks().into_iter().flatten().flatten().filter_map(of_thread));
        }
    }

    /// What was used since the last call, in all and by thread.
    pub(super) fn take(&mut self, is_whole: bool) -> (Option<Usage>, HashMap<u32, Usage>) {
        self.glance();
        match self {
            Self::Children(before) => {
                (of_children().zip(*before).filter(|_| is_whole).map(|(now, then)| minus(now, then)), HashMap::new())
            }
            Self::Process { before, latest, .. } => {
                let used = |(&tid, &now)| (tid, minus(now, before.get(&tid).copied().unwrap_or_default()));
                let each: HashMap<u32, Usage> = latest.iter().map(used).collect();
                *before = std::mem::take(latest);
                let all = std::array::from_fn(|nth| each.values().map(|usage| usage[nth]).sum());
                ((!each.is_empty()).then_some(all), each)
            }
        }
    }
}
