//! The function symbols of a binary and of its debug files.

use std::cell::OnceCell;
use std::ops::Range;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind};
use rustc_hash::FxHashMap;

use super::names;
use crate::unwind::stub_sections;
use crate::{Image, InstructionSet, aarch64, x86_64};

#[derive(Clone, Copy)]
pub(super) struct Symbol<'a> {
    pub(super) start: u64,
    pub(super) size: u64,
    pub(super) name: &'a [u8],
    /// For a static function, the file that the symbol table lists it under.
    file: Option<&'a [u8]>,
    exported: bool,
}

impl Symbol<'_> {
    /// Of several names for one address, the lowest rank is the one that programmers write: `read`, not `__libc_read`.
    fn rank(&self) -> impl Ord + use<> {
        let is_old_version = self.name.contains(&b'@') && !self.name.windows(2).any(|pair| pair == b"@@");
        let underscores = self.name.iter().take_while(|&&byte| byte == b'_').count();
        let length = self.name.iter().take_while(|&&byte| byte != b'@').count();
        (self.size == 0, !self.exported, is_old_version, underscores, length)
    }
}

pub(super) struct SymbolTable<'a> {
    /// Sorted by address.
    symbols: Vec<Symbol<'a>>,
    /// The addresses of each stub that leads to another module, and the function that it leads to.
    stubs: Vec<(Range<u64>, Option<&'a [u8]>)>,
    /// For each plain name, whether several functions have it.
    shared_names: OnceCell<FxHashMap<&'a [u8], (u64, bool)>>,
    is_full: bool,
    set: Option<InstructionSet>,
}

/// Whether an Arm toolchain made the symbol only to mark where code or data starts, as `$x` or `$d.12`.
fn is_mapping_symbol(name: &[u8]) -> bool {
    matches!(name, [b'$', b'x' | b'd' | b'a' | b't'] | [b'$', b'x' | b'd' | b'a' | b't', b'.', ..])
}

pub(crate) fn stubs<'a>(image: &Image, elf: &object::File<'a>) -> Vec<(Range<u64>, Option<&'a [u8]>)> {
    let name = |target| match target {
        RelocationTarget::Symbol(index) => elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?.name_bytes().ok(),
        _ => None,
    };
    let sections = stub_sections(elf);
    let slots: Vec<(Range<u64>, u64)> = sections
        .iter()
        .flat_map(|section| {
            let mut start = section.start;
            let code = image.bytes_at(section).unwrap_or_default();
            let jumps: Vec<_> = match InstructionSet::of(elf) {
                Some(InstructionSet::X86_64) => x86_64::stub_slots(code, section.start).collect(),
                Some(InstructionSet::AArch64) => aarch64::stub_slots(code, section.start).collect(),
                None => Vec::new(),
            };
            jumps.into_iter().map(move |(end, slot)| (std::mem::replace(&mut start, end)..end, slot))
        })
        .collect();
    let mut names: FxHashMap<u64, Option<&[u8]>> = slots.iter().map(|&(_, slot)| (slot, None)).collect();
    for (slot, relocation) in elf.dynamic_relocations().into_iter().flatten() {
        names.entry(slot).and_modify(|entry| *entry = name(relocation.target()));
    }
    let named = slots.into_iter().map(|(addresses, slot)| (addresses, names[&slot]));
    named.chain(sections.into_iter().map(|section| (section, None))).collect()
}

impl<'a> SymbolTable<'a> {
    /// `files` starts with the binary itself.
    pub(super) fn new(image: &Image, files: &[&object::File<'a>]) -> Self {
        let mut symbols = Vec::new();
        for elf in files {
            let mut file = None;
            for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
                let is_code = matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Unknown) && !symbol.is_undefined();
                match symbol.name_bytes() {
                    Ok(name) if symbol.kind() == SymbolKind::File => file = Some(name),
                    Ok(name) if is_mapping_symbol(name) => {}
                    Ok(name) if is_code && !name.is_empty() && symbol.address() != 0 => symbols.push(Symbol {
                        start: symbol.address(),
                        size: symbol.size(),
                        name,
                        file: file.filter(|_| symbol.is_local()),
                        exported: symbol.is_global(),
                    }),
                    _ => {}
                }
            }
        }
        symbols.sort_unstable_by_key(|symbol| symbol.start);
        Self {
            symbols,
            stubs: stubs(image, files[0]),
            shared_names: OnceCell::new(),
            is_full: files.iter().any(|elf| elf.symbols().next().is_some()),
            set: InstructionSet::of(files[0]),
        }
    }

    /// Whether the binary's code can be decoded. Other code stays out of a recording, where it could be taken for x86-64.
    pub(super) fn is_decodable(&self) -> bool {
        self.set == Some(InstructionSet::X86_64)
    }

    /// Whether there is more than the exported names.
    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// The function that covers `address`. `bounds` are those that the unwind table gives, if it has any.
    pub(super) fn covering(&self, address: u64, bounds: Option<&Range<u64>>) -> Option<Symbol<'a>> {
        /// Assembly has labels inside functions, seldom more than this many.
        const LABELS: usize = 64;
        let after = self.symbols.partition_point(|symbol| symbol.start <= address);
        let nearest = || self.symbols[..after].iter().rev().take(LABELS);
        let best_at = |start| {
            let aliases = self.symbols[..after].iter().rev().skip_while(|symbol| symbol.start > start);
            aliases
                .take_while(|symbol| symbol.start == start)
                .min_by_key(|symbol| (symbol.rank(), symbol.name))
                .copied()
        };
        if let Some(sized) = nearest().find(|symbol| address - symbol.start < symbol.size) {
            return best_at(sized.start).map(|best| Symbol { size: sized.size, ..best });
        }
        // A symbol without a size is trusted only where nothing unnamed can lie between it and the address.
        let label = best_at(nearest().next()?.start).filter(|label| label.size == 0)?;
        let end = match bounds {
            Some(bounds) => (bounds.start <= label.start).then_some(bounds.end),
            None => self.symbols.get(after).filter(|_| self.is_full).map(|next| next.start),
        };
        Some(Symbol { size: end? - label.start, ..label })
    }

    /// The stub that covers `address`, named as `function@plt`.
    pub(super) fn stub(&self, address: u64) -> Option<(Range<u64>, String)> {
        let (addresses, target) = self.stubs.iter().find(|(addresses, _)| addresses.contains(&address))?;
        Some((addresses.clone(), target.map_or_else(|| "[plt]".into(), |name| names::demangle(name) + "@plt")))
    }

    /// The file that tells `symbol` from another static function of the same name, if there is one.
    pub(super) fn distinguishing_file(&self, symbol: &Symbol<'a>) -> Option<&'a [u8]> {
        let file = symbol.file.filter(|_| !names::is_mangled(symbol.name))?;
        let shared = self.shared_names.get_or_init(|| {
            let mut shared = FxHashMap::default();
            for symbol in self.symbols.iter().filter(|symbol| !names::is_mangled(symbol.name)) {
                let (first, several) = shared.entry(symbol.name).or_insert((symbol.start, false));
                *several |= *first != symbol.start;
            }
            shared
        });
        shared.get(symbol.name.split(|&byte| byte == b'.').next()?)?.1.then_some(file)
    }
}
