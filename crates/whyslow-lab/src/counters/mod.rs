//! Counting a program's events: the CPU's where it shows them, and the kernel's everywhere.

pub(crate) mod energy;
mod figures;
mod models;
mod names;
mod plan;
mod sampling;
mod system;
#[cfg(test)]
mod tests;
mod top_down;
mod usage;

use std::io;
use std::time::{Duration, Instant};

use energy::Meters;
pub use figures::{Figure, Unit};
pub use names::usual as usual_name;
use nix::errno::Errno;
pub use plan::Plan;
use procfs::process::Process;
pub use sampling::to_sample;
pub use system::System;
pub use top_down::{Limit, limit};
use usage::Usage;
use whyslow_perf::{Counting, Group, Start, Tally};

/// Intel's slot fractions lose precision, and energy wraps round, unless `Counters::glance` is called this often.
pub const GLANCE: Duration = Duration::from_secs(1);

/// What one group counted, or why that is not known.
type Reading = Result<Tally, String>;

fn refusal(error: &io::Error) -> String {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::ENOENT | Errno::ENODEV | Errno::EOPNOTSUPP) => "this machine does not count it".into(),
        Some(Errno::EACCES | Errno::EPERM | Errno::ENOSYS) => "perf events are refused (see `whyslow doctor`)".into(),
        Some(Errno::EINVAL) => "the kernel cannot count it for one program, or not in this group".into(),
        _ => error.to_string(),
    }
}

/// One thread's groups, in the order of the plan.
struct Watched {
    tid: u32,
    name: String,
    groups: Vec<Result<Group, String>>,
    last: Vec<Reading>,
}

impl Watched {
    /// Nothing if the thread has ended.
    fn open(plan: &Plan, tid: u32, name: String, start: Start) -> Option<Self> {
        let mut groups = Vec::new();
        for planned in &plan.groups {
            let counting = Counting { start, kernel: plan.kernel, is_pinned: planned.is_pinned };
            groups.push(match (&planned.obstacle, &planned.codes) {
                (Some(obstacle), _) => Err(obstacle.clone()),
                (None, codes) => match Group::open(codes, tid, counting) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return None,
                    opened => opened.map_err(|error| refusal(&error)),
                },
            });
        }
        let zero = |planned: &plan::Planned| Ok(Tally { counts: vec![0; planned.codes.len()], ..Tally::default() });
        Some(Self { tid, name, groups, last: plan.groups.iter().map(zero).collect() })
    }

    fn read(&self) -> Vec<Reading> {
        let read = |group: &Result<Group, String>| group.as_ref()?.read().map_err(|_| "its counters were taken".into());
        self.groups.iter().map(read).collect()
    }

    fn take(&mut self) -> Vec<Reading> {
        let now = self.read();
        let before = std::mem::replace(&mut self.last, now);
        combine(&self.last, &before, u64::saturating_sub)
    }
}

fn combine(one: &[Reading], other: &[Reading], join: fn(u64, u64) -> u64) -> Vec<Reading> {
    one.iter().zip(other).map(|(one, other)| Ok(one.as_ref()?.combine(other.as_ref()?, join))).collect()
}

/// The figures of one stretch of time, for one thread or for all.
pub struct Sheet {
    /// The thread's id and name.
    pub thread: Option<(u32, String)>,
    /// The figures.
    pub figures: Vec<Figure>,
}

/// Counters that are open on a program.
pub struct Counters {
    plan: Plan,
    threads: Vec<Watched>,
    usage: usage::Source,
    meters: Meters,
    energy: Option<Vec<u64>>,
    joules: Option<f64>,
    since: Instant,
}

impl Counters {
    fn new(plan: Plan, threads: Vec<Watched>, usage: usage::Source) -> Self {
        let meters = Meters::open(energy::POWERCAP.as_ref());
        Self { plan, threads, usage, energy: meters.read(), meters, joules: Some(0.0), since: Instant::now() }
    }

    /// For a child that has yet to call `exec`.
    pub fn of_child(plan: Plan, pid: u32) -> Self {
        let threads = Vec::from_iter(Watched::open(&plan, pid, String::new(), Start::OnExec));
        Self::new(plan, threads, usage::Source::children())
    }

    /// For every thread of a running process.
    pub fn of_process(plan: Plan, pid: u32) -> procfs::ProcResult<Self> {
        let process = Process::new(pid as i32)?;
        // Listed first: a thread that starts meanwhile may inherit counters, and must not get a second set.
        let listed = Vec::from_iter(process.tasks()?.flatten().filter_map(|task| task.stat().ok()));
        let open = |stat: procfs::process::Stat| Watched::open(&plan, stat.pid as u32, stat.comm, Start::Now);
        let threads = listed.into_iter().filter_map(open).collect();
        Ok(Self::new(plan, threads, usage::Source::process(process)))
    }

    fn read_energy(&mut self) {
        let before = std::mem::replace(&mut self.energy, self.meters.read());
        let used = before.zip(self.energy.as_ref()).map(|(before, now)| self.meters.joules(&before, now));
        self.joules = self.joules.zip(used).map(|(sum, more)| sum + more);
    }

    /// Reads what must be read often.
    pub fn glance(&mut self) {
        self.read_energy();
        self.usage.glance();
        if self.plan.cores.iter().any(|core| core.model.is_ok()) {
            self.threads.iter().for_each(|thread| drop(thread.read()));
        }
    }

    /// What was counted since the last call, in all and perhaps by thread. `is_whole` if that is a child's whole life.
    pub fn take(&mut self, by_thread: bool, is_whole: bool) -> Vec<Sheet> {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        let readings = Vec::from_iter(self.threads.iter_mut().map(Watched::take));
        self.read_energy();
        let (usage, each) = self.usage.take(is_whole);
        let all = readings.iter().cloned().reduce(|sum, more| combine(&sum, &more, u64::saturating_add));
        let all = all.unwrap_or_else(|| vec![Err("the program had ended".into()); self.plan.groups.len()]);
        let mut figures = figures::of(&self.plan, &all, usage, elapsed);
        let energy = figures::energy(self.joules.replace(0.0), elapsed);
        figures.extend(energy.into_iter().filter(|_| self.plan.has_top_down));

        let mut sheets = vec![Sheet { thread: None, figures }];
        for (thread, readings) in self.threads.iter().zip(&readings).filter(|_| by_thread) {
            let usage: Option<Usage> = each.get(&thread.tid).copied();
            let figures = figures::of(&self.plan, readings, usage, elapsed);
            sheets.push(Sheet { thread: Some((thread.tid, thread.name.clone())), figures });
        }
        sheets
    }
}
