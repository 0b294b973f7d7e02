//! Shows managed runtimes what the sampler has seen, and turns what they report into observations.

use rustc_hash::FxHashMap;
use whyslow_perf::Task;
use whyslow_profile::Blocker;
use whyslow_replay::{Observation, What};
use whyslow_runtimes::{Due, News, Told, Wishes};

use crate::clock;
use crate::proc::{self, Status};

pub(crate) struct Runtimes {
    pub(crate) all: whyslow_runtimes::Runtimes,
    /// For a process in a pid namespace of its own: each thread's tid there, and ours for each of those.
    inner_tids: FxHashMap<u32, u32>,
    outer_tids: FxHashMap<(u32, u32), u32>,
    due: FxHashMap<u32, Due>,
    /// Whether any process has had a runtime with threads of its own.
    pub(crate) has_managed: bool,
}

impl Runtimes {
    pub(crate) fn new(wishes: &Wishes) -> Self {
        let (inner_tids, outer_tids, due) = Default::default();
        Self { all: whyslow_runtimes::Runtimes::new(wishes), inner_tids, outer_tids, due, has_managed: false }
    }

    fn pass_on(&self, pid: u32, told: Vec<Told>, latest: u64, out: &mut Vec<Observation>) {
        out.extend(told.into_iter().map(|Told { time, tid, news }| {
            let tid = if tid == 0 { pid } else { self.outer_tids.get(&(pid, tid)).copied().unwrap_or(tid) };
            Observation { time: time.min(latest), task: Task { pid, tid }, what: What::Runtime(Box::new(news)) }
        }));
    }

    fn named(&mut self, task: Task, name: &[u8], time: u64) -> Option<Observation> {
        let duty = self.all.duty(task.pid, &String::from_utf8_lossy(name))?;
        self.has_managed = true;

        Some(Observation { time, task, what: What::Runtime(Box::new(News::Duty(duty))) })
    }

    fn ask(&mut self, pid: u32, now: u64, out: &mut Vec<Observation>) {
        let mut told = Vec::new();
        self.due.insert(pid, self.all.poll(pid, now, &mut told));
        self.pass_on(pid, told, u64::MAX, out);
    }

    fn mapped(&mut self, pid: u32, mappings: &[whyslow_perf::Mapping], time: u64, out: &mut Vec<Observation>) {
        out.extend(mappings.iter().filter_map(crate::unported::about_runtime).map(crate::sampler::note));
        let mut told = Vec::new();
        let is_found = mappings.iter().filter(|mapping| self.all.mapped(pid, mapping, time, &mut told)).count() > 0;
        self.pass_on(pid, told, time, out);
        if is_found {
            // A thread that is already asleep is explained only once, so the runtime must be ready for that.
            let now = clock::now();
            self.ask(pid, now, out);
            out.extend(
                proc::threads(pid).into_iter().filter_map(|task| self.named(task, &Status::read(task.tid)?.name, now)),
            );
        }
    }

    fn finish(&mut self, pid: u32, time: u64, out: &mut Vec<Observation>) {
        if self.due.remove(&pid).is_some() {
            let mut told = Vec::new();
            self.all.finish(pid, time, &mut told);
            self.pass_on(pid, told, time - 1, out);
        }
    }

    /// Lets a runtime look at a thread that has just been sampled, or explain why it is blocked.
    fn show(&mut self, task: Task, what: &mut What, time: &mut u64) {
        let Some(due) = self.due.get_mut(&task.pid) else { return };
        let (tid, is_look) =
            (self.inner_tids.get(&task.tid).copied().unwrap_or(task.tid), matches!(what, What::Blocked(_)));
        let blocked = match what {
            What::Blocked(blocked) => Some(&mut **blocked),
            What::Account(account) if account.blocked.is_some() => account.blocked.as_mut(),
            What::Tick(..) | What::Stop(..) | What::Counted(_) => None,
            _ => return,
        };
        if self.all.seen(task, tid, blocked.is_some()) {
            due.next = 0;
        }
        if let Some(blocked) = blocked
            && let Blocker::Word(word) = blocked.blocker
            && let Some(awaited) = self.all.explain(task.pid, tid, word.address)
        {
            (blocked.blocker, blocked.object, blocked.owner) = awaited.into_parts();
        }
        // The look now lasts until here, and is good only if the thread has slept all through it.
        *time = if is_look { clock::now() } else { *time };
    }

    /// Takes note of the observations from `first` on, and has the runtimes explain the waits among them.
    pub(crate) fn follow(&mut self, first: usize, batch: &mut Vec<Observation>) {
        for Observation { task, what, .. } in &batch[first..] {
            if let &What::InnerTid(inner) = what {
                self.inner_tids.insert(task.tid, inner);
                self.outer_tids.insert((task.pid, inner), task.tid);
            }
        }
        let mut out = Vec::new();
        for Observation { time, task, what } in &mut batch[first..] {
            self.show(*task, what, time);
            match what {
                What::Map(mapping) => self.mapped(task.pid, std::slice::from_ref(mapping), *time, &mut out),
                What::Maps(mappings) => self.mapped(task.pid, mappings, *time, &mut out),
                What::Fork(parent) if parent.pid != task.pid => {
                    self.mapped(task.pid, self.all.inheritance(parent.pid).as_slice(), *time, &mut out);
                }
                What::Name(name) | What::Found { name, .. } => out.extend(self.named(*task, name, *time)),
                What::Exec(_) => self.finish(task.pid, *time, &mut out),
                What::Exit => {
                    if task.tid == task.pid {
                        self.finish(task.pid, *time, &mut out);
                    }

                    self.inner_tids.remove(&task.tid).and_then(|inner| self.outer_tids.remove(&(task.pid, inner)));
                }
                _ => {}
            }
        }
        batch.extend(out);
    }

    /// Asks the runtimes that are due, or nearly, and says what all of them need.
    pub(crate) fn poll(&mut self, out: &mut Vec<Observation>) -> Due {
        let now = clock::now();
        let is_due = |(_, due): &(&u32, &Due)| due.next <= now + clock::MILLISECOND || due.next == u64::MAX;
        for pid in Vec::from_iter(self.due.iter().filter(is_due).map(|(&pid, _)| pid)) {
            self.ask(pid, now, out);
        }
        self.due.values().fold(Due::NEVER, |a, b| Due {
            next: a.next.min(b.next),
            settled: a.settled.min(b.settled),
            is_urgent: a.is_urgent || b.is_urgent,
        })
    }

    /// The recording ends at `time`.
    pub(crate) fn stop(&mut self, time: u64, out: &mut Vec<Observation>) {
        Vec::from_iter(self.due.keys().copied()).into_iter().for_each(|pid| self.finish(pid, time, out));
    }
}
