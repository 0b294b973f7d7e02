//! From the agent's sampled objects to sums by site, and to which of them live through a collection.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_agent::jvm::{ALLOCATED, FRAMES, FREED, SAMPLED_BYTES};

use crate::jvm::gc::Collectors;
use crate::jvm::methods::Methods;
use crate::jvm::names;
use crate::jvm::vm::Vm;
use crate::sampled::{Sample, Sums};
use crate::{SharedCatalog, Told};
use whyslow_binary::Bytes;

/// The VM reports the objects that a collection has freed within this time of its end.
const REPORTING: u64 = 150_000_000;

pub(super) struct Reader {
    vm: Arc<Vm>,
    catalog: SharedCatalog,
    methods: Methods,
    collectors: Option<Collectors>,
    sums: Sums,
    /// The objects whose fate is open, by tag, with the number of collections before them.
    young: FxHashMap<u64, (Sample, u64)>,
    sweeps: Option<u64>,
    /// The number of collections at each time that it was seen to grow, until their frees are in.
    recent: VecDeque<(u64, u64)>,
    lost: u64,
}

impl Reader {
    pub(super) fn new(vm: &Arc<Vm>, catalog: SharedCatalog) -> Option<Self> {
        let (methods, (sums, young, recent)) = (Methods::new(vm)?, Default::default());
        Some(Self { vm: vm.clone(), catalog, methods, collectors: None, sums, young, sweeps: None, recent, lost: 0 })
    }

    fn count_sweeps(&mut self, now: u64) {
        if self.collectors.is_none() {
            self.collectors = Collectors::new(&self.vm, true);
        }
        if let Some(sweeps) = self.collectors.as_ref().and_then(Collectors::sweeps)
            && self.sweeps.replace(sweeps) != Some(sweeps)
        {
            self.recent.push_back((now, sweeps));
        }
    }

    fn allocated(&mut self, mut packet: Bytes<'_>, now: u64) -> Option<()> {
        let [tid, tag, size, lost, depth] = [(); 5].map(|()| packet.u64());
        let (frames, catalog) =
            (packet.take(depth.filter(|&depth| depth <= FRAMES as u64)? as usize * 16)?, &mut *self.catalog.lock());
        let address = |frame: &[u8]| {
            let (id, position) = (Bytes(frame).u64().unwrap_or(0), Bytes::at(frame, 8).u32());
            match self.methods.by_id(id, catalog) {
                Some(method) => catalog.line(method.function, position.and_then(|position| method.line(position))),
                None => catalog.label("[unloaded method]"),
            }
        };
        let (stack, name) =
            (frames.chunks(16).map(address).collect(), names::of_type(&String::from_utf8_lossy(packet.0)));
        let sample =
            Sample::new(now, tid? as u32, stack, depth? < FRAMES as u64, &name, size?).among(SAMPLED_BYTES.into());
        self.sums.allocate(&sample);
        self.young.extend(tag.zip(self.sweeps).map(|(tag, sweeps)| (tag, (sample, sweeps))));
        self.lost = self.lost.max(lost?);
        Some(())
    }

    pub(super) fn read(&mut self, mut packet: Bytes<'_>, now: u64) -> Option<()> {
        self.methods.refresh(now);
        self.count_sweeps(now);
        match packet.u64()? {
            ALLOCATED => self.allocated(packet, now),
            FREED => {
                let (sample, before) = self.young.remove(&packet.u64()?)?;
                (self.sweeps? > before + 1).then(|| self.sums.survive(&sample))
            }
            _ => None,
        }
    }

    /// Adds the sums so far. Every packet up to `now` must have been read.
    pub(super) fn flush(&mut self, now: u64, out: &mut Vec<Told>) {
        self.count_sweeps(now);
        while let Some((_, sweeps)) = self.recent.pop_front_if(|(seen, _)| *seen + REPORTING < now) {
            self.young
                .extract_if(|_, (_, before)| *before < sweeps)
                .for_each(|(_, (sample, _))| self.sums.survive(&sample));
        }
        self.sums.take(out);
    }

    pub(super) fn finish(mut self, out: &mut Vec<Told>) {
        self.sums.take(out);
        out.extend((self.lost > 0).then(|| {
            Told::note(format!(
                "{} of the JVM's allocation events were lost, so its figures are off. Leave whyslow a free core.",
                self.lost
            ))
        }));
    }
}
