//! The observations that tell why a thread is not running.

use whyslow_perf::Task;
use whyslow_profile::{Blocker, Id, Nanos, Shape, StackEnd, Wait, WaitId};
use whyslow_runtimes::{Awaited, Occasion};

use super::{Replay, Ticks};
use crate::life::Life;
use crate::{Account, Blocked};

/// A server can have a new socket and a new lock for each request. Past this many, waits keep only their stack and kind.
const MAX_DETAILED_WAITS: usize = 200_000;

/// How long a thread must have waited for a lock before a deadlock is worth looking for. The second is for those that
/// only time can tell, because their locks record no owner.
const SUSPICIOUS_WAITS: [Nanos; 2] = [500_000_000, 2_500_000_000];

impl Replay {
    /// Runs `act` on a living thread's life, and passes on the spans that it completes.
    pub(super) fn with_life(&mut self, task: Task, act: impl FnOnce(&mut Life)) {
        if let Some(thread) = self.tasks.threads.get_mut(&task.tid).filter(|thread| thread.exited.is_none()) {
            act(&mut thread.life);
            thread.life.take().for_each(|span| self.builder.span(thread.id, span));
        }
    }

    pub(super) fn switch_in(&mut self, task: Task, cpu: u16, time: Nanos) {
        self.with_life(task, |life| life.switch_in(time));
        if self.settings.ticks != Ticks::Complete && self.tasks.is_alive(task) {
            self.tasks.get(&mut self.builder, task, time).0.kernel_time.switch_in(cpu, time);
        }
    }

    pub(super) fn switch_out(&mut self, task: Task, preempted: bool, time: Nanos) {
        self.with_life(task, |life| life.switch_out(time, preempted));
        if self.tasks.is_alive(task) {
            self.tasks.get(&mut self.builder, task, time).0.kernel_time.switch_out(time, self.settings.period);
        }
    }

    fn wait(&mut self, task: Task, blocked: Blocked, time: Nanos) -> WaitId {
        let Blocked { capture, mut blocker, mut owner, call, mut object, .. } = blocked;
        let (_, stack) = self.user_stack(task, &capture, time, Occasion::Wait);
        let told = self.tasks.get(&mut self.builder, task, time).0.awaits.clone();
        // A runtime's scheduler has other ways to idle than a futex.
        let applies = |it: &Awaited| {
            matches!(blocker, Blocker::Word(_))
                || matches!(it, Awaited::Object { shape: Shape::Runtime, timed: true, .. })
        };
        if let Some(awaited) = told.or(self.walker.awaited.take()).filter(applies) {
            (blocker, object, owner) = awaited.into_parts();
        }
        let is_detailed = self.builder.waits().len() < MAX_DETAILED_WAITS;
        if let Blocker::Word(word) = &mut blocker {
            word.owner = owner.filter(|_| is_detailed).and_then(|tid| self.tasks.sibling(task.pid, tid));
            word.global = self.tasks.get(&mut self.builder, task, time).1.space.global(word.address);
            if word.shape == Shape::Join && word.owner.is_none() {
                word.shape = Shape::Other;
            }
            if !is_detailed && word.global.is_none() {
                word.address = 0;
            }
        }
        self.tasks.get(&mut self.builder, task, time).0.kernel_time.blocked(stack);
        self.builder.wait(Wait { stack, blocker, call: call.into(), object: object.filter(|_| is_detailed) })
    }

    pub(super) fn blocked(&mut self, task: Task, blocked: Blocked, time: Nanos) {
        let since = blocked.since.saturating_sub(self.settings.origin);
        let Some(life) =
            self.tasks.threads.get(&task.tid).filter(|_| self.tasks.is_alive(task)).map(|thread| &thread.life)
        else {
            return;
        };
        if life.asleep_since().is_some_and(|asleep| asleep <= since) {
            let wait = self.wait(task, blocked, time);
            self.with_life(task, |life| life.name_wait(wait, time));
        } else if life.is_switching_rapidly() {
            // The thread woke while its stack was being copied, as it always will if its sleeps last microseconds. A copy
            // that was torn would hardly unwind to the root, and never to the same stack as an earlier one.
            let known = self.builder.waits().len();
            let wait = self.wait(task, blocked, time);
            if wait.index() < known && self.builder.stacks().end(self.builder.wait_at(wait).stack) == StackEnd::Complete
            {
                self.with_life(task, |life| life.name_rapid_waits(wait));
            }
        }
    }

    pub(super) fn account(&mut self, task: Task, mut account: Account, time: Nanos) {
        if self.tasks.is_alive(task) {
            account.rested_until = account.rested_until.saturating_sub(self.settings.origin);
            let wait = account.blocked.take().map(|blocked| self.wait(task, blocked, time));
            self.with_life(task, |life| life.account(&account, wait, time));
        }
    }

    /// The threads that have long been waiting for what may be a lock, with how suspiciously long. When this changes, a
    /// deadlock may have formed.
    pub fn stuck_threads(&self) -> Vec<(u32, usize)> {
        let stuck =
            self.tasks.threads.iter().filter(|(_, thread)| thread.exited.is_none()).filter_map(|(&tid, thread)| {
                let word = self.builder.wait_at(thread.life.wait()?).word()?;
                let waited = self.progress.duration.saturating_sub(thread.life.asleep_since()?);
                let suspicion = SUSPICIOUS_WAITS.iter().rposition(|&long| waited >= long)?;
                (!word.timed && matches!(word.shape, Shape::Mutex | Shape::ReadWrite | Shape::Parked | Shape::Lock))
                    .then_some((tid, suspicion))
            });
        let mut stuck: Vec<_> = stuck.collect();
        stuck.sort_unstable();
        stuck
    }
}
