//! Which threads share which work.
//!
//! A team is the threads that start in one function, and any that calls it to take a share, as OpenMP's first thread does.
//! A path is a stack's compiled functions of the user's own, innermost first. None is empty.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{NameId, StackId, ThreadId};

/// What a stack is doing: the first two functions of its path.
pub(super) type Job = (NameId, Option<NameId>);

pub(super) fn job(path: &[NameId]) -> Job {
    (path[0], path.get(1).copied())
}

/// The job as a team that starts at `depth` in the path knows it. Who called that function is no part of it.
fn job_within(path: &[NameId], depth: usize) -> Job {
    job(&path[..=depth])
}

/// For each team's function, who was seen at each job.
pub(super) struct Teams(BTreeMap<NameId, FxHashMap<Job, BTreeSet<ThreadId>>>);

impl Teams {
    pub(super) fn new(seen: &FxHashSet<(ThreadId, StackId)>, paths: &FxHashMap<StackId, Vec<NameId>>) -> Self {
        let starts = seen.iter().filter_map(|(_, stack)| paths[stack].last());
        let mut teams = Self(starts.map(|&start| (start, FxHashMap::default())).collect());
        for (thread, stack) in seen {
            let path = &paths[stack];
            for (depth, function) in path.iter().enumerate() {
                if let Some(team) = teams.0.get_mut(function) {
                    team.entry(job_within(path, depth)).or_default().insert(*thread);
                }
            }
        }
        teams
    }

    /// Whether another thread of a team was seen at the job of `path`.
    pub(super) fn is_shared(&self, thread: ThreadId, path: &[NameId]) -> bool {
        let at_job = |(depth, function)| self.0.get(function)?.get(&job_within(path, depth));
        path.iter().enumerate().filter_map(at_job).flatten().any(|&other| other != thread)
    }

    /// Whether `path` passes through the function of a team that has other threads.
    pub(super) fn is_inside(&self, thread: ThreadId, path: &[NameId]) -> bool {
        let teams = path.iter().filter_map(|function| self.0.get(function));
        teams.flat_map(|team| team.values().flatten()).any(|&other| other != thread)
    }

    pub(super) fn members(&self) -> Vec<BTreeSet<ThreadId>> {
        self.0.values().map(|team| team.values().flatten().copied().collect()).collect()
    }
}
