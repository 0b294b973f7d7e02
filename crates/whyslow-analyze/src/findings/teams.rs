//! Which threads share which work.
//!
//! A team is the threads that start in one function, and any that calls it to take a share, as OpenMP's first thread does.
//! So are threads whose first functions differ but call the same one, as closures do.
//! A path is a stack's compiled functions of the user's own, innermost first. None is empty.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{NameId, StackId, ThreadId};

/// What a stack is doing: the first two functions of its path.
pub(super) type Job = (NameId, Option<NameId>);

pub(super) fn job(path: &[NameId]) -> Job {
    (path[0], path.get(1).copied())
}

/// What makes a team.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Bond {
    Start(NameId),
    FirstCall(NameId),
}

/// The teams that a path could belong to, with its job in each.
fn bonds(path: &[NameId]) -> impl Iterator<Item = (Bond, Job)> + '_ {
    let starts = path.iter().enumerate().map(|(depth, &function)| (Bond::Start(function), depth));
    let first_call = path.len().checked_sub(2).map(|depth| (Bond::FirstCall(path[depth]), depth));
    // Who called the team's function is no part of the job.
    starts.chain(first_call).map(|(bond, depth)| (bond, job(&path[..=depth])))
}

/// For each team, who was seen at each job.
pub(super) struct Teams(BTreeMap<Bond, FxHashMap<Job, BTreeSet<ThreadId>>>);

impl Teams {
    pub(super) fn new(seen: &FxHashSet<(ThreadId, StackId)>, paths: &FxHashMap<StackId, Vec<NameId>>) -> Self {
        let starts: FxHashSet<NameId> = seen.iter().filter_map(|(_, stack)| paths[stack].last().copied()).collect();
        let mut teams = Self(BTreeMap::new());
        for (thread, stack) in seen {
            for (bond, job) in bonds(&paths[stack]) {
                if !matches!(bond, Bond::Start(function) if !starts.contains(&function)) {
                    teams.0.entry(bond).or_default().entry(job).or_default().insert(*thread);
                }
            }
        }
        teams
    }

    /// Whether another thread of a team was seen at the job of `path`.
    pub(super) fn is_shared(&self, thread: ThreadId, path: &[NameId]) -> bool {
        bonds(path).filter_map(|(bond, job)| self.0.get(&bond)?.get(&job)).flatten().any(|&other| other != thread)
    }

    /// Whether `path` passes through the function of a team that has other threads.
    pub(super) fn is_inside(&self, thread: ThreadId, path: &[NameId]) -> bool {
        let teams = bonds(path).filter_map(|(bond, _)| self.0.get(&bond));
        teams.flat_map(|team| team.values().flatten()).any(|&other| other != thread)
    }

    pub(super) fn members(&self) -> Vec<BTreeSet<ThreadId>> {
        self.0.values().map(|team| team.values().flatten().copied().collect()).collect()
    }
}
