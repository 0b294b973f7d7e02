//! Lines and inlined calls from DWARF, wherever its parts are kept.

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{AttributeValue, Dwarf, DwarfPackage, EndianSlice, LittleEndian, SectionId, UnitOffset};
use object::{Object, ObjectSection};
use typed_arena::Arena;

use crate::Image;
use crate::bytes::Contents;
use crate::debug_files::{self, as_path};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// One function at an address: the innermost, or one that it is inlined into.
pub(super) struct DebugFrame<'a> {
    pub(super) name: Option<&'a [u8]>,
    /// For Rust's containers, whose legacy symbols say only `T`: the name with the real arguments.
    pub(super) instance: Option<&'a [u8]>,
    pub(super) file: Option<&'a str>,
    pub(super) line: Option<u32>,
}

pub(super) struct DebugInfo<'a> {
    image: &'a Image,
    arena: &'a Arena<Contents>,
    context: Context<Slice<'a>>,
    package: Option<DwarfPackage<Slice<'a>>>,
}

/// Loads sections of `elf`, unpacking those that are compressed, under the names that `name` gives them.
pub(super) fn sections<'a, 'f>(
    elf: &'f object::File<'a>,
    arena: &'a Arena<Contents>,
    name: fn(SectionId) -> Option<&'static str>,
) -> impl FnMut(SectionId) -> gimli::Result<Slice<'a>> + 'f {
    move |id| {
        let section = name(id).and_then(|name| elf.section_by_name(name));
        let bytes = match section.and_then(|section| section.uncompressed_data().ok()).unwrap_or_default() {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => &**arena.alloc(Contents::Owned(bytes)),
        };
        Ok(EndianSlice::new(bytes, LittleEndian))
    }
}

/// Leaves out what describes variables, types and macros, which can be as large as all the rest.
pub(super) fn needed(id: SectionId) -> Option<&'static str> {
    use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
    (!matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes)).then(|| id.name())
}

fn is_rust_container(symbol: &[u8]) -> bool {
    [&b"_ZN5alloc"[..], b"_ZN9hashbrown3map"].iter().any(|start| symbol.starts_with(start)) && symbol.contains(&b'$')
}

fn keep(bytes: Contents, arena: &Arena<Contents>) -> Option<object::File<'_>> {
    object::File::parse(&**arena.alloc(bytes)).ok()
}

impl<'a> DebugInfo<'a> {
    /// The DWARF in `elf`, which was found at `path` and describes `image`.
    pub(super) fn load(
        image: &'a Image,
        elf: &object::File<'a>,
        path: &Path,
        arena: &'a Arena<Contents>,
    ) -> Option<Self> {
        if !elf.has_debug_symbols() {
            return None;
        }
        let mut dwarf = Dwarf::load(sections(elf, arena, needed)).ok()?;
        if let Some(shared) = debug_files::supplementary(image, elf, path).and_then(|file| keep(file.bytes, arena)) {
            dwarf.load_sup(sections(&shared, arena, needed)).ok()?;
        }
        dwarf.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let package = image.places(&image.path().with_added_extension("dwp")).iter().find_map(|path| {
            let elf = keep(Contents::open(path)?, arena)?;
            DwarfPackage::load(sections(&elf, arena, SectionId::dwo_name), EndianSlice::new(&[], LittleEndian)).ok()
        });
        Some(Self { image, arena, context: Context::from_dwarf(dwarf).ok()?, package })
    }

    /// A unit that `-gsplit-dwarf` left in a package or in a file of its own.
    fn split_unit(&self, load: &SplitDwarfLoad<Slice<'a>>) -> Option<Dwarf<Slice<'a>>> {
        if let Some(Ok(Some(unit))) = self.package.as_ref().map(|package| package.find_cu(load.dwo_id, &load.parent)) {
            return Some(unit);
        }
        let name = as_path(load.path?.slice());
        let built: PathBuf = load.comp_dir.iter().map(|directory| as_path(directory.slice())).chain([name]).collect();
        let beside = self.image.path().with_file_name(name.file_name()?);
        [built, beside].iter().flat_map(|path| self.image.places(path)).find_map(|path| {
            let elf = keep(Contents::open(&path)?, self.arena)?;
            let mut dwarf = Dwarf::load(sections(&elf, self.arena, SectionId::dwo_name)).ok()?;
            dwarf.make_dwo(&load.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        })
    }

    /// The `DW_AT_name` of an entry in the unit that covers `address`, or of what it is an instance of.
    fn plain_name(&self, address: u64, mut offset: UnitOffset) -> Option<&'a [u8]> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        // An instance refers to its abstract form, and that to its declaration.
        for _ in 0..3 {
            let entry = unit.entry(offset).ok()?;
            if let Some(name) = entry.attr_value(gimli::DW_AT_name) {
                return Some(unit.attr_string(name).ok()?.slice());
            }
            let origin =
                entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification));
            let AttributeValue::UnitRef(next) = origin? else { return None };
            offset = next;
        }
        None
    }

    /// Whether a function covers `address` only because the linker dropped it, and left its entry at address 0 or 1.
    fn is_discarded(&self, address: u64, function: UnitOffset) -> Option<bool> {
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads()?;
        let mut ranges = unit.die_ranges(&unit.entry(function).ok()?).ok()?;
        Some(std::iter::from_fn(|| ranges.next().ok()?).any(|range| range.begin <= 1 && address < range.end))
    }

    /// The functions at `address`, innermost first. Empty where the DWARF does not cover it.
    pub(super) fn frames(&self, address: u64) -> Vec<DebugFrame<'_>> {
        let mut lookup = self.context.find_frames(address);
        let found = loop {
            match lookup {
                LookupResult::Output(found) => break found,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        };
        let Ok(mut found) = found else { return Vec::new() };
        let found = Vec::from_iter(std::iter::from_fn(|| found.next().ok()?));
        if found.last().and_then(|outermost| self.is_discarded(address, outermost.dw_die_offset?)) == Some(true) {
            return Vec::new();
        }
        found
            .into_iter()
            .map(|frame| DebugFrame {
                instance: frame
                    .function
                    .as_ref()
                    .filter(|function| is_rust_container(function.name.slice()))
                    .and(frame.dw_die_offset)
                    .and_then(|entry| self.plain_name(address, entry)),
                name: frame.function.map(|function| function.name.slice()),
                file: frame.location.as_ref().and_then(|location| location.file),
                line: frame.location.and_then(|location| location.line).filter(|&line| line != 0),
            })
            .collect()
    }
}
