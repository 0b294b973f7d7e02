//! CPython. It is only read, from outside, and never stopped.

mod code;
mod frames;
mod layout;
mod pointer;
mod threads;

use std::sync::Arc;

use code::Objects;
use frames::PythonFrames;
use layout::Build;
use parking_lot::Mutex;
use threads::Threads;
use whyslow_perf::{Mapping, Task};
use whyslow_profile::Shape;

use crate::programs::Programs;
use crate::remote::MILLISECOND;
use crate::remote::{self, Remote};
use crate::{Awaited, Catalog, Due, Kind, News, Runtime, SharedCatalog, Started, Told};

/// While threads run, the recorder looks at them about this often.
const PACE: u64 = 3 * MILLISECOND / 2;
const SWEEP_INTERVAL: u64 = 1000 * MILLISECOND;

/// The standard library builds these on plain locks: how a file's path ends, and how a function's name does.
const SIGNALS: [(&str, &str); 5] = [
    ("/threading.py", "wait"),
    ("/threading.py", "join"),
    ("/threading.py", "_wait_for_tstate_lock"),
    ("/threading.py", "_shutdown"),
    ("/concurrent/futures/thread.py", "_worker"),
];

struct Python {
    started: Option<Told>,
    threads: Threads,
    frames: Arc<Mutex<PythonFrames>>,
    /// The last thread that was read while it ran, and when.
    last_read: (u32, u64),
    next_sweep: u64,
}

impl Runtime for Python {
    fn poll(&mut self, now: u64, out: &mut Vec<Told>) -> Due {
        out.extend(self.started.take());
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            self.threads.sweep(now.saturating_sub(10 * SWEEP_INTERVAL));
        }
        // Uneven intervals cannot keep step with the program.
        let is_busy = now < self.last_read.1 + 20 * MILLISECOND;
        let next = now + if is_busy { PACE / 2 + fastrand::u64(..PACE) } else { 10 * MILLISECOND };
        Due { next, is_urgent: true, ..Due::NEVER }
    }

    fn seen(&mut self, tid: u32, task: Task, is_asleep: bool) -> bool {
        let now = remote::now();
        if is_asleep || self.last_read.0 != tid || now > self.last_read.1 + PACE / 8 {
            self.threads.read(tid, now).into_iter().for_each(|reading| self.frames.lock().add(task.tid, reading));
            self.last_read = if is_asleep { self.last_read } else { (tid, now) };
        }
        !is_asleep
    }

    fn explain(&mut self, tid: u32, address: u64) -> Option<Awaited> {
        if let Some((address, holder)) = self.threads.gil(address) {
            let (name, owner) =
                (Some(whyslow_profile::Wait::INTERPRETER_LOCK.into()), Some(holder).filter(|&it| it != tid));
            return Some(Awaited::Object { shape: Shape::Lock, address, name, owner, timed: true });
        }
        let code = self.threads.innermost(tid)?;
        let is_signal = SIGNALS.iter().any(|(file, name)| code.file.ends_with(file) && code.name.ends_with(name));
        if is_signal {
            return Some(Awaited::unnamed(Shape::Signal, false));
        }
        let address = self.threads.mutex(address)?;
        Some(Awaited::Object { shape: Shape::Semaphore, address, name: None, owner: None, timed: false })
    }
}

pub(crate) struct Pythons {
    programs: Programs<Build>,
    catalog: SharedCatalog,
    refusal: Option<String>,
}

impl Pythons {
    pub(crate) fn new() -> Self {
        Self {
            programs: Programs::new(Some("libpython"), layout::study),
            catalog: Catalog::shared("[python]", &[]),
            refusal: None,
        }
    }
}

impl Kind for Pythons {
    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>> {
        let (program, bias) = self.programs.find(pid, mapping)?.map_err(|why| self.refusal = Some(why)).ok()?;
        let remote = Remote::open(pid, false).map_err(|error| self.refusal = remote::refusal(&error)).ok()?;
        let Build { layout, runtime, code_type, .. } = program.facts;
        let objects = Arc::new(Objects { remote, layout, code_type: code_type.wrapping_add(bias) });
        let (catalog, homes) = (self.catalog.clone(), vec![program.path()]);
        let frames = Arc::new(Mutex::new(PythonFrames::new(program, objects.clone(), catalog.clone())));
        let started = Some(Told::of_process(
            time,
            News::Started(Started { catalog, frames: frames.clone(), homes, reports_heap: false }),
        ));
        let threads = Threads::new(objects, runtime.wrapping_add(bias));
        Some(Box::new(Python { started, threads, frames, last_read: (0, time), next_sweep: 0 }))
    }

    fn refusal(&mut self) -> Option<String> {
        self.refusal.take().map(|why| format!("Python is shown by its native frames alone, because {why}."))
    }

    fn survives_fork(&self) -> bool {
        true
    }
}
