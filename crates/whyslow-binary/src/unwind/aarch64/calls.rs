//! Which of an image's calls lead where. Guesses are checked against this.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use object::{Object, ObjectSymbol};
use rustc_hash::FxHashMap;

use super::{Way, find_way};
use crate::aarch64::{self, INSTRUCTION_BYTES};
use crate::symbols::stubs;
use crate::unwind::table::Cache;
use crate::unwind::{Call, UnwindTable};

type Name = Box<[u8]>;

/// What guesses have asked about one image.
#[derive(Default)]
pub(crate) struct Calls {
    ways: Cache<Rc<Way>>,
    functions: Cache<Option<Range<u64>>>,
    /// The function that each stub leads to.
    imports: OnceCell<Vec<(Range<u64>, Name)>>,
    exports: OnceCell<FxHashMap<Name, u64>>,
}

/// How to leave the frame that is in the call which returns to `back`.
pub(super) fn way_at_return(table: &UnwindTable, back: u64) -> Rc<Way> {
    table.aarch64.ways.get(back, || Rc::new(find_way(table, back.wrapping_sub(1), true)))
}

/// The call that returns to `back`, if there is one.
pub(super) fn call_before(table: &UnwindTable, back: u64) -> Option<Call> {
    let address = back.checked_sub(INSTRUCTION_BYTES)?;
    table.calls.get(back, || aarch64::call(table.intact_image()?.bytes_from(address), address))
}

fn import(table: &UnwindTable, stub: u64) -> Option<&[u8]> {
    let imports = table.aarch64.imports.get_or_init(|| {
        let all = table.intact_image().and_then(|image| Some(stubs(image, &image.elf()?))).unwrap_or_default();
        all.into_iter().filter_map(|(addresses, name)| Some((addresses, name?.into()))).collect()
    });
    imports.iter().find(|(addresses, _)| addresses.contains(&stub)).map(|(_, name)| &**name)
}

fn export(table: &UnwindTable, name: &[u8]) -> Option<u64> {
    let exports = table.aarch64.exports.get_or_init(|| {
        let elf = table.intact_image().and_then(|image| image.elf());
        let defined = elf.iter().flat_map(|elf| elf.dynamic_symbols()).filter(ObjectSymbol::is_definition);
        defined.filter_map(|symbol| Some((symbol.name_bytes().ok()?.into(), symbol.address()))).collect()
    });
    exports.get(name).copied()
}

pub(super) fn is_stub(table: &UnwindTable, address: u64) -> bool {
    table.stubs.iter().any(|stubs| stubs.contains(&address))
}

/// A function that has an unwind entry.
pub(super) struct Function<'a> {
    pub(super) table: &'a UnwindTable,
    addresses: Range<u64>,
}

impl<'a> Function<'a> {
    pub(super) fn at(table: &'a UnwindTable, address: u64) -> Option<Self> {
        Some(Self { table, addresses: table.aarch64.functions.get(address, || table.function(address))? })
    }

    /// The one that a branch to `target` in `from` enters, if it is in `table`.
    pub(super) fn entered(from: &UnwindTable, target: u64, table: &'a UnwindTable) -> Option<Self> {
        let address = match is_stub(from, target) {
            true => export(table, import(from, target)?)?,
            false => std::ptr::eq(from, table).then_some(target)?,
        };
        Self::at(table, address)
    }

    fn branches(&self, calls: bool) -> impl Iterator<Item = (u64, u64)> + '_ {
        let code = self.table.intact_image().and_then(|image| image.bytes_at(&self.addresses));
        let all = aarch64::branches(code.unwrap_or_default(), self.addresses.start, calls);
        all.filter(move |(_, target)| calls || !self.addresses.contains(target))
    }

    /// Whether a call to `target` in `from` gets here, at once or by one tail call.
    pub(super) fn is_reached(&self, from: &UnwindTable, target: u64) -> bool {
        let is_this =
            |from, target| Function::entered(from, target, self.table).is_some_and(|it| it.addresses == self.addresses);
        is_this(from, target)
            || [from, self.table]
                .into_iter()
                .find_map(|table| Function::entered(from, target, table))
                .is_some_and(|between| between.branches(false).any(|(_, target)| is_this(between.table, target)))
    }

    /// The return address of each of its calls that reach `callee`.
    pub(super) fn calls_to<'b>(&'b self, callee: &'b Function<'_>) -> impl Iterator<Item = u64> + 'b {
        let reaching = self.branches(true).filter(|&(_, target)| callee.is_reached(self.table, target));
        reaching.map(|(address, _)| address.wrapping_add(INSTRUCTION_BYTES))
    }

    pub(super) fn contains(&self, table: &UnwindTable, address: u64) -> bool {
        std::ptr::eq(self.table, table) && self.addresses.contains(&address)
    }
}
