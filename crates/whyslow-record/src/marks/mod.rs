//! Reads the spans, frames and code that a launched program reports through `whyslow-lwp`.

mod lane;

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use lane::Lane;
use whyslow_lwp::wire::{self, Shared};
use whyslow_perf::Task;
use whyslow_replay::Observation;
use whyslow_runtimes::Registered;

use crate::agent::shared::SharedMemory;
use crate::clock::{self, MILLISECOND};
use crate::collector::{Collector, Link};
use crate::proc;
use crate::sampler::note;
use crate::timebase::Timebase;

/// A lane then keeps up with over a million spans a second.
const READ_INTERVAL: Duration = Duration::from_millis(10);
const REAP_INTERVAL: u64 = 100 * MILLISECOND;

/// The memory, which a program finds by itself. It costs nothing until one does.
pub(crate) struct Marks {
    shared: SharedMemory<Shared>,
    timebase: Timebase,
}

impl Marks {
    /// Call it before the events are opened, so that its descriptor is among the first.
    pub(crate) fn new() -> io::Result<Self> {
        let shared = SharedMemory::<Shared>::new(wire::FILE_NAME, 0)?;
        shared.magic.store(wire::MAGIC, Relaxed);
        shared.is_read.store(1, Relaxed);
        Ok(Self { shared, timebase: Timebase::new() })
    }

    pub(crate) fn is_used(&self) -> bool {
        self.shared.owners[0].load(Relaxed) != 0
    }

    pub(crate) fn start(self, origin: u64) -> io::Result<Collector> {
        Collector::start("marks", origin, move |link| self.read(link))
    }

    fn read(mut self, link: &Link) {
        let mut lanes: Vec<Option<Lane>> = (0..wire::LANES).map(|_| None).collect();
        let (mut code, mut last, mut next_reap) = (Registered::default(), 0, 0);
        loop {
            let (now, mut out) = (clock::now(), Vec::<Observation>::new());
            let end = link.end.load(Relaxed);
            let (is_end, reaps) = (now >= end, now >= next_reap);
            self.timebase.refine();
            for ((owner, memory), lane) in self.shared.owners.iter().zip(&self.shared.lanes).zip(&mut lanes) {
                let claim @ 1.. = owner.load(Acquire) else { continue };
                let task = Task { pid: ((claim & !wire::ENDED) >> 32) as u32, tid: claim as u32 };
                let has_ended = claim & wire::ENDED != 0 || reaps && !proc::exists(task);
                let reader = lane.get_or_insert_with(|| Lane::new(task, link.origin));
                reader.read(memory.ring(), &self.timebase, &mut code, &mut out);
                reader.report(now.min(end - 1), has_ended || is_end, &mut out);
                if has_ended {
                    *lane = None;
                    owner.store(0, Release);
                }
            }
            if reaps {
                code.forget(|pid| !proc::exists(Task { pid, tid: pid }));
                next_reap = now + REAP_INTERVAL;
            }
            out.iter_mut()
                .for_each(|observation| observation.time = observation.time.clamp(last.min(end - 1), end - 1));
            if is_end {
                self.shared.is_read.store(0, Release);
                out.extend(self.losses().map(note));
                return drop(link.batches.send((out, u64::MAX)));
            }
            // Code gets its time a little before it is in a lane.
            last = now - MILLISECOND;
            let _ = link.batches.send((out, last));
            std::thread::sleep(READ_INTERVAL);
        }
    }

    fn losses(&self) -> impl Iterator<Item = String> {
        let missed = self.shared.lanes.iter().fold(0, |sum: u64, lane| sum.saturating_add(lane.ring().missed()));
        let turned_away = self.shared.turned_away.load(Relaxed);
        let missed = (missed > 0).then(|| {
            format!("{missed} starts or ends of spans, or frames, came too fast and are not counted. Mark larger pieces of work.")
        });
        let turned_away = (turned_away > 0).then(|| {
            format!("The spans of {turned_away} threads are missing: only {} threads can report at once.", wire::LANES)
        });
        missed.into_iter().chain(turned_away)
    }
}
