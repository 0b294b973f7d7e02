//! Objects in the Java heap. A collector may be moving them, so a reading can fail, and must be checked by its class.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::structs::layout;
use super::vm::Vm;
use crate::remote::is_pointer;
use whyslow_binary::Bytes;

/// No real class has more superclasses.
const DEEPEST: usize = 64;
/// Classes are unloaded, so what is known of them is dropped when there is this much.
const MOST_REMEMBERED: usize = 4096;

layout! {
    Layout {
        reference_base: "CompressedOops::_narrow_oop._base|CompressedOops::_base",
        reference_shift: "CompressedOops::_narrow_oop._shift|CompressedOops::_shift",
        class_base: "CompressedKlassPointers::_narrow_klass._base|CompressedKlassPointers::_base",
        class_shift: "CompressedKlassPointers::_narrow_klass._shift|CompressedKlassPointers::_shift",
        parent: "Klass::_super",
        shape: "Klass::_layout_helper",
        pool: "InstanceKlass::_constants",
        fields: "InstanceKlass::_fieldinfo_stream|InstanceKlass::_fields",
    }
}

/// How the heap stores a pointer.
#[derive(Clone, Copy, PartialEq)]
enum Packing {
    Whole,
    /// In 32 bits, to be shifted by this and added to this.
    Narrow(u32, u64),
    /// Generational ZGC's: above bits that say how far to shift it.
    Coloured,
}

pub(super) struct Objects {
    vm: Arc<Vm>,
    layout: Layout,
    references: Packing,
    classes: Packing,
    /// Whether the class is in the top bits of an object's first word.
    is_compact: bool,
    offsets: FxHashMap<(u64, &'static str), Option<u64>>,
}

impl Packing {
    fn address(self, stored: u64) -> Option<u64> {
        let address = match self {
            _ if stored == 0 => 0,
            Self::Whole => stored,
            Self::Narrow(shift, base) => base.wrapping_add(stored.checked_shl(shift)?),
            Self::Coloured => stored >> (13 + (stored >> 12 & 0xf).trailing_zeros().min(3)),
        };
        Some(address).filter(is_pointer)
    }
}

impl Objects {
    /// The VM must have set up its heap and its classes.
    pub(super) fn new(vm: &Arc<Vm>) -> Option<Self> {
        let layout = Layout::read(&vm.structs)?;
        let narrow = |flag, shift, base| {
            Some(if vm.is_on(flag) {
                Packing::Narrow(vm.remote.u32(shift)?, vm.remote.u64(base)?)
            } else {
                Packing::Whole
            })
        };
        let is_coloured = vm.is_on("UseZGC") && (vm.version >= 24 || vm.is_on("ZGenerational"));
        let references = narrow("UseCompressedOops", layout.reference_shift, layout.reference_base)?;
        Some(Self {
            vm: vm.clone(),
            layout,
            references: if is_coloured { Packing::Coloured } else { references },
            classes: narrow("UseCompressedClassPointers", layout.class_shift, layout.class_base)?,
            is_compact: vm.is_on("UseCompactObjectHeaders"),
            offsets: FxHashMap::default(),
        })
    }

    fn load(&self, address: u64, packing: Packing) -> Option<u64> {
        let is_narrow = matches!(packing, Packing::Narrow(..));
        packing.address(if is_narrow { self.vm.remote.u32(address)?.into() } else { self.vm.remote.u64(address)? })
    }

    /// The object that the VM's own pointer at `address` refers to.
    pub(super) fn root(&self, address: u64) -> Option<u64> {
        self.load(address, if self.references == Packing::Coloured { Packing::Coloured } else { Packing::Whole })
    }

    /// The object behind the handle at `address`.
    pub(super) fn handle(&self, address: u64) -> Option<u64> {
        self.root(self.vm.remote.pointer(address)?)
    }

    fn class(&self, object: u64) -> Option<u64> {
        const CLASS_SHIFT: u32 = 42;
        match self.is_compact {
            true => self.classes.address(self.vm.remote.u64(object)? >> CLASS_SHIFT),
            false => self.load(object + 8, self.classes),
        }
    }

    pub(super) fn class_name(&self, object: u64) -> Option<String> {
        self.vm.class_name(self.class(object)?)
    }

    /// The index of the name, and the offset, of each field that a class declares.
    fn fields(&self, class: u64) -> Option<Vec<(u32, u64)>> {
        let (vm, list) = (&self.vm, self.vm.remote.pointer(class + self.layout.fields)?);
        let length = u64::from(vm.remote.u32(list)?);
        let Some(count) = vm.structs.get("InstanceKlass::_java_fields_count") else {
            let stream = vm.remote.bytes(list + 4, length)?;
            let mut stream = Bytes(&stream);
            let (count, _injected) = (vm.unpack(&mut stream)?, vm.unpack(&mut stream)?);
            let field = |_| {
                let [name, _type, offset, _access, flags] = [(); 5].map(|()| vm.unpack(&mut stream));
                // An initial value, a generic signature and a contention group each add a number.
                (0..(flags? & 0b10101).count_ones()).try_for_each(|_| vm.unpack(&mut stream).map(drop))?;
                Some((name?, offset?.into()))
            };
            return (0..count).map(field).collect();
        };
        let table = vm.remote.bytes(list + 4, (2 * length).min(12 * u64::from(vm.remote.u16(class + count)?)))?;
        let field =
            |entry: &[u8]| Some((Bytes::at(entry, 2).u16()?.into(), u64::from(Bytes::at(entry, 8).u32()? >> 2)));
        table.chunks_exact(12).map(field).collect()
    }

    /// Where an object has the field of this name. A subclass's field of the same name does not hide the JDK's.
    fn field(&mut self, object: u64, name: &'static str) -> Option<u64> {
        let class = self.class(object)?;
        if !self.offsets.contains_key(&(class, name)) {
            let line = std::iter::successors(Some(class), |&class| self.vm.remote.pointer(class + self.layout.parent));
            let declared = |class: u64| {
                let pool = self.vm.remote.pointer(class + self.layout.pool)?;
                let mut fields = self.fields(class)?.into_iter();
                fields.find(|&(index, _)| self.vm.constant(pool, index).as_deref() == Some(name)).map(|field| field.1)
            };
            let offset = Vec::from_iter(line.take(DEEPEST)).into_iter().rev().find_map(declared);
            if self.offsets.len() >= MOST_REMEMBERED {
                self.offsets.clear();
            }
            self.offsets.insert((class, name), offset);
        }
        Some(object + self.offsets[&(class, name)]?)
    }

    pub(super) fn reference(&mut self, object: u64, name: &'static str) -> Option<u64> {
        self.field(object, name).and_then(|field| self.load(field, self.references))
    }

    pub(super) fn int(&mut self, object: u64, name: &'static str) -> Option<u32> {
        self.field(object, name).and_then(|field| self.vm.remote.u32(field))
    }

    pub(super) fn long(&mut self, object: u64, name: &'static str) -> Option<u64> {
        self.field(object, name).and_then(|field| self.vm.remote.u64(field))
    }

    /// Up to 256 bytes of a `String`.
    pub(super) fn text(&mut self, string: u64) -> Option<String> {
        let (array, coder) = (self.reference(string, "value")?, self.field(string, "coder")?);
        let header = if self.is_compact {
            8
        } else if self.classes == Packing::Whole {
            16
        } else {
            12
        };
        let start = u64::from(self.vm.remote.u32(self.class(array)? + self.layout.shape)? >> 16 & 0xff);
        let bytes = self.vm.remote.bytes(array + start, self.vm.remote.u32(array + header)?.min(256).into())?;
        Some(match self.vm.remote.u8(coder)? {
            0 => bytes.into_iter().map(char::from).collect(),
            _ => encoding_rs::UTF_16LE.decode_without_bom_handling(&bytes).0.into_owned(),
        })
    }
}
