//! Which process and thread a pid and a tid mean at this moment.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_perf::Task;
use whyslow_profile::{Builder, Nanos, Process, ProcessId, Thread, ThreadId};
use whyslow_runtimes::Awaited;

use crate::kernel_time::KernelTime;
use crate::life::Life;
use crate::live::Mover;
use crate::replay::Managed;
use crate::space::Space;

/// A thread's last switch, and samples of its teardown, come after its exit record, but not this long after.
const AFTERLIFE: Nanos = 1_000_000_000;

pub(crate) struct LiveProcess {
    id: ProcessId,
    pub(crate) space: Space,
    pub(crate) managed: Option<Managed>,
    /// In a pid namespace of its own: our tid for each of its tids.
    pub(crate) outer_tids: FxHashMap<u32, u32>,
}

pub(crate) struct LiveThread {
    pub(crate) id: ThreadId,
    pub(crate) pid: u32,
    pub(crate) exited: Option<Nanos>,
    pub(crate) kernel_time: KernelTime,
    pub(crate) life: Life,
    /// Whether a runtime has named it. The kernel has only 15 bytes of that name.
    pub(crate) has_full_name: bool,
    /// What its runtime says that it is waiting for.
    pub(crate) awaits: Option<Awaited>,
}

#[derive(Default)]
pub(crate) struct Tasks {
    processes: FxHashMap<u32, LiveProcess>,
    pub(crate) threads: FxHashMap<u32, LiveThread>,
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}

impl Tasks {
    /// The thread and its process, which are added if they are new.
    pub(crate) fn get(
        &mut self,
        builder: &mut Builder,
        task: Task,
        time: Nanos,
    ) -> (&mut LiveThread, &mut LiveProcess) {
        let process = self.processes.entry(task.pid).or_insert_with(|| LiveProcess {
            id: builder.process(Process { pid: task.pid, parent: None, name: String::new() }),
            space: Space::default(),
            managed: None,
            outer_tids: FxHashMap::default(),
        });
        let thread = self.threads.entry(task.tid).or_insert_with(|| {
            let thread = Thread { tid: task.tid, process: process.id, name: String::new(), start: time, end: None };
            LiveThread {
                id: builder.thread(thread),
                pid: task.pid,
                exited: None,
                kernel_time: KernelTime::default(),
                life: Life::new(time),
                has_full_name: false,
                awaits: None,
            }
        });
        (thread, process)
    }

    pub(crate) fn is_alive(&self, task: Task) -> bool {
        self.threads.get(&task.tid).is_some_and(|thread| thread.exited.is_none() && thread.pid == task.pid)
    }

    /// A thread that lives, or has just ended.
    pub(crate) fn known(&self, task: Task) -> Option<ThreadId> {
        self.threads.get(&task.tid).filter(|thread| thread.pid == task.pid).map(|thread| thread.id)
    }

    pub(crate) fn managed(&mut self, pid: u32) -> Option<&mut Managed> {
        self.processes.get_mut(&pid)?.managed.as_mut()
    }

    pub(crate) fn all_managed(&self) -> impl Iterator<Item = &Managed> {
        self.processes.values().filter_map(|process| process.managed.as_ref())
    }

    /// The living thread that process `pid` knows as `tid`.
    pub(crate) fn sibling(&self, pid: u32, tid: u32) -> Option<ThreadId> {
        let outer_tids = &self.processes.get(&pid)?.outer_tids;
        let tid = if outer_tids.is_empty() { tid } else { *outer_tids.get(&tid)? };
        self.is_alive(Task { pid, tid }).then(|| self.threads[&tid].id)
    }

    /// Starts a thread afresh, and its process too if it is the first: their numbers may have been used before.
    pub(crate) fn start(&mut self, builder: &mut Builder, task: Task, parent_pid: u32, name: &[u8], time: Nanos) {
        self.threads.remove(&task.tid);
        if task.pid == task.tid {
            let parent = self.processes.get(&parent_pid);
            let id =
                builder.process(Process { pid: task.pid, parent: parent.map(|parent| parent.id), name: text(name) });
            let space = parent.map(|parent| parent.space.clone()).unwrap_or_default();
            self.processes.insert(task.pid, LiveProcess { id, space, managed: None, outer_tids: FxHashMap::default() });
        }
        let id = self.get(builder, task, time).0.id;
        builder.edit_thread(id).name = text(name);
    }

    /// Completes a living thread that was heard of before its birth, through another ring.
    pub(crate) fn adopt(&mut self, builder: &mut Builder, task: Task, parent: Task, time: Nanos) {
        if !self.name_of(builder, task).is_empty() {
            return;
        }
        let name = self.name_of(builder, parent);
        self.rename(builder, task, name.as_bytes(), time);
        if let Some(parent) = self.processes.get(&parent.pid).filter(|_| task.pid == task.tid) {
            let (id, space) = (parent.id, parent.space.clone());
            let process = self.get(builder, task, time).1;
            process.space = space;
            *builder.edit_process(process.id) = Process { pid: task.pid, parent: Some(id), name };
        }
    }

    pub(crate) fn name_of(&self, builder: &Builder, task: Task) -> String {
        self.threads.get(&task.tid).map(|thread| builder.threads()[thread.id].name.clone()).unwrap_or_default()
    }

    pub(crate) fn rename(&mut self, builder: &mut Builder, task: Task, name: &[u8], time: Nanos) {
        let thread = self.get(builder, task, time).0;
        if !thread.has_full_name {
            builder.edit_thread(thread.id).name = text(name);
        }
    }

    pub(crate) fn exec(&mut self, builder: &mut Builder, task: Task, name: &[u8], time: Nanos) {
        // When another thread calls `exec`, it takes over the number of the first, whose exit has been reported.
        if !self.is_alive(task) {
            self.threads.remove(&task.tid);
        }
        self.get(builder, task, time).0.has_full_name = false;
        self.rename(builder, task, name, time);
        let process = self.get(builder, task, time).1;
        (process.space, process.managed) = (Space::default(), None);
        builder.edit_process(process.id).name = text(name);
    }

    /// The living threads that `keep` picks.
    pub(crate) fn living(&self, keep: impl Fn(Task) -> bool) -> Vec<Task> {
        let living = self.threads.iter().filter(|(_, thread)| thread.exited.is_none());
        living.map(|(&tid, thread)| Task { pid: thread.pid, tid }).filter(|&task| keep(task)).collect()
    }

    /// Takes every id along to new tables.
    pub(crate) fn move_with(&mut self, mover: &mut Mover<'_>) {
        self.processes.values_mut().for_each(|process| process.id = mover.process(process.id));
        for thread in self.threads.values_mut() {
            thread.id = mover.thread(thread.id);
            thread.kernel_time.stacks().for_each(|stack| *stack = mover.stack(*stack));
            thread.life.waits().for_each(|wait| *wait = mover.wait(*wait));
        }
        for (pid, process) in &mut self.processes {
            process.outer_tids.retain(|_, tid| self.threads.get(tid).is_some_and(|thread| thread.pid == *pid));
        }
    }

    /// Forgets what ended long ago.
    pub(crate) fn sweep(&mut self, now: Nanos) {
        self.threads.retain(|_, thread| thread.exited.is_none_or(|exited| now < exited + AFTERLIFE));
        let in_use: FxHashSet<u32> = self.threads.values().map(|thread| thread.pid).collect();
        self.processes.retain(|pid, _| in_use.contains(pid));
    }
}
