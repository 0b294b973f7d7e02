//! Counting a program's events: the CPU's where it shows them, and the kernel's everywhere.

mod energy;
mod family;
mod figures;
mod models;
mod names;
mod plan;
mod rates;
mod sampling;
mod self_test;
mod system;
#[cfg(test)]
mod tests;
mod top_down;
pub(crate) mod turns;
mod usage;

use std::io;
use std::time::{Duration, Instant};

use energy::{Energy, Meters};
use family::Family;
pub use figures::{Figure, Unit};
pub use names::usual as usual_name;
use nix::errno::Errno;
pub use plan::Plan;
use procfs::process::Process;
pub use sampling::to_sample;
pub use self_test::{Check, Verdict, self_test};
pub use system::System;
pub use top_down::{Limit, limit};
use usage::Usage;
use whyslow_perf::{Counting, Group, Start, Tally};

/// Intel's slot fractions lose precision, and energy wraps round, unless they are read this often.
const GLANCE: Duration = Duration::from_secs(1);
/// The reports of threads that end are collected this often.
const COLLECTION: Duration = Duration::from_millis(5);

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

fn read(group: &Result<Group, String>) -> Reading {
    group.as_ref()?.read().map_err(|_| "its counters were taken".into())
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
    fn open(plan: &Plan, tid: u32, name: String, start: Start, mut family: Option<&mut Family>) -> Option<Self> {
        let mut groups = Vec::new();
        for planned in &plan.groups {
            let counting = Counting { start, kernel: plan.kernel, is_pinned: planned.is_pinned };
            if let Some(obstacle) = &planned.obstacle {
                family.iter_mut().for_each(|family| family.skip(obstacle));
                groups.push(Err(obstacle.clone()));
                continue;
            }
            let opened = match &mut family {
                Some(family) => {
                    family.add(&planned.codes, counting, planned.core.and_then(|nth| plan.cores[nth].cpus.as_deref()))
                }
                None => Group::open(&planned.codes, tid, counting),
            };
            groups.push(match opened {
                Err(error) if error.raw_os_error() == Some(libc::ESRCH) => return None,
                opened => opened.map_err(|error| refusal(&error)),
            });
        }
        let zero = |planned: &plan::Planned| Ok(Tally { counts: vec![0; planned.codes.len()], ..Tally::default() });
        Some(Self { tid, name, groups, last: plan.groups.iter().map(zero).collect() })
    }

    fn read(&self) -> Vec<Reading> {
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
    joules: Energy,
    family: Option<Family>,
    glanced: Instant,
    since: Instant,
}

impl Counters {
    fn new(plan: Plan, threads: Vec<Watched>, usage: usage::Source) -> Self {
        let (meters, now) = (Meters::open(&System::at("/".as_ref())), Instant::now());
        Self { plan, threads, usage, meters, joules: Ok(0.0), family: None, glanced: now, since: now }
    }

    /// For a child that has yet to call `exec`. If it is wanted `by_thread` and that cannot be, a note says so.
    pub fn of_child(mut plan: Plan, pid: u32, by_thread: bool) -> Self {
        let follow = || {
            let cpus = system::cpus_in("/sys/devices/system/cpu/online".as_ref()).ok_or("the CPUs are not listed")?;
            Family::open(&plan, pid, cpus).map_err(|error| refusal(&error))
        };
        let mut family = by_thread.then(follow).transpose().unwrap_or_else(|why: String| {
            plan.notes.push(format!("There are no figures by thread, because {why}. With --pid there are some."));
            None
        });
        let threads = Vec::from_iter(Watched::open(&plan, pid, String::new(), Start::OnExec, family.as_mut()));
        Self { family: family.filter(|_| !threads.is_empty()), ..Self::new(plan, threads, usage::Source::children()) }
    }

    /// For every thread of a running process.
    pub fn of_process(plan: Plan, pid: u32) -> procfs::ProcResult<Self> {
        let process = Process::new(pid as i32)?;
        // Listed first: a thread that starts meanwhile may inherit counters, and must not get a second set.
        let listed = Vec::from_iter(process.tasks()?.flatten().filter_map(|task| task.stat().ok()));
        let open = |stat: procfs::process::Stat| Watched::open(&plan, stat.pid as u32, stat.comm, Start::Now, None);
        let threads = listed.into_iter().filter_map(open).collect();
        Ok(Self::new(plan, threads, usage::Source::process(process)))
    }

    /// What a reader of the figures should know.
    pub fn notes(&self) -> &[String] {
        &self.plan.notes
    }

    /// How often `glance` must be called.
    pub fn patience(&self) -> Duration {
        if self.family.is_some() { COLLECTION } else { GLANCE }
    }

    /// Reads what must be read often.
    pub fn glance(&mut self) {
        if let Some(family) = &mut self.family {
            family.collect();
            if self.glanced.elapsed() < GLANCE {
                return;
            }
        }
        self.glanced = Instant::now();
        self.joules = energy::add(&self.joules, self.meters.take());
        self.usage.glance();
        if self.plan.cores.iter().any(|core| core.model.is_ok()) {
            self.threads.iter().for_each(|thread| drop(thread.read()));
        }
    }

    /// What was counted since the last call, in all and perhaps by thread. `is_whole` if that is a child's whole life.
    pub fn take(&mut self, by_thread: bool, is_whole: bool) -> Vec<Sheet> {
        let elapsed = std::mem::replace(&mut self.since, Instant::now()).elapsed();
        self.family.iter_mut().for_each(Family::collect);
        let readings = Vec::from_iter(self.threads.iter_mut().map(Watched::take));
        let joules = energy::add(&std::mem::replace(&mut self.joules, Ok(0.0)), self.meters.take());
        let (usage, each) = self.usage.take(is_whole);
        let all = readings.iter().cloned().reduce(|sum, more| combine(&sum, &more, u64::saturating_add));
        let all = all.unwrap_or_else(|| vec![Err("the program had ended".into()); self.plan.groups.len()]);
        let mut figures = figures::of(&self.plan, &all, usage, elapsed);
        let energy = figures::energy(joules, elapsed);
        figures.extend(energy.into_iter().filter(|_| self.plan.has_top_down));

        let mut sheets = vec![Sheet { thread: None, figures }];
        let threads = match &mut self.family {
            Some(family) => family.divide(&all),
            None if matches!(self.usage, usage::Source::Children(_)) => Vec::new(),
            None => self.threads.iter().map(|thread| (thread.tid, thread.name.clone())).zip(readings).collect(),
        };
        for (thread, readings) in threads.into_iter().filter(|_| by_thread) {
            let usage: Option<Usage> = each.get(&thread.0).copied();
            sheets.push(Sheet { thread: Some(thread), figures: figures::of(&self.plan, &readings, usage, elapsed) });
        }
        sheets
    }
}
