//! Generated code that a compiler has announced: what was at an address at a time, and its place in the catalog.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use whyslow_profile::{Code, FunctionId, LocationId};

use crate::catalog::{self, Catalog};

/// Of frames without a name, this many are kept to be named later.
const MOST_PENDING: usize = 200_000;

/// A piece of code, as its compiler describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Piece {
    pub(crate) start: u64,
    pub(crate) length: u64,
    pub(crate) name: String,
    /// When it was made, if that is known.
    pub(crate) time: Option<u64>,
    pub(crate) code: Vec<u8>,
    /// Each line's first address, its file and its number, in order of address.
    pub(crate) lines: Vec<(u64, String, u32)>,
}

impl Piece {
    fn function(&self, catalog: &mut Catalog) -> FunctionId {
        catalog.function(self.name.clone(), self.lines.first().map(|line| line.1.clone()))
    }

    fn describe(&self, catalog: &mut Catalog, address: u64) -> LocationId {
        let line = self.lines[..self.lines.partition_point(|line| line.0 <= address)].last().or(self.lines.first());
        let function = self.function(catalog);
        // A line of another file belongs to a function that was inlined, whose name is not known.
        catalog.location(function, line.filter(|line| line.1 == self.lines[0].1).map(|line| line.2), None)
    }
}

/// A piece, with whatever else its runtime keeps of it.
pub(crate) struct Placed<T> {
    pub(crate) piece: Piece,
    pub(crate) extra: T,
    /// Its start in the catalog, once it has been sampled.
    base: Option<u64>,
    heat: f32,
    is_kept: bool,
}

impl<T> Placed<T> {
    /// Whether its name and lines can still be changed.
    pub(crate) fn is_new(&self) -> bool {
        self.base.is_none()
    }

    /// The catalog's address for a frame that is at `address`, `depth` frames from the innermost.
    pub(crate) fn visit(&mut self, address: u64, depth: usize, catalog: &mut Catalog) -> u64 {
        let piece = &self.piece;
        let base = *self.base.get_or_insert_with(|| {
            let (base, end) = (catalog.reserve(piece.start), piece.start + piece.length);
            let inner = piece.lines.iter().map(|line| line.0).filter(|&at| piece.start < at && at < end);
            let starts: Vec<u64> = [piece.start].into_iter().chain(inner).chain([end]).collect();
            for pair in starts.windows(2) {
                let location = piece.describe(catalog, pair[0]);
                catalog.cover(base + (pair[0] - piece.start)..base + (pair[1] - piece.start), location);
            }
            base
        });
        self.heat += catalog::heat(depth);
        let is_decodable = cfg!(target_arch = "x86_64") && piece.code.len() as u64 == piece.length;
        if !self.is_kept && is_decodable && catalog::is_hot(piece.length, self.heat) {
            let function = piece.function(catalog);
            catalog.keep(Code { start: base, function, bytes: piece.code.clone() });
            self.is_kept = true;
        }
        base + (address - piece.start)
    }
}

pub(crate) struct Pieces<T> {
    /// What has been at each start, oldest first.
    all: BTreeMap<u64, Vec<Placed<T>>>,
    /// The catalog's address for each unnamed one, and when it was first seen.
    pending: FxHashMap<u64, (u64, u64)>,
}

impl<T> Default for Pieces<T> {
    fn default() -> Self {
        Self { all: BTreeMap::new(), pending: FxHashMap::default() }
    }
}

impl<T> Pieces<T> {
    pub(crate) fn add(&mut self, piece: Piece, extra: T) {
        // A longer one would not fit its room in the catalog.
        if (1..1 << 30).contains(&piece.length) && crate::remote::is_pointer(&piece.start) {
            self.all.entry(piece.start).or_default().push(Placed {
                piece,
                extra,
                base: None,
                heat: 0.0,
                is_kept: false,
            });
        }
    }

    /// The piece that was at `address` at `time`: the newest of those that hold it.
    pub(crate) fn find(&mut self, address: u64, time: u64) -> Option<&mut Placed<T>> {
        /// Pieces that have been overwritten can start between the one that is wanted and the address.
        const SEARCHED: usize = 4;
        let near = self.all.range_mut(..=address).rev().take(SEARCHED).flat_map(|(_, all)| all.iter_mut().rev());
        near.filter(|it| address - it.piece.start < it.piece.length && it.piece.time.is_none_or(|made| made <= time))
            .min_by_key(|it| std::cmp::Reverse(it.piece.time))
    }

    /// A catalog's address for a frame whose piece has not been announced yet.
    pub(crate) fn defer(&mut self, address: u64, time: u64, catalog: &mut Catalog) -> u64 {
        if self.pending.len() >= MOST_PENDING {
            return catalog.label("[generated code]");
        }
        self.pending.entry(address).or_insert_with(|| (catalog.reserve(address), time)).0
    }

    /// Names the deferred frames whose pieces have been announced since.
    pub(crate) fn settle(&mut self, catalog: &mut Catalog) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|&real, &mut (address, time)| {
            let location = self.find(real, time).map(|it| it.piece.describe(catalog, real));
            location.map(|location| catalog.cover(address..address + 1, location)).is_none()
        });
        self.pending = pending;
    }
}
