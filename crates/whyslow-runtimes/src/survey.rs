//! Finds the runtime of each process, and passes questions on to it.

use std::ffi::OsString;

use rustc_hash::FxHashMap;
use whyslow_perf::{Mapping, Task};
use whyslow_profile::Duty;

use crate::dotnet::Dotnets;
use crate::go::Gos;
use crate::jit::Jits;
use crate::jvm::Jvms;
use crate::node::Nodes;
use crate::python::Pythons;
use crate::{Awaited, Kind, Runtime, Told, Wishes};

/// What runtimes need of the recorder's timing.
#[derive(Clone, Copy)]
pub struct Due {
    /// When to poll again at the latest.
    pub next: u64,
    /// Samples from this time on must wait, since news of their code may still come.
    pub settled: u64,
    /// Whether samples must be unwound promptly, while the memory that describes their code is still there.
    pub is_urgent: bool,
}

impl Due {
    /// Nothing.
    pub const NEVER: Self = Self { next: u64::MAX, settled: u64::MAX, is_urgent: false };
}

/// The runtimes of a target's processes.
pub struct Runtimes {
    /// The most specific first.
    kinds: Vec<Box<dyn Kind>>,
    /// Each with the position of its kind.
    processes: FxHashMap<u32, (usize, Box<dyn Runtime>)>,
    /// The mapping that each was recognised by, if its children inherit the runtime.
    heritable: FxHashMap<u32, Mapping>,
}

impl Runtimes {
    /// It starts no thread until a runtime is found.
    pub fn new(wishes: &Wishes) -> Self {
        let [dumps, maps] = Jits::both();
        // The others read frames as they are laid out on x86-64.
        if !cfg!(target_arch = "x86_64") {
            let (processes, heritable) = Default::default();
            return Self { kinds: vec![Box::new(dumps), Box::new(maps)], processes, heritable };
        }
        Self {
            kinds: vec![
                Box::new(Jvms::new(wishes)),
                Box::new(Dotnets::new(wishes)),
                Box::new(Pythons::new()),
                Box::new(Nodes::new()),
                Box::new(Gos::new()),
                Box::new(dumps),
                Box::new(maps),
            ],
            processes: FxHashMap::default(),
            heritable: FxHashMap::default(),
        }
    }

    /// The variables that a launched target needs.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        self.kinds.iter().flat_map(|kind| kind.environment()).collect()
    }

    /// A process has mapped code. Says whether that showed its runtime.
    pub fn mapped(&mut self, pid: u32, mapping: &Mapping, time: u64, out: &mut Vec<Told>) -> bool {
        let known = self.processes.get(&pid).map_or(usize::MAX, |(kind, _)| *kind);
        let mut kinds = self.kinds.iter_mut().enumerate().take(known);
        let found = kinds.find_map(|(nth, kind)| Some((nth, kind.recognise(pid, mapping, time)?)));
        out.extend(self.kinds.iter_mut().filter_map(|kind| kind.refusal()).map(Told::note));
        let Some((kind, runtime)) = found else { return false };
        self.heritable.remove(&pid);
        self.heritable.extend(self.kinds[kind].survives_fork().then(|| (pid, mapping.clone())));
        self.processes.insert(pid, (kind, runtime));
        true
    }

    /// The mapping by which a child that a process has forked has its runtime too.
    pub fn inheritance(&self, parent: u32) -> Option<Mapping> {
        self.heritable.get(&parent).cloned()
    }

    /// A thread, which is `tid` in its own namespace, has just been sampled or seen asleep. Says whether to poll soon.
    pub fn seen(&mut self, task: Task, tid: u32, is_asleep: bool) -> bool {
        self.processes.get_mut(&task.pid).is_some_and(|(_, runtime)| runtime.seen(tid, task, is_asleep))
    }

    /// Adds what has happened in a process.
    pub fn poll(&mut self, pid: u32, now: u64, out: &mut Vec<Told>) -> Due {
        self.processes.get_mut(&pid).map_or(Due::NEVER, |(_, runtime)| runtime.poll(now, out))
    }

    /// What the thread of this name is for, if it is a runtime's own.
    pub fn duty(&self, pid: u32, thread: &str) -> Option<Duty> {
        self.processes.get(&pid)?.1.duty(thread)
    }

    /// What a thread that has just been seen in a futex waits for.
    pub fn explain(&mut self, pid: u32, tid: u32, address: u64) -> Option<Awaited> {
        self.processes.get_mut(&pid)?.1.explain(tid, address)
    }

    /// A process has ended or started another program, or the recording is over.
    pub fn finish(&mut self, pid: u32, now: u64, out: &mut Vec<Told>) {
        self.heritable.remove(&pid);
        self.processes.remove(&pid).into_iter().for_each(|(_, mut runtime)| runtime.finish(now, out));
    }
}
