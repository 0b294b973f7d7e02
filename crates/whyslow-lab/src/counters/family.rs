//! The threads of a launched program, however short their lives.
//!
//! The kernel reports what each thread counted as it ends. The first thread has no such report: its counts are the rest.

use std::collections::HashMap;
use std::io;

use indexmap::IndexMap;
use whyslow_perf::{Body, Code, Counting, Group, Heirs, Lineage, Record, Tally};

use super::{Plan, Reading, combine};

const LOST: &str = "threads ended faster than their counts could be collected";
const SILENT: &str = "this kernel does not report the counts of threads that end. Use --pid, or Linux 6.19";
const MIXED: &str = "its counts cannot be told from those of threads that still run, or whose counts were lost";

/// What the rings of one CPU may take together: less than the memory that any user may lock for each CPU.
const RINGS_BYTES: usize = 384 << 10;
const LARGEST_RING_BYTES: usize = 64 << 10;

/// One group, with a copy on each CPU that can count it.
struct Split {
    heirs: Heirs,
    events: usize,
    cpus: usize,
    is_software: bool,
}

/// For each group and each of its events, a thread's reports added up, and their number.
type Reports = HashMap<(usize, usize), (Tally, usize)>;

pub(super) struct Family {
    first: u32,
    lineage: Lineage,
    cpus: Vec<u16>,
    ring_bytes: usize,
    /// In the order of the plan.
    splits: Vec<Result<Split, String>>,
    ended: HashMap<u32, Reports>,
    history: Vec<Record>,
    is_history_whole: bool,
}

/// Each thread's last name, and how many threads were started with its id, in the order that they started.
fn members(first: u32, history: &mut [Record]) -> IndexMap<u32, (String, usize)> {
    history.sort_by_key(|record| record.time);
    let mut members: IndexMap<u32, (String, usize)> = [(first, Default::default())].into();
    for Record { task, body, .. } in &*history {
        let (name, starts) = match body {
            Body::Fork(parent) => (members.get(&parent.tid).map(|it| it.0.clone()).unwrap_or_default(), 1),
            Body::Name(name) | Body::Exec(name) => (String::from_utf8_lossy(name).into(), 0),
            _ => continue,
        };
        let member = members.entry(task.tid).or_default();
        *member = (name, member.1 + starts);
    }
    members
}

impl Family {
    pub(super) fn open(plan: &Plan, first: u32, cpus: Vec<u16>) -> io::Result<Self> {
        let events: usize = plan.groups.iter().filter(|it| it.obstacle.is_none()).map(|it| it.codes.len()).sum();
        let page = procfs::page_size() as usize;
        let ring_bytes = 1 << (RINGS_BYTES / (events + 1)).min(LARGEST_RING_BYTES).max(page).ilog2();
        let lineage = Lineage::open(first, &cpus, ring_bytes)?;
        let (splits, ended, history) = Default::default();
        Ok(Self { first, lineage, cpus, ring_bytes, splits, ended, history, is_history_whole: true })
    }

    /// Opens the plan's next group, by thread if that can be done. It may be for only some `cpus`.
    pub(super) fn add(&mut self, codes: &[Code], counting: Counting, cpus: Option<&[u16]>) -> io::Result<Group> {
        let cpus = Vec::from_iter(self.cpus.iter().copied().filter(|cpu| cpus.is_none_or(|cpus| cpus.contains(cpu))));
        let is_software = codes.iter().all(|code| code.is_software());
        let opened = if is_software || self.lineage.keeps_counts_apart() {
            Heirs::open(codes, self.first, counting, &cpus, self.ring_bytes)
                .map_err(|error| format!("it cannot be split by thread: {error}. Try fewer events"))
        } else {
            Err("before Linux 6.12, the CPU's events can be split by thread only with --pid".into())
        };
        let (group, split) = match opened {
            Ok((group, heirs)) => (Ok(group), Ok(Split { heirs, events: codes.len(), cpus: cpus.len(), is_software })),
            Err(why) => (Group::open(codes, self.first, counting), Err(why)),
        };
        self.splits.push(split);
        group
    }

    /// Passes over the plan's next group.
    pub(super) fn skip(&mut self, why: &str) {
        self.splits.push(Err(why.into()));
    }

    /// Empties the rings. Counts come first, so that whatever an ended thread started is known.
    pub(super) fn collect(&mut self) {
        for (nth, split) in self.splits.iter_mut().enumerate() {
            let Ok(Split { heirs, is_software, .. }) = split else { continue };
            heirs.drain(|member, tid, tally| {
                let reports = self.ended.entry(tid).or_default();
                let (sum, times) = reports.remove(&(nth, member)).unzip();
                let sum = Tally::across_cpus(sum.into_iter().chain([tally]), *is_software);
                reports.extend(sum.map(|sum| ((nth, member), (sum, times.unwrap_or(0) + 1))));
            });
        }
        let had_room = self.lineage.drain(|record| match record.body {
            Body::Fork(_) | Body::Name(_) | Body::Exec(_) | Body::Exit => self.history.push(record),
            _ => {}
        });
        self.is_history_whole &= had_room;
    }

    fn reading(&self, tid: u32, starts: usize, nth: usize) -> Reading {
        let split = self.splits[nth].as_ref()?;
        if starts > 1 && !split.is_software {
            return Err("several threads had this id".into());
        }
        let reports = self.ended.get(&tid).ok_or("the thread still runs, or its counts were lost")?;
        let report = |member| {
            reports.get(&(nth, member)).filter(|it| it.1 == starts.max(1) * split.cpus).map(|it| &it.0).ok_or(LOST)
        };
        let counts = (0..split.events).map(|member| Ok(report(member)?.counts[0])).collect::<Result<_, &str>>()?;
        Ok(Tally { counts, ..*report(0)? })
    }

    /// Divides `all` that was counted, once the program has ended and `collect` has been called.
    pub(super) fn divide(&mut self, all: &[Reading]) -> Vec<((u32, String), Vec<Reading>)> {
        let has_ended = |record: &Record| record.body == Body::Exit && record.task.tid != self.first;
        if self.ended.is_empty() && self.history.iter().any(has_ended) {
            self.splits.iter_mut().filter(|split| split.is_ok()).for_each(|split| *split = Err(SILENT.into()));
        }
        let mut rest = Vec::from_iter(all.iter().zip(&self.splits).map(|(all, split)| {
            let all = all.clone()?;
            split.as_ref()?;
            if self.is_history_whole { Ok(all) } else { Err(MIXED.into()) }
        }));
        let mut members = members(self.first, &mut self.history);
        for &tid in self.ended.keys() {
            members.entry(tid).or_default();
        }
        let mut threads = Vec::new();
        for (tid, (name, starts)) in members {
            let mut readings = Vec::new();
            if tid != self.first {
                readings.extend((0..all.len()).map(|nth| all[nth].clone().and(self.reading(tid, starts, nth))));
                let known = Vec::from_iter(readings.iter().map(|it| it.clone().map_err(|_| MIXED.into())));
                rest = combine(&rest, &known, u64::saturating_sub);
            }
            threads.push(((tid, name), readings));
        }
        threads[0].1 = rest;
        threads
    }
}

#[cfg(test)]
mod tests {
    use whyslow_perf::Task;

    use super::*;

    #[test]
    fn a_thread_has_its_parents_name_until_it_takes_its_own() {
        let task = |tid| Task { pid: 1, tid };
        let record = |(time, tid, body)| Record { time, task: task(tid), body };
        let history = [
            (4, 3, Body::Fork(task(2))),
            (5, 2, Body::Exit),
            (3, 2, Body::Name(b"pool".into())),
            (6, 2, Body::Fork(task(1))),
            (1, 1, Body::Exec(b"app".into())),
            (2, 2, Body::Fork(task(1))),
        ];
        let found = members(1, &mut history.map(record));
        let found = Vec::from_iter(found.iter().map(|(&tid, (name, starts))| (tid, name.as_str(), *starts)));
        assert_eq!(found, [(1, "app", 0), (2, "app", 2), (3, "pool", 1)]);
    }
}
