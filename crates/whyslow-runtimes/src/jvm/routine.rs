//! A compiled method: the inlined calls and lines of its addresses.

use whyslow_profile::{Code, FunctionId, LocationId};

use super::blobs::Compiled;
use super::methods::Methods;
use super::vm::Vm;
use crate::catalog::{self, Catalog};
use whyslow_binary::Bytes;

/// The size of a `PcDesc`, which starts with an offset in the code and one in the scopes.
const POINT_BYTES: usize = 16;
/// The VM inlines to a depth of 15, and method handles further.
const DEEPEST: usize = 256;

pub(super) struct Routine {
    function: FunctionId,
    /// Where its code starts in the catalog.
    base: u64,
    /// The offset at which each stretch of instructions ends, and its scope.
    points: Vec<(u32, u32)>,
    heat: f32,
    is_kept: bool,
}

/// What it takes to read one.
pub(super) struct Reader<'a> {
    pub(super) vm: &'a Vm,
    pub(super) methods: &'a mut Methods,
    pub(super) catalog: &'a mut Catalog,
}

impl Reader<'_> {
    fn scope(&mut self, compiled: &Compiled, offset: u32, depth: usize) -> Option<LocationId> {
        let start = compiled.scopes.start.checked_add(offset.into()).filter(|_| depth < DEEPEST)?;
        let bytes = self.vm.remote.bytes(start, compiled.scopes.end.checked_sub(start)?.min(15))?;
        let mut bytes = Bytes(&bytes);
        let [caller, index, position] = [(); 3].map(|()| self.vm.unpack(&mut bytes));
        let method = self.vm.remote.pointer(compiled.metadata + 8 * u64::from(index?.checked_sub(1)?))?;
        let method = self.methods.get(method, self.catalog)?;
        let inlined_at = match caller? {
            0 => None,
            caller => Some(self.scope(compiled, caller, depth + 1)?),
        };
        // Positions are stored plus one, and -1 is the method's entry.
        Some(self.catalog.location(method.function, method.line(position?.saturating_sub(1)), inlined_at))
    }
}

impl Routine {
    pub(super) fn new(compiled: &Compiled, reader: &mut Reader<'_>) -> Option<Self> {
        let function = reader.methods.get(compiled.method, reader.catalog)?.function;
        let table =
            reader.vm.remote.bytes(compiled.points.start, compiled.points.end.checked_sub(compiled.points.start)?)?;
        let point = |bytes: &[u8]| Some((Bytes(bytes).u32()?, Bytes::at(bytes, 4).u32()?));
        let mut points: Vec<(u32, u32)> = table.chunks_exact(POINT_BYTES).filter_map(point).collect();
        points.retain(|&(end, scope)| scope != 0 && u64::from(end) <= compiled.body.end - compiled.body.start);
        points.dedup_by_key(|point| point.0);
        let base = reader.catalog.reserve(compiled.body.start);
        points.is_sorted().then_some(Self { function, base, points, heat: 0.0, is_kept: false })
    }

    /// Describes the stretch that has this position.
    fn cover(&self, nth: usize, compiled: &Compiled, reader: &mut Reader<'_>) {
        let end = |nth: usize| {
            self.base + self.points.get(nth).map_or(compiled.body.end - compiled.body.start, |it| it.0.into())
        };
        let start = nth.checked_sub(1).map_or(self.base, end);
        if !reader.catalog.is_covered(start) {
            let scope = self.points.get(nth).and_then(|point| reader.scope(compiled, point.1, 0));
            let location = scope.unwrap_or_else(|| reader.catalog.location(self.function, None, None));
            reader.catalog.cover(start..end(nth), location);
        }
    }

    /// The catalog's address for a frame that is at `address`.
    pub(super) fn visit(&mut self, address: u64, depth: usize, compiled: &Compiled, reader: &mut Reader<'_>) -> u64 {
        if !compiled.body.contains(&address) {
            return reader.catalog.line(self.function, None);
        }
        let (offset, length) = (address - compiled.body.start, compiled.body.end - compiled.body.start);
        self.heat += catalog::heat(depth);
        if !self.is_kept {
            self.cover(self.points.partition_point(|point| u64::from(point.0) <= offset), compiled, reader);
            let is_hot = catalog::is_hot(length, self.heat);
            if let Some(bytes) = is_hot.then(|| reader.vm.remote.bytes(compiled.body.start, length)).flatten() {
                (0..=self.points.len()).for_each(|nth| self.cover(nth, compiled, reader));
                reader.catalog.keep(Code { start: self.base, function: self.function, bytes });
                self.is_kept = true;
            }
        }
        self.base + offset
    }
}
