//! One thread of the target, as the ptrace sampler follows it.

use nix::errno::Errno;
use whyslow_replay::{Account, Blocked, Capture, Observation, What};

use super::arch::Stopped;
use super::arch::repair::{self, Transfer};
use super::process::Process;
use super::trace::{Stop, Traced};
use crate::blocked::{Inspector, look_again_after};
use crate::clock::{self, MILLISECOND};
use crate::proc::{Activity, Schedule, Sleeper, Status, Switches, ThreadFiles};
use crate::sampler::note;

/// A thread that has not run for this long need not be looked at on every tick.
const IDLE_AFTER: u64 = 200 * MILLISECOND;
/// The most by which the scheduler's count of CPU time may be behind. It is a second on a core without ticks.
const ACCOUNT_LAG: u64 = 1100 * MILLISECOND;

pub(super) struct Context<'a> {
    pub(super) process: &'a mut Process,
    pub(super) inspector: &'a mut Inspector,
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
    /// What its accounts have covered so far, our own stops included.
    accounted: (Schedule, Switches),
    rested_until: u64,
    /// When to look again at the wait that it is in.
    look_again: Option<u64>,
    /// The call that a stop last interrupted. The kernel resumes some under the name `restart_syscall`.
    interrupted_call: Option<i64>,
}

impl Thread {
    pub(super) fn new(files: ThreadFiles, status: Status, time: u64, out: &mut Vec<Observation>) -> Self {
        let (task, Status { name, parent, switches, inner_tid, .. }) = (files.task, status);
        out.push(Observation { time, task, what: What::Found { name: name.clone(), parent } });
        out.extend(inner_tid.map(|tid| Observation { time, task, what: What::InnerTid(tid) }));
        Self {
            files,
            name,
            hold: Hold::Free,
            schedule: Schedule::default(),
            switches,
            resting_turns: None,
            last_ran: time,
            sampled: 0,
            accounted: Default::default(),
            rested_until: 0,
            look_again: None,
            interrupted_call: None,
        }
    }

    pub(super) fn into_files(self) -> ThreadFiles {
        self.files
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
        self.accounted = (self.files.schedule().unwrap_or_default(), self.files.status().unwrap_or_default().switches);
        (self.sampled, self.resting_turns) = (self.accounted.0.running, None);
    }

    /// Reports what the thread has done since the last account. Its schedule must have been read while it was off the CPU.
    fn account(&mut self, blocked: Option<Blocked>, time: u64, context: &mut Context<'_>) {
        let (schedule, switches) = &mut self.accounted;
        let advance = |covered: &mut u64, now: u64| now.saturating_sub(std::mem::replace(covered, now.max(*covered)));
        let account = Account {
            running: advance(&mut schedule.running, self.schedule.running),
            queued: advance(&mut schedule.queued, self.schedule.queued),
            voluntary: advance(&mut switches.voluntary, self.switches.voluntary) as u32,
            forced: advance(&mut switches.forced, self.switches.forced) as u32,
            rested_until: self.rested_until,
            blocked,
        };
        if context.sampling {
            self.report(time, What::Account(Box::new(account)), context);
        }
    }

    /// Describes the wait that the thread is in, unless it wakes meanwhile.
    fn inspect(&mut self, mut sleeper: Sleeper, time: u64, context: &mut Context<'_>) -> Option<Blocked> {
        let task = self.files.task;
        if let (Some((number @ libc::SYS_restart_syscall, _)), Some(original)) =
            (&mut sleeper.call, self.interrupted_call)
        {
            *number = original;
        }
        context.process.keep_up(&mut self.files, time, context.out);
        let memory = context.process.copy_stack(task, (sleeper.pc, sleeper.sp), context.stack_bytes, time, context.out);
        let blocked = context.inspector.describe(task.tid, sleeper, memory, time);
        self.look_again = look_again_after(&blocked, time - self.last_ran).map(|wait| time + wait);
        let before = self.read_schedule()?;
        (self.schedule.turns == before.turns).then_some(blocked)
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

    /// Brings the schedule up to date, and gives what it was.
    ///
    /// A thread that calls `exec` takes the first thread's number, and brings its own counts. The first ends unreported,
    /// between any two reads.
    fn read_schedule(&mut self) -> Option<Schedule> {
        let before = std::mem::replace(&mut self.schedule, self.files.schedule()?);
        if self.files.task.tid == self.files.task.pid {
            let most = clock::now().saturating_sub(self.last_ran.max(self.rested_until)) + ACCOUNT_LAG;
            if before.turns != 0 && self.schedule.running.checked_sub(before.running).is_none_or(|ran| ran > most) {
                self.start_counting();
            }
            if self.is_held() && self.files.status().is_some_and(|status| status.tracer == 0) {
                self.hold = Hold::Free;
            }
        }
        Some(before)
    }

    /// Whether the thread should be stopped for a sample.
    pub(super) fn look(&mut self, context: &mut Context<'_>) -> Option<bool> {
        let time = clock::now();
        self.read_schedule()?;
        // Stopping a thread that is queued after a wake-up would only find it in the call that it slept in.
        if self.resting_turns == Some(self.schedule.turns) {
            self.rested_until = time;
            if self.look_again.take_if(|due| time >= *due).is_some()
                && let Some(Activity::Blocked(sleeper)) = self.files.activity()
                && let Some(blocked) = self.inspect(sleeper, time, context)
            {
                self.report(time, What::Blocked(Box::new(blocked)), context);
            }
            return Some(false);
        }
        (self.last_ran, self.look_again) = (time, None);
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
            // It has stopped for us, and `waitpid` is about to say so.
            Some(Activity::Blocked(_)) if matches!(self.hold, Hold::Interrupted) => Some(false),
            Some(Activity::Blocked(sleeper)) => {
                self.read_status(time, context)?;
                if let Some(blocked) = self.inspect(sleeper, time, context) {
                    self.resting_turns = Some(self.schedule.turns);
                    self.account(Some(blocked), time, context);
                }
                Some(false)
            }
            None => {
                self.read_status(time, context)?;
                if self.files.is_forbidden() {
                    let name = String::from_utf8_lossy(&self.name);
                    context.out.push(note(format!(
                        "{name} could not be sampled: it is setuid, or has made itself undumpable."
                    )));
                    self.account(None, time, context);
                }
                Some(false)
            }
        }
    }

    pub(super) fn interrupt(&mut self, context: &mut Context<'_>) -> Option<()> {
        match Traced::seize(self.files.task) {
            Ok(_) => self.hold = Hold::Interrupted,
            Err(Errno::ESRCH) => return None,
            // We have it already, from before an `exec` changed its number.
            Err(_) if Traced::already(self.files.task.tid).interrupt() => self.hold = Hold::Interrupted,
            Err(_) => {
                let status = self.read_status(clock::now(), context)?;
                if status.tracer != 0 {
                    let name = String::from_utf8_lossy(&self.name);
                    context.out.push(note(format!("{name} could not be sampled while a debugger or tracer had it.")));
                }
                self.sampled = self.schedule.running;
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
        self.accounted.1.voluntary += 1;
        if let Hold::Transferring(transfer) = std::mem::replace(&mut self.hold, Hold::Free) {
            self.hold = transfer.advance(traced, stop).map_or(Hold::Free, |rest| Hold::Transferring(Box::new(rest)));
            return Some(());
        }
        let Some(stopped) = traced.registers() else { return Some(()) };
        self.interrupted_call =
            stopped.call().filter(|&call| call != libc::SYS_restart_syscall).or(self.interrupted_call);
        let before = self.read_schedule().unwrap_or(self.schedule);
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
        self.read_status(time, context)?;
        self.account(None, time, context);
        Some(())
    }
}
