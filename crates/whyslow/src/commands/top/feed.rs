//! Carries windows from the recorder to the display, naming them on the way. Each stage keeps only the latest.

use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use whyslow_profile::{Invalid, Nanos, Profile};
use whyslow_replay::{Namer, Window};

/// After naming, rest for this many times as long. A huge program then refreshes less often, and keeps its cores.
const THRIFT: u32 = 3;

/// The profile of the time from `start` on.
pub struct Snapshot {
    pub profile: Profile,
    pub start: Nanos,
}

#[derive(Default)]
pub struct Feed {
    unnamed: Mutex<Option<Window>>,
    offered: Condvar,
    named: Mutex<Option<Result<Snapshot, Invalid>>>,
}

fn swap<T>(slot: &Mutex<Option<T>>, value: Option<T>) -> Option<T> {
    std::mem::replace(&mut slot.lock().unwrap_or_else(PoisonError::into_inner), value)
}

impl Feed {
    pub fn offer(&self, window: Window) {
        swap(&self.unnamed, Some(window));
        self.offered.notify_one();
    }

    pub fn take(&self) -> Result<Option<Snapshot>, Invalid> {
        swap(&self.named, None).transpose()
    }

    fn next_window(&self) -> Option<Window> {
        self.offered.wait_while(self.unnamed.lock().ok()?, |window| window.is_none()).ok()?.take()
    }

    /// Starts the thread that names. Nobody waits for it, so quitting is quick even in the middle of a large module.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let feed = Arc::clone(self);
        let work = move || {
            let mut namer = Namer::default();
            while let Some(window) = feed.next_window() {
                let (began, start) = (Instant::now(), window.start);
                let snapshot = namer.name(window).map(|mut profile| {
                    whyslow_analyze::correct_skid(&mut profile);
                    Snapshot { profile, start }
                });
                swap(&feed.named, Some(snapshot));
                thread::sleep(began.elapsed() * THRIFT);
            }
        };
        thread::Builder::new().name("names".into()).spawn(work).map(drop)
    }
}
