//! Collects held threads that have been killed, while the sampler itself cannot.
//!
//! `exec` takes a lock, kills its process's other threads, and waits until they are gone. One that we trace is not gone
//! until we have waited for it. Tracing a further thread needs that same lock, so each side would wait for the other.

use std::io;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use rustc_hash::FxHashSet;
use whyslow_perf::Task;

use super::trace::Traced;
use crate::proc::Status;

/// The longest that such an `exec` is held up.
const INTERVAL: Duration = Duration::from_millis(50);

type Held = Mutex<FxHashSet<u32>>;

pub(super) struct Reaper(Arc<Held>);

impl Reaper {
    /// Its thread ends soon after it is dropped.
    pub(super) fn start() -> io::Result<Self> {
        let reaper = Self(Arc::default());
        let held = Arc::downgrade(&reaper.0);
        thread::Builder::new().name("reaper".into()).spawn(move || patrol(&held))?;
        Ok(reaper)
    }

    /// First threads are left out: `exec` does not wait for us to collect those, and their status is the process's.
    pub(super) fn set_held(&self, task: Task, is_held: bool) {
        let mut held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if is_held && task.tid != task.pid {
            held.insert(task.tid);
        } else {
            held.remove(&task.tid);
        }
    }
}

fn patrol(held: &Weak<Held>) {
    while let Some(tids) = held.upgrade().map(|held| held.lock().unwrap_or_else(PoisonError::into_inner).clone()) {
        for tid in tids.into_iter().filter(|&tid| Status::read(tid).is_some_and(|status| status.has_ended())) {
            Traced::already(tid).collect();
        }
        thread::sleep(INTERVAL);
    }
}
