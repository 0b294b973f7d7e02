//! The counters that HotSpot keeps for `jstat`. They are read from its memory, so they need no file.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::structs::layout;
use super::vm::Vm;
use whyslow_binary::Bytes;

layout! {
    Layout {
        prologue: "PerfMemory::_prologue",
        used: "PerfDataPrologue::used",
        first: "PerfDataPrologue::entry_offset",
        count: "PerfDataPrologue::num_entries",
        length: "PerfDataEntry::entry_length",
        name: "PerfDataEntry::name_offset",
        value: "PerfDataEntry::data_offset",
    }
}

pub(super) struct Counters {
    vm: Arc<Vm>,
    layout: Layout,
    start: u64,
    /// Where each value starts, and where its entry ends.
    places: FxHashMap<String, (u64, u64)>,
}

/// The values of some counters at one moment.
pub(super) struct Reading {
    first: u64,
    bytes: Vec<u8>,
}

impl Reading {
    /// The value that [`Counters::place`] gave the place of.
    pub(super) fn at(&self, place: u64) -> Bytes<'_> {
        Bytes::at(&self.bytes, place.wrapping_sub(self.first))
    }
}

impl Counters {
    /// `None` with `-XX:-UsePerfData`.
    pub(super) fn new(vm: &Arc<Vm>) -> Option<Self> {
        let layout = Layout::read(&vm.structs)?;
        Some(Self { vm: vm.clone(), layout, start: vm.remote.pointer(layout.prologue)?, places: FxHashMap::default() })
    }

    /// The VM adds counters while it starts.
    fn index(&mut self) -> Option<()> {
        let (layout, remote) = (self.layout, &self.vm.remote);
        let count = remote.u32(self.start + layout.count).filter(|&count| count as usize > self.places.len())?;
        let all = remote.bytes(self.start, remote.u32(self.start + layout.used)?.into())?;
        let number = |at| Bytes::at(&all, at).u32().map(u64::from);
        let mut entry = number(layout.first)?;
        for _ in 0..count {
            let end = entry + number(entry + layout.length).filter(|&length| length > 0)?;
            let name = Bytes::at(&all, entry + number(entry + layout.name)?).text().filter(|name| !name.is_empty())?;
            self.places.insert(name, (entry + number(entry + layout.value)?, end));
            entry = end;
        }
        Some(())
    }

    fn find(&mut self, name: &str) -> Option<(u64, u64)> {
        if !self.places.contains_key(name) {
            self.index();
        }
        self.places.get(name).copied()
    }

    pub(super) fn place(&mut self, name: &str) -> Option<u64> {
        self.find(name).map(|(start, _)| start)
    }

    pub(super) fn number(&mut self, name: &str) -> Option<u64> {
        let place = self.place(name)?;
        self.vm.remote.u64(self.start + place)
    }

    pub(super) fn text(&mut self, name: &str) -> Option<String> {
        let (start, end) = self.find(name)?;
        Bytes(&self.vm.remote.bytes(self.start + start, end.checked_sub(start)?)?).text()
    }

    /// The places of all the counters whose names start with `prefix`.
    pub(super) fn span(&self, prefix: &str) -> Option<(u64, u64)> {
        let places = self.places.iter().filter(|(name, _)| name.starts_with(prefix)).map(|(_, &place)| place);
        places.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
    }

    pub(super) fn read(&self, (first, end): (u64, u64)) -> Option<Reading> {
        Some(Reading { first, bytes: self.vm.remote.bytes(self.start + first, end.checked_sub(first)?)? })
    }
}
