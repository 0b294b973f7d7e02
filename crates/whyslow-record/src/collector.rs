//! A reader on a thread of its own, for what the target writes and may wait to have read.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::thread;

use whyslow_replay::Observation;

/// Observations, and the time before which no more will come.
pub(crate) type Batch = (Vec<Observation>, u64);

/// What a reader's thread has of the session.
pub(crate) struct Link {
    /// When recording starts.
    pub(crate) origin: u64,
    /// When it ended, once it has.
    pub(crate) end: Arc<AtomicU64>,
    pub(crate) batches: Sender<Batch>,
}

pub(crate) struct Collector {
    end: Arc<AtomicU64>,
    batches: Receiver<Batch>,
    settled: u64,
}

impl Collector {
    pub(crate) fn start(name: &str, origin: u64, read: impl FnOnce(&Link) + Send + 'static) -> io::Result<Self> {
        /// Demangling recurses as deeply as templates nest.
        const STACK_BYTES: usize = 64 << 20;
        let (end, (sender, batches)) = (Arc::new(AtomicU64::new(u64::MAX)), mpsc::channel());
        let link = Link { origin, end: Arc::clone(&end), batches: sender };
        thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || read(&link))?;
        Ok(Self { end, batches, settled: 0 })
    }

    /// Takes what has been read, and says up to when that is everything.
    pub(crate) fn take(&mut self, out: &mut Vec<Observation>) -> u64 {
        loop {
            match self.batches.try_recv() {
                Ok((batch, settled)) => {
                    out.extend(batch);
                    self.settled = settled;
                }
                Err(TryRecvError::Empty) => return self.settled,
                // Otherwise everything later would be held back for good.
                Err(TryRecvError::Disconnected) => return u64::MAX,
            }
        }
    }

    /// Takes the rest, up to `time`. The agent goes quiet.
    pub(crate) fn finish(self, time: u64, out: &mut Vec<Observation>) {
        self.end.store(time, Relaxed);
        self.batches.iter().for_each(|(batch, _)| out.extend(batch));
    }
}
