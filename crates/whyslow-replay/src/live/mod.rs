//! The last seconds of a target, for as long as it runs, in memory that does not grow with time. Only a runtime's
//! catalog of generated code is kept whole.

mod mover;
mod namer;

use std::collections::VecDeque;

pub(crate) use mover::Mover;
pub use namer::Namer;
use whyslow_profile::{Chunk, Invalid, Meta, Nanos, Profile, Progress};

use crate::symbolise::Job;
use crate::{Observation, Replay, Settings};

/// The last seconds, without names yet: a [`Namer`] adds them.
pub struct Window {
    profile: Profile,
    jobs: Vec<Job>,
    /// Where it starts. The profile's duration is where it ends.
    pub start: Nanos,
}

/// A replay that forgets.
pub struct Live {
    replay: Replay,
    profile: Profile,
    length: Nanos,
    /// The progress at the last flush before the window, and at each one since.
    history: VecDeque<Progress>,
}

fn described(meta: Meta) -> Result<Profile, Invalid> {
    let mut profile = Profile::default();
    profile.apply(Chunk::Meta(Box::new(meta))).map(|()| profile)
}

impl Live {
    /// Keeps the last `length` of time.
    pub fn new(meta: Meta, settings: Settings, length: Nanos) -> Result<Self, Invalid> {
        let history = VecDeque::from([Progress::default()]);
        Ok(Self { replay: Replay::new(settings), profile: described(meta)?, length, history })
    }

    /// Applies the next observation.
    pub fn observe(&mut self, observation: Observation) {
        self.replay.observe(observation);
    }

    /// The window that ends at `clock`, given that everything before that has been observed. What is older is dropped.
    pub fn window(&mut self, clock: u64) -> Result<Window, Invalid> {
        self.replay.flush(clock).into_iter().try_for_each(|chunk| self.profile.apply(chunk))?;
        let mut progress = self.profile.progress.clone();
        let start = progress.duration.saturating_sub(self.length);
        self.history.push_back(progress.clone());
        while self.history.get(1).is_some_and(|next| next.duration <= start) {
            self.history.pop_front();
        }
        progress.lost_samples -= self.history[0].lost_samples;
        progress.lost_records -= self.history[0].lost_records;

        let chunks = self.replay.renew(&self.profile, start);
        self.profile = described(self.profile.meta.clone())?;
        chunks.into_iter().chain([Chunk::Progress(progress)]).try_for_each(|chunk| self.profile.apply(chunk))?;
        Ok(Window { jobs: self.replay.naming_jobs(&self.profile), profile: self.profile.clone(), start })
    }
}

#[cfg(test)]
mod tests {
    use whyslow_perf::Task;
    use whyslow_profile::Event;

    use super::*;
    use crate::{Ticks, What};

    const SECOND: u64 = 1_000_000_000;
    const PARENT: Task = Task { pid: 1, tid: 1 };

    fn shell() -> Live {
        let meta = Meta { events: [Event::default()].into_iter().collect(), ..Meta::default() };
        let settings =
            Settings { origin: 0, origin_unix: 0, period: SECOND / 10, ticks: Ticks::PerThread, heap: false };
        let mut live = Live::new(meta, settings, 3 * SECOND).unwrap();
        live.observe(Observation { time: 0, task: PARENT, what: What::Found { name: b"sh"[..].into(), parent: 0 } });
        live
    }

    #[test]
    fn a_task_that_is_seen_before_its_birth_has_its_parents_name() {
        let mut live = shell();
        for task in [Task { pid: 1, tid: 2 }, Task { pid: 3, tid: 3 }] {
            live.observe(Observation { time: 2, task, what: What::SwitchIn(task.tid as u16) });
            live.observe(Observation { time: 1, task, what: What::Fork(PARENT) });
        }
        let profile = live.window(SECOND).unwrap().profile;
        assert_eq!(Vec::from_iter(profile.threads.values().map(|thread| &thread.name)), ["sh"; 3]);
        assert_eq!(Vec::from_iter(profile.processes.values().map(|process| &process.name)), ["sh"; 2]);
    }

    #[test]
    fn an_hour_of_short_processes_leaves_only_the_window() {
        let mut live = shell();
        for second in 0..3600 {
            let task = Task { pid: second as u32 + 2, tid: second as u32 + 2 };
            let life = [(1, What::Fork(PARENT)), (2, What::SwitchIn(0)), (3, What::LostRecords(1)), (7, What::Exit)];
            for (tenth, what) in life {
                live.observe(Observation { time: second * SECOND + tenth * SECOND / 10, task, what });
            }
            let Window { profile, start, .. } = live.window((second + 1) * SECOND).unwrap();
            let children = (second + 1).min(3);
            assert_eq!((profile.threads.len() as u64, profile.processes.len() as u64), (children + 1, children + 1));
            assert_eq!(profile.progress.lost_records, children);
            let spans = || profile.spans.values().flatten();
            assert!(spans().all(|span| span.start >= start));
            assert_eq!(spans().map(|span| span.running).sum::<u64>(), children * SECOND / 2);
        }
    }
}
