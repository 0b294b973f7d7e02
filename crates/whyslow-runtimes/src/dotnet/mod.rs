//! CoreCLR. Everything comes through its diagnostics socket, as events; nothing is injected.

mod assembly;
mod code;
pub mod events;
mod ipc;
mod names;
pub mod nettrace;
mod pauses;
mod session;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, JoinHandle};

use code::Code;
pub use names::LIBRARY;
use parking_lot::Mutex;
pub use pauses::Pauses;
use session::Session;
use whyslow_perf::Mapping;
use whyslow_profile::{Duty, HeapMode};

use crate::{Catalog, Due, Kind, News, Runtime, SharedCatalog, Started, Told, Wishes};

/// The module that its generated code is in.
pub const MODULE: &str = "[dotnet]";

/// How the runtime's own threads' names go on after `.NET `.
const DUTIES: [(Duty, &[&str]); 3] = [
    (Duty::Collecting, &["BGC", "Server GC"]),
    (Duty::Compiling, &["Tiered"]),
    (
        Duty::Serving,
        &["Finalizer", "EventPipe", "Debug", "Synch", "TP Gate", "TP Wait", "SigHandler", "Timer", "Sockets"],
    ),
];

pub(crate) struct Dotnets {
    wishes: Wishes,
    catalog: SharedCatalog,
}

impl Dotnets {
    pub(crate) fn new(wishes: &Wishes) -> Self {
        Self { wishes: wishes.clone(), catalog: Catalog::shared(MODULE, LIBRARY) }
    }
}

/// How the paths of the runtime's native files start, given the directory of its library. An application that carries its
/// own runtime has its other files there too.
fn homes(pid: u32, directory: &[u8]) -> Vec<Vec<u8>> {
    let text = String::from_utf8_lossy(directory);
    let shared = text.find("/shared/Microsoft.NETCore.App/").and_then(|at| directory.get(..=at)).map(<[u8]>::to_vec);
    let beside =
        ["/libcoreclr", "/libclr", "/libhost", "/libSystem."].map(|start| [directory, start.as_bytes()].concat());
    let host = std::fs::read_link(format!("/proc/{pid}/exe")).map(|path| path.into_os_string().into_encoded_bytes());
    beside.into_iter().chain(shared).chain(host).collect()
}

impl Kind for Dotnets {
    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>> {
        // A program in a single file has the runtime linked in, and shows only by how that maps its code.
        let is_linked_in = || mapping.path.starts_with(b"/memfd:doublemapper").then(|| library_directory(pid));
        let directory = mapping.path.strip_suffix(b"/libcoreclr.so").map(<[u8]>::to_vec).or_else(is_linked_in)?;
        let code = Arc::new(Mutex::new(Code::new(pid, self.catalog.clone())));
        let started = Started {
            catalog: self.catalog.clone(),
            frames: code.clone(),
            homes: homes(pid, &directory),
            reports_heap: true,
        };
        let session = Arc::new(Session::new(pid, time, code, &self.wishes));
        let notes = [
            (
                self.wishes.tracer.is_some(),
                "--trace does not work on .NET's managed methods, only on native functions. Their sampled times are in the hotspots view.",
            ),
            (self.wishes.heap == Some(HeapMode::Exact), ".NET's objects are sampled, even with --heap=exact."),
        ];
        let notes = notes.into_iter().filter(|note| note.0).map(|note| Told::note(note.1.into()));
        session.told.lock().extend(notes.chain([Told::of_process(time, News::Started(started))]));
        let running = session.clone();
        let thread = thread::Builder::new().name("dotnet".into()).spawn(move || running.run()).ok()?;
        Some(Box::new(Dotnet { session, thread: Some(thread) }))
    }
}

fn library_directory(pid: u32) -> Vec<u8> {
    let maps: Option<procfs::process::MemoryMaps> = crate::remote::parsed(pid, "maps");
    let directory = maps.into_iter().flatten().find_map(|map| match map.pathname {
        procfs::process::MMapPath::Path(path) if path.ends_with("libcoreclr.so") => Some(path.parent()?.to_owned()),
        _ => None,
    });
    directory.unwrap_or_default().into_os_string().into_encoded_bytes()
}

struct Dotnet {
    session: Arc<Session>,
    thread: Option<JoinHandle<()>>,
}

impl Runtime for Dotnet {
    fn poll(&mut self, _: u64, out: &mut Vec<Told>) -> Due {
        let settled = self.session.settled.load(Acquire);
        out.append(&mut self.session.told.lock());
        Due { settled, ..Due::NEVER }
    }

    fn duty(&self, thread: &str) -> Option<Duty> {
        crate::duty_by_name(&DUTIES, thread.strip_prefix(".NET ")?)
    }

    fn finish(&mut self, now: u64, out: &mut Vec<Told>) {
        self.session.is_ending.store(true, Release);
        self.thread.take().map(|thread| (thread.thread().unpark(), thread.join()));
        self.poll(now, out);
    }
}
