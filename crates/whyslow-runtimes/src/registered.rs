//! Generated code that a program has named through `whyslow-lwp`. Callers are left to the unwinder.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use whyslow_binary::unwind::Cursor;

use crate::pieces::{Piece, Pieces};
use crate::remote::Remote;
use crate::{Caller, Catalog, Frames, News, SharedCatalog, Started, Step};

/// No more of a piece is worth its room in a recording.
const MOST_BYTES: u64 = 1 << 20;

struct Process {
    catalog: SharedCatalog,
    pieces: Pieces<()>,
}

impl Frames for Process {
    fn step(&mut self, cursor: &Cursor<'_>, depth: usize, time: u64) -> Option<Step> {
        let placed = self.pieces.find(cursor.address(), time)?;
        Some(Step::new(Some(placed.visit(cursor.address(), depth, &mut self.catalog.lock())), Caller::Native))
    }
}

/// The registered code of all processes.
pub struct Registered {
    catalog: SharedCatalog,
    processes: FxHashMap<u32, Arc<Mutex<Process>>>,
}

impl Default for Registered {
    fn default() -> Self {
        Self { catalog: Catalog::shared("[registered]", &[]), processes: FxHashMap::default() }
    }
}

impl Registered {
    /// Adds code that has had this name since `time`, and gives the news of it.
    pub fn add(&mut self, pid: u32, name: String, (start, length): (u64, u64), time: u64) -> News {
        let new = || Arc::new(Mutex::new(Process { catalog: self.catalog.clone(), pieces: Pieces::default() }));
        let process = self.processes.entry(pid).or_insert_with(new).clone();
        let read = || Remote::open(pid, false).ok()?.bytes(start, length);
        let code = (length <= MOST_BYTES).then(read).flatten().unwrap_or_default();
        process.lock().pieces.add(Piece { start, length, name, time: Some(time), code, lines: Vec::new() }, ());
        News::Registered(Started {
            catalog: self.catalog.clone(),
            frames: process,
            homes: Vec::new(),
            reports_heap: false,
        })
    }

    /// Forgets the processes that `is_gone` picks.
    pub fn forget(&mut self, is_gone: impl Fn(u32) -> bool) {
        self.processes.retain(|&pid, _| !is_gone(pid));
    }
}
