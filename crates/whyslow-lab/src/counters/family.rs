//! The threads of a launched program, however short their lives.
//!
//! The kernel reports what each thread counted as it ends. The first thread has no such report: its counts are the rest.

use std::collections::HashMap;
use std::io;

use indexmap::IndexMap;
use whyslow_perf::{Body, Code, Counting, Group, Heirs, Lineage, Record, Tally};

use super::{Reading, combine};

const LOST: &str = "threads ended faster than their counts could be collected";
const MIXED: &str = "its counts cannot be told from those of threads that still run, or whose counts were lost";

/// For each group and each of its events, the sum of a thread's reports and their number. An id may be used again.
type Reports = HashMap<(usize, usize), (Tally, usize)>;

pub(super) struct Family {
    first: u32,
    lineage: Lineage,
    /// In the order of the plan, with the number of events in each.
    heirs: Vec<Result<(Heirs, usize), String>>,
    ended: HashMap<u32, Reports>,
    history: Vec<Record>,
    is_history_whole: bool,
}

impl Family {
    pub(super) fn open(first: u32, cpus: &[u16]) -> io::Result<Self> {
        let lineage = Lineage::open(first, cpus)?;
        Ok(Self {
            first,
            lineage,
            heirs: Vec::new(),
            ended: HashMap::new(),
            history: Vec::new(),
            is_history_whole: true,
        })
    }

    /// Opens the plan's next group, by thread if that can be done.
    pub(super) fn add(&mut self, codes: &[Code], counting: Counting) -> io::Result<Group> {
        let opened = if self.lineage.keeps_counts_apart() || codes.iter().all(|code| code.is_software()) {
            Heirs::open(codes, self.first, counting).map_err(|error| format!("it cannot be split by thread: {error}"))
        } else {
            Err("before Linux 6.12, the CPU's events can be split by thread only with --pid".into())
        };
        let (group, heirs) = match opened {
            Ok((group, heirs)) => (Ok(group), Ok((heirs, codes.len()))),
            Err(why) => (Group::open(codes, self.first, counting), Err(why)),
        };
        self.heirs.push(heirs);
        group
    }

    /// Passes over the plan's next group.
    pub(super) fn skip(&mut self, why: &str) {
        self.heirs.push(Err(why.into()));
    }

    /// Empties the rings. Counts come first, so that whatever an ended thread started is known.
    pub(super) fn collect(&mut self) {
        for (nth, heirs) in self.heirs.iter_mut().enumerate() {
            let Ok((heirs, _)) = heirs else { continue };
            heirs.drain(|member, tid, tally| {
                let reports = self.ended.entry(tid).or_default().entry((nth, member));
                reports
                    .and_modify(|(sum, times)| (*sum, *times) = (sum.combine(&tally, u64::saturating_add), *times + 1))
                    .or_insert((tally, 1));
            });
        }
        let had_room = self.lineage.drain(|record| match record.body {
            Body::Fork(_) | Body::Name(_) | Body::Exec(_) => self.history.push(record),
            _ => {}
        });
        self.is_history_whole &= had_room;
    }

    /// Each thread's last name, and how many threads were started with its id, in the order that they started.
    fn members(&mut self) -> IndexMap<u32, (String, usize)> {
        self.history.sort_by_key(|record| record.time);
        let mut members: IndexMap<u32, (String, usize)> = [(self.first, Default::default())].into();
        for Record { task, body, .. } in &self.history {
            let (name, starts) = match body {
                Body::Fork(parent) => (members.get(&parent.tid).map(|it| it.0.clone()).unwrap_or_default(), 1),
                Body::Name(name) | Body::Exec(name) => (String::from_utf8_lossy(name).into(), 0),
                _ => continue,
            };
            let member = members.entry(task.tid).or_default();
            *member = (name, member.1 + starts);
        }
        for &tid in self.ended.keys() {
            members.entry(tid).or_insert((String::new(), 1));
        }
        members
    }

    fn reading(&self, tid: u32, starts: usize, nth: usize) -> Reading {
        let (_, events) = self.heirs[nth].as_ref()?;
        let reports = self.ended.get(&tid).ok_or("the thread still runs, or its counts were lost")?;
        let report = |member| reports.get(&(nth, member)).filter(|it| it.1 >= starts).map(|it| &it.0).ok_or(LOST);
        let counts = (0..*events).map(|member| Ok(report(member)?.counts[0])).collect::<Result<_, &str>>()?;
        Ok(Tally { counts, ..*report(0)? })
    }

    /// Divides `all` that was counted, once the program has ended and `collect` has been called.
    pub(super) fn divide(&mut self, all: &[Reading]) -> Vec<((u32, String), Vec<Reading>)> {
        let mut rest = Vec::from_iter(all.iter().zip(&self.heirs).map(|(all, heirs)| {
            let all = all.clone()?;
            heirs.as_ref()?;
            if self.is_history_whole { Ok(all) } else { Err(MIXED.into()) }
        }));
        let mut threads = Vec::new();
        for (tid, (name, starts)) in self.members() {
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
