//! One process's managed code: what the runtime has announced, and how to step through its frames.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::PathBuf;

use procfs::process::{MMPermissions, MMapPath, MemoryMaps};
use rustc_hash::FxHashMap;
use whyslow_binary::arch::{self as instructions, Leaving};
use whyslow_binary::unwind::{Cursor, Registers};
use whyslow_profile::Frame;

use super::assembly::{Lines, Precompiled};
use super::events::{Fact, Method};
use super::names;
use crate::pieces::{Piece, Pieces, Placed};
use crate::remote::{self, Remote};
use crate::{Awaited, Caller, Catalog, Frames, SharedCatalog, Step, arch};

/// `call [r11]`, by which compiled code calls a method of an interface.
const INTERFACE_CALL: [u8; 3] = [0x41, 0xff, 0x13];
/// Offsets in IL from this one on mark prologues, epilogues, and code that has none.
const NO_OFFSET: u32 = 0xffff_fff0;
/// Methods are announced just after they can first run.
const ANNOUNCING: u64 = 1_000_000;

#[derive(Default)]
struct Details {
    id: u64,
    module: u64,
    row: u32,
    offsets: Vec<(u32, u32)>,
    is_replacement: bool,
    awaited: Option<Awaited>,
    exits: FxHashMap<(u64, bool), Leaving>,
}

/// A mapping of a library. It is opened while the process lives, and read when a sample falls in it.
struct Library {
    addresses: Range<u64>,
    file_offset: u64,
    file: Option<File>,
    code: Option<Precompiled>,
}

struct Module {
    path: PathBuf,
    id: [u8; 16],
    lines: Option<Option<Lines>>,
}

pub(super) struct Code {
    pid: u32,
    remote: Option<Remote>,
    catalog: SharedCatalog,
    pieces: Pieces<Details>,
    libraries: Vec<Library>,
    /// The precompiled methods that have run, by their starts.
    entries: BTreeMap<u64, Method>,
    modules: FxHashMap<u64, Module>,
    /// The start of each method's newest code, and offsets that came before their code.
    newest: FxHashMap<u64, u64>,
    early: Option<(u64, Vec<(u32, u32)>)>,
    /// The method of the last frame, if that had taken over in a loop. The slower code may then show as its caller.
    replaced: Option<u64>,
}

impl Library {
    fn function(&mut self, address: u64) -> Option<(u64, &[u8])> {
        if let Some(mut file) = self.file.take() {
            let mut bytes = Vec::new();
            self.code = file
                .read_to_end(&mut bytes)
                .ok()
                .and_then(|_| Precompiled::new(bytes, &self.addresses, self.file_offset));
        }
        self.code.as_ref()?.function(address)
    }
}

impl Code {
    pub(super) fn new(pid: u32, catalog: SharedCatalog) -> Self {
        let (pieces, libraries, entries, modules, newest, early) = Default::default();
        Self {
            pid,
            remote: Remote::open(pid, false).ok(),
            catalog,
            pieces,
            libraries,
            entries,
            modules,
            newest,
            early,
            replaced: None,
        }
    }

    /// Whether `address` is in a library, which is then in `libraries`.
    fn open_library(&mut self, address: u64) -> bool {
        let is_known = |libraries: &[Library], address| libraries.iter().any(|it| it.addresses.contains(&address));
        if !is_known(&self.libraries, address) {
            for map in crate::remote::parsed::<MemoryMaps>(self.pid, "maps").into_iter().flatten() {
                if let MMapPath::Path(path) = &map.pathname
                    && map.perms.contains(MMPermissions::EXECUTE)
                    && (path.extension().is_some_and(|it| it == "dll")
                        || (map.address.0..map.address.1).contains(&address))
                    && !is_known(&self.libraries, map.address.0)
                {
                    let file =
                        whyslow_binary::open_regular(&remote::seen_by(self.pid, path.as_os_str().as_encoded_bytes()))
                            .ok();
                    self.libraries.push(Library {
                        addresses: map.address.0..map.address.1,
                        file_offset: map.offset,
                        file,
                        code: None,
                    });
                }
            }
        }
        is_known(&self.libraries, address)
    }

    fn add(&mut self, method: Method, time: u64) {
        let early = self.early.take().filter(|early| early.0 == method.id && method.is_old).map(|early| early.1);
        let is_precompiled =
            method.length.is_none() || self.libraries.iter().any(|it| it.addresses.contains(&method.start));
        if is_precompiled {
            self.open_library(method.start);
            self.entries.insert(method.start, method);
        } else if !method.is_old || self.pieces.find(method.start, time).is_none() {
            let (start, length) = (method.start, method.length.unwrap_or(0).into());
            let code = self.remote.as_ref().and_then(|remote| remote.bytes(start, length)).unwrap_or_default();
            self.newest.insert(method.id, start);
            let time = (!method.is_old).then(|| time.saturating_sub(ANNOUNCING));
            self.pieces.add(
                Piece { start, length, name: method.name.clone(), time, code, lines: Vec::new() },
                details(&method, early),
            );
        }
    }

    /// Takes in a fact about code, or gives any other back.
    pub(super) fn learn(&mut self, fact: Fact, time: u64, is_rundown: bool) -> Option<Fact> {
        match fact {
            Fact::Method(method) => self.add(method, time),
            // A rundown gives a method's offsets before the method, and otherwise they follow it.
            Fact::Offsets(id, offsets) if is_rundown => self.early = Some((id, offsets)),
            Fact::Offsets(id, offsets) => self.pieces.find(self.newest.remove(&id)?, time)?.extra.offsets = offsets,
            Fact::Module(number, path, id) => {
                let path = std::fs::canonicalize(remote::seen_by(self.pid, path.as_bytes())).unwrap_or(path.into());
                self.modules.insert(number, Module { path, id, lines: None });
            }
            other => return Some(other),
        }
        None
    }

    /// Whether events have come from the very start, when the core library is loaded. `None` until there are any.
    pub(super) fn is_from_start(&self) -> Option<bool> {
        let has_core = self.modules.values().any(|module| module.path.ends_with("System.Private.CoreLib.dll"));
        (has_core || !self.entries.is_empty()).then_some(has_core)
    }

    /// Makes a piece of the precompiled function at `address`. It is part of the nearest method that has run.
    fn add_precompiled(&mut self, address: u64) -> Option<()> {
        let library = self.libraries.iter_mut().find(|it| it.addresses.contains(&address))?;
        let first = library.addresses.start;
        let (start, code) = library.function(address)?;
        let method = self.entries.range(first..=start).next_back()?.1;
        let piece = Piece {
            start,
            length: code.len() as u64,
            name: method.name.clone(),
            code: code.to_vec(),
            ..Piece::default()
        };
        self.pieces.add(piece, details(method, None));
        Some(())
    }

    fn find(&mut self, address: u64, time: u64) -> Option<&mut Placed<Details>> {
        if self.pieces.find(address, time).is_none() {
            self.add_precompiled(address)?;
        }
        let placed = self.pieces.find(address, time)?;
        if placed.is_new()
            && let Some(module) = self.modules.get_mut(&placed.extra.module)
            && let Some(lines) = module.lines.get_or_insert_with(|| Lines::open(&module.path, module.id))
        {
            let Details { row, offsets, .. } = &mut placed.extra;
            offsets.retain(|&(_, il)| il < NO_OFFSET);
            offsets.sort_by_key(|&(native, _)| native);
            let line = |&(native, il): &(u32, u32)| {
                lines.find(*row, il).map(|(file, line)| (placed.piece.start + u64::from(native), file, line))
            };
            placed.piece.lines = offsets.iter().filter_map(line).collect();
        }
        Some(placed)
    }

    /// The catalog's addresses for a stack that the runtime has walked.
    pub(super) fn resolve(&mut self, stack: &[u64], time: u64) -> Vec<u64> {
        let catalog = self.catalog.clone();
        let catalog = &mut *catalog.lock();
        let address = |back: &u64| match self.find(back.wrapping_sub(1), time) {
            Some(placed) => placed.visit(back - 1, usize::MAX, catalog),
            None => catalog.label("[generated code]"),
        };
        stack.iter().map(address).collect()
    }

    /// The last bytes before `address`.
    fn before(&mut self, address: u64, time: u64) -> Option<Vec<u8>> {
        let known = self
            .find(address.wrapping_sub(1), time)
            .and_then(|it| it.piece.code.get(..(address - it.piece.start) as usize));
        known
            .map(|code| code[code.len().saturating_sub(8)..].to_vec())
            .or_else(|| self.remote.as_ref()?.bytes(address.checked_sub(8)?, 8))
    }

    fn is_caller(&mut self, caller: &Registers, time: u64) -> bool {
        self.before(caller.pc(), time).is_some_and(|code| instructions::ends_in_call(&code))
    }

    /// Stubs have no frames, but may have pushed a register or two.
    fn behind_stub(&mut self, cursor: &Cursor<'_>, time: u64) -> Option<Registers> {
        let mut near = (0..3).filter_map(|nth| arch::returning_by(cursor, cursor.registers().sp() + 8 * nth));
        near.find(|caller| self.is_caller(caller, time))
    }

    fn unknown(&mut self, cursor: &Cursor<'_>, time: u64, catalog: &mut Catalog) -> Step {
        match (!cursor.is_in_call()).then(|| self.behind_stub(cursor, time)).flatten() {
            Some(caller) => {
                let is_dispatch = self.before(caller.pc(), time).is_some_and(|code| code.ends_with(&INTERFACE_CALL));
                Step::new(
                    Some(catalog.label(if is_dispatch { Frame::DISPATCH } else { "[runtime stub]" })),
                    Caller::Known(caller),
                )
            }
            None => Step::new(Some(self.pieces.defer(cursor.address(), time, catalog)), Caller::Native),
        }
    }
}

fn details(method: &Method, offsets: Option<Vec<(u32, u32)>>) -> Details {
    let Method { id, module, row, is_replacement, .. } = *method;
    let (offsets, awaited) = (offsets.unwrap_or(vec![(0, 0)]), names::awaited(&method.name));
    Details { id, module, row, offsets, is_replacement, awaited, exits: FxHashMap::default() }
}

impl Frames for Code {
    fn step(&mut self, cursor: &Cursor<'_>, depth: usize, time: u64) -> Option<Step> {
        let catalog = self.catalog.clone();
        let (catalog, pc, is_in_call) = (&mut *catalog.lock(), cursor.registers().pc(), cursor.is_in_call());
        let replaced = self.replaced.take().filter(|_| depth > 0);
        let Some(placed) = self.find(cursor.address(), time) else { return Some(self.unknown(cursor, time, catalog)) };
        let address = (replaced != Some(placed.extra.id)).then(|| placed.visit(cursor.address(), depth, catalog));
        let (piece, details) = (&placed.piece, &mut placed.extra);
        let leaving = || instructions::leaving(&piece.code, (pc - piece.start) as usize, is_in_call);
        // The frame that took over has linked itself past this one.
        let way = if address.is_none() {
            instructions::leaving_by_size(&piece.code)
        } else {
            *details.exits.entry((pc, is_in_call)).or_insert_with(leaving)
        };
        let expected = arch::leave(cursor, way);
        let (awaited, is_replacement) = (details.awaited.clone(), details.is_replacement);
        self.replaced = is_replacement.then_some(details.id);
        let caller = match expected {
            Some(caller) if is_in_call || is_replacement || self.is_caller(&caller, time) => Caller::Known(caller),
            _ => self.behind_stub(cursor, time).map_or(Caller::Native, Caller::Known),
        };
        Some(Step { address, caller, awaited })
    }

    fn settle(&mut self) -> Vec<String> {
        self.pieces.settle(&mut self.catalog.lock());
        Vec::new()
    }
}
