//! Watches the number of a first thread that has ended before the rest of its process.
//!
//! A thread that calls `exec` ends the others and then takes that number. No pid is handed out, so it is no newcomer.

use rustc_hash::FxHashMap;
use whyslow_perf::Task;

use crate::proc::{Status, ThreadFiles};

#[derive(Default)]
pub(super) struct Vacancies(FxHashMap<u32, ThreadFiles>);

impl Vacancies {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, tid: u32) -> bool {
        self.0.contains_key(&tid)
    }

    /// Takes note of a thread that has ended, if it was the first of its process.
    pub(super) fn add(&mut self, files: ThreadFiles) {
        if files.task.tid == files.task.pid {
            self.0.insert(files.task.pid, files);
        }
    }

    /// The threads that have taken over since the last call, and the names of their programs.
    pub(super) fn heirs(&mut self) -> Vec<(Task, Box<[u8]>)> {
        let mut heirs = Vec::new();
        // A read that overlaps the exchange of numbers finds the old thread released, and fails.
        self.0.retain(|_, files| match files.status().filter(|status| status.threads > 0).or_else(|| files.status()) {
            Some(status) if status.has_ended() => status.state == b'X' || status.threads > 1,
            Some(Status { name, .. }) => {
                heirs.push((files.task, name));
                false
            }
            None => false,
        });
        heirs
    }
}
