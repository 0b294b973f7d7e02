//! One thread of the target, as the ptrace sampler follows it.

use nix::errno::Errno;
use whyslow_perf::Task;
use whyslow_replay::{Capture, Observation, What};

use super::arch::Stopped;
use super::process::Process;
use super::repair::{self, Transfer};
use super::trace::{Stop, Traced};
use crate::clock::{self, MILLISECOND};
use crate::proc::{Activity, Schedule, Status, Switches, ThreadFiles};
use crate::sampler::note;

/// A thread that has not run for this long need not be looked at on every tick.
const IDLE_AFTER: u64 = 200 * MILLISECOND;

pub(super) struct Context<'a> {
    pub(super) process: &'a mut Process,
    pub(super) period: u64,
    pub(super) stack_bytes: u64,
    pub(super) sampling: bool,
    pub(super) out: &'a mut Vec<Observation>,
}

enum Hold {
    Free,
    /// Asked to stop.
    Interrupted,
    /// Running the rest of a transfer under our eyes.
    Transferring(Box<Transfer>),
}

/// Methods that give an `Option` give `None` when the thread is gone.
pub(super) struct Thread {
    files: ThreadFiles,
    name: Box<[u8]>,
    hold: Hold,
    /// The scheduler's account at the last look.
    schedule: Schedule,
    switches: Switches,
    /// Its number of turns when it was last known to be off the CPU. Until that changes, it has not run.
    resting_turns: Option<u64>,
    last_ran: u64,
    /// The CPU time that its samples stand for so far.
    sampled: u64,
}

impl Thread {
    pub(super) fn find(task: Task, time: u64, out: &mut Vec<Observation>) -> Option<Self> {
        let mut files = ThreadFiles::new(task);
        let Status { name, parent, switches, .. } = files.status().filter(|status| !status.has_ended())?;
        out.push(Observation { time, task, what: What::Found { name: name.clone(), parent } });
        Some(Self {
            files,
            name,
            hold: Hold::Free,
            schedule: Schedule::default(),
            switches,
            resting_turns: None,
            last_ran: time,
            sampled: 0,
        })
    }

    pub(super) fn files(&mut self) -> &mut ThreadFiles {
        &mut self.files
    }

    pub(super) fn is_idle(&self, now: u64) -> bool {
        now > self.last_ran + IDLE_AFTER
    }

    pub(super) fn is_held(&self) -> bool {
        !matches!(self.hold, Hold::Free)
    }

    /// Leaves out the CPU time that the thread has used until now.
    pub(super) fn start_counting(&mut self) {
        self.sampled = self.files.schedule().map_or(0, |schedule| schedule.running);
    }

    fn report(&self, time: u64, what: What, context: &mut Context<'_>) {
        context.out.push(Observation { time, task: self.files.task, what });
    }

    fn read_status(&mut self, time: u64, context: &mut Context<'_>) -> Option<Status> {
        let status = self.files.status()?;
        // A traced thread's end must come through `waitpid`, or it would stay a zombie.
        if status.has_ended() && !self.is_held() {
            return None;
        }
        self.switches = status.switches;
        if status.name != self.name {
            self.name = status.name.clone();
            self.report(time, What::Name(status.name.clone()), context);
        }
        Some(status)
    }

    /// Whether the thread should be stopped for a sample.
    pub(super) fn look(&mut self, context: &mut Context<'_>) -> Option<bool> {
        let time = clock::now();
        self.schedule = self.files.schedule()?;
        // Stopping a thread that is queued after a wake-up would only find it in the call that it slept in.
        if self.resting_turns == Some(self.schedule.turns) {
            return Some(false);
        }
        self.last_ran = time;
        match self.files.activity() {
            Some(Activity::Running) if !context.sampling => Some(false),
            Some(Activity::Running) => {
                context.process.keep_up(&mut self.files, time, context.out);
                if let Hold::Transferring(transfer) = &self.hold {
                    let capture = self.capture(&transfer.place(), time, context);
                    self.sample(capture, time, context);
                }
                Some(!self.is_held())
            }
            Some(Activity::Blocked { .. }) => {
                self.resting_turns = Some(self.schedule.turns);
                self.read_status(time, context).map(|_| false)
            }
            None => {
                // A process that is exiting is unreadable too, but has no memory left.
                let status = self.read_status(time, context)?;
                if status.has_memory && self.files.activity().is_none() && self.files.status()?.has_memory {
                    let name = String::from_utf8_lossy(&self.name);
                    context.out.push(note(format!(
                        "{name} could not be sampled: it is setuid, or has made itself undumpable."
                    )));
                }
                Some(false)
            }
        }
    }

    pub(super) fn interrupt(&mut self, context: &mut Context<'_>) -> Option<()> {
        match Traced::seize(self.files.task.tid) {
            Ok(_) => self.hold = Hold::Interrupted,
            Err(Errno::ESRCH) => return None,
            Err(_) => {
                let status = self.read_status(clock::now(), context)?;
                if status.tracer != 0 {
                    let name = String::from_utf8_lossy(&self.name);
                    context.out.push(note(format!("{name} could not be sampled while a debugger or tracer had it.")));
                }
                self.start_counting();
            }
        }
        Some(())
    }

    fn capture(&self, stopped: &Stopped, time: u64, context: &mut Context<'_>) -> Capture {
        let registers = stopped.registers();
        let copy = |sp| {
            context.process.copy_stack(self.files.task, (stopped.pc(), sp), context.stack_bytes, time, context.out)
        };
        Capture {
            memory: registers.map(|registers| registers.sp()).map(copy).unwrap_or_default(),
            registers,
            address: Some(stopped.pc()),
            kernel_stack: Vec::new(),
            in_kernel: stopped.call().is_some(),
        }
    }

    /// Charges the CPU time since the last sample to this one. Rounding up makes good, on average, the time between a
    /// thread's last sample and its end.
    fn sample(&mut self, capture: Capture, time: u64, context: &mut Context<'_>) {
        let periods = self.schedule.running.saturating_sub(self.sampled).div_ceil(context.period);
        self.sampled += periods * context.period;
        if periods > 0 {
            self.report(time, What::Stop(periods as u32, Box::new(capture)), context);
        }
    }

    /// Whether a stopped thread has been preempted, or has not slept, since its status was last read.
    fn was_preempted(&mut self) -> bool {
        let now = self.files.status().map_or(self.switches, |status| status.switches);
        now.forced > self.switches.forced || now.voluntary <= self.switches.voluntary + 1
    }

    pub(super) fn stopped(&mut self, stop: Stop, context: &mut Context<'_>) -> Option<()> {
        let (task, time) = (self.files.task, clock::now());
        let traced = Traced::already(task.tid);
        if let Hold::Transferring(transfer) = std::mem::replace(&mut self.hold, Hold::Free) {
            self.hold = transfer.advance(traced, stop).map_or(Hold::Free, |rest| Hold::Transferring(Box::new(rest)));
            return Some(());
        }
        let Some(stopped) = traced.registers() else { return Some(()) };
        let before = self.schedule;
        self.schedule = self.files.schedule().unwrap_or(before);
        // A thread that had to get a CPU in order to stop, and stopped in a call, was waking from that call and not running,
        // unless it had been preempted.
        let was_waking = stopped.call().is_some() && self.schedule.turns != before.turns && !self.was_preempted();
        let is_due = context.sampling && self.schedule.running > self.sampled;
        let capture =
            (is_due && !was_waking && !repair::was_blocking(&stopped)).then(|| self.capture(&stopped, time, context));

        match (stop == Stop::Interrupted).then(|| Transfer::resume(task.tid, stopped)).flatten() {
            Some(transfer) => self.hold = Hold::Transferring(Box::new(transfer)),
            None => {
                if stop != Stop::Suspended {
                    repair::restart(traced, stopped);
                }
                traced.release(stop);
            }
        }
        self.resting_turns = Some(self.schedule.turns);
        if let Some(capture) = capture {
            context.process.confirm(task, stopped.pc(), time, context.out);
            self.sample(capture, time, context);
        }
        self.read_status(time, context).map(drop)
    }
}
