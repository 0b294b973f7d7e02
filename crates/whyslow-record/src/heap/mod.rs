//! Records the target's allocations, through the agent. A thread of its own reads them, since the target may wait for it.

mod install;
mod ledger;
mod reader;
mod shared;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

use whyslow_profile::HeapMode;
use whyslow_replay::Observation;

use crate::clock::{self, MILLISECOND, SECOND};
use crate::sampler::note;
use reader::Reader;
use shared::SharedMemory;

/// The mean distance between samples. A gigabyte gives 8,000, which place a site with a tenth of it to within 4%.
const SAMPLING_BYTES: u64 = 128 << 10;
/// A full ring wakes the reader sooner.
const READ_INTERVAL: Duration = Duration::from_millis(4);
const REAP_INTERVAL: u64 = 100 * MILLISECOND;

/// Stretches are a fiftieth of the time so far, within these bounds.
fn stretch_length(elapsed: u64) -> u64 {
    (elapsed / 50).clamp(20 * MILLISECOND, SECOND)
}

/// The agent, ready to be loaded by a target.
pub(crate) struct Agent {
    shared: SharedMemory,
    pub(crate) environment: Vec<(OsString, OsString)>,
}

/// Observations, and the time before which no more will come.
type Batch = (Vec<Observation>, u64);

fn read(shared: &SharedMemory, origin: u64, end: &AtomicU64, sender: &Sender<Batch>) {
    let mut reader = Reader::new(shared, origin);
    let (mut stretch_ends, mut next_reap) = (origin + stretch_length(0), 0);
    loop {
        let now = clock::now().min(end.load(Relaxed));
        reader.drain(shared, now);
        if now >= end.load(Relaxed) {
            break;
        }
        if now >= next_reap {
            reader.reap(shared, now);
            next_reap = now + REAP_INTERVAL;
        }
        if now >= stretch_ends {
            reader.end_stretch(now);
            stretch_ends = now + stretch_length(now - origin);
        }
        let _ = sender.send((std::mem::take(&mut reader.out), now));
        shared.wait(READ_INTERVAL);
    }
    shared.recorder.store(0, Relaxed);
    for pid in reader.ledgers.keys().copied().collect::<Vec<_>>() {
        reader.close(pid, end.load(Relaxed) - 1);
    }
    if let dropped @ 1.. = shared.dropped.0.load(Relaxed) {
        reader.out.push(note(format!(
            "At least {dropped} heap events were lost, because whyslow fell behind or over {} threads were allocating. \
             Totals are too low, and blocks may be wrongly shown as never freed.",
            whyslow_agent::protocol::RINGS
        )));
    }
    let _ = sender.send((reader.out, u64::MAX));
}

impl Agent {
    /// Call it in the process that will record. `sees_mappings` says whether the sampler learns of every mapping.
    pub(crate) fn new(mode: HeapMode, sees_mappings: bool) -> io::Result<Self> {
        let shared = SharedMemory::new(if mode == HeapMode::Exact { 0 } else { SAMPLING_BYTES }, !sees_mappings)?;
        Ok(Self { environment: install::environment(&shared.path())?, shared })
    }

    /// Starts reading. Allocations count from `origin`.
    pub(crate) fn start(self, origin: u64) -> io::Result<HeapCollector> {
        let (end, (sender, batches)) = (Arc::new(AtomicU64::new(u64::MAX)), mpsc::channel());
        let its_end = Arc::clone(&end);
        thread::Builder::new().name("heap".into()).spawn(move || read(&self.shared, origin, &its_end, &sender))?;
        Ok(HeapCollector { end, batches, settled: 0 })
    }
}

pub(crate) struct HeapCollector {
    end: Arc<AtomicU64>,
    batches: Receiver<Batch>,
    settled: u64,
}

impl HeapCollector {
    /// Takes what has been read, and says up to when that is everything.
    pub(crate) fn take(&mut self, out: &mut Vec<Observation>) -> u64 {
        for (batch, settled) in self.batches.try_iter() {
            out.extend(batch);
            self.settled = settled;
        }
        self.settled
    }

    /// Takes the rest, up to `time`. The agent goes quiet.
    pub(crate) fn finish(self, time: u64, out: &mut Vec<Observation>) {
        self.end.store(time, Relaxed);
        self.batches.iter().for_each(|(batch, _)| out.extend(batch));
    }
}
