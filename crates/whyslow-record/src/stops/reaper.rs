//! Collects traced threads that have been killed, while the sampler itself cannot.
//!
//! `exec` takes a lock, kills its process's other threads, and waits until they are gone. One that we trace is not gone
//! until we have waited for it. Tracing a further thread needs that same lock, so each side would wait for the other.
//! The sampler cannot say which threads those are: one that is killed as we release it stays traced.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use super::trace::Traced;
use crate::proc::{self, Status};

/// About the longest that such an `exec` is held up.
const INTERVAL: Duration = Duration::from_millis(50);
/// A visit that has lasted this long may be stuck.
const SLOW: Duration = Duration::from_millis(5);

/// The process that the sampler is busy with, and since when.
#[derive(Default)]
struct Whereabouts(Mutex<Option<(u32, Instant)>>);

impl Whereabouts {
    fn get(&self) -> MutexGuard<'_, Option<(u32, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Reaper(Arc<Whereabouts>);

/// Lasts while the sampler makes calls that could wait for a process's `exec`.
pub(super) struct Visit<'a>(&'a Whereabouts);

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        *self.0.get() = None;
    }
}

impl Reaper {
    /// Its thread ends soon after it is dropped.
    pub(super) fn start() -> io::Result<Self> {
        let reaper = Self(Arc::default());
        let whereabouts = Arc::downgrade(&reaper.0);
        thread::Builder::new().name("reaper".into()).spawn(move || patrol(&whereabouts))?;
        Ok(reaper)
    }

    pub(super) fn visit(&self, pid: u32) -> Visit<'_> {
        *self.0.get() = Some((pid, Instant::now()));
        Visit(&self.0)
    }
}

fn patrol(whereabouts: &Weak<Whereabouts>) {
    while let Some(visit) = whereabouts.upgrade().map(|whereabouts| *whereabouts.get()) {
        let threads = visit.filter(|(_, since)| since.elapsed() > SLOW).into_iter().flat_map(|it| proc::threads(it.0));
        // `exec` does not wait for us to collect a first thread, and its status is the process's.
        for task in threads.filter(|task| task.tid != task.pid) {
            if Status::read(task.tid).is_some_and(|status| status.has_ended()) {
                Traced::already(task.tid).collect();
            }
        }
        thread::sleep(INTERVAL);
    }
}
