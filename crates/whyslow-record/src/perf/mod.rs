//! Samples by `perf_event_open`: the kernel copies registers and stack at each tick, and the target never stops.

mod chosen;
mod events;
mod rings;
mod sleepers;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_perf::{self as perf, Body, EventId, Record, Start, Task};
use whyslow_profile::Source;
use whyslow_replay::{Counted, Observation, Ticks, What};

use crate::capabilities::{self, sysctl};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::proc::{self, ThreadFiles};
use crate::sampler::{Method, Sampler, note};
use crate::{Error, Options};
pub(crate) use chosen::check as check_chosen;
use events::Events;
pub(crate) use rings::Rings;
use sleepers::Sleepers;

const DEFAULT_RATE: u32 = 1000;

/// Before sampling starts, this only bounds how long a new mapping waits to have its file opened.
const IDLE_INTERVAL: u64 = 10 * MILLISECOND;

pub(crate) struct PerfSampler {
    rings: Rings,
    events: Events,
    method: Method,
    sleepers: Sleepers,
    sampling: bool,
    /// After attaching: whose timer samples each thread on each CPU. A thread born while we attach can get two.
    timers: Option<FxHashMap<(u32, u16, whyslow_profile::EventId), EventId>>,
    /// In a recording of the whole system: the threads that have been introduced.
    known: Option<FxHashSet<u32>>,
}

impl PerfSampler {
    fn new(rings: Rings, options: &Options, follow: Start, out: &mut Vec<Observation>) -> Self {
        let mut period = options.period(DEFAULT_RATE);
        if let Some(most) =
            sysctl("kernel.perf_event_max_sample_rate").filter(|&most| most > 0 && period < SECOND / most as u64)
        {
            period = SECOND / most as u64 + 1;
            out.push(note(format!(
                "The kernel allows only {most} samples a second. To allow more: sudo sysctl kernel.perf_event_max_sample_rate=100000"
            )));
        }
        if rings.stack_bytes() < 32 << 10 {
            let (kilobytes, obstacle) = (rings.stack_bytes() >> 10, capabilities::locked_memory());
            out.push(note(format!("Samples copy only {kilobytes} KiB of stack, because {obstacle}")));
        }
        let kernel_frames = capabilities::kernel_frames().is_ok();
        let sample = if follow == Start::OnExec && options.delay.is_zero() { Start::OnExec } else { Start::Later };
        let ticks = if kernel_frames { Ticks::PerThread } else { Ticks::UserOnly };
        Self {
            events: Events::new(&rings, period, kernel_frames, follow, sample, chosen::groups(options)),
            method: Method { source: Source::PerfEvents, period, ticks, kernel_frames },
            rings,
            sleepers: Sleepers::new(),
            sampling: false,
            timers: None,
            known: None,
        }
    }

    fn spare_files(&self) -> u64 {
        proc::spare_files(self.events.open_files() + 2 * self.rings.cpus.len() as u64)
    }

    fn share_files(self) -> Self {
        ThreadFiles::allow_open(self.spare_files());
        self
    }

    /// Watches a child from its next `exec`.
    pub(crate) fn launch(rings: Rings, options: &Options, pid: u32, out: &mut Vec<Observation>) -> io::Result<Self> {
        let mut sampler = Self::new(rings, options, Start::OnExec, out);
        sampler.events.watch(&sampler.rings, perf::Target::Thread(pid))?;
        Ok(sampler.share_files())
    }

    /// Watches a process and its descendants. A thread that starts meanwhile either inherits or is found by a later pass.
    pub(crate) fn attach(rings: Rings, options: &Options, pid: u32, out: &mut Vec<Observation>) -> io::Result<Self> {
        /// A thread needs another pass only if its parent did, so a few passes leave nothing even in a storm of threads.
        const PASSES: usize = 4;
        let mut sampler = Self::new(rings, options, Start::Now, out);
        let before = clock::now();
        let mut seen = FxHashSet::default();
        for pass in 0..PASSES {
            let mut found: Vec<Task> = proc::with_descendants([pid]).into_iter().flat_map(proc::threads).collect();
            found.retain(|task| seen.insert(task.tid));
            if found.is_empty() {
                break;
            } else if pass > 0 {
                sampler.timers.get_or_insert_default();
            }
            for task in found {
                match sampler.events.watch(&sampler.rings, perf::Target::Thread(task.tid)) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) && task.tid != task.pid => {}
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied && task.pid != pid => {
                        out.push(note(format!("Process {} is left out: it belongs to another user.", task.pid)));
                    }
                    Err(error) if error.raw_os_error() != Some(libc::ESRCH) => return Err(error),
                    _ => proc::introduce(task, before, out),
                }
                if sampler.spare_files() == 0 {
                    return Err(io::Error::from_raw_os_error(libc::EMFILE));
                }
            }
            // A thread that is running now has no switch record to say so.
            for task in seen.iter().filter_map(|&tid| running_on(tid)) {
                out.push(Observation { time: before, task: task.0, what: What::SwitchIn(task.1) });
            }
        }
        sampler.sleepers.follow(0, out);
        Ok(sampler.share_files())
    }

    pub(crate) fn system(
        rings: Rings,
        options: &Options,
        cgroup: Option<&Path>,
        out: &mut Vec<Observation>,
    ) -> Result<Self, Error> {
        let mut sampler = Self::new(rings, options, Start::Now, out);
        let refused = |path: &Path, error: io::Error| {
            Error::Denied(format!(
                "cannot sample the cgroup {}: {error}. Give the directory of a cgroup that has the perf_event controller, \
                 such as /sys/fs/cgroup/system.slice",
                path.display()
            ))
        };
        match cgroup {
            Some(path) => File::open(path)
                .and_then(|directory| sampler.events.watch(&sampler.rings, perf::Target::Cgroup(directory.as_fd())))
                .map_err(|error| refused(path, error))?,
            None => (sampler.events.watch(&sampler.rings, perf::Target::Everything))
                .map_err(crate::error::failed("sample the whole system"))?,
        }
        sampler.method.ticks = Ticks::Complete;
        sampler.known = Some(FxHashSet::default());
        Ok(sampler.share_files())
    }

    fn observe(&mut self, cpu: u16, in_samples: bool, Record { time, task, body }: Record, out: &mut Vec<Observation>) {
        let time = clock::from_kernel(time);
        // The idle thread, threads outside our pid namespace, and threads that are nearly gone have no number.
        let is_numbered = task.tid != 0 && task.tid != u32::MAX && task.pid != u32::MAX;
        let what = match body {
            Body::Lost(count) if in_samples => What::LostSamples(cpu, count),
            Body::Lost(count) => What::LostRecords(count),
            Body::Unthrottled => What::LostSamples(cpu, 0),
            _ if !is_numbered => return,
            Body::Sample(sample) if self.events.is_fault(sample.event) => What::Fault(Box::new((*sample).into())),
            Body::Sample(mut sample) => {
                let chosen = self.events.chosen(sample.event);
                let key = (task.tid, cpu, chosen.map_or(whyslow_profile::EventId(0), |(event, _)| event));
                if self.timers.as_mut().is_some_and(|timers| *timers.entry(key).or_insert(sample.event) != sample.event)
                {
                    return;
                }
                if sample.registers.is_empty() && !sample.in_kernel {
                    out.push(note("32-bit programs are sampled without their callers.".into()));
                }
                let (extras, capture) = (std::mem::take(&mut sample.extras), (*sample).into());
                match chosen {
                    Some((event, weight)) => {
                        What::Counted(Box::new(Counted { event, weight, cpu: Some(cpu), capture, extras }))
                    }
                    None => What::Tick(cpu, Box::new(capture)),
                }
            }
            Body::Map(mapping) => What::Map(Box::new(mapping)),
            Body::Name(name) => What::Name(name.into()),
            Body::Exec(name) => {
                out.push(Observation { time, task, what: What::Exec(name.into()) });
                What::SwitchIn(cpu)
            }
            Body::Fork(parent) => What::Fork(parent),
            Body::Exit => {
                self.timers.iter_mut().for_each(|timers| timers.retain(|key, _| key.0 != task.tid));
                What::Exit
            }
            Body::SwitchIn => What::SwitchIn(cpu),
            Body::SwitchOut { preempted } => What::SwitchOut { preempted },
            Body::Other => return,
        };
        out.push(Observation { time, task, what });
    }

    /// Introduces the threads of `out[from..]` that were there before the recording.
    fn introduce_strangers(known: &mut FxHashSet<u32>, from: usize, out: &mut Vec<Observation>) {
        let mut introductions = Vec::new();
        for Observation { time, task, what } in &out[from..] {
            let acting = match what {
                What::Fork(parent) => *parent,
                What::LostSamples(..) | What::LostRecords(_) | What::Note(_) | What::Exit => continue,
                _ => *task,
            };
            for stranger in
                [Task { tid: acting.pid, ..acting }, acting].into_iter().filter(|task| known.insert(task.tid))
            {
                proc::introduce(stranger, time - 1, &mut introductions);
            }
            known.insert(task.tid);
        }
        out.extend(introductions);
    }
}

/// The thread and its CPU, if it has one or is queued for one.
fn running_on(tid: u32) -> Option<(Task, u16)> {
    let pid = proc::Status::read(tid).filter(|status| status.state == b'R')?.pid;
    let stat = procfs::process::Process::new(pid as i32).ok()?.task_from_tid(tid as i32).ok()?.stat().ok()?;
    Some((Task { pid, tid }, stat.processor? as u16))
}

impl Sampler for PerfSampler {
    fn method(&self) -> Method {
        self.method
    }

    fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        self.rings.cpus.iter().flat_map(|rings| [rings.samples.as_fd(), rings.tracking.as_fd()]).collect()
    }

    fn start(&mut self, _: &mut Vec<Observation>) {
        self.events.start_sampling();
        self.sampling = true;
    }

    fn look(&mut self, out: &mut Vec<Observation>) -> u64 {
        let (first, start) = (out.len(), clock::now());
        let sample_bytes = self.rings.stack_bytes() + (2 << 10);
        let mut cpus = std::mem::take(&mut self.rings.cpus);
        for rings in &mut cpus {
            let cpu = rings.cpu;
            let mut drain = |ring: &mut perf::Ring, in_samples| {
                ring.drain(|bytes| match self.events.layout(bytes, in_samples).decode(bytes) {
                    Ok(record) => self.observe(cpu, in_samples, record, out),
                    Err(malformed) => out.push(note(format!("Skipped: {malformed}."))),
                })
            };
            drain(&mut rings.tracking, false);
            // The kernel counts what it drops, but says so only with the next sample.
            if drain(&mut rings.samples, true) < sample_bytes {
                out.push(Observation { time: clock::now(), task: Task::default(), what: What::LostSamples(cpu, 0) });
            }
        }
        self.rings.cpus = cpus;
        out[first..].sort_by_key(|observation| observation.time);
        if let Some(known) = &mut self.known {
            Self::introduce_strangers(known, first, out);
        }
        self.sleepers.follow(first, out);
        let interval = if self.sampling { self.sleepers.look(start, out) } else { IDLE_INTERVAL };
        clock::now() + interval
    }

    fn has_threads(&mut self) -> bool {
        self.events.has_threads()
    }

    fn stop(&mut self, out: &mut Vec<Observation>) {
        self.look(out);
        self.events.close();
    }
}
