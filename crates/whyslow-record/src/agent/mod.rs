//! The recorder's side of the library that `--heap` and `--trace` inject: loading it, and reading what it reports.

mod install;
pub(crate) mod shared;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

use whyslow_replay::Observation;
use whyslow_runtimes::Wishes;

use crate::Options;
use crate::calls::Tracer;
use crate::heap::HeapMemory;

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

/// The agent, ready to be loaded by a target.
pub(crate) struct Agent {
    heap: Option<HeapMemory>,
    tracer: Option<Tracer>,
    library: PathBuf,
    pub(crate) environment: Vec<(OsString, OsString)>,
}

impl Agent {
    /// Call it in the process that will record. `sees_all` says whether the sampler learns of every mapping and thread.
    pub(crate) fn new(options: &Options, sees_all: bool) -> io::Result<Self> {
        // Only a managed runtime can take the agent in once it runs.
        let is_launch = matches!(options.target, crate::Target::Launch(_));
        let heap = options.heap.filter(|_| is_launch).map(|mode| HeapMemory::new(mode, sees_all)).transpose()?;
        let tracer =
            (!options.trace.is_empty()).then(|| Tracer::new(&options.trace, sees_all, is_launch)).transpose()?;
        let variables = heap.iter().map(HeapMemory::variable).chain(tracer.iter().map(Tracer::variable));
        let library = install::library()?;
        Ok(Self {
            environment: install::environment(&library).into_iter().chain(variables).collect(),
            library,
            heap,
            tracer,
        })
    }

    /// Adds what managed runtimes need to load it too.
    pub(crate) fn offer(&self, wishes: Wishes) -> Wishes {
        Wishes { agent: Some(self.library.clone()), tracer: self.tracer.as_ref().map(Tracer::methods), ..wishes }
    }

    /// Starts reading, on threads of their own, since the target may wait for them.
    pub(crate) fn start(self, origin: u64) -> io::Result<Vec<Collector>> {
        let heap = self.heap.map(|heap| Collector::start("heap", origin, move |link| heap.read(link)));
        let calls = self.tracer.map(|tracer| Collector::start("calls", origin, tracer.reader(origin)));
        heap.into_iter().chain(calls).collect()
    }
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
