//! Samples without perf events: at each tick, every thread that is running is stopped, copied and released.
//!
//! A thread is traced only for that moment. In between it is as free as any other: its signals are its own, it can run a
//! setuid program, and a debugger or a sanitiser can attach to it.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod newcomers;
mod process;
mod reaper;
mod thread;
mod trace;
mod vacancies;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::collections::BTreeMap;

use nix::sys::prctl;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rustc_hash::FxHashMap;
use whyslow_perf::Task;
use whyslow_profile::Source;
use whyslow_replay::{Observation, Ticks, What};

use crate::blocked::Inspector;
use crate::clock::{self, MICROSECOND, SECOND};
use crate::error::failed;
use crate::launch::WaitStatus;
use crate::proc::{self, ThreadFiles};
use crate::sampler::{Method, Sampler};
use crate::{Error, Options, capabilities};
#[cfg(target_arch = "aarch64")]
use aarch64 as arch;
use newcomers::Newcomers;
use process::Process;
use reaper::Reaper;
use thread::{Context, Thread};
pub(crate) use trace::try_tracing;
use trace::{Stop, Traced};
use vacancies::Vacancies;
#[cfg(target_arch = "x86_64")]
use x86_64 as arch;

/// A stop costs the target several times what a perf sample does.
const DEFAULT_RATE: u32 = 250;

/// How much of a stack is copied, by default and for `--deep-stacks`. The second is the usual limit on a stack's size.
const STACK_BYTES: u64 = 128 << 10;
const DEEP_STACK_BYTES: u64 = 8 << 20;

/// Threads that have been still are looked at in turn, this many at each tick.
const IDLE_LOOKS: usize = 64;

pub(crate) struct StopSampler {
    period: u64,
    stack_bytes: u64,
    /// Whether we launched the target, and so adopt its orphans.
    is_parent: bool,
    /// The target, if we sample it from its start.
    whole_run_of: Option<u32>,
    /// When `waitpid` last told of one. An end that a tick notices can be later than that of the recording.
    last_exit: u64,
    threads: BTreeMap<u32, Thread>,
    processes: FxHashMap<u32, Process>,
    newcomers: Newcomers,
    vacancies: Vacancies,
    reaper: Reaper,
    inspector: Inspector,
    sampling: bool,
    next_tick: u64,
    /// The last idle thread that was looked at.
    idle_turn: u32,
    /// When to stop waiting for transfers to finish.
    patience_ends: u64,
}

impl StopSampler {
    pub(crate) fn new(options: &Options, pid: u32, is_parent: bool, out: &mut Vec<Observation>) -> Result<Self, Error> {
        let readable = |task| ThreadFiles::new(task).activity().is_some();
        let allowed = if is_parent { try_tracing(pid).is_ok() } else { proc::threads(pid).into_iter().any(readable) };
        if !allowed {
            return Err(Error::Denied(format!("cannot sample by ptrace: {}", capabilities::ptrace_refused(is_parent))));
        }
        if ThreadFiles::new(Task { pid, tid: pid }).schedule().is_none() {
            return Err(Error::Denied(
                "cannot sample by ptrace: the kernel was built without CONFIG_SCHED_INFO".into(),
            ));
        }
        if is_parent {
            // An orphan would otherwise leave the family, where it can be neither found nor, under Yama, traced.
            let _ = prctl::set_child_subreaper(true);
        }
        ThreadFiles::allow_open(proc::spare_files(0));
        let now = clock::now();
        let mut sampler = Self {
            period: options.period(DEFAULT_RATE),
            stack_bytes: if options.deep_stacks { DEEP_STACK_BYTES } else { STACK_BYTES },
            is_parent,
            whole_run_of: (is_parent && options.delay.is_zero()).then_some(pid),
            last_exit: now,
            threads: BTreeMap::new(),
            processes: FxHashMap::default(),
            newcomers: Newcomers::new(now),
            vacancies: Vacancies::default(),
            reaper: Reaper::start().map_err(failed("start a thread"))?,
            inspector: Inspector::default(),
            sampling: false,
            next_tick: now,
            idle_turn: 0,
            patience_ends: 0,
        };
        let family = if is_parent { vec![pid] } else { proc::with_descendants([pid]) };
        family.into_iter().flat_map(proc::threads).for_each(|task| sampler.admit(task, now, out));
        Ok(sampler)
    }

    fn admit(&mut self, task: Task, time: u64, out: &mut Vec<Observation>) {
        if self.threads.contains_key(&task.tid) || self.vacancies.has(task.tid) {
            return;
        }
        let _visit = self.reaper.visit(task.pid);
        let new = (!self.processes.contains_key(&task.pid)).then(|| Process::new(task));
        let mut files = ThreadFiles::new(task);
        let Some(status) = files.status().filter(|status| !status.has_ended()) else {
            return self.vacancies.add(files);
        };
        let mut thread = Thread::new(files, status, time, out);
        let process = self.processes.entry(task.pid).or_insert(new.unwrap_or_default());
        process.threads += 1;
        process.keep_up(thread.files(), time, out);
        self.threads.insert(task.tid, thread);
    }

    fn remove(&mut self, tid: u32, out: &mut Vec<Observation>) {
        let Some(files) = self.threads.remove(&tid).map(Thread::into_files) else { return };
        let task = files.task;
        self.vacancies.add(files);
        out.push(Observation { time: clock::now(), task, what: What::Exit });
        self.processes.entry(task.pid).and_modify(|process| process.threads -= 1);
        if self.processes.get(&task.pid).is_some_and(|process| process.threads == 0) {
            self.processes.remove(&task.pid);
        }
    }

    /// Runs `act` on a thread, and forgets the thread if `act` says that it is gone.
    fn with_thread(
        &mut self,
        tid: u32,
        out: &mut Vec<Observation>,
        act: impl FnOnce(&mut Thread, &mut Context<'_>) -> Option<()>,
    ) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let task = thread.files().task;
        let process = self.processes.entry(task.pid).or_default();
        let mut context = Context {
            process,
            inspector: &mut self.inspector,
            period: self.period,
            stack_bytes: self.stack_bytes,
            sampling: self.sampling,
            out,
        };
        let visit = self.reaper.visit(task.pid);
        let is_gone = act(thread, &mut context).is_none();
        drop(visit);
        if is_gone {
            self.remove(tid, out);
        }
    }

    fn admit_heirs(&mut self, out: &mut Vec<Observation>) {
        for (heir, name) in self.vacancies.heirs() {
            let tasks = self.threads.values_mut().map(|thread| thread.files().task);
            let forerunners: Vec<Task> = tasks.filter(|task| task.pid == heir.pid && !proc::exists(*task)).collect();
            forerunners.iter().for_each(|task| self.remove(task.tid, out));
            let time = clock::now();
            out.push(Observation { time, task: heir, what: What::Exec(name) });
            self.processes.entry(heir.pid).and_modify(|process| process.restart(heir));
            self.admit(heir, time, out);
            // Its counts include what it ran under its old number.
            self.threads.entry(heir.tid).and_modify(Thread::start_counting);
        }
    }

    fn admit_newcomers(&mut self, now: u64, out: &mut Vec<Observation>) {
        let us = self.is_parent.then(std::process::id);
        for task in self.newcomers.find(now, || self.processes.keys().copied().chain(us).collect()) {
            self.admit(task, now, out);
        }
    }

    fn tick(&mut self, now: u64, out: &mut Vec<Observation>) {
        self.admit_heirs(out);
        self.admit_newcomers(now, out);
        let in_turn = self.threads.range(self.idle_turn + 1..).chain(self.threads.range(..=self.idle_turn));
        let (idle, active): (Vec<_>, Vec<_>) =
            in_turn.map(|(&tid, thread)| (tid, thread.is_idle(now))).partition(|(_, idle)| *idle);
        let idle = &idle[..idle.len().min(IDLE_LOOKS)];
        self.idle_turn = idle.last().map_or(0, |&(tid, _)| tid);
        // Running threads come last, so that none waits stopped while we read about the others.
        let mut running = Vec::new();
        for &(tid, _) in idle.iter().chain(&active) {
            self.with_thread(tid, out, |thread, context| {
                thread.look(context).map(|runs| running.extend(runs.then_some(tid)))
            });
        }
        for tid in running {
            self.with_thread(tid, out, Thread::interrupt);
        }
    }
}

impl Sampler for StopSampler {
    fn method(&self) -> Method {
        Method { source: Source::Ptrace, period: self.period, ticks: Ticks::Complete, kernel_frames: false }
    }

    fn start(&mut self, _: &mut Vec<Observation>) {
        self.sampling = true;
        self.threads.values_mut().for_each(Thread::start_counting);
        self.next_tick = clock::now() + fastrand::u64(..self.period);
    }

    fn look(&mut self, out: &mut Vec<Observation>) -> u64 {
        let now = clock::now();
        if now >= self.next_tick {
            self.tick(now, out);
            // Uneven intervals cannot keep step with the target.
            self.next_tick = now + self.period * 3 / 4 + fastrand::u64(..=self.period / 2);
        }
        self.next_tick
    }

    fn waited(&mut self, tid: u32, status: WaitStatus, out: &mut Vec<Observation>) {
        if status.ended().is_some() {
            self.remove(tid, out);
            self.last_exit = clock::now();
        } else if self.threads.contains_key(&tid) {
            self.with_thread(tid, out, |thread, context| thread.stopped(Stop::of(status), context));
        } else {
            // A thread that calls `exec` takes the number of its process's first thread.
            Traced::already(tid).release(Stop::of(status));
        }
    }

    fn has_threads(&mut self) -> bool {
        // A parent that forks and exits at once may leave a child that no tick has seen yet.
        !self.threads.is_empty() || if self.is_parent { WaitStatus::any_child() } else { !self.vacancies.is_empty() }
    }

    fn stop(&mut self, out: &mut Vec<Observation>) {
        if let Some(pid) = self.whole_run_of.filter(|_| self.threads.is_empty())
            && let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN)
        {
            let total = (usage.user_time() + usage.system_time()).num_microseconds() as u64 * MICROSECOND;
            out.push(Observation { time: self.last_exit, task: Task { pid, tid: pid }, what: What::FamilyTime(total) });
        }
        self.sampling = false;
        self.patience_ends = clock::now() + SECOND;
    }

    fn let_go(&mut self) -> bool {
        let now = clock::now();
        let held: Vec<u32> = self.threads.iter().filter(|(_, thread)| thread.is_held()).map(|(&tid, _)| tid).collect();
        if now > self.patience_ends {
            held.iter().for_each(|&tid| _ = Traced::already(tid).interrupt());
        }
        // A thread in an uninterruptible call has not been touched, and the kernel releases it when we exit.
        held.is_empty() || now > self.patience_ends + SECOND / 4
    }
}
