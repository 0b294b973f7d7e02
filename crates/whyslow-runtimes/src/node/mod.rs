//! Node. V8's heap is only read, from outside, so it needs no flag and writes no file.

mod code;
mod frames;
mod functions;
mod heap;
mod layout;
mod positions;
mod x86_64;

use std::sync::Arc;

use code::Codes;
use frames::NodeFrames;
use functions::Functions;
use heap::Heap;
use layout::Build;
use parking_lot::Mutex;
use whyslow_perf::Mapping;

use crate::programs::Programs;
use crate::remote::{self, Remote};
use crate::{Catalog, Due, Kind, News, Runtime, SharedCatalog, Started, Told};

/// Samples are passed on about this often, since closures move and code is freed.
const PACE: u64 = 5_000_000;

struct Node(Option<Told>);

impl Runtime for Node {
    fn poll(&mut self, now: u64, out: &mut Vec<Told>) -> Due {
        out.extend(self.0.take());
        Due { next: now + PACE, is_urgent: true, ..Due::NEVER }
    }
}

pub(crate) struct Nodes {
    programs: Programs<Build>,
    catalog: SharedCatalog,
    refusal: Option<String>,
}

impl Nodes {
    pub(crate) fn new() -> Self {
        let catalog = Catalog::shared("[javascript]", &[]);
        Self { programs: Programs::new(Some("libnode"), layout::study), catalog, refusal: None }
    }
}

impl Kind for Nodes {
    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>> {
        let (program, _) = self.programs.find(pid, mapping)?.map_err(|why| self.refusal = Some(why)).ok()?;
        if !cfg!(target_arch = "x86_64") {
            self.refusal = Some("whyslow knows V8's frames only on x86-64".into());
            return None;
        }
        let remote = Remote::open(pid, false).map_err(|error| self.refusal = remote::refusal(&error)).ok()?;
        let (catalog, homes) = (self.catalog.clone(), vec![program.path()]);
        let codes = Codes::new(Functions::new(Heap::new(remote, program), catalog.clone()));
        let frames = Arc::new(Mutex::new(NodeFrames::new(codes, catalog.clone())));
        Some(Box::new(Node(Some(Told::of_process(
            time,
            News::Started(Started { catalog, frames, homes, reports_heap: false }),
        )))))
    }

    fn refusal(&mut self) -> Option<String> {
        let remedy =
            "Names then come only from a perf map: start node with --perf-basic-prof --interpreted-frames-native-stack";
        self.refusal.take().map(|why| format!("Node's JavaScript is not read, because {why}. {remedy}."))
    }
}
