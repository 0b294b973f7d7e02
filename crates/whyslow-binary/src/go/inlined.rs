//! The calls that Go has inlined. Each function has an array of them, outside the table proper.

use super::{Function, Table, half};
use crate::Image;

/// Which of a function's tables gives the position in that array, and which of its data is the array.
const POSITIONS: u64 = 2;
const CALLS: u64 = 3;

impl<'a> Function<'a> {
    /// The table of positions, and the array's offset.
    fn inlining(&self) -> Option<(u32, u32)> {
        let (tables, first) = (u64::from(self.field(Self::TABLES)?), self.last_field() + 1);
        let data = u64::from(self.field(self.last_field())? >> 24);
        let found = (self.field(first + POSITIONS)?, self.field(first + tables + CALLS)?);
        (tables > POSITIONS && data > CALLS && found.1 != u32::MAX).then_some(found)
    }

    /// The name of one inlined function, and an address that has the line of its call.
    fn call(&self, array: u64, nth: u64) -> Option<(&'a [u8], u64)> {
        let (bytes, name_at) = if self.table.is_old { (20, 12) } else { (16, 4) };
        let name_at = array.checked_add(nth.checked_mul(bytes)?)?.checked_add(name_at)?;
        let (name, caller) = (half(self.image, name_at)?, half(self.image, name_at.checked_add(4)?)?);
        let is_whole_name = self.table.name(self.image, name.checked_sub(1)?)?.is_empty();
        let caller = self
            .addresses
            .start
            .checked_add(caller.into())
            .filter(|it| self.addresses.contains(it) && is_whole_name)?;
        Some((self.table.name(self.image, name)?, caller))
    }

    /// The same for the call that an address is in, if any.
    pub(super) fn inlined_at(&self, base: u64, address: u64) -> Option<(&'a [u8], u64)> {
        let (positions, offset) = self.inlining()?;
        self.call(base.checked_add(offset.into())?, self.value(positions, address)?.try_into().ok()?)
    }
}

/// What the arrays' offsets count from. Its place in `moduledata` changes with Go's version, so it is the word there that
/// makes sense of them.
pub(super) fn base(table: &Table, image: &Image) -> Option<u64> {
    const WITNESSES: usize = 32;
    let witnesses = table.functions(image).filter_map(|function| Some((function.inlining()?.1, function)));
    let witnesses = Vec::from_iter(witnesses.take(WITNESSES));
    let fits =
        |base: &u64| witnesses.iter().all(|(offset, it)| it.call(base.wrapping_add((*offset).into()), 0).is_some());
    table.module.iter().skip(32).copied().find(fits)
}
