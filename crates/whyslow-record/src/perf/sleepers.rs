//! Catches threads while they sleep. Switch records give every wait its exact length, and this gives it a stack.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_perf::Task;
use whyslow_replay::{Observation, What};

use crate::blocked::{Inspector, look_again_after};
use crate::capabilities;
use crate::clock::{self, MILLISECOND};
use crate::proc::{self, Activity, Status, ThreadFiles};
use crate::sampler::note;

/// Looks are this frequent while waits are being missed, and slow down to the second interval when none are.
const FAST: u64 = MILLISECOND;
const SLOW: u64 = 10 * MILLISECOND;
/// Waits count as being missed when they add up to one part in this many of the time.
const WORTH_CATCHING: u64 = 50;
/// Waits shorter than this matter only in their thousands, of which slow looks catch enough.
const FLEETING: u64 = MILLISECOND / 10;
/// Looking may take one part in this many of the time.
const THRIFT: u64 = 50;
/// The most threads that one look inspects. The longest asleep go first.
const PER_LOOK: usize = 48;
/// How often to read how long a thread that is awake has been queued.
const QUEUE_READINGS: u64 = 20 * MILLISECOND;
const STACK_BYTES: usize = 64 << 10;

struct Watched {
    files: ThreadFiles,
    /// Its latest switch. Rings are drained one after another, so older ones can still turn up.
    switched: u64,
    is_asleep: bool,
    is_caught: bool,
    /// When it next needs inspecting, while asleep.
    due: Option<u64>,
    queue_read: u64,
}

pub(super) struct Sleepers {
    threads: FxHashMap<u32, Watched>,
    /// The threads that need inspecting or reading, now or later.
    pending: FxHashSet<u32>,
    inspector: Inspector,
    /// Whether each process is in a pid namespace below ours.
    nested: FxHashMap<u32, bool>,
    own_pid: u32,
    missed: u64,
    interval: u64,
}

impl Sleepers {
    pub(super) fn new() -> Self {
        Self {
            threads: FxHashMap::default(),
            pending: FxHashSet::default(),
            inspector: Inspector::default(),
            nested: FxHashMap::default(),
            own_pid: std::process::id(),
            missed: 0,
            interval: FAST,
        }
    }

    /// Takes note of new observations, which are in order of time.
    pub(super) fn follow(&mut self, from: usize, out: &mut Vec<Observation>) {
        let mut inner_tids = Vec::new();
        for &Observation { time, task, ref what } in &out[from..] {
            match what {
                What::Found { .. } | What::Fork(_) => {
                    inner_tids.extend(self.inner_tid(task).map(|tid| Observation {
                        time,
                        task,
                        what: What::InnerTid(tid),
                    }));
                    self.switch(task, time, matches!(what, What::Found { .. }));
                }
                What::SwitchOut { preempted } => self.switch(task, time, !preempted),
                What::SwitchIn(_) => self.switch(task, time, false),
                What::Exit => self.forget(task),
                _ => {}
            }
        }
        out.extend(inner_tids);
    }

    /// Locks name their owners by the tids of the target's own namespace.
    fn inner_tid(&mut self, task: Task) -> Option<u32> {
        let read = || Status::read(task.tid)?.inner_tid;
        self.nested.entry(task.pid).or_insert_with(|| read().is_some()).then(read).flatten()
    }

    fn forget(&mut self, task: Task) {
        self.threads.remove(&task.tid);
        self.pending.remove(&task.tid);
        if task.tid == task.pid {
            self.nested.remove(&task.pid);
        }
    }

    fn switch(&mut self, task: Task, time: u64, is_asleep: bool) {
        let new = || Watched {
            files: ThreadFiles::new(task),
            switched: 0,
            is_asleep: false,
            is_caught: false,
            due: None,
            queue_read: 0,
        };
        let thread = self.threads.entry(task.tid).or_insert_with(new);
        if time >= thread.switched && task.pid != self.own_pid {
            let slept = time - thread.switched;
            self.missed += if thread.is_asleep && !thread.is_caught && slept >= FLEETING { slept } else { 0 };
            (thread.switched, thread.is_asleep, thread.is_caught) = (time, is_asleep, false);
            thread.due = is_asleep.then_some(time);
            self.pending.insert(task.tid);
        }
    }

    /// Gives `None` if the thread is gone.
    fn inspect(&mut self, tid: u32, out: &mut Vec<Observation>) -> Option<()> {
        let thread = self.threads.get_mut(&tid)?;
        let (task, since) = (thread.files.task, clock::now());
        if thread.due.take().is_some() {
            match thread.files.activity() {
                Some(Activity::Blocked(sleeper)) => {
                    let memory = vec![proc::copy_memory(tid, sleeper.sp, STACK_BYTES)];
                    let blocked = self.inspector.describe(tid, sleeper, memory, since);
                    thread.due =
                        look_again_after(&blocked, since.saturating_sub(thread.switched)).map(|wait| since + wait);
                    thread.is_caught = true;
                    out.push(Observation { time: clock::now(), task, what: What::Blocked(Box::new(blocked)) });
                }
                Some(Activity::Running) => {}
                None if thread.files.is_forbidden() => {
                    out.push(note(format!(
                        "Some waits have no stacks, because {}",
                        capabilities::ptrace_refused(false)
                    )));
                }
                None => {}
            }
        }
        if thread.due.is_none() {
            self.pending.remove(&tid);
        }
        if thread.queue_read < thread.switched {
            thread.queue_read = since;
            let queued = thread.files.schedule()?.queued;
            out.push(Observation { time: clock::now(), task, what: What::Queued(queued) });
        }
        Some(())
    }

    /// Inspects the threads that are due, and says how soon to do so again. The look began at `start`.
    pub(super) fn look(&mut self, start: u64, out: &mut Vec<Observation>) -> u64 {
        let now = clock::now();
        let due = |thread: &Watched| thread.due.unwrap_or(thread.queue_read + QUEUE_READINGS);
        let mut waiting: Vec<(u64, Task)> = (self.pending.iter().filter_map(|tid| self.threads.get(tid)))
            .map(|thread| (due(thread), thread.files.task))
            .filter(|&(due, _)| due <= now)
            .collect();
        waiting.sort_unstable_by_key(|&(due, _)| due);
        for &(_, task) in waiting.iter().take(PER_LOOK) {
            if self.inspect(task.tid, out).is_none() {
                self.forget(task);
            }
        }

        let is_missing = std::mem::take(&mut self.missed) * WORTH_CATCHING > self.interval;
        let wanted = if is_missing { FAST } else { self.interval + self.interval / 4 };
        self.interval = wanted.max(THRIFT * (clock::now() - start)).min(SLOW);
        if waiting.len() > PER_LOOK {
            return SLOW / 2;
        }
        // Uneven intervals cannot keep step with the target.
        self.interval / 2 + fastrand::u64(..self.interval)
    }
}
