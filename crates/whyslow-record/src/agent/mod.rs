//! The recorder's side of the library that `--heap` and `--trace` inject: loading it, and reading what it reports.

mod install;
pub(crate) mod shared;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use whyslow_runtimes::Wishes;

use crate::Options;
use crate::calls::Tracer;
use crate::collector::Collector;
use crate::heap::HeapMemory;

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
