//! Keeps the addresses that hot instructions use.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_binary::arch::{Outline, Probe, Probes};
use whyslow_binary::unwind::StackCopy;
use whyslow_profile::{Builder, ModuleId, Nanos, Operand, ThreadId};

use crate::Capture;
use crate::space::{Region, Space};

/// An address is studied from this sample of it on. A flat profile has many that are never seen again.
const FIRST_STUDIED: u32 = 2;
/// Of one instruction in one thread, between two flushes. That is enough to measure a footprint.
const MOST_KEPT: u32 = 256;
/// A longer function is generated, and reading it would hold up the samples.
const LONGEST_FUNCTION: u64 = 1 << 20;
/// What a program can map. Anything else is a null pointer that ends a loop, or not an address.
const USER_ADDRESSES: Range<u64> = 0x10000..1 << 47;

#[derive(Default)]
struct Place {
    samples: u32,
    is_entry: bool,
    probes: Probes,
}

#[derive(Default)]
struct Outlines(FxHashMap<(ModuleId, u64), Outline>);

impl Outlines {
    /// Calls `read` with the outline, code and start of the function at `address`.
    fn with<T>(&mut self, region: &Region, address: u64, read: impl FnOnce(&Outline, &[u8], u64) -> T) -> Option<T> {
        let table = region.table.as_ref()?;
        let bounds = table.function(address).filter(|bounds| bounds.end - bounds.start <= LONGEST_FUNCTION)?;
        let code = table.image().bytes_at(&bounds)?;
        let outline = self.0.entry((region.module, bounds.start)).or_insert_with(|| Outline::new(code, bounds.start));
        Some(read(outline, code, bounds.start))
    }
}

#[derive(Default)]
pub(crate) struct Operands {
    outlines: Outlines,
    places: FxHashMap<(ModuleId, u64), Place>,
    calls: FxHashMap<(ModuleId, u64), Option<Probe>>,
    kept: FxHashMap<(ModuleId, u64, ThreadId), u32>,
}

impl Operands {
    /// Adds what the instruction that a sample waited for used, and what one of the next will use, in turn.
    pub(crate) fn add(&mut self, builder: &mut Builder, space: &Space, capture: &Capture, at: (ThreadId, Nanos)) {
        let Some(registers) = capture.registers.filter(|_| !capture.in_kernel) else { return };
        let Some(region) = space.region(registers.pc()).filter(|region| !region.is_agent) else { return };
        let address = region.relative(registers.pc());
        let place = self.places.entry((region.module, address)).or_default();
        place.samples = place.samples.wrapping_add(1);
        if place.samples == FIRST_STUDIED {
            self.outlines.with(region, address, |outline, code, start| {
                (place.probes, place.is_entry) = (outline.probes(code, address), start == address);
            });
        }
        let mut keep = |probe: &Probe, region: &Region| {
            let (thread, time) = at;
            let kept = self.kept.entry((region.module, probe.instruction, thread)).or_default();
            let address = (*kept < MOST_KEPT).then(|| probe.address(&registers, region.bias)).flatten();
            if let Some(address) = address.filter(|address| USER_ADDRESSES.contains(address)) {
                *kept += 1;
                let (bytes, stores) = (probe.access.bytes.min(64) as u8, probe.access.stores);
                let instruction = (region.module, probe.instruction);
                builder.operand(Operand { instruction, thread, time, address, bytes, stores });
            }
        };
        let Probes { behind, ahead } = &place.probes;
        let turn = ahead.get(place.samples as usize % ahead.len().max(1));
        behind.iter().chain(turn).for_each(|probe| keep(probe, region));

        if place.is_entry
            && let Some(back) = StackCopy::word(&capture.memory, registers.sp())
            && let Some(caller) = space.region(back)
        {
            let back = caller.relative(back);
            let probe = self.calls.entry((caller.module, back)).or_insert_with(|| {
                self.outlines.with(caller, back, |outline, code, _| outline.call_probe(code, back)).flatten()
            });
            probe.iter().for_each(|probe| keep(probe, caller));
        }
    }

    /// How many addresses it remembers.
    pub(crate) fn places(&self) -> usize {
        self.places.len()
    }

    /// Gives every instruction a new allowance.
    pub(crate) fn flush(&mut self) {
        self.kept.clear();
    }
}
