//! V8's tables that lead from code to positions in a script.

use whyslow_binary::Bytes;

/// A position in a script, and the number of the inlined call that it is in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) offset: Option<u32>,
    pub(super) inlining: Option<u32>,
}

impl Position {
    /// Both are stored plus one. With the lowest bit set, it is a place in V8's own source.
    pub(super) fn new(bits: u64) -> Self {
        let field = |shift: u32, width: u32| ((bits >> shift) as u32 & ((1 << width) - 1)).checked_sub(1);
        Self { offset: field(1, 30).filter(|_| bits & 1 == 0), inlining: field(31, 16) }
    }
}

/// Each offset in code from which a position holds.
#[derive(Default)]
pub(super) struct Positions(Vec<(u64, Position)>);

impl Positions {
    /// A table is pairs of steps. That of the offset has some `flags` below it, and that of the position its sign.
    pub(super) fn new(table: &[u8], flags: u32) -> Self {
        let (mut table, mut offset, mut bits) = (Bytes(table), 0u64, 0u64);
        let entry = || {
            let (step, change) = (table.varint()?, table.varint()?);
            (offset, bits) =
                (offset.wrapping_add(step >> flags), bits.wrapping_add(change >> 1 ^ (change & 1).wrapping_neg()));
            Some((offset, Position::new(bits)))
        };
        Self(std::iter::from_fn(entry).collect())
    }

    pub(super) fn at(&self, offset: u64) -> Position {
        // The table counts from -1, which stands for the function's entry.
        self.0[..self.0.partition_point(|it| it.0 <= offset.saturating_add(1))]
            .last()
            .map(|it| it.1)
            .unwrap_or_default()
    }
}

/// For Sparkplug's code: where the code of each bytecode ends, and that bytecode's offset.
///
/// Its table has the length of the prologue, and then that of each bytecode's code.
pub(super) fn baseline_offsets(table: &[u8], bytecode: &[u8], sizes: &[u8]) -> Vec<(u64, u64)> {
    let mut table = Bytes(table);
    let (mut end, mut offset) = (table.varint().unwrap_or(0), 0);
    let size =
        |width: usize, at: usize| sizes.get(width * (sizes.len() / 3) + usize::from(*bytecode.get(at)?)).copied();
    let entry = || {
        end = end.checked_add(table.varint()?)?;
        // The first two bytecodes widen the operands of the next.
        let length = match *bytecode.get(offset)? {
            prefix @ 0..=1 => 1 + usize::from(size(usize::from(prefix) + 1, offset + 1)?),
            _ => size(0, offset)?.max(1).into(),
        };
        offset += length;
        Some((end, (offset - length) as u64))
    };
    std::iter::from_fn(entry).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_give_positions() {
        // At the entry position 9; at 4 position 4; at 6 the same in inlined call 0.
        let positions = Positions::new(&[0, 40, 11, 19, 4, 0x80, 0x80, 0x80, 0x80, 0x10], 1);
        let at = |offset| (positions.at(offset).offset, positions.at(offset).inlining);
        assert_eq!([at(3), at(4), at(99)], [(Some(9), None), (Some(4), None), (Some(4), Some(0))]);
        let sizes = [1, 1, 2, 1, 1, 3, 1, 1, 5];
        assert_eq!(baseline_offsets(&[10, 4, 6, 1], &[2, 9, 0, 2, 9, 9, 2, 9], &sizes), [(14, 0), (20, 2), (21, 6)]);
    }
}
