//! One recording, from the target's start to its exit status.

mod interrupts;
pub(crate) mod setup;
mod usage;
mod watch;

use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use whyslow_perf::Task;
use whyslow_profile::Meta;
use whyslow_replay::{Observation, Settings, What};

use crate::clock::{self, MILLISECOND, SECOND};
use crate::collector::Collector;
use crate::error::failed;
use crate::launch::WaitStatus;
use crate::marks::Marks;
use crate::output::Output;
use crate::runtimes::Runtimes;
use crate::sampler::{Sampler, note};
use crate::signals::{Received, Signals};
use crate::sink::{End, Sink};
use crate::{Error, Options, Target, machine, tuning};
use interrupts::Interrupts;
pub use watch::Watch;

/// A record gets its time a little before it appears in a ring.
const RING_DELAY: u64 = MILLISECOND;
/// Observations are passed on in batches, since waking the other thread costs more than a few samples do.
const BATCH_INTERVAL: u64 = 50 * MILLISECOND;
/// But a mapping goes sooner: a build deletes its test programs as soon as they have run.
const URGENT_INTERVAL: u64 = 4 * MILLISECOND;
/// So do samples of managed code, which can be named only while its process lives.
const MANAGED_INTERVAL: u64 = 10 * MILLISECOND;
/// Or once a batch has this many, which bounds its memory.
const BATCH_LENGTH: usize = 256;
/// Descendants that outlive the target are followed until they have used no CPU for this long. They may be daemons.
const LINGER: u64 = 2 * SECOND;

/// How a recording is getting on.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// The time since sampling started.
    pub elapsed: Duration,
    /// The samples so far.
    pub samples: u64,
    /// Whether the target has ended, and only its descendants are left.
    pub lingering: bool,
    /// Goes up each time the file has gained signs of a deadlock.
    pub suspicions: u64,
}

/// How a recording ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The file is finished.
    Finished,
    /// This signal told us to stop at once. The file can be opened, but has no symbols of its own.
    Abandoned(i32),
}

/// What was written.
#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    /// How it ended.
    pub ending: Ending,
    /// The number of samples.
    pub samples: u64,
    /// The file's length.
    pub bytes: u64,
}

/// A recording in progress. It takes over the process's signals and children, so there can be only one.
pub struct Session {
    options: Options,
    signals: Signals,
    sampler: Box<dyn Sampler>,
    collectors: Vec<Collector>,
    /// Until the target uses it.
    marks: Option<Marks>,
    runtimes: Runtimes,
    sink: Sink,
    interrupts: Interrupts,
    /// The launched target, until it has ended.
    child: Option<u32>,
    exit_status: Option<i32>,
    /// When sampling starts.
    origin: u64,
    next_cores_check: u64,
    usage: usage::UsageReader,
    batch: Vec<Observation>,
}

impl Session {
    /// Starts the target, or attaches to it. Call it before starting any thread: it may fork, and carry on in the child.
    pub fn start(options: Options) -> Result<Self, Error> {
        let mut batch = Vec::new();
        let prepared = setup::prepare(&options, None, &mut batch)?;
        let (output, file) = Output::create(&options.output)?;
        let path = options.output.clone();
        let session = Self::begin(options, prepared, batch, |meta, settings| {
            Sink::start(file, meta, settings).map_err(|cause| Error::Create { path, cause })
        })?;
        output.publish()?;
        Ok(session)
    }

    fn begin(
        options: Options,
        setup::Prepared { signals, sampler, held, agent, runtimes, marks }: setup::Prepared,
        batch: Vec<Observation>,
        start_sink: impl FnOnce(Meta, Settings) -> Result<Sink, Error>,
    ) -> Result<Self, Error> {
        let method = sampler.method();
        let delay = clock::nanos(options.delay);
        let meta = setup::describe(&options, method, clock::to_unix(clock::now() + delay));
        let origin = clock::now() + delay;
        let settings = Settings {
            origin,
            origin_unix: clock::to_unix(origin),
            period: method.period,
            ticks: method.ticks,
            heap: agent.is_some() && held.is_some() && options.heap.is_some(),
        };
        let sink = start_sink(meta, settings)?;
        let collectors = agent.map_or(Ok(Vec::new()), |agent| agent.start(origin)).map_err(failed("start a thread"))?;
        let child = held.as_ref().map(|held| held.pid);
        let mut session = Self {
            options,
            signals,
            sampler,
            collectors,
            marks,
            runtimes,
            sink,
            interrupts: Interrupts::default(),
            child,
            exit_status: None,
            origin,
            usage: usage::UsageReader::default(),
            next_cores_check: origin + 20 * MILLISECOND,
            batch,
        };
        tuning::shorten_time_slice();
        tuning::keep_freed_memory();
        if delay == 0 {
            session.sampler.start(&mut session.batch);
        }
        held.map_or(Ok(()), |held| held.release())?;
        Ok(session)
    }

    /// Sleeps until `until`, a signal, or one of the sampler's alarms if `alarms` is set.
    fn sleep(&mut self, until: u64, alarms: bool) {
        let alarms = if alarms { self.sampler.alarms() } else { Vec::new() };
        let fds = [self.signals.as_fd()].into_iter().chain(alarms);
        let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let _ = ppoll(&mut fds, Some(Duration::from_nanos(until.saturating_sub(clock::now())).into()), None);
        if fds[0].any() == Some(true) {
            while let Some(received) = self.signals.next() {
                match received {
                    Received::Interrupt { signal, from_terminal } => {
                        self.interrupts.receive(signal, from_terminal, clock::now())
                    }
                    Received::Orphaned => self.interrupts.insisted = Some(libc::SIGKILL),
                    Received::Child => self.reap(),
                }
            }
        }
        if let Some(child) = self.child {
            self.interrupts.forward(child, clock::now());
        }
    }

    fn reap(&mut self) {
        while let Some((pid, status)) = WaitStatus::next() {
            self.sampler.waited(pid, status, &mut self.batch);
            if self.child == Some(pid) && status.ended().is_some() {
                (self.child, self.exit_status) = (None, status.ended());
            }
        }
    }

    /// A target such as `taskset` narrows its cores after it starts. The checks grow rarer as the run goes on.
    fn check_cores(&mut self, now: u64) {
        let attached = if let Target::Attach(pid) = self.options.target { Some(pid) } else { None };
        if let Some(pid) = self.child.or(attached).filter(|_| now >= self.next_cores_check) {
            self.next_cores_check = now + 4 * (now - self.origin);
            let what = machine::usable_cores(pid).map(What::UsableCores);
            self.batch.extend(what.map(|what| Observation { time: now, task: Task::default(), what }));
        }
    }

    fn check_marks(&mut self) {
        let started = self.marks.take_if(|marks| marks.is_used()).map(|marks| marks.start(self.origin));
        match started {
            Some(Ok(collector)) => self.collectors.push(collector),
            Some(Err(error)) => self.batch.push(note(format!("The program's own spans could not be read: {error}."))),
            None => {}
        }
    }

    /// Whether there is nothing more to record, given when the target last used the CPU or the launched one ended.
    fn is_over(&mut self, now: u64, last_active: u64) -> bool {
        if self.interrupts.insisted.is_some() {
            return true;
        }
        if self.child.is_some() {
            return false;
        }
        if self.interrupts.any() || !self.sampler.has_threads() {
            return true;
        }
        let only_idlers_left = self.exit_status.is_some() && now > last_active + LINGER;
        if only_idlers_left {
            self.batch
                .push(note("The target left idle processes behind. Recording stopped 2 s after they last ran.".into()));
        }
        only_idlers_left
    }

    /// Samples until the end, and says when that was.
    fn collect(&mut self, progress: &mut dyn FnMut(Status)) -> Result<u64, std::io::Error> {
        let deadline = self.options.duration.map_or(u64::MAX, |duration| self.origin + clock::nanos(duration));
        let mut start_at = (!self.options.delay.is_zero()).then_some(self.origin);
        let (mut last_sent, mut last_active, mut last_mapping) = (clock::now(), 0, 0);
        let mut inspected = 0;
        loop {
            let now = clock::now();
            if start_at.take_if(|start| now >= *start).is_some() {
                self.sampler.start(&mut self.batch);
            }
            self.check_cores(now);
            self.check_marks();
            let is_behind = self.sink.is_behind();
            let next_look = if is_behind { now + URGENT_INTERVAL } else { self.sampler.look(&mut self.batch) };
            self.runtimes.follow(inspected, &mut self.batch);
            let due = self.runtimes.poll(&mut self.batch);
            for observation in &self.batch[std::mem::replace(&mut inspected, self.batch.len())..] {
                match observation.what {
                    What::Tick(..) | What::Stop(..) | What::Fault(_) => {
                        last_active = now;
                        self.usage.saw(observation.task);
                    }
                    What::Exit => last_active = now,
                    What::Map(_) | What::Maps(_) => last_mapping = now,
                    _ => {}
                }
            }
            self.usage.poll(now, &mut self.batch);
            let is_urgent = last_mapping + RING_DELAY >= last_sent;
            let usual = if due.is_urgent { MANAGED_INTERVAL } else { BATCH_INTERVAL };
            let send_at = last_sent + if is_urgent { URGENT_INTERVAL } else { usual };
            if !is_behind && (now >= send_at || self.batch.len() >= BATCH_LENGTH) {
                let settled = self.collectors.iter_mut().map(|it| it.take(&mut self.batch)).fold(due.settled, u64::min);
                self.sink.send(std::mem::take(&mut self.batch), settled.min(now - RING_DELAY).min(deadline));
                (last_sent, inspected) = (now, 0);
                let elapsed = Duration::from_nanos(now.saturating_sub(self.origin));
                progress(Status {
                    elapsed,
                    samples: self.sink.samples(),
                    lingering: self.exit_status.is_some(),
                    suspicions: self.sink.suspicions(),
                });
            }
            self.sink.outcome().transpose()?;
            if now >= deadline || self.is_over(now, last_active) {
                return Ok(now.min(deadline));
            }
            let had_child = self.child.is_some();
            self.sleep(next_look.min(due.next).min(deadline).min(start_at.unwrap_or(u64::MAX)), !is_behind);
            if had_child && self.child.is_none() {
                last_active = clock::now();
            }
        }
    }

    /// Leaves the target as it was found. The recording ended at `end`.
    fn let_go(&mut self, end: u64) {
        // A thread that ptrace still holds could not answer a runtime's last requests.
        while !self.sampler.let_go() {
            self.sleep(clock::now() + MILLISECOND, false);
        }
        self.runtimes.stop(end, &mut self.batch);
    }

    /// Records until the target ends or the time is up, and finishes the file. `progress` is called many times a second.
    ///
    /// However this ends, the target is left as it was found, and may still be running.
    pub fn record(&mut self, progress: &mut dyn FnMut(Status)) -> Result<Recorded, Error> {
        let collected = self.collect(progress);
        self.sampler.stop(&mut self.batch);
        let end = *collected.as_ref().unwrap_or(&self.origin);
        self.check_marks();
        self.collectors.drain(..).for_each(|collector| collector.finish(end, &mut self.batch));
        self.let_go(end);
        if self.options.heap.is_some() && matches!(self.options.target, Target::Attach(_)) && !self.runtimes.has_managed
        {
            self.batch.push(note(
                "The heap is not recorded: the agent can be loaded only as a native program starts. Launch it with `whyslow --heap PROGRAM`.".into(),
            ));
        }
        let finish = self.interrupts.insisted.is_none();
        if let Ok(time) = collected {
            self.sink.send(std::mem::take(&mut self.batch), time);
            self.sink.end(End { time, exit_status: self.exit_status, finish, source: self.options.source });
        }
        let written = collected.and_then(|_| {
            loop {
                match self.sink.outcome() {
                    Some(outcome) => break outcome,
                    // The samples are in the file by now. Only their symbols are given up.
                    None if finish && self.interrupts.insisted.is_some() && !self.sink.is_behind() => break Ok(()),
                    None => self.sleep(clock::now() + MILLISECOND / 2, false),
                }
            }
        });
        written.map_err(|cause| Error::Write { path: self.options.output.clone(), cause })?;
        let ending = self.interrupts.insisted.map_or(Ending::Finished, Ending::Abandoned);
        Ok(Recorded { ending, samples: self.sink.samples(), bytes: self.sink.written_bytes() })
    }

    /// Waits for the launched target, and gives the status that whyslow should exit with.
    pub fn wait(mut self) -> i32 {
        while self.child.is_some() && self.interrupts.insisted.is_none() {
            self.sleep(clock::now() + 100 * MILLISECOND, false);
        }
        self.exit_status.or(self.interrupts.insisted.map(|signal| 128 + signal)).unwrap_or(0)
    }
}
