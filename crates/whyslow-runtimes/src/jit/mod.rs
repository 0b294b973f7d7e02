//! Any JIT compiler that describes its code for perf: in `/tmp/perf-PID.map`, or in a jitdump.
//!
//! Both files are read as they grow. Their writers buffer them, so a frame can be seen before its name: it is then named
//! later. Callers are left to the unwinder, which follows frame pointers.

mod jitdump;
mod perf_map;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use whyslow_binary::unwind::Cursor;
use whyslow_perf::{FileKey, Mapping};
use whyslow_profile::Code;

use crate::catalog::{self, Catalog, SharedCatalog};
use crate::{Caller, Due, Frames, Kind, News, Runtime, Started, Step, Told, remote};

/// The files are read at most this often.
const READ_INTERVAL: u64 = 5_000_000;
const LOOK_INTERVAL: u64 = 20_000_000;
/// Of frames without a name, this many are kept to be named later.
const MOST_PENDING: usize = 200_000;
const UNNAMED: &str = "[generated code]";

/// A piece of code, as its compiler describes it.
#[derive(Clone, Debug, Default, PartialEq)]
struct Piece {
    start: u64,
    length: u64,
    name: String,
    /// When it was made, if that is known.
    time: Option<u64>,
    code: Vec<u8>,
    /// Each line's first address, its file and its number, in order of address.
    lines: Vec<(u64, String, u32)>,
}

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

struct Placed {
    piece: Piece,
    /// Its start in the catalog, once it has been sampled.
    base: Option<u64>,
    heat: f32,
}

struct JitFrames {
    catalog: SharedCatalog,
    source: Source,
    read_at: u64,
    /// What has been at each start, oldest first.
    pieces: BTreeMap<u64, Vec<Placed>>,
    /// The catalog's address for each unnamed one, and when it was first seen.
    pending: FxHashMap<u64, (u64, u64)>,
}

fn describe(catalog: &mut Catalog, piece: &Piece, address: u64) -> whyslow_profile::LocationId {
    let line = piece.lines[..piece.lines.partition_point(|line| line.0 <= address)].last().or(piece.lines.first());
    let home = piece.lines.first().map(|line| &line.1);
    let function = catalog.function(piece.name.clone(), home.cloned());
    // A line of another file belongs to a function that was inlined, and the format does not name that.
    catalog.location(function, line.filter(|line| Some(&line.1) == home).map(|line| line.2), None)
}

impl Placed {
    fn place(&mut self, catalog: &mut Catalog) -> u64 {
        let piece = &self.piece;
        *self.base.get_or_insert_with(|| {
            let (base, end) = (catalog.reserve(piece.start), piece.start + piece.length);
            let inner = piece.lines.iter().map(|line| line.0).filter(|&at| piece.start < at && at < end);
            let starts: Vec<u64> = [piece.start].into_iter().chain(inner).chain([end]).collect();
            for pair in starts.windows(2) {
                let location = describe(catalog, piece, pair[0]);
                catalog.cover(base + (pair[0] - piece.start)..base + (pair[1] - piece.start), location);
            }
            base
        })
    }
}

impl JitFrames {
    fn read(&mut self) {
        let mut found = Vec::new();
        match &mut self.source {
            Source::Map(file) => file.read(|bytes| perf_map::parse(bytes, &mut found)),
            Source::Dump(file, reader) => file.read(|bytes| reader.parse(bytes, &mut found)),
        }
        // Longer ones would not fit their room in the catalog.
        found.retain(|piece| (1..1 << 30).contains(&piece.length) && remote::is_pointer(&piece.start));
        for piece in found {
            self.pieces.entry(piece.start).or_default().push(Placed { piece, base: None, heat: 0.0 });
        }
    }

    /// The piece that was at `address` at `time`: the newest of those that hold it.
    fn find(pieces: &mut BTreeMap<u64, Vec<Placed>>, address: u64, time: u64) -> Option<&mut Placed> {
        /// Pieces that have been overwritten can start between the one that is wanted and the address.
        const SEARCHED: usize = 16;
        let near = pieces.range_mut(..=address).rev().take(SEARCHED).flat_map(|(_, all)| all.iter_mut().rev());
        near.filter(|it| address - it.piece.start < it.piece.length && it.piece.time.is_none_or(|made| made <= time))
            .min_by_key(|it| std::cmp::Reverse(it.piece.time))
    }
}

impl Frames for JitFrames {
    fn step(&mut self, cursor: &Cursor<'_>, depth: usize, time: u64) -> Option<Step> {
        if time >= self.read_at {
            self.read_at = time + READ_INTERVAL;
            self.read();
        }
        let (real, catalog) = (cursor.address(), &mut *self.catalog.lock());
        let address = match Self::find(&mut self.pieces, real, time) {
            Some(placed) => {
                let start = placed.place(catalog);
                placed.heat += catalog::heat(depth);
                if !placed.piece.code.is_empty() && catalog::is_hot(placed.piece.length, placed.heat) {
                    let file = placed.piece.lines.first().map(|line| line.1.clone());
                    let function = catalog.function(placed.piece.name.clone(), file);
                    catalog.keep(Code { start, function, bytes: std::mem::take(&mut placed.piece.code) });
                }
                start + (real - placed.piece.start)
            }
            None if self.pending.len() >= MOST_PENDING => catalog.label(UNNAMED),
            None => self.pending.entry(real).or_insert_with(|| (catalog.reserve(real), time)).0,
        };
        Some(Step { address: Some(address), caller: Caller::Native })
    }

    fn settle(&mut self) -> Vec<String> {
        self.read();
        let catalog = &mut *self.catalog.lock();
        self.pending.retain(|&real, &mut (address, time)| {
            let location = Self::find(&mut self.pieces, real, time).map(|it| describe(catalog, &it.piece, real));
            location.map(|location| catalog.cover(address..address + 1, location)).is_none()
        });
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
            let (catalog, pieces, pending) = (self.catalog.clone(), BTreeMap::new(), FxHashMap::default());
            let frames =
                Arc::new(Mutex::new(JitFrames { catalog: catalog.clone(), source, read_at: 0, pieces, pending }));
            out.push(Told::of_process(self.since, News::Started(Started { catalog, frames, homes: Vec::new() })));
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
