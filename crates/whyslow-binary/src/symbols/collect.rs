//! Joins symbols, unwind bounds and DWARF into one module's [`Symbols`].

use std::collections::BTreeMap;
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use whyslow_profile::{
    AddressRange, Code, FileId, Function, FunctionId, Id, InstanceId, Location, LocationId, Symbols,
};

use super::dwarf::{DebugFrame, DebugInfo};
use super::table::SymbolTable;
use super::{Heat, Wanted, names};
use crate::unwind::Cfi;
use crate::{Image, arch, go};

/// Whether to save a function's code and whole line table. Samples tell something about its instructions only if there
/// are several, and not too few for its size; a slow call shows as samples in the function that it enters.
fn is_hot(bytes: u64, heat: Heat, all_samples: u64) -> bool {
    const LEAST_SAMPLES: u64 = 5;
    const BYTES_PER_SAMPLE: u64 = 128;
    /// How many of a callee's samples count as one of the function's own.
    const CALLEE_SAMPLES: u64 = 10;
    /// A function with one sample in this many is saved whatever its size.
    const PROMINENT: u64 = 33;
    let samples = heat.own + heat.callee / CALLEE_SAMPLES;
    samples >= LEAST_SAMPLES && (bytes <= samples * BYTES_PER_SAMPLE || heat.own * PROMINENT >= all_samples)
}

/// A contiguous piece of a function.
struct Piece {
    addresses: Range<u64>,
    function: FunctionId,
    /// False where nothing says which function the addresses are in.
    bounded: bool,
}

pub(super) struct Collector<'a> {
    image: &'a Image,
    cfi: &'a Cfi,
    table: &'a SymbolTable<'a>,
    debug_info: Option<&'a DebugInfo<'a>>,
    go: Option<&'a go::Table>,
    symbols: Symbols,
    files: IndexSet<String, FxBuildHasher>,
    functions: FxHashMap<(String, Option<FileId>), FunctionId>,
    /// Saves demangling a name for each address that it is inlined at.
    inlined: FxHashMap<(&'a [u8], Option<FileId>), FunctionId>,
    instances: IndexSet<&'a [u8], FxBuildHasher>,
    locations: IndexSet<Location, FxBuildHasher>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(
        image: &'a Image,
        cfi: &'a Cfi,
        table: &'a SymbolTable<'a>,
        (debug_info, go): (Option<&'a DebugInfo<'a>>, Option<&'a go::Table>),
    ) -> Self {
        Self {
            image,
            cfi,
            table,
            debug_info,
            go,
            symbols: Symbols::default(),
            files: IndexSet::default(),
            functions: FxHashMap::default(),
            inlined: FxHashMap::default(),
            instances: IndexSet::default(),
            locations: IndexSet::default(),
        }
    }

    pub(super) fn collect(mut self, wanted: &Wanted) -> Symbols {
        let addresses: BTreeMap<u64, Heat> = wanted.addresses.iter().copied().collect();
        let mut done = 0;
        while let Some((&first, _)) = addresses.range(done..u64::MAX).next() {
            let piece = self.piece(first);
            let inside = addresses.range(first..piece.addresses.end);
            let (own, callee) = inside.clone().fold((0, 0), |sum, (_, heat)| (sum.0 + heat.own, sum.1 + heat.callee));
            let size = piece.addresses.end - piece.addresses.start;
            let hot =
                piece.bounded && self.table.is_decodable() && is_hot(size, Heat { own, callee }, wanted.all_samples);
            match self.image.bytes_at(&piece.addresses).filter(|_| hot && piece.addresses.start >= done) {
                Some(bytes) => self.cover_code(&piece, bytes),
                None => inside.for_each(|(&address, _)| self.cover(&piece, address, 1)),
            }
            done = piece.addresses.end;
        }
        self.symbols.files.extend(self.files);
        self.symbols.instances.extend(self.instances.into_iter().map(names::text));
        self.symbols.locations.extend(self.locations);
        self.symbols
    }

    fn cover_code(&mut self, piece: &Piece, bytes: &[u8]) {
        let mut address = piece.addresses.start;
        for length in arch::instruction_lengths(bytes) {
            self.cover(piece, address, length);
            address += u64::from(length);
        }
        self.symbols.code.push(Code { start: piece.addresses.start, function: piece.function, bytes: bytes.to_vec() });
    }

    fn cover(&mut self, piece: &Piece, start: u64, length: u32) {
        let location = self.location(piece, start);
        let end = start + u64::from(length);
        match self.symbols.ranges.last_mut() {
            Some(last) if last.location == location && end - last.start <= u64::from(u32::MAX) => {
                last.length = (end - last.start) as u32;
            }
            _ => self.symbols.ranges.push(AddressRange { start, length, location }),
        }
    }

    fn file(&mut self, path: &str) -> FileId {
        // Each unit spells a header's path from its own directory.
        let cleaned = || path_clean::clean(path).to_string_lossy().into_owned();
        FileId::at(self.files.get_index_of(path).unwrap_or_else(|| self.files.insert_full(cleaned()).0))
    }

    /// Plain names repeat across files, so there the file is part of a function's identity.
    fn function(&mut self, function: Function, mangled: bool) -> FunctionId {
        let key = (function.name.clone(), function.file.filter(|_| !mangled));
        *self.functions.entry(key).or_insert_with(|| self.symbols.functions.push(function))
    }

    fn go_function(&self, address: u64) -> Option<go::Function<'a>> {
        self.go?.function(self.image, address)
    }

    /// The lines at an address, innermost first.
    fn frames(&self, address: u64) -> Vec<DebugFrame<'a>> {
        let frame = |go::Line { name, file, line }| DebugFrame { name: Some(name), instance: None, file, line };
        match self.go_function(address) {
            Some(function) => function.lines(address).into_iter().map(frame).collect(),
            None => self.debug_info.map(|info| info.frames(address)).unwrap_or_default(),
        }
    }

    fn piece(&mut self, address: u64) -> Piece {
        let plain = |name, named| Function { name, named, file: None, line: None };
        if let Some((addresses, name)) = self.table.stub(address) {
            return Piece { addresses, function: self.function(plain(name, true), false), bounded: true };
        }
        let in_go = self.go_function(address).map(|function| function.addresses);
        let bounds = in_go.clone().or_else(|| self.cfi.function(self.image, address));
        let symbol = self.table.covering(address, bounds.as_ref()).filter(|_| in_go.is_none());
        let bounds = symbol.map(|symbol| symbol.start..symbol.start.saturating_add(symbol.size)).or(bounds);
        let addresses = bounds.clone().unwrap_or(address..address + 1);

        let entry = self.frames(addresses.start).pop();
        let raw_name = symbol.map(|symbol| symbol.name).or(entry.as_ref().and_then(|entry| entry.name));
        let module = self.image.module().name();
        let mut function = match (raw_name, &bounds) {
            (Some(name), _) => plain(names::demangle(name), true),
            (None, Some(bounds)) => plain(format!("{module}+{:#x}", bounds.start), false),
            (None, None) => plain(format!("[unknown in {module}]"), false),
        };
        function.line = entry.as_ref().and_then(|entry| entry.line);
        function.file = match entry.and_then(|entry| entry.file) {
            Some(file) => Some(self.file(file)),
            None => symbol
                .and_then(|symbol| self.table.distinguishing_file(&symbol))
                .map(|file| self.file(&names::text(file))),
        };
        let function = self.function(function, raw_name.is_some_and(names::is_mangled));
        Piece { addresses, function, bounded: bounds.is_some() }
    }

    fn inlined_function(&mut self, name: &'a [u8], file: Option<FileId>) -> FunctionId {
        if let Some(&known) = self.inlined.get(&(name, file)) {
            return known;
        }
        let function = Function { name: names::demangle(name), named: true, file, line: None };
        let id = self.function(function, names::is_mangled(name));
        self.inlined.insert((name, file), id);
        id
    }

    fn location(&mut self, piece: &Piece, address: u64) -> LocationId {
        let mut inner = None;
        for frame in self.frames(address).into_iter().rev() {
            let file = frame.file.map(|file| self.file(file));
            let function = match (inner, frame.name) {
                (None, _) => piece.function,
                (Some(_), Some(name)) => self.inlined_function(name, file),
                (Some(_), None) => break,
            };
            let instance = frame.instance.map(|name| InstanceId::at(self.instances.insert_full(name).0));
            inner = Some(self.intern(Location { function, file, line: frame.line, inlined_at: inner, instance }));
        }
        inner.unwrap_or_else(|| {
            let file = self.symbols.functions[piece.function].file;
            self.intern(Location { function: piece.function, file, line: None, inlined_at: None, instance: None })
        })
    }

    fn intern(&mut self, location: Location) -> LocationId {
        LocationId::at(self.locations.insert_full(location).0)
    }
}
