//! Code objects: a function's name, its file, and the line of each instruction.

use std::ops::Range;

use whyslow_binary::Bytes;

use super::layout::Layout;
use crate::remote::Remote;

/// Offsets in any object of variable size, and in a `bytes`.
const TYPE: u64 = 8;
const SIZE: u64 = 16;
const BYTES: u64 = 32;
/// No function's bytecode is searched for its header further than this.
const LONGEST: u64 = 64 << 10;

pub(super) struct Code {
    pub(super) address: u64,
    /// Pointers and sizes, which tell it from a later object at the same address.
    identity: [u64; 4],
    pub(super) bytecode: Range<u64>,
    pub(super) name: String,
    pub(super) file: String,
    first_line: u32,
    /// The offset at which each stretch of bytecode ends, and its line.
    lines: Vec<(u64, Option<u32>)>,
}

/// The table of 3.10: pairs of a length in bytes and a step in lines.
fn old_lines(table: &[u8], first: u32) -> Vec<(u64, Option<u32>)> {
    let (mut end, mut line) = (0, first);
    let entry = |&[length, step]: &[u8; 2]| {
        let step = Some(step as i8).filter(|&step| step != i8::MIN);
        (end, line) = (end + u64::from(length), line.wrapping_add_signed(step.unwrap_or(0).into()));
        (end, step.map(|_| line))
    };
    table.as_chunks().0.iter().map(entry).collect()
}

/// That of later versions. Only an entry's first byte has the top bit, and it holds a form and a length in words.
fn lines(table: &[u8], first: u32) -> Vec<(u64, Option<u32>)> {
    let (mut end, mut line) = (0, first);
    let entry = |entry: &[u8]| {
        let form = entry[0] >> 3 & 15;
        let step = match form {
            10..=12 => i32::from(form - 10),
            13 | 14 => {
                let digits = entry[1..].iter().position(|byte| byte & 64 == 0).map_or(0, |last| last + 1).min(5);
                let number = entry[1..][..digits].iter().rfold(0, |number, byte| number << 6 | i32::from(byte & 63));
                if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
            }
            _ => 0,
        };
        (end, line) = (end + 2 * u64::from((entry[0] & 7) + 1), line.wrapping_add_signed(step));
        (end, (form != 15).then_some(line))
    };
    table.chunk_by(|_, next| next & 128 == 0).map(entry).collect()
}

impl Code {
    /// The line of the instruction at an address. One that has none of its own counts as the function's first.
    pub(super) fn line(&self, address: u64) -> u32 {
        let offset = address.saturating_sub(self.bytecode.start);
        let entry = self.lines.get(self.lines.partition_point(|it| it.0 <= offset));
        entry.and_then(|it| it.1).filter(|&line| line > 0).unwrap_or(self.first_line)
    }

    /// Whether a pointer to the next instruction could be this one.
    pub(super) fn holds(&self, next: u64) -> bool {
        (self.bytecode.start..=self.bytecode.end).contains(&next) && next.is_multiple_of(2)
    }
}

/// One process's memory, as CPython's objects.
pub(super) struct Objects {
    pub(super) remote: Remote,
    pub(super) layout: Layout,
    pub(super) code_type: u64,
}

impl Objects {
    fn string(&self, address: u64) -> Option<String> {
        const STATE: u64 = 32;
        const IS_COMPACT: u32 = 1 << 5;
        const IS_ASCII: u32 = 1 << 6;
        let head = self.remote.array::<40>(address)?;
        let state = Bytes::at(&head, STATE).u32().filter(|state| state & IS_COMPACT != 0)?;
        let (length, width) =
            (Bytes::at(&head, SIZE).u64()?.min(4096), Some(state >> 2 & 7).filter(|it| [1, 2, 4].contains(it))?);
        let extra = if state & IS_ASCII != 0 {
            0
        } else if self.layout.minor < 12 {
            24
        } else {
            16
        };
        let bytes = self.remote.bytes(address + self.layout.ascii + extra, length * u64::from(width))?;
        let character = |unit: &[u8]| char::from_u32(unit.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte)));
        Some(bytes.chunks(width as usize).map(|unit| character(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
    }

    /// The identity of the code object at an address, if one is there, and its first line.
    fn head(&self, address: u64) -> Option<([u64; 4], u32)> {
        let Layout { minor, file, name, lines, first_line, bytecode, .. } = self.layout;
        let head = self.remote.bytes(address, bytecode.max(lines + 8))?;
        let word = |offset| Bytes::at(&head, offset).u64();
        word(TYPE).filter(|&it| it == self.code_type)?;
        let identity = [word(name)?, word(file)?, word(lines)?, word(if minor == 10 { bytecode } else { SIZE })?];
        Some((identity, Bytes::at(&head, first_line).u32()?))
    }

    /// Whether it is still there. None if the process has gone.
    pub(super) fn still_has(&self, code: &Code) -> Option<bool> {
        match self.head(code.address) {
            Some(head) => Some(head == (code.identity, code.first_line)),
            None => self.remote.u8(self.code_type).map(|_| false),
        }
    }

    pub(super) fn code(&self, address: u64) -> Option<Code> {
        let (identity @ [name, file, table, last], first_line) = self.head(address)?;
        let extent = |bytes: u64| Some((bytes.checked_add(BYTES)?, self.remote.u64(bytes.checked_add(SIZE)?)?));
        let (start, length) = if self.layout.minor == 10 {
            extent(last)?
        } else {
            (address + self.layout.bytecode, last.checked_mul(2)?)
        };
        let table = extent(table).and_then(|(start, length)| self.remote.bytes(start, length))?;
        Some(Code {
            address,
            identity,
            bytecode: start..start.checked_add(length).filter(|_| length < 1 << 26)?,
            name: self.string(name)?,
            file: self.string(file)?,
            first_line,
            lines: if self.layout.minor == 10 { old_lines } else { lines }(&table, first_line),
        })
    }

    /// The code that `next` points into. From 3.11 on its header is just before; in 3.10 it is one of `pointers`.
    pub(super) fn code_around(&self, next: u64, pointers: impl Iterator<Item = u64>) -> Option<Code> {
        const PAGE: u64 = 4096;
        if self.layout.minor == 10 {
            let is_code =
                |address: &u64| address.is_multiple_of(16) && self.remote.u64(address + TYPE) == Some(self.code_type);
            let mut codes = pointers.filter(crate::remote::is_pointer).filter(is_code).filter_map(|it| self.code(it));
            return codes.find(|code| code.holds(next));
        }
        let pages = (next.saturating_sub(LONGEST) / PAGE..=next / PAGE).rev().map(|page| page * PAGE);
        for (start, bytes) in pages.map_while(|start| Some((start, self.remote.bytes(start, PAGE.min(next - start))?)))
        {
            if let Some(nth) = bytes.as_chunks().0.iter().rposition(|&word| u64::from_le_bytes(word) == self.code_type)
            {
                return self.code((start + 8 * nth as u64).checked_sub(TYPE)?).filter(|code| code.holds(next));
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_of_table_give_lines() {
        assert_eq!(old_lines(&[4, 1, 2, 0x80, 6, 0xff], 10), [(4, Some(11)), (6, None), (12, Some(10))]);
        // The same line; two further; none; and 100 back, whose number takes two digits.
        let table = [0x80, 0, 0xe1, 4, 9, 0xf8, 0xe8, 64 | 9, 3];
        assert_eq!(lines(&table, 200), [(2, Some(200)), (6, Some(202)), (8, None), (10, Some(102))]);
    }
}
