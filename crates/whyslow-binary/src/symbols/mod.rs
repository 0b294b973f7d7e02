//! Names, lines, code and source for the addresses that a profile uses.

mod collect;
mod dwarf;
mod entries;
mod kernel;
mod names;
mod source;
mod table;

use std::collections::BTreeSet;

use object::{Object, ObjectSymbol, SymbolKind};
use typed_arena::Arena;
use whyslow_profile::{Detail, Symbols, Variable};

use crate::unwind::Cfi;
use crate::{Image, debug_files, go};
use collect::Collector;
use dwarf::DebugInfo;
pub use entries::{Entry, entries, inlined};
pub use kernel::symbolise_kernel;
pub use names::demangle;
pub use source::{excerpts, read_source};
use table::SymbolTable;
pub(crate) use table::stubs;

/// The addresses of one module that a profile uses.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Every frame's address, with how much time was spent there.
    pub addresses: Vec<(u64, Heat)>,
    /// Addresses in global variables.
    pub variables: Vec<u64>,
    /// The number of samples in the whole profile.
    pub all_samples: u64,
}

/// How many samples a frame is the innermost of, or the direct caller of the innermost.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heat {
    /// Samples taken at this address.
    pub own: u64,
    /// Samples taken in a function that was called from this address.
    pub callee: u64,
}

fn variables(files: &[&object::File<'_>], wanted: &[u64]) -> Vec<Variable> {
    let wanted: BTreeSet<u64> = wanted.iter().copied().collect();
    let symbols =
        files.iter().take_while(|_| !wanted.is_empty()).flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
    let variable = |symbol: object::Symbol<'_, '_>| {
        let addresses = symbol.address()..symbol.address().checked_add(symbol.size())?;
        wanted.range(addresses.clone()).next()?;
        Some(Variable { addresses, name: names::demangle(symbol.name_bytes().ok()?) })
    };
    symbols.filter(|symbol| symbol.kind() == SymbolKind::Data).filter_map(variable).collect()
}

/// Resolves `wanted`. Only the compilation units that it touches are parsed.
pub fn symbolise(image: &Image, wanted: &Wanted) -> Symbols {
    let Some(elf) = image.is_intact().then(|| image.elf()).flatten() else { return Symbols::default() };
    let separate = if elf.has_debug_symbols() { None } else { debug_files::separate(image) };
    let separate_elf = separate.as_ref().and_then(|file| object::File::parse(&*file.bytes).ok());
    let mini = debug_files::mini_debug_info(&elf);
    let mini_elf = mini.as_deref().and_then(|bytes| object::File::parse(bytes).ok());

    let files: Vec<_> = [Some(&elf), separate_elf.as_ref(), mini_elf.as_ref()].into_iter().flatten().collect();
    let table = SymbolTable::new(image, &files);
    let arena = Arena::new();
    let debug_info = match (&separate, &separate_elf) {
        (Some(file), Some(separate_elf)) => DebugInfo::load(image, separate_elf, &file.path, &arena),
        _ => DebugInfo::load(image, &elf, image.path(), &arena),
    };

    let (cfi, go) = (Cfi::new(image), go::Table::new(image));
    let mut symbols = Collector::new(image, &cfi, &table, (debug_info.as_ref(), go.as_ref())).collect(wanted);
    symbols.variables = variables(&files, &wanted.variables);
    symbols.detail = if table.is_full() || go.is_some() { Detail::Names } else { Detail::Stripped };
    symbols
}
