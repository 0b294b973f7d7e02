//! Keeps the addresses that hot instructions use.

use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_binary::InstructionSet;
use whyslow_binary::arch::{Outline, Probe, Probes};
use whyslow_binary::unwind::{Registers, StackCopy};
use whyslow_profile::{Builder, Code, ModuleId, Nanos, Operand, ThreadId};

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

/// One function's instructions.
#[derive(Clone, Copy)]
struct Body<'a> {
    module: ModuleId,
    /// What to add to an address of the module to get the process's.
    bias: u64,
    start: u64,
    code: &'a [u8],
}

impl<'a> Body<'a> {
    fn at(region: &'a Region, address: u64) -> Option<Self> {
        let table = region.table.as_ref()?;
        let bounds = table.function(address).filter(|bounds| bounds.end - bounds.start <= LONGEST_FUNCTION)?;
        Some(Self {
            module: region.module,
            bias: region.bias,
            start: bounds.start,
            code: table.image().bytes_at(&bounds)?,
        })
    }
}

impl Outlines {
    fn of(&mut self, body: Body<'_>) -> &Outline {
        self.0.entry((body.module, body.start)).or_insert_with(|| Outline::new(body.code, body.start))
    }
}

/// The registers of a sample whose instruction can be studied.
fn studied(capture: &Capture) -> Option<Registers> {
    capture.registers.filter(|registers| !capture.in_kernel && registers.instruction_set() == InstructionSet::X86_64)
}

/// The thread and time of a sample, and its registers.
struct Moment(ThreadId, Nanos, Registers);

#[derive(Default)]
struct Allowances(FxHashMap<(ModuleId, u64, ThreadId), u32>);

impl Allowances {
    fn keep(&mut self, builder: &mut Builder, probe: &Probe, (module, bias): (ModuleId, u64), moment: &Moment) {
        let &Moment(thread, time, ref registers) = moment;
        let kept = self.0.entry((module, probe.instruction, thread)).or_default();
        let address = (*kept < MOST_KEPT).then(|| probe.address(registers, bias)).flatten();
        if let Some(address) = address.filter(|address| USER_ADDRESSES.contains(address)) {
            *kept += 1;
            let (bytes, stores) = (probe.access.bytes.min(64) as u8, probe.access.stores);
            builder.operand(Operand { instruction: (module, probe.instruction), thread, time, address, bytes, stores });
        }
    }
}

#[derive(Default)]
pub(crate) struct Operands {
    outlines: Outlines,
    places: FxHashMap<(ModuleId, u64), Place>,
    calls: FxHashMap<(ModuleId, u64), Option<Probe>>,
    kept: Allowances,
}

impl Operands {
    /// Adds what the instruction that a sample waited for used, and what one of the next will use, in turn. Says whether
    /// the sample is at a function's entry.
    fn study<'a>(
        &mut self,
        builder: &mut Builder,
        (module, bias): (ModuleId, u64),
        body: impl FnOnce() -> Option<Body<'a>>,
        moment: &Moment,
    ) -> bool {
        let address = moment.2.pc().wrapping_sub(bias);
        let place = self.places.entry((module, address)).or_default();
        place.samples = place.samples.wrapping_add(1);
        if let Some(body) = (place.samples == FIRST_STUDIED).then(body).flatten() {
            (place.probes, place.is_entry) = (self.outlines.of(body).probes(body.code, address), body.start == address);
        }
        let Probes { behind, ahead } = &place.probes;
        let turn = ahead.get(place.samples as usize % ahead.len().max(1));
        behind.iter().chain(turn).for_each(|probe| self.kept.keep(builder, probe, (module, bias), moment));
        place.is_entry
    }

    /// Studies a sample in code from a file.
    pub(crate) fn add(&mut self, builder: &mut Builder, space: &Space, capture: &Capture, at: (ThreadId, Nanos)) {
        let Some(registers) = studied(capture) else { return };
        let Some(region) = space.region(registers.pc()).filter(|region| !region.is_agent) else { return };
        let (moment, body) = (Moment(at.0, at.1, registers), || Body::at(region, region.relative(registers.pc())));
        if self.study(builder, (region.module, region.bias), body, &moment)
            && let Some(back) = StackCopy::word(&capture.memory, registers.sp())
            && let Some(caller) = space.region(back)
        {
            let back = caller.relative(back);
            let probe = self.calls.entry((caller.module, back)).or_insert_with(|| {
                Body::at(caller, back).and_then(|body| self.outlines.of(body).call_probe(body.code, back))
            });
            probe.iter().for_each(|probe| self.kept.keep(builder, probe, (caller.module, caller.bias), &moment));
        }
    }

    /// Studies a sample at an address of generated code.
    pub(crate) fn add_generated(
        &mut self,
        builder: &mut Builder,
        (module, code, address): (ModuleId, &Code, u64),
        capture: &Capture,
        at: (ThreadId, Nanos),
    ) {
        let Some(registers) = studied(capture) else { return };
        let body = Body { module, bias: registers.pc().wrapping_sub(address), start: code.start, code: &code.bytes };
        self.study(builder, (module, body.bias), || Some(body), &Moment(at.0, at.1, registers));
    }

    /// How many addresses it remembers.
    pub(crate) fn places(&self) -> usize {
        self.places.len()
    }

    /// Gives every instruction a new allowance.
    pub(crate) fn flush(&mut self) {
        self.kept.0.clear();
    }
}
