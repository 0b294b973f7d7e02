//! One running HotSpot: its version, its flags, and its ways of storing text and numbers.

use rustc_hash::FxHashMap;

use super::structs::{Library, Structs, layout};
use crate::remote::Remote;
use whyslow_binary::Bytes;

layout! {
    Layout {
        version: "Abstract_VM_Version::_vm_major_version",
        flags: "JVMFlag::flags",
        flag_count: "JVMFlag::numFlags",
        flag_size: "JVMFlag",
        flag_name: "JVMFlag::_name",
        flag_value: "JVMFlag::_addr",
        flag_origin: "JVMFlag::_flags",
        symbol_length: "Symbol::_length",
        symbol_body: "Symbol::_body",
        class_name: "Klass::_name",
        pool_size: "ConstantPool",
    }
}

/// Where a flag's value is, and the word that says who set it.
#[derive(Clone, Copy)]
pub(super) struct Flag {
    pub(super) value: u64,
    pub(super) origin: u64,
}

pub(super) struct Vm {
    pub(super) pid: u32,
    pub(super) remote: Remote,
    pub(super) library: Library,
    pub(super) structs: Structs,
    pub(super) version: u32,
    layout: Layout,
    flags: FxHashMap<String, Flag>,
}

/// Why there is no [`Vm`] yet.
pub(super) enum NotReady {
    Starting,
    Unknown,
}

impl Vm {
    /// Says what the tables are, once the VM has read its options.
    pub(super) fn tables(library: &Library, remote: &Remote, known: &mut Option<Structs>) -> Result<Structs, NotReady> {
        let structs = known.take().or_else(|| Structs::read(library, remote)).ok_or(NotReady::Starting)?;
        let interpreter = structs.get("AbstractInterpreter::_code").ok_or(NotReady::Unknown)?;
        if remote.pointer(interpreter).is_some() {
            return Ok(structs);
        }
        *known = Some(structs);
        Err(NotReady::Starting)
    }

    pub(super) fn new(pid: u32, remote: Remote, library: Library, structs: Structs) -> Option<Self> {
        let layout = Layout::read(&structs)?;
        let table = remote
            .bytes(remote.pointer(layout.flags)?, remote.u64(layout.flag_count)?.checked_mul(layout.flag_size)?)?;
        let first = remote.pointer(layout.flags)?;
        let flag = |(nth, entry): (u64, &[u8])| {
            let origin = first + nth * layout.flag_size + layout.flag_origin;
            let value = Bytes::at(entry, layout.flag_value).u64()?;
            Some((library.text(Bytes::at(entry, layout.flag_name).u64()?)?, Flag { value, origin }))
        };
        let flags = (0..).zip(table.chunks_exact(layout.flag_size.max(1) as usize)).filter_map(flag).collect();
        Some(Self { pid, version: remote.u32(layout.version)?, remote, library, structs, layout, flags })
    }

    pub(super) fn is_alive(&self) -> bool {
        self.remote.u8(self.layout.version).is_some()
    }

    pub(super) fn flag(&self, name: &str) -> Option<Flag> {
        self.flags.get(name).copied()
    }

    /// Whether a boolean flag is there, and on.
    pub(super) fn is_on(&self, name: &str) -> bool {
        self.flag(name).and_then(|flag| self.remote.u8(flag.value)) == Some(1)
    }

    /// The text of a `Symbol`, unless it cannot be one.
    pub(super) fn symbol(&self, address: u64) -> Option<String> {
        let length = self.remote.u16(address + self.layout.symbol_length)?;
        let bytes = self.remote.bytes(address + self.layout.symbol_body, length.into())?;
        // The VM's variant of UTF-8 has no zero.
        (!bytes.is_empty() && !bytes.contains(&0))
            .then(|| cesu8::from_java_cesu8(&bytes).ok().map(String::from))
            .flatten()
    }

    /// The text at `index` in a constant pool.
    pub(super) fn constant(&self, pool: u64, index: u32) -> Option<String> {
        self.symbol(self.remote.pointer(pool + self.layout.pool_size + 8 * u64::from(index))?)
    }

    /// A class's name as the VM spells it: `java/lang/String`.
    pub(super) fn class_name(&self, class: u64) -> Option<String> {
        self.symbol(self.remote.pointer(class + self.layout.class_name)?)
    }

    /// Takes a number in the VM's packed form, which has one to five bytes.
    pub(super) fn unpack(&self, bytes: &mut Bytes<'_>) -> Option<u32> {
        unpack(bytes, u32::from(self.version >= 20))
    }
}

/// A byte below 192 is the last. From JDK 20 on, no byte is zero: `excluded` is then 1.
fn unpack(bytes: &mut Bytes<'_>, excluded: u32) -> Option<u32> {
    let mut sum = 0u32;
    for nth in 0..5 {
        let byte = u32::from(bytes.u8()?);
        sum = sum.wrapping_add(byte.checked_sub(excluded)? << (6 * nth));
        if byte < 192 {
            break;
        }
    }
    Some(sum)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_numbers_have_two_forms() {
        let read = |bytes: &[u8], excluded| unpack(&mut Bytes(bytes), excluded);
        assert_eq!([read(&[191], 0), read(&[192, 0], 0), read(&[200, 2], 0)], [191, 192, 328].map(Some));
        assert_eq!(
            [read(&[191], 1), read(&[192, 1], 1), read(&[0], 1), read(&[255], 1)],
            [Some(190), Some(191), None, None]
        );
    }
}
