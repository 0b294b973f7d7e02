//! Names, lines and machine code for what a runtime generates.
//!
//! Generated code moves, and its addresses are used again. So each piece gets addresses of its own here, which are never
//! reused, and a frame in the model has one of those. The tables only grow, and are written a second at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashSet};
use whyslow_profile::{AddressRange, Code, Detail, FileId, Function, FunctionId, Id, Location, LocationId, Symbols};

/// Pieces lie this far apart, so that no jump or call out of one seems to lead into another.
const SPACING_BITS: u32 = 32;
const PAGE: u64 = 4096;

/// A catalog that several threads add to.
pub type SharedCatalog = Arc<Mutex<Catalog>>;

/// How much of each table has been handed out.
#[derive(Clone, Copy, Default, PartialEq)]
struct Mark {
    files: usize,
    functions: usize,
    locations: usize,
    ranges: usize,
}

/// See the module.
#[derive(Default)]
pub struct Catalog {
    module: &'static str,
    library: &'static [&'static str],
    files: IndexSet<String, FxBuildHasher>,
    functions: IndexSet<(String, Option<FileId>), FxBuildHasher>,
    locations: IndexSet<Location, FxBuildHasher>,
    ranges: Vec<AddressRange>,
    covered: FxHashSet<u64>,
    code: BTreeMap<u64, Code>,
    new_code: Vec<u64>,
    pieces: u64,
    taken: Mark,
}

/// Whether a piece of this length, with this many samples, is worth its code and all its lines.
pub(crate) fn is_hot(bytes: u64, samples: f32) -> bool {
    const LEAST_SAMPLES: f32 = 5.0;
    const BYTES_PER_SAMPLE: f32 = 256.0;
    samples >= LEAST_SAMPLES && bytes as f32 <= samples * BYTES_PER_SAMPLE
}

/// How much a frame at this depth counts towards that. A slow call shows in its callee.
pub(crate) fn heat(depth: usize) -> f32 {
    [1.0, 0.1].get(depth).copied().unwrap_or(0.0)
}

impl Catalog {
    pub(crate) fn shared(module: &'static str, library: &'static [&'static str]) -> SharedCatalog {
        Arc::new(Mutex::new(Self { module, library, ..Self::default() }))
    }

    /// The name of its module in the model.
    pub fn module(&self) -> &'static str {
        self.module
    }

    /// How the names start of the functions that are not the user's.
    pub fn library(&self) -> &'static [&'static str] {
        self.library
    }

    pub(crate) fn function(&mut self, name: String, file: Option<String>) -> FunctionId {
        let file = file.map(|file| FileId::at(self.files.insert_full(file).0));
        FunctionId::at(self.functions.insert_full((name, file)).0)
    }

    pub(crate) fn location(
        &mut self,
        function: FunctionId,
        line: Option<u32>,
        inlined_at: Option<LocationId>,
    ) -> LocationId {
        let file = self.functions[function.index()].1;
        LocationId::at(self.locations.insert_full(Location { function, file, line, inlined_at, instance: None }).0)
    }

    /// An address for a line that has no code of its own, as in an interpreter.
    pub(crate) fn line(&mut self, function: FunctionId, line: Option<u32>) -> u64 {
        let location = self.location(function, line, None);
        self.address_of(location)
    }

    /// The same for a line that may be inlined.
    pub(crate) fn address_of(&mut self, location: LocationId) -> u64 {
        let address = location.index() as u64;
        self.cover(address..address + 1, location);
        address
    }

    /// The same for a bare name.
    pub(crate) fn label(&mut self, name: &str) -> u64 {
        let function = self.function(name.to_owned(), None);
        self.line(function, None)
    }

    /// The start of new addresses for the code that is now at `real`, aligned like it.
    pub(crate) fn reserve(&mut self, real: u64) -> u64 {
        self.pieces += 1;
        (self.pieces << SPACING_BITS) + (1 << (SPACING_BITS - 1)) + real % PAGE
    }

    pub(crate) fn is_covered(&self, start: u64) -> bool {
        self.covered.contains(&start)
    }

    /// Gives addresses a location, unless they have one. Two ranges must be the same or disjoint.
    pub(crate) fn cover(&mut self, addresses: Range<u64>, location: LocationId) {
        if !addresses.is_empty() && self.covered.insert(addresses.start) {
            let length = u32::try_from(addresses.end - addresses.start).unwrap_or(u32::MAX);
            self.ranges.push(AddressRange { start: addresses.start, length, location });
        }
    }

    /// Keeps a piece's instructions. All of them must have been covered.
    pub(crate) fn keep(&mut self, code: Code) {
        self.new_code.push(code.start);
        self.code.insert(code.start, code);
    }

    /// The piece that `address` is in, if its instructions were kept.
    pub fn code_at(&self, address: u64) -> Option<&Code> {
        let (start, code) = self.code.range(..=address).next_back()?;
        (address - start < code.bytes.len() as u64).then_some(code)
    }

    /// What was added since the last call, if anything was.
    pub fn take(&mut self) -> Option<Symbols> {
        let now = Mark {
            files: self.files.len(),
            functions: self.functions.len(),
            locations: self.locations.len(),
            ranges: self.ranges.len(),
        };
        let from = std::mem::replace(&mut self.taken, now);
        if from == now && self.new_code.is_empty() {
            return None;
        }
        let function = |(name, file): &(String, Option<FileId>)| Function {
            name: name.clone(),
            named: true,
            file: *file,
            line: None,
        };
        let mut ranges = self.ranges[from.ranges..].to_vec();
        ranges.sort_unstable_by_key(|range| range.start);
        self.new_code.sort_unstable();
        Some(Symbols {
            detail: Detail::Names,
            files: self.files[from.files..].iter().cloned().collect(),
            functions: self.functions[from.functions..].iter().map(function).collect(),
            locations: self.locations[from.locations..].iter().copied().collect(),
            ranges,
            code: self.new_code.drain(..).map(|start| self.code[&start].clone()).collect(),
            ..Symbols::default()
        })
    }

    /// Makes the next [`Catalog::take`] give everything.
    pub fn rewind(&mut self) {
        (self.taken, self.new_code) = (Mark::default(), self.code.keys().copied().collect());
    }
}
