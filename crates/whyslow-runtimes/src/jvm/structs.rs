//! The tables in which HotSpot describes its own data to debuggers: `gHotSpotVMStructs` and its like.

use rustc_hash::FxHashMap;
use whyslow_binary::Image;

use crate::remote::Remote;
use whyslow_binary::Bytes;

/// No version has half as many entries in a table.
const MOST_ENTRIES: u64 = 8192;

/// Offsets of fields, addresses of statics, sizes of types and values of constants, by name.
pub(super) struct Structs(FxHashMap<String, u64>);

/// A loaded `libjvm.so`.
pub(super) struct Library {
    pub(super) image: Image,
    /// What to add to an address of the file to get the process's.
    pub(super) bias: u64,
}

impl Library {
    pub(super) fn symbol(&self, name: &str) -> Option<u64> {
        Some(self.image.symbol(name)?.wrapping_add(self.bias))
    }

    /// Constant text. The file is quicker to read than the process.
    pub(super) fn text(&self, address: u64) -> Option<String> {
        Bytes(self.image.bytes_from(address.wrapping_sub(self.bias))).text()
    }

    /// The `columns` of each entry of a table. The first is never null but in the entry that ends it.
    fn table<const N: usize>(&self, remote: &Remote, table: &str, columns: [&str; N]) -> Option<Vec<[u64; N]>> {
        const AT_ONCE: u64 = 16;
        let value = |name: String| remote.u64(self.symbol(&name)?);
        let start = value(format!("gHotSpotVM{table}s")).filter(crate::remote::is_pointer)?;
        let stride = value(format!("gHotSpotVM{table}EntryArrayStride")).filter(|stride| (8..256).contains(stride))?;
        let offsets = columns.map(|column| value(format!("gHotSpotVM{table}Entry{column}Offset")));
        let mut entries = Vec::new();
        for first in (0..MOST_ENTRIES).step_by(AT_ONCE as usize) {
            for entry in remote
                .bytes(start + first * stride, AT_ONCE * stride + 8)?
                .chunks_exact(stride as usize)
                .take(AT_ONCE as usize)
            {
                let row = offsets.map(|offset| offset.and_then(|offset| Bytes::at(entry, offset).u64()).unwrap_or(0));
                if row[0] == 0 {
                    return Some(entries);
                }
                entries.push(row);
            }
        }
        None
    }
}

impl Structs {
    /// `None` until the library's constructors have run.
    pub(super) fn read(library: &Library, remote: &Remote) -> Option<Self> {
        let mut all = FxHashMap::default();
        let columns = ["TypeName", "FieldName", "IsStatic", "Offset", "Address"];
        for [owner, field, is_static, offset, address] in library.table(remote, "Struct", columns)? {
            let name = format!("{}::{}", library.text(owner)?, library.text(field)?);
            all.insert(name, if is_static as u32 != 0 { address } else { offset });
        }
        for [name, size] in library.table(remote, "Type", ["TypeName", "Size"])? {
            all.insert(library.text(name)?, size);
        }
        all.contains_key("JVMFlag").then_some(Self(all))
    }

    /// The value for `Type::_field`, or for `Type` its size. Alternatives for other versions are separated by `|`.
    pub(super) fn get(&self, names: &str) -> Option<u64> {
        names.split('|').find_map(|name| self.0.get(name).copied())
    }
}

/// Declares a struct of values from the tables, with a function that reads them all or none.
macro_rules! layout {
    ($(#[$doc:meta])* $name:ident { $($field:ident: $source:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        struct $name { $($field: u64,)* }

        impl $name {
            fn read(structs: &$crate::jvm::structs::Structs) -> Option<Self> {
                Some(Self { $($field: structs.get($source)?,)* })
            }
        }
    };
}
pub(super) use layout;
