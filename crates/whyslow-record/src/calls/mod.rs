//! Traces calls through the agent: plans the patches for each module that a process loads, and reads the sums.

mod choice;
mod harvest;
mod methods;
mod planner;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

pub(crate) use harvest::SLOW_CALLS;
use parking_lot::Mutex;
use planner::Planner;
use whyslow_agent::calls::{self, ASKED, PLANS_BYTES, PLANS_START, SLOTS, STUB_BYTES, STUBS, Shared};
use whyslow_perf::Task;
use whyslow_profile::{CallSums, Tracing};
use whyslow_replay::{AGENT_FILE_PREFIX, AGENT_OBSTACLES, Observation, Traced, What};

use crate::agent::shared::{self, SharedMemory};
use crate::clock::{self, MILLISECOND};
use crate::collector::Link;
use crate::proc::{self, Status};
use crate::sampler::note;
use crate::timebase::Timebase;

pub(crate) const WINDOW: u64 = 100 * MILLISECOND;
/// A request, or a full table, wakes the reader sooner.
const READ_INTERVAL: Duration = Duration::from_millis(20);
const REAP_INTERVAL: u64 = 100 * MILLISECOND;

pub(crate) struct Tracer {
    shared: SharedMemory<Shared>,
    planner: Arc<Mutex<Planner>>,
    is_launch: bool,
    timebase: Timebase,
    /// Whether nothing else reports the target's threads in time.
    introduces: bool,
    /// The owner of each slot, once it has been seen.
    owners: Vec<Task>,
    /// The highest stub that has been looked at, and those up to it whose return addresses were not yet written.
    stubs: (usize, Vec<usize>),
    first_task: Option<Task>,
    tracing: Tracing,
    out: Vec<Observation>,
}

impl Tracer {
    pub(crate) fn new(globs: &[String], sees_threads: bool, is_launch: bool) -> io::Result<Self> {
        // The trampolines are mapped from this file, and its name marks them as the agent's.
        let shared = SharedMemory::<Shared>::new(&format!("{AGENT_FILE_PREFIX}calls"), PLANS_START + PLANS_BYTES)?;
        shared.magic.store(calls::MAGIC, Relaxed);
        shared.is_read.store(1, Relaxed);
        Ok(Self {
            shared,
            planner: Arc::new(Mutex::new(Planner::new(globs))),
            is_launch,
            timebase: Timebase::new(),
            introduces: !sees_threads,
            owners: vec![Task::default(); SLOTS],
            stubs: (0, Vec::new()),
            first_task: None,
            tracing: Tracing::default(),
            out: Vec::new(),
        })
    }

    pub(crate) fn variable(&self) -> (OsString, OsString) {
        self.shared.variable(calls::PATH_VARIABLE)
    }

    pub(crate) fn methods(&self) -> Arc<dyn whyslow_runtimes::Tracer> {
        Arc::new(methods::Methods { planner: self.planner.clone(), memory: self.variable().1 })
    }

    /// Sets the windows to start at `origin`, and gives what reads from then on.
    pub(crate) fn reader(mut self, origin: u64) -> impl FnOnce(&Link) + Send {
        self.timebase.refine();
        self.shared.origin.store(self.timebase.ticks_at(origin), Relaxed);
        self.shared.window.store(self.timebase.ticks_at(origin + WINDOW) - self.timebase.ticks_at(origin), Relaxed);
        move |link| self.read(link)
    }

    fn report(&mut self, time: u64, task: Task, traced: Traced) {
        self.out.push(Observation { time, task, what: What::Traced(Box::new(traced)) });
    }

    fn report_stubs(&mut self, time: u64) {
        let (used, first) =
            ((self.shared.stubs_used.0.load(Acquire) as usize).min(STUBS - 1), self.shared.first_stub.load(Relaxed));
        let (seen, mut waiting) = std::mem::replace(&mut self.stubs, (used, Vec::new()));
        waiting.extend(seen + 1..=used);
        let mut known = Vec::new();
        for stub in waiting {
            match self.shared.returns[stub].load(Acquire) {
                0 => self.stubs.1.push(stub),
                address => known.push((first.wrapping_add((stub * STUB_BYTES) as u64), address)),
            }
        }
        if !known.is_empty() {
            self.report(time, Task::default(), Traced::Stubs(known));
        }
    }

    /// Serves one slot. With `is_last`, its thread has ended, or the recording has.
    fn visit(&mut self, nth: usize, task: Task, time: u64, is_last: bool) {
        if std::mem::replace(&mut self.owners[nth], task) != task && self.introduces {
            let Status { name, parent, .. } = Status::read(task.tid).unwrap_or_default();
            self.out.push(Observation { time, task, what: What::Found { name, parent } });
        }
        self.first_task.get_or_insert(task);
        let (slot, mut news) = (&self.shared.slots[nth], Vec::new());
        if slot.request.load(Acquire) == ASKED {
            let place = self.planner.lock().plan(&self.shared.file, task.tid, slot.message[0].load(Relaxed));
            slot.message.iter().zip(place).for_each(|(word, value)| word.store(value, Release));
            shared::release(&slot.request);
        }
        for table in slot.tables.iter().filter(|table| is_last || table.is_ready.load(Acquire) != 0) {
            news.extend(harvest::empty(table, &self.timebase));
        }
        news.extend(is_last.then(|| harvest::still_open(slot, time)).flatten());
        // A function has its number before its first call, so these cover the tables just read.
        let functions = self.planner.lock().take_functions().map(Traced::Functions);
        functions.into_iter().chain(news).for_each(|traced| self.report(time, task, traced));
    }

    fn visit_all(&mut self, time: u64, reaps: bool, is_end: bool) {
        for nth in 0..SLOTS {
            let owner @ 1.. = self.shared.owners[nth].load(Acquire) else { continue };
            let task = Task { pid: (owner >> 32) as u32, tid: owner as u32 };
            let has_ended = reaps && !proc::exists(task);
            self.visit(nth, task, time, has_ended || is_end);
            if has_ended {
                self.out.extend(self.introduces.then_some(Observation { time, task, what: What::Exit }));
                self.owners[nth] = Task::default();
                self.shared.owners[nth].store(0, Release);
            }
        }
        let probe_cost = Some(self.shared.probe_cost.load(Relaxed)).filter(|&ticks| ticks > 0);
        let planner = self.planner.clone();
        let planner = planner.lock();
        let (patched, skipped) = (planner.patched(), planner.skipped());
        let is_new = (patched, skipped.len(), probe_cost.is_some())
            != (self.tracing.patched, self.tracing.skipped.len(), self.tracing.probe_cost.is_some());
        if is_end || is_new && reaps {
            let probe_cost = probe_cost.map(|ticks| self.timebase.nanos(ticks as f64));
            self.tracing = Tracing { window: WINDOW, probe_cost, patched, skipped: skipped.to_vec() };
            self.report(time, Task::default(), Traced::State(self.tracing.clone()));
        }
    }

    fn finish(&mut self, time: u64) {
        self.shared.is_read.store(0, Release);
        self.visit_all(time, false, true);
        let strays = (0..).zip(&self.shared.strays).take(self.planner.lock().patched() as usize + 1).skip(1);
        let strays =
            strays.map(|(number, count)| (number, CallSums { untimed: count.load(Relaxed), ..CallSums::default() }));
        let sums: Vec<_> = strays.filter(|it| it.1.untimed > 0).collect();
        self.first_task.inspect(|&task| self.report(time, task, Traced::Window(time, sums)));
        let failed = (self.shared.failures.load(Relaxed) > 0).then(|| {
            "Some functions could not be patched in the running program, and have too few calls: the system forbids changing \
             code, a debugger or a probe had changed it already, or there was no room near it."
                .to_owned()
        });
        let absent = self.first_task.is_none().then(|| {
            if self.is_launch {
                format!("No call was traced: the agent could not be loaded. The program {AGENT_OBSTACLES}.")
            } else {
                "No call was traced: of running programs, only a JVM can take the agent in. \
                 Launch it with `whyslow --trace FUNCTION PROGRAM`."
                    .to_owned()
            }
        });
        let advice = if absent.is_some() { Vec::new() } else { self.planner.lock().advice() };
        self.out.extend(failed.into_iter().chain(absent).chain(advice).map(note));
    }

    fn read(mut self, link: &Link) {
        let (mut last, mut next_reap) = (clock::now(), 0);
        loop {
            let now = clock::now();
            self.timebase.refine();
            // A stub must be known before the first sample that has it.
            self.report_stubs(last);
            if now >= link.end.load(Relaxed) {
                break;
            }
            let is_crowded = self.shared.owners[SLOTS / 2].load(Relaxed) != 0;
            let reaps = now + if is_crowded { REAP_INTERVAL * 9 / 10 } else { 0 } >= next_reap;
            next_reap = if reaps { now + REAP_INTERVAL } else { next_reap };
            self.visit_all(last, reaps, false);
            let _ = link.batches.send((std::mem::take(&mut self.out), last));
            last = now;
            shared::await_doorbell(&self.shared.doorbell.0, READ_INTERVAL);
        }
        self.finish(link.end.load(Relaxed) - 1);
        let end = link.end.load(Relaxed) - 1;
        self.out.iter_mut().for_each(|observation| observation.time = observation.time.min(end));
        let _ = link.batches.send((self.out, u64::MAX));
    }
}
