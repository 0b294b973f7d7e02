//! Names for kernel addresses.

use rustc_hash::FxHashMap;
use whyslow_profile::{AddressRange, Detail, Function, Location, Symbols};

use super::{Wanted, names};

/// Resolves `wanted` against the text of `/proc/kallsyms`, in which every address is zero for a reader who may not know.
pub fn symbolise_kernel(kallsyms: &str, wanted: &Wanted) -> Symbols {
    let parse = |line| {
        let mut fields = str::split_ascii_whitespace(line);
        let start = u64::from_str_radix(fields.next()?, 16).ok().filter(|&start| start != 0)?;
        matches!(fields.next()?, "t" | "T" | "w" | "W").then_some((start, fields.next()?))
    };
    let mut table: Vec<(u64, &str)> = kallsyms.lines().filter_map(parse).collect();
    table.sort_by_key(|&(start, _)| start);

    let mut addresses: Vec<u64> = wanted.addresses.iter().map(|&(address, _)| address).collect();
    addresses.sort_unstable();
    let detail = if table.is_empty() { Detail::Stripped } else { Detail::Names };
    let mut symbols = Symbols { detail, ..Symbols::default() };
    let mut locations = FxHashMap::default();
    for start in addresses {
        let Some(&(_, name)) = table[..table.partition_point(|&(symbol, _)| symbol <= start)].last() else { continue };
        let location = *locations.entry(names::demangle(name.as_bytes())).or_insert_with_key(|name: &String| {
            let function = symbols.functions.push(Function { name: name.clone(), named: true, file: None, line: None });
            symbols.locations.push(Location { function, file: None, line: None, inlined_at: None, instance: None })
        });
        symbols.ranges.push(AddressRange { start, length: 1, location });
    }
    symbols
}
