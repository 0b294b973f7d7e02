//! Reports a deadlock while the target still hangs.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use whyslow_analyze::views::deadlocks;
use whyslow_analyze::{Analysis, Query};

use crate::text::Page;
use crate::{commands, views};

/// Checking reads the whole recording, and may take one part in this many of the time.
const THRIFT: u32 = 20;

/// Reads the recording so far, on a thread of its own, whenever the recorder has seen signs of a deadlock.
pub struct Watchdog {
    path: PathBuf,
    suspicions: u64,
    checking: Option<(JoinHandle<Vec<deadlocks::Row>>, Instant)>,
    next_check: Instant,
    reported: BTreeSet<u32>,
}

fn find(path: &Path) -> anyhow::Result<Vec<deadlocks::Row>> {
    let (profile, query) = (commands::load(path)?, Query::default());
    Ok(deadlocks::rows(&Analysis::new(&profile, &query)?))
}

impl Watchdog {
    pub fn new(path: PathBuf) -> Self {
        Self { path, suspicions: 0, checking: None, next_check: Instant::now(), reported: BTreeSet::new() }
    }

    pub fn poll(&mut self, suspicions: u64) {
        if let Some((check, started)) = self.checking.take_if(|(check, _)| check.is_finished()) {
            self.next_check = started + started.elapsed() * THRIFT;
            self.report(&check.join().unwrap_or_default());
        }
        if suspicions > self.suspicions
            && self.checking.is_none()
            && Instant::now() >= self.next_check
            && self.path.is_file()
        {
            self.suspicions = suspicions;
            let path = self.path.clone();
            let check = thread::Builder::new().spawn(move || find(&path).unwrap_or_default());
            self.checking = check.ok().map(|check| (check, Instant::now()));
        }
    }

    fn report(&mut self, rows: &[deadlocks::Row]) {
        if rows.iter().all(|row| self.reported.contains(&row.tid)) {
            return;
        }
        self.reported.extend(rows.iter().map(|row| row.tid));
        let mut page = Page::for_stderr();
        page.blank();
        views::deadlocks(rows, &mut page);
        page.aside("whyslow is still recording. Ctrl-C ends it.");
        let _ = io::stderr().write_all(page.text().as_bytes());
    }
}
