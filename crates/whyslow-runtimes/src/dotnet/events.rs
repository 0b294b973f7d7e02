//! The runtime's events that whyslow uses. Later versions of an event only add fields at its end.

use super::ipc::PROVIDER;
use super::names;
use super::nettrace::{Event, Header};
use whyslow_binary::Bytes;

const RUNDOWN: &str = "Microsoft-Windows-DotNETRuntimeRundown";
const SAMPLER: &str = "Microsoft-DotNETCore-SampleProfiler";

/// Collections, modules, compiled methods, contention, methods' line maps, and entries to precompiled methods.
pub(super) const KEYWORDS: u64 = 0x1 | 0x8 | 0x10 | 0x4000 | 0x2_0000 | 0x20_0000_0000;

/// Allocations that are sampled at random, from .NET 10 on.
pub(super) const RANDOM_SAMPLES: u64 = 0x800_0000_0000;

/// One version of a method's code.
#[derive(Clone, Debug)]
pub struct Method {
    /// The runtime's number for the method.
    pub id: u64,
    /// And for its module.
    pub module: u64,
    /// Its row in that module's table of methods, or 0.
    pub row: u32,
    /// Where its code starts.
    pub start: u64,
    /// Its length, unless it is precompiled.
    pub length: Option<u32>,
    /// Its readable name.
    pub name: String,
    /// Whether it takes over from slower code in the middle of a loop.
    pub is_replacement: bool,
    /// Whether it was there before the event.
    pub is_old: bool,
}

/// What an event says.
#[derive(Clone, Debug)]
pub enum Fact {
    /// There is code.
    Method(Method),
    /// For the method of this number: offsets in its machine code, each with the offset in its IL.
    Offsets(u64, Vec<(u32, u32)>),
    /// The module of this number has this path, and debug information with this id.
    Module(u64, String, [u8; 16]),
    /// The runtime begins to stop the program, for a collection or for something else.
    Suspending(bool),
    /// The program runs again.
    Resumed,
    /// A collection begins.
    Collecting {
        /// The oldest generation in it.
        generation: u32,
        /// The runtime's number for its reason.
        reason: u32,
        /// Whether it goes on beside the program.
        is_background: bool,
    },
    /// The bytes in use before and after a collection, in one of the heaps.
    Sizes(u64, u64),
    /// The bytes that survived in generations 0 and 1.
    Survived([u64; 2]),
    /// A sampled object.
    Allocated {
        /// Its type.
        name: String,
        /// The bytes that it stands for.
        bytes: u64,
        /// The object's own.
        size: u64,
    },
    /// The thread waits for a lock: its number, and the tid that holds it. Either is 0 if it is not known.
    Contending(u64, u64),
    /// It has stopped waiting.
    Entered,
    /// The runtime's own profiler has looked at the thread, which was in managed code or not.
    Sampled(bool),
}

fn method(mut it: Bytes<'_>, is_old: bool) -> Option<Fact> {
    const IS_JITTED: u32 = 0x8;
    const IS_HELPER: u32 = 0x10;
    const REPLACEMENT_TIER: u32 = 5;
    let (id, module, start, length, token, flags) = (it.u64()?, it.u64()?, it.u64()?, it.u32()?, it.u32()?, it.u32()?);
    let (class, name) = (it.wide_text()?, it.wide_text()?);
    let name = if flags & IS_HELPER != 0 { names::helper(&name) } else { names::method(&class, &name) };
    let (length, is_replacement) =
        ((flags & (IS_JITTED | IS_HELPER) != 0 || length > 0).then_some(length), flags >> 7 & 7 == REPLACEMENT_TIER);
    Some(Fact::Method(Method { id, module, row: token & 0xff_ffff, start, length, name, is_replacement, is_old }))
}

fn precompiled(mut it: Bytes<'_>) -> Option<Fact> {
    let (id, class, name, _signature, start) =
        (it.u64()?, it.wide_text()?, it.wide_text()?, it.wide_text()?, it.u64()?);
    let name = names::method(&class, &name);
    (start != 0).then_some(Fact::Method(Method {
        id,
        module: 0,
        row: 0,
        start,
        length: None,
        name,
        is_replacement: false,
        is_old: true,
    }))
}

fn offsets(mut it: Bytes<'_>) -> Option<Fact> {
    let (id, _version, _extent, count) = (it.u64()?, it.u64()?, it.u8()?, it.u16()?);
    let mut column = || (0..count).map(|_| it.u32()).collect::<Option<Vec<u32>>>();
    let (il, native) = (column()?, column()?);
    Some(Fact::Offsets(id, native.into_iter().zip(il).collect()))
}

fn module(mut it: Bytes<'_>) -> Option<Fact> {
    let (id, _, path, _native_path, _instance) = (it.u64()?, it.take(16)?, it.wide_text()?, it.wide_text()?, it.u16()?);
    Some(Fact::Module(id, path, it.array()?))
}

fn sizes(mut it: Bytes<'_>, width: usize) -> Option<Fact> {
    it.take(2 + 7 * width + 24)?;
    let (mut before, mut after) = (0u64, 0u64);
    for _generation in 0..it.u32()?.min(8) {
        let [size, list, gaps, size_after, list_after, gaps_after, ..] = [(); 10].map(|()| it.pointer(width));
        before = before.saturating_add(size?.saturating_sub(list?).saturating_sub(gaps?));
        after = after.saturating_add(size_after?.saturating_sub(list_after?).saturating_sub(gaps_after?));
    }
    Some(Fact::Sizes(before, after))
}

fn typed(name: &str, heap: u32) -> String {
    names::of_type(name) + ["", " (large object heap)", " (pinned heap)"].get(heap as usize).unwrap_or(&"")
}

/// The object that ends a stretch of about 100 kB.
fn allocation_tick(mut it: Bytes<'_>, width: usize) -> Option<Fact> {
    let (_, heap, _instance, bytes, _type) = (it.u32()?, it.u32()?, it.u16()?, it.u64()?, it.pointer(width)?);
    let name = typed(&it.wide_text()?, heap);
    Some(Fact::Allocated { name, bytes, size: it.take(4 + width).and_then(|_| it.u64()).unwrap_or(0) })
}

/// The object that holds a random byte.
fn random_sample(mut it: Bytes<'_>, width: usize) -> Option<Fact> {
    const MEAN_BYTES: f64 = 102_400.0;
    let (heap, _instance, _type, name) = (it.u32()?, it.u16()?, it.pointer(width)?, it.wide_text()?);
    let size = it.pointer(width).and_then(|_| it.u64())?;
    let chance = -(-(size as f64) / MEAN_BYTES).exp_m1();
    Some(Fact::Allocated { name: typed(&name, heap), size, bytes: (size as f64 / chance) as u64 })
}

/// Reads the events of one stream.
#[derive(Default)]
pub struct Facts {
    /// Ticks can fall into step with a loop, so they count only until there are random samples.
    pub(super) has_random_samples: bool,
}

impl Facts {
    /// What an event says, if whyslow has a use for it.
    pub fn read(&mut self, header: &Header, event: &Event<'_>) -> Option<Fact> {
        self.has_random_samples |= (event.kind.provider.as_str(), event.kind.id) == (PROVIDER, 303);
        fact(header, event, self.has_random_samples)
    }
}

fn fact(header: &Header, event: &Event<'_>, has_random_samples: bool) -> Option<Fact> {
    const FOR_COLLECTION: [u32; 2] = [1, 6];
    let (mut it, width) = (Bytes(event.payload), header.pointer_bytes as usize);
    match (event.kind.provider.as_str(), event.kind.id) {
        (PROVIDER, 143) => method(it, false),
        (RUNDOWN, 143 | 144) => method(it, true),
        (PROVIDER, 159) => precompiled(it),
        (PROVIDER, 190) | (RUNDOWN, 149 | 150) => offsets(it),
        (PROVIDER, 152) | (RUNDOWN, 153 | 154) => module(it),
        (PROVIDER, 9) => Some(Fact::Suspending(FOR_COLLECTION.contains(&it.u32()?))),
        (PROVIDER, 3) => Some(Fact::Resumed),
        (PROVIDER, 1) => it.u32().and_then(|_| {
            Some(Fact::Collecting { generation: it.u32()?, reason: it.u32()?, is_background: it.u32()? == 1 })
        }),
        (PROVIDER, 204) => sizes(it, width),
        (PROVIDER, 4) => Some(Fact::Survived([Bytes::at(it.0, 8).u64()?, Bytes::at(it.0, 24).u64()?])),
        (PROVIDER, 10) if !has_random_samples => allocation_tick(it, width),
        (PROVIDER, 303) => random_sample(it, width),
        (PROVIDER, 81) => {
            let (_, lock, _object) = (it.take(3)?, it.pointer(width), it.pointer(width));
            Some(Fact::Contending(lock.unwrap_or(0), it.u64().unwrap_or(0)))
        }
        (PROVIDER, 91) => Some(Fact::Entered),
        (SAMPLER, 0) => Some(Fact::Sampled(it.u32()? == 2)),
        _ => None,
    }
}
