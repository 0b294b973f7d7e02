//! Go's own table of functions, lines and frame sizes. The runtime needs it, so a stripped program has it too.
//!
//! Its layout is that of Go 1.18, and with small changes that of 1.20 and later.

mod inlined;

use std::cell::{LazyCell, OnceCell};
use std::ffi::CStr;
use std::ops::Range;

use object::{Object, ObjectSection, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::{Bytes, Image};

const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// Words of the runtime's `moduledata`, which starts with the table's address.
const MODULE_TEXT: usize = 22;
const MODULE_WORDS: u64 = 64;

/// Where the parts of the table are, as addresses of the file.
pub struct Table {
    is_old: bool,
    /// The size of the shortest instruction.
    quantum: u64,
    functions: usize,
    text: u64,
    names: u64,
    units: u64,
    files: u64,
    values: u64,
    index: u64,
    /// The first words of `moduledata`, or none.
    module: Vec<u64>,
    /// What the offsets of functions' data count from.
    data: OnceCell<Option<u64>>,
}

/// One function's entry.
pub struct Function<'a> {
    table: &'a Table,
    image: &'a Image,
    /// Its code.
    pub addresses: Range<u64>,
    record: &'a [u8],
}

/// One function at an address: the innermost, or one that it is inlined into.
pub(crate) struct Line<'a> {
    pub(crate) name: &'a [u8],
    pub(crate) file: Option<&'a str>,
    pub(crate) line: Option<u32>,
}

fn word(image: &Image, address: u64) -> Option<u64> {
    Bytes(image.bytes_from(address)).u64()
}

fn half(image: &Image, address: u64) -> Option<u32> {
    Bytes(image.bytes_from(address)).u32()
}

fn string(image: &Image, address: u64) -> Option<&CStr> {
    CStr::from_bytes_until_nul(image.bytes_from(address)).ok()
}

/// The addresses of the aligned words in some sections that `is_wanted` picks.
fn search(elf: &object::File<'_>, sections: &[&str], is_wanted: impl Fn(u64) -> bool) -> Vec<u64> {
    let found = |section: object::Section<'_, '_>| {
        let words = (section.address()..).step_by(8).zip(section.data().unwrap_or_default().as_chunks().0);
        Vec::from_iter(words.filter(|it| is_wanted(u64::from_le_bytes(*it.1))).map(|it| it.0))
    };
    sections.iter().filter_map(|name| elf.section_by_name(name)).flat_map(found).collect()
}

/// Whether Go's linker made the file, or part of it.
pub fn is_go(image: &Image) -> bool {
    image
        .elf()
        .is_some_and(|elf| [".go.buildinfo", ".gopclntab"].iter().any(|name| elf.section_by_name(name).is_some()))
}

impl Table {
    /// None unless the image is a Go program whose table has a known layout.
    pub fn new(image: &Image) -> Option<Self> {
        let elf = image.elf().filter(|_| is_go(image))?;
        let is_header =
            |word: u64| [MAGIC_1_18, MAGIC_1_20].contains(&(word as u32)) && word >> 32 & 0xff00_ffff == 8 << 24;
        // Another linker than Go's merges its section into this one.
        let starts = match [".gopclntab", ".data.rel.ro.gopclntab"].iter().find_map(|name| elf.section_by_name(name)) {
            Some(section) => vec![section.address()],
            None => search(&elf, &[".data.rel.ro"], is_header),
        };
        let relocated = LazyCell::new(|| {
            let all = elf.dynamic_relocations().into_iter().flatten();
            let relative = all.filter(|it| it.1.target() == RelocationTarget::Absolute);
            FxHashMap::from_iter(relative.map(|(at, it)| (at, it.addend() as u64)))
        });
        starts.into_iter().find_map(|start| {
            let header = word(image, start).filter(|&word| is_header(word))?;
            let field = |nth: u64| word(image, start.checked_add(8 * nth)?);
            let part = |nth| start.checked_add(field(nth)?);
            let names = part(4)?;
            // lld leaves a position-independent program's pointers only in its relocations.
            let pointer = |at: u64| word(image, at).filter(|&it| it != 0).or_else(|| relocated.get(&at).copied());
            let is_module = |module: &u64| pointer(module.wrapping_add(8)) == Some(names);
            let stored = search(&elf, &[".go.module", ".noptrdata", ".data"], |word| word == start);
            let module = (stored.into_iter().find(is_module))
                .or_else(|| relocated.iter().filter(|it| *it.1 == start).map(|it| *it.0).find(is_module));
            let words =
                |module: u64| (0..MODULE_WORDS).map(move |nth| pointer(module.wrapping_add(8 * nth)).unwrap_or(0));
            let module = Vec::from_iter(module.into_iter().flat_map(words));
            Some(Self {
                is_old: header as u32 == MAGIC_1_18,
                quantum: header >> 48 & 0xff,
                functions: field(1).filter(|&count| count < 1 << 28)? as usize,
                text: module.get(MODULE_TEXT).copied().or_else(|| pointer(start + 8 * 3)).filter(|&text| text != 0)?,
                names,
                units: part(5)?,
                files: part(6)?,
                values: part(7)?,
                index: part(8)?,
                module,
                data: OnceCell::new(),
            })
        })
    }

    /// Each function's start and the offset of its record, and then the end of the last.
    fn index<'a>(&self, image: &'a Image) -> &'a [[u8; 8]] {
        image.bytes_from(self.index).as_chunks().0.get(..=self.functions).unwrap_or_default()
    }

    fn nth<'a>(&'a self, image: &'a Image, nth: usize) -> Option<Function<'a>> {
        let [this, next] = self.index(image).get(nth..)?.first_chunk()?.map(u64::from_le_bytes);
        let [start, end] = [this, next].map(|entry| self.text.saturating_add(entry & 0xffff_ffff));
        let record = image.bytes_from(self.index.checked_add(this >> 32)?);
        Some(Function { table: self, image, addresses: start..end, record })
    }

    /// The function at an address.
    pub fn function<'a>(&'a self, image: &'a Image, address: u64) -> Option<Function<'a>> {
        let offset = address.checked_sub(self.text)?;
        let after = self.index(image).partition_point(|&entry| u64::from_le_bytes(entry) & 0xffff_ffff <= offset);
        // The entries of C functions, which the linker may have put in between, have no tables.
        self.nth(image, after.checked_sub(1)?).filter(|function| function.field(Function::SIZES) != Some(0))
    }

    /// All of them.
    pub fn functions<'a>(&'a self, image: &'a Image) -> impl Iterator<Item = Function<'a>> {
        (0..self.functions).map_while(|nth| self.nth(image, nth))
    }

    fn name<'a>(&self, image: &'a Image, offset: u32) -> Option<&'a [u8]> {
        Some(string(image, self.names.checked_add(offset.into())?)?.to_bytes())
    }
}

impl<'a> Function<'a> {
    /// Positions of 32-bit fields in a record.
    const NAME: u64 = 1;
    const SIZES: u64 = 4;
    const FILES: u64 = 5;
    const LINES: u64 = 6;
    const TABLES: u64 = 7;
    const UNIT: u64 = 8;

    fn field(&self, nth: u64) -> Option<u32> {
        Bytes::at(self.record, 4 * nth).u32()
    }

    /// The position of the last fixed field, whose bytes are an id, flags, nothing, and the number of data.
    fn last_field(&self) -> u64 {
        if self.table.is_old { 9 } else { 10 }
    }

    /// Its name, with its package's path.
    pub fn name(&self) -> &'a [u8] {
        self.field(Self::NAME).and_then(|offset| self.table.name(self.image, offset)).unwrap_or_default()
    }

    /// The value that a table gives an address. A table is pairs of steps, in the value and in the address.
    fn value(&self, table: u32, address: u64) -> Option<i64> {
        let start = self.table.values.checked_add(table.into()).filter(|_| table != 0)?;
        let (mut steps, mut value, mut end) = (Bytes(self.image.bytes_from(start)), -1i64, self.addresses.start);
        while end <= address {
            let step = steps.varint().filter(|&step| step != 0 || end == self.addresses.start)?;
            value = value.wrapping_add((step >> 1) as i64 ^ -((step & 1) as i64));
            end = end.checked_add(steps.varint().filter(|&step| step > 0)?.checked_mul(self.table.quantum.max(1))?)?;
        }
        Some(value)
    }

    /// The bytes that the function has put on the stack at an address.
    pub(crate) fn frame_bytes(&self, address: u64) -> Option<u32> {
        self.value(self.field(Self::SIZES)?, address)?.try_into().ok()
    }

    /// Whether it is the first frame of a stack, or has moved to another stack and so is the first there.
    pub(crate) fn starts_stack(&self) -> bool {
        const TOP_FRAME_OR_WRITES_SP: u32 = 0b11 << 8;
        self.field(self.last_field()).is_some_and(|last| last & TOP_FRAME_OR_WRITES_SP != 0)
    }

    fn line(&self, name: &'a [u8], address: u64) -> Line<'a> {
        let file = || {
            let nth = u32::try_from(self.value(self.field(Self::FILES)?, address)?)
                .ok()?
                .checked_add(self.field(Self::UNIT)?)?;
            let offset = half(self.image, self.table.units.checked_add(4 * u64::from(nth))?)?;
            string(self.image, self.table.files.checked_add(offset.into())?)?.to_str().ok()
        };
        let line = self.field(Self::LINES).and_then(|table| self.value(table, address)?.try_into().ok());
        Line { name, file: file(), line }
    }

    /// The lines at an address, innermost first.
    pub(crate) fn lines(&self, mut address: u64) -> Vec<Line<'a>> {
        const DEEPEST: usize = 256;
        let (mut lines, data) = (Vec::new(), *self.table.data.get_or_init(|| inlined::base(self.table, self.image)));
        while let Some((name, caller)) =
            data.filter(|_| lines.len() < DEEPEST).and_then(|data| self.inlined_at(data, address))
        {
            lines.push(self.line(name, address));
            address = caller;
        }
        lines.push(self.line(self.name(), address));
        lines
    }
}
