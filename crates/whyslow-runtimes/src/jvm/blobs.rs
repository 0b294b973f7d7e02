//! The VM's code cache: finds the blob at an address, and reads its header.

use std::ops::Range;
use std::sync::Arc;

use super::structs::layout;
use super::vm::Vm;
use crate::remote::is_pointer;
use whyslow_binary::Bytes;

/// In a heap's map of segments. Any other byte but 0 says how far back to look next.
const FREE: u8 = 0xff;

layout! {
    Layout {
        heaps: "CodeCache::_heaps",
        list_length: "GrowableArrayBase::_len",
        list_items: "GrowableArray<int>::_data",
        memory: "CodeHeap::_memory",
        map: "CodeHeap::_segmap",
        segment_bits: "CodeHeap::_log2_segment_size",
        low: "VirtualSpace::_low_boundary",
        high: "VirtualSpace::_high_boundary",
        committed: "VirtualSpace::_high",
        block: "HeapBlock",
        is_used: "HeapBlock::Header::_used",
        header: "nmethod",
        name: "CodeBlob::_name",
        size: "CodeBlob::_size",
        frame_words: "CodeBlob::_frame_size",
        frame_complete: "CodeBlob::_frame_complete_offset",
        method: "nmethod::_method|CompiledMethod::_method",
        id: "nmethod::_compile_id",
        stubs: "nmethod::_stub_offset",
        original_pc: "nmethod::_orig_pc_offset",
        scope_points: "nmethod::_scopes_pcs_offset",
    }
}

layout! {
    /// Up to JDK 22, a method's tables follow its code.
    Inline {
        code: "CodeBlob::_code_begin",
        entry: "nmethod::_verified_entry_point",
        points_end: "nmethod::_dependencies_offset",
        scopes: "CompiledMethod::_scopes_data_begin",
        metadata: "nmethod::_metadata_offset",
        deoptimiser: "CompiledMethod::_deopt_handler_begin",
        handle_deoptimiser: "CompiledMethod::_deopt_mh_handler_begin",
    }
}

layout! {
    /// In JDK 25 they are elsewhere.
    Apart {
        code: "CodeBlob::_code_offset",
        entry: "nmethod::_verified_entry_offset",
        fixed: "nmethod::_immutable_data",
        fixed_size: "nmethod::_immutable_data_size",
        scopes: "nmethod::_scopes_data_offset",
        changing: "CodeBlob::_mutable_data",
        relocations: "CodeBlob::_relocation_size",
        deoptimiser: "nmethod::_deopt_handler_offset",
        handle_deoptimiser: "nmethod::_deopt_mh_handler_offset",
    }
}

#[derive(Clone, Copy)]
enum Tables {
    Inline(Inline),
    Apart(Apart),
}

/// What only a compiled method has.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Compiled {
    /// The VM's number for the compilation.
    pub(super) id: u32,
    pub(super) method: u64,
    /// Its instructions, without its stubs.
    pub(super) body: Range<u64>,
    /// Where its prologue starts and ends.
    pub(super) prologue: Range<u64>,
    /// The table from addresses to scopes.
    pub(super) points: Range<u64>,
    pub(super) scopes: Range<u64>,
    /// The list of methods that scopes refer to.
    pub(super) metadata: u64,
    /// A frame that is to be deoptimised returns to one of these, and keeps its real address this far above its top.
    pub(super) deoptimisers: [u64; 2],
    pub(super) original_pc: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Blob {
    pub(super) addresses: Range<u64>,
    pub(super) name: String,
    /// The size of its frame with the return address, or 0 where that is not fixed.
    pub(super) frame: u64,
    pub(super) compiled: Option<Compiled>,
}

struct Heap {
    addresses: Range<u64>,
    /// Where the VM says how much of it is in use.
    top: u64,
    map: u64,
    segment_bits: u32,
}

pub(super) struct CodeCache {
    vm: Arc<Vm>,
    layout: Layout,
    tables: Tables,
    heaps: Vec<Heap>,
}

impl CodeCache {
    pub(super) fn new(vm: &Arc<Vm>) -> Option<Self> {
        let (layout, remote) = (Layout::read(&vm.structs)?, &vm.remote);
        let tables = Inline::read(&vm.structs).map(Tables::Inline).or(Apart::read(&vm.structs).map(Tables::Apart))?;
        let list = remote.pointer(layout.heaps)?;
        let heap = |nth: u32| {
            let heap = remote.pointer(remote.pointer(list + layout.list_items)? + 8 * u64::from(nth))?;
            Some(Heap {
                addresses: remote.pointer(heap + layout.memory + layout.low)?
                    ..remote.pointer(heap + layout.memory + layout.high)?,
                top: heap + layout.memory + layout.committed,
                map: remote.pointer(heap + layout.map + layout.low)?,
                segment_bits: remote.u32(heap + layout.segment_bits).filter(|&bits| bits < 32)?,
            })
        };
        let heaps = (0..remote.u32(list + layout.list_length)?.min(8)).map(heap).collect::<Option<_>>()?;
        Some(Self { vm: vm.clone(), layout, tables, heaps })
    }

    pub(super) fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    /// Where the blob starts that holds `address`.
    fn start(&self, address: u64) -> Option<u64> {
        const AT_ONCE: u64 = 1024;
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let mut segment = (address - heap.addresses.start) >> heap.segment_bits;
        loop {
            let first = segment.saturating_sub(AT_ONCE);
            let map = self.vm.remote.bytes(heap.map + first, segment - first + 1)?;
            while let Some(nth) = segment.checked_sub(first) {
                match map[nth as usize] {
                    FREE => return None,
                    0 => return Some(heap.addresses.start + (segment << heap.segment_bits) + self.layout.block),
                    back => segment = segment.checked_sub(back.into())?,
                }
            }
        }
    }

    fn compiled(&self, start: u64, header: &[u8]) -> Option<Compiled> {
        let layout = self.layout;
        let (word, number) = (|at| Bytes::at(header, at).u64(), |at| Bytes::at(header, at).u32().map(u64::from));
        let near = |at| Some(start + number(at)?);
        let (code, entry, points, scopes, metadata, deoptimisers) = match self.tables {
            Tables::Inline(it) => {
                let points = near(layout.scope_points)?..near(it.points_end)?;
                let (scopes, deoptimisers) =
                    (word(it.scopes)?..points.start, [word(it.deoptimiser)?, word(it.handle_deoptimiser)?]);
                (word(it.code)?, word(it.entry)?, points, scopes, near(it.metadata)?, deoptimisers)
            }
            Tables::Apart(it) => {
                let (code, fixed) = (near(it.code)?, word(it.fixed)?);
                let far = |at| fixed.checked_add(number(at)?);
                let entry = code + u64::from(Bytes::at(header, it.entry).u16()?);
                let (points, scopes) =
                    (far(layout.scope_points)?..far(it.scopes)?, far(it.scopes)?..far(it.fixed_size)?);
                let metadata = word(it.changing)?.checked_add(number(it.relocations)?)?;
                (code, entry, points, scopes, metadata, [near(it.deoptimiser)?, near(it.handle_deoptimiser)?])
            }
        };
        // It has 16 bits in some versions, and is -1 for a frame that is never complete.
        let complete = Bytes::at(header, layout.frame_complete).u16()? as i16;
        let body = code..near(layout.stubs)?;
        (start < code && code <= entry && entry < body.end && is_pointer(&metadata)).then_some(Compiled {
            id: number(layout.id)? as u32,
            method: word(layout.method)?,
            prologue: entry..code.wrapping_add_signed(complete.into()),
            original_pc: number(layout.original_pc)?,
            body,
            points,
            scopes,
            metadata,
            deoptimisers,
        })
    }

    fn read(&self, start: u64) -> Option<Blob> {
        let layout = self.layout;
        let block = self.vm.remote.bytes(start - layout.block, layout.block + layout.header)?;
        let header = block.get(layout.block as usize..).filter(|_| block.get(layout.is_used as usize) == Some(&1))?;
        let name = Bytes::at(header, layout.name).u64()?;
        let name = self.vm.library.text(name).or_else(|| self.vm.remote.text(name))?;
        let compiled = if name.ends_with("nmethod") { Some(self.compiled(start, header)?) } else { None };
        let frame = 8 * (Bytes::at(header, layout.frame_words).u32()? as i32).max(0) as u64;
        Some(Blob { addresses: start..start + u64::from(Bytes::at(header, layout.size).u32()?), name, frame, compiled })
    }

    pub(super) fn find(&self, address: u64) -> Option<Blob> {
        self.read(self.start(address)?).filter(|blob| blob.addresses.contains(&address))
    }

    /// Whether a blob has been freed. Its header can outlast it, since the VM fills a free block from the end.
    pub(super) fn is_freed(&self, blob: &Blob) -> bool {
        let (layout, id) = (self.layout, blob.compiled.as_ref().map(|compiled| compiled.id));
        self.vm.remote.bytes(blob.addresses.start - layout.block, layout.block + layout.id + 4).is_some_and(|block| {
            Bytes::at(&block, layout.is_used).u8() != Some(1)
                || id.is_some() && Bytes::at(&block, layout.block + layout.id).u32() != id
        })
    }

    /// Every blob.
    pub(super) fn all(&self) -> Vec<Blob> {
        let mut all = Vec::new();
        for heap in &self.heaps {
            let used = self.vm.remote.pointer(heap.top).unwrap_or(0).saturating_sub(heap.addresses.start);
            let map = self.vm.remote.bytes(heap.map, used >> heap.segment_bits).unwrap_or_default();
            let starts =
                (0u64..).zip(map).filter(|&(_, byte)| byte == 0).map(|(segment, _)| segment << heap.segment_bits);
            all.extend(starts.filter_map(|offset| self.read(heap.addresses.start + offset + self.layout.block)));
        }
        all
    }
}
