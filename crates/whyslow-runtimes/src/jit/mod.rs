//! Any JIT compiler that describes its code for perf: in `/tmp/perf-PID.map`, or in a jitdump.
//!
//! Both files are read as they grow. Their writers buffer them, so a frame can be seen before its name: it is then named
//! later. Callers are left to the unwinder, which follows frame pointers.

mod jitdump;
mod perf_map;

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use whyslow_binary::unwind::Cursor;
use whyslow_perf::{FileKey, Mapping};

use crate::catalog::{Catalog, SharedCatalog};
use crate::pieces::{Piece, Pieces};
use crate::{Caller, Due, Frames, Kind, News, Runtime, Started, Step, Told, remote};

/// The files are read at most this often.
const READ_INTERVAL: u64 = 5_000_000;
const LOOK_INTERVAL: u64 = 20_000_000;

/// A file that is still being written.
struct Growing {
    file: File,
    /// What has been read, but is not yet a whole record.
    rest: Vec<u8>,
}

impl Growing {
    /// Anyone can write to `/tmp`, so only a plain file of the process's own user counts.
    fn open(path: &Path, pid: u32) -> Option<Self> {
        let file =
            File::options().read(true).custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOFOLLOW).open(path).ok()?;
        let (found, process) = (file.metadata().ok()?, std::fs::metadata(format!("/proc/{pid}")).ok()?);
        (found.is_file() && found.uid() == process.uid()).then_some(Self { file, rest: Vec::new() })
    }

    /// `parse` says how many bytes it has used.
    fn read(&mut self, parse: impl FnOnce(&[u8]) -> usize) {
        let _ = self.file.read_to_end(&mut self.rest);
        self.rest.drain(..parse(&self.rest));
    }
}

enum Source {
    Map(Growing),
    Dump(Growing, jitdump::Reader),
}

struct JitFrames {
    catalog: SharedCatalog,
    source: Source,
    read_at: u64,
    pieces: Pieces<()>,
}

impl JitFrames {
    fn read(&mut self) {
        let mut found = Vec::new();
        match &mut self.source {
            Source::Map(file) => file.read(|bytes| perf_map::parse(bytes, &mut found)),
            Source::Dump(file, reader) => file.read(|bytes| reader.parse(bytes, &mut found)),
        }
        found.into_iter().for_each(|piece| self.pieces.add(piece, ()));
    }
}

impl Frames for JitFrames {
    fn step(&mut self, cursor: &Cursor<'_>, depth: usize, time: u64) -> Option<Step> {
        if time >= self.read_at {
            self.read_at = time + READ_INTERVAL;
            self.read();
        }
        let (real, catalog) = (cursor.address(), &mut *self.catalog.lock());
        let known = self.pieces.find(real, time).map(|placed| placed.visit(real, depth, catalog));
        Some(Step::new(Some(known.unwrap_or_else(|| self.pieces.defer(real, time, catalog))), Caller::Native))
    }

    fn settle(&mut self) -> Vec<String> {
        self.read();
        self.pieces.settle(&mut self.catalog.lock());
        Vec::new()
    }
}

/// A process that has generated code, and may yet describe it.
struct Jit {
    catalog: SharedCatalog,
    pid: u32,
    since: u64,
    /// The file to look for, until it is found.
    awaited: Option<PathBuf>,
    is_dump: bool,
    next_look: u64,
}

impl Runtime for Jit {
    fn poll(&mut self, now: u64, out: &mut Vec<Told>) -> Due {
        let Some(path) = self.awaited.as_ref().filter(|_| now >= self.next_look) else { return Due::NEVER };
        self.next_look = now + LOOK_INTERVAL.max(now.saturating_sub(self.since) / 8);
        // An earlier process that had this pid may have left its map behind.
        let began = remote::started(self.pid);
        let is_ours =
            |file: &Growing| file.file.metadata().and_then(|it| it.modified()).is_ok_and(|time| Some(time) >= began);
        if let Some(file) = Growing::open(path, self.pid).filter(is_ours) {
            let source = if self.is_dump { Source::Dump(file, jitdump::Reader::default()) } else { Source::Map(file) };
            let (catalog, pieces) = (self.catalog.clone(), Pieces::default());
            let frames = Arc::new(Mutex::new(JitFrames { catalog: catalog.clone(), source, read_at: 0, pieces }));
            out.push(Told::of_process(
                self.since,
                News::Started(Started { catalog, frames, homes: Vec::new(), reports_heap: false }),
            ));
            self.awaited = None;
        }
        Due::NEVER
    }
}

/// One of the two formats.
pub(crate) struct Jits {
    catalog: SharedCatalog,
    is_dump: bool,
}

impl Jits {
    /// The one that tells more first.
    pub(crate) fn both() -> [Self; 2] {
        let catalog = Catalog::shared("[jit]", &[]);
        [true, false].map(|is_dump| Self { catalog: catalog.clone(), is_dump })
    }
}

impl Kind for Jits {
    fn recognise(&mut self, pid: u32, mapping: &Mapping, time: u64) -> Option<Box<dyn Runtime>> {
        let path = if self.is_dump {
            // A compiler maps its jitdump as if it were code, so that profilers learn of it.
            let name = mapping.path.rsplit(|&byte| byte == b'/').next()?;
            (name.starts_with(b"jit-") && name.ends_with(b".dump")).then(|| mapping.path.clone())?
        } else {
            let is_generated = mapping.key == FileKey::Inode(0) && !mapping.path.starts_with(b"[v")
                || mapping.path.starts_with(b"/memfd:");
            is_generated.then(|| format!("/tmp/perf-{}.map", remote::inner_pid(pid)).into_bytes())?
        };
        let (catalog, awaited) = (self.catalog.clone(), Some(remote::seen_by(pid, &path)));
        Some(Box::new(Jit { catalog, pid, since: time, awaited, is_dump: self.is_dump, next_look: 0 }))
    }
}
