//! Records the target's allocations, through the agent. A thread of its own reads them, since the target may wait for it.

mod ledger;
mod reader;

use std::ffi::OsString;
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use reader::Reader;
use whyslow_agent::protocol::{MAGIC, PATH_VARIABLE, Shared};
use whyslow_profile::HeapMode;

use crate::agent::shared::{SharedMemory, await_doorbell};
use crate::clock::{self, MILLISECOND, SECOND};
use crate::collector::Link;
use crate::sampler::note;

/// A full ring wakes the reader sooner.
const READ_INTERVAL: Duration = Duration::from_millis(4);
const REAP_INTERVAL: u64 = 100 * MILLISECOND;

/// Stretches are a fiftieth of the time so far, within these bounds.
fn stretch_length(elapsed: u64) -> u64 {
    (elapsed / 50).clamp(20 * MILLISECOND, SECOND)
}

fn read(shared: &Shared, &Link { origin, ref end, batches: ref sender }: &Link) {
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
        await_doorbell(&shared.doorbell.0, READ_INTERVAL);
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

pub(crate) struct HeapMemory(SharedMemory<Shared>);

impl HeapMemory {
    /// `sees_mappings` says whether the sampler learns of every mapping.
    pub(crate) fn new(mode: HeapMode, sees_mappings: bool) -> io::Result<Self> {
        let shared = SharedMemory::<Shared>::new("whyslow-heap", 0)?;
        shared.magic.store(MAGIC, Relaxed);
        shared.sampling_bytes.store(if mode == HeapMode::Exact { 0 } else { HeapMode::SAMPLED_BYTES }, Relaxed);
        shared.needs_new_code.store((!sees_mappings).into(), Relaxed);
        shared.recorder.store(std::process::id(), Relaxed);
        Ok(Self(shared))
    }

    pub(crate) fn variable(&self) -> (OsString, OsString) {
        self.0.variable(PATH_VARIABLE)
    }

    /// Reads until the recording ends.
    pub(crate) fn read(self, link: &Link) {
        read(&self.0, link);
    }
}

impl Drop for HeapMemory {
    fn drop(&mut self) {
        self.0.recorder.store(0, Relaxed);
    }
}
