//! The functions that a module defines, and those that it only has inlined.

use gimli::Dwarf;
use object::{Object, ObjectSymbol, SymbolFlags, SymbolKind};
use typed_arena::Arena;

use super::{dwarf, names};
use crate::{Image, debug_files};

/// A function's entry point, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    /// Its address.
    pub address: u64,
    /// Whether this name is one that programmers do not write, such as `__libc_read`.
    is_internal: bool,
    /// The demangled name.
    pub name: String,
    /// Its length.
    pub size: u64,
    /// Whether the dynamic linker calls it to learn which code to use.
    pub is_resolver: bool,
    /// Whether it is a part that the compiler set aside, which is reached by jumps.
    pub is_cold: bool,
}

/// Runs `read` on a module's file, and on its debug file if it has one.
fn with_files<T>(image: &Image, read: impl FnOnce(&[object::File<'_>]) -> T) -> T {
    let separate = image.elf().filter(|elf| !elf.has_debug_symbols()).and_then(|_| debug_files::separate(image));
    let separate = separate.as_ref().and_then(|file| object::File::parse(&*file.bytes).ok());
    read(&Vec::from_iter(image.elf().into_iter().chain(separate)))
}

/// Every named function, by address.
pub fn entries(image: &Image) -> Vec<Entry> {
    let entry = |symbol: object::Symbol<'_, '_>| {
        let raw = symbol.name_bytes().ok().filter(|_| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())?;
        let has = |piece: &str| raw.split(|&byte| byte == b'.').skip(1).any(|part| part == piece.as_bytes());
        // The rest of a function that was split is called by its start, and would double the count.
        let name = names::demangle(raw) + if has("part") { " (part)" } else { "" };
        Some(Entry {
            address: symbol.address(),
            is_internal: name.starts_with('_') || !symbol.is_global(),
            name,
            size: symbol.size(),
            is_resolver: matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == object::elf::STT_GNU_IFUNC),
            is_cold: has("cold"),
        })
    };
    let mut entries: Vec<Entry> = with_files(image, |files| {
        files.iter().flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols())).filter_map(entry).collect()
    });
    entries.sort_unstable();
    entries.dedup();
    entries
}

fn inlined_in(elf: &object::File<'_>, found: &mut Vec<String>) -> gimli::Result<()> {
    let arena = Arena::new();
    let dwarf = Dwarf::load(dwarf::sections(elf, &arena, dwarf::needed))?;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == gimli::DW_TAG_subprogram && entry.attr_value(gimli::DW_AT_inline).is_some() {
                // A method is named where its class declares it.
                let declared = match entry.attr_value(gimli::DW_AT_specification) {
                    Some(gimli::AttributeValue::UnitRef(offset)) => Some(unit.entry(offset)?),
                    _ => None,
                };
                let name = [gimli::DW_AT_linkage_name, gimli::DW_AT_name]
                    .into_iter()
                    .find_map(|it| declared.as_ref().unwrap_or(entry).attr_value(it));
                found.extend(
                    name.and_then(|name| dwarf.attr_string(&unit, name).ok()).map(|name| names::demangle(name.slice())),
                );
            }
        }
    }
    Ok(())
}

/// The functions that the debug information says were inlined somewhere. It reads all of that, which can take seconds.
pub fn inlined(image: &Image) -> Vec<String> {
    let mut found = Vec::new();
    // What was read before an error still counts.
    with_files(image, |files| files.iter().for_each(|elf| inlined_in(elf, &mut found).unwrap_or(())));
    found
}
