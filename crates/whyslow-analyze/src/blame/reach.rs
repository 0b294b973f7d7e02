//! How an instruction moves through memory: the pattern from its code, and the extent from its addresses.

use serde::Serialize;
use whyslow_binary::instruction::Kind;
use whyslow_profile::Machine;

use super::addresses::{LINE_BYTES, Sharing};
use super::evidence::Evidence;
use super::measured::Loads;
use super::paths::Paths;

/// The capacities of levels 1 to 3, for a recording that does not name its machine's.
const USUAL_CACHES: [u64; 3] = [32 << 10, 1 << 20, 32 << 20];
/// What one core reads from RAM in a second, where that was not measured.
const USUAL_BANDWIDTH: f64 = 10e9;
/// A loop may split that between this many arrays, writing back included.
const STREAMS: f64 = 5.0;

/// How an address changes from one lap of a loop to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Pattern {
    /// It does not.
    Fixed,
    /// By the same amount each time.
    Strided,
    /// It comes from a load whose own address came from that load before.
    Chased,
    /// It is computed, or read from elsewhere.
    Scattered,
}

/// What is known of one instruction's use of memory.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Reach {
    /// How its address changes.
    pub pattern: Pattern,
    /// The bytes from one address to the next.
    pub stride_bytes: Option<i64>,
    /// An estimate of the memory that it ranges over.
    pub footprint_bytes: Option<u64>,
    /// The nearest cache that could hold that: `L1`, `L2`, `L3`, or `RAM` for none.
    pub fits_in: Option<&'static str>,
    /// How fast it sweeps through.
    pub bytes_per_second: Option<f64>,
    /// How other threads use the same cache lines.
    pub sharing: Option<Sharing>,
    /// Whether it should often miss the core's own caches.
    pub is_far: bool,
    /// Its loads, where the CPU sampled enough of them. They overrule what is estimated.
    pub loads: Option<Loads>,
}

pub(crate) fn capacity(machine: &Machine, level: u32) -> u64 {
    match machine.caches.iter().find(|cache| cache.level == level) {
        None if machine.caches.is_empty() => USUAL_CACHES[level as usize - 1],
        cache => cache.map_or(0, |cache| cache.bytes),
    }
}

fn pattern(paths: &Paths<'_>, at: usize) -> Option<(Pattern, Option<i64>)> {
    let instructions = &paths.listing.instructions;
    let (access, lap) = (instructions[at].access?, paths.lead_up(at));
    if access.registers().is_empty() || access.on_stack && access.index.is_empty() {
        return Some((Pattern::Fixed, None));
    } else if lap.last() != Some(&at) {
        return Some((Pattern::Scattered, None));
    }
    if let Some((base, index)) = paths.growth(&lap, access.base).zip(paths.growth(&lap, access.index)) {
        let stride = base + index * i64::from(access.scale);
        return Some(if stride == 0 { (Pattern::Fixed, None) } else { (Pattern::Strided, Some(stride)) });
    }
    let slice = paths.slice(lap.iter().chain(&lap).copied(), access.registers());
    let is_steady = |at: usize| {
        let moves = |load| paths.growth(&lap, load) != Some(0);
        instructions[at].kind == Kind::Linear && !instructions[at].load().is_some_and(|load| moves(load.registers()))
    };
    let chases = |at: usize| {
        let load = instructions[at].load().filter(|_| !instructions[at].flow.is_call());
        load.is_some_and(|load| paths.slice(paths.lead_up(at), load.registers()).contains(&at))
    };
    let is_reloaded = slice.iter().any(|&at| instructions[at].load().is_some());
    Some(if slice.iter().any(|&at| chases(at)) {
        (Pattern::Chased, None)
    } else if slice.iter().all(|&at| is_steady(at)) && (!is_reloaded || slice.iter().any(|&at| paths.feeds_itself(at)))
    {
        (Pattern::Strided, None)
    } else {
        (Pattern::Scattered, None)
    })
}

impl Reach {
    pub(super) fn new(evidence: &Evidence<'_>, paths: &Paths<'_>, at: usize) -> Option<Self> {
        let (machine, instruction) = (&evidence.profile.meta.machine, &paths.listing.instructions[at]);
        let key = (paths.listing.module, instruction.address);
        let (mut pattern, stride_bytes) = pattern(paths, at)?;
        let spread = evidence.addresses.spread(key);
        let (footprint_bytes, speed) =
            (spread.as_ref().map(|it| it.footprint), spread.and_then(|it| it.bytes_per_second));
        if footprint_bytes == Some(LINE_BYTES) && pattern == Pattern::Scattered {
            pattern = Pattern::Fixed;
        }
        let exceeds = |level| footprint_bytes.is_some_and(|bytes| bytes > capacity(machine, level));
        let bandwidth = machine.cost("ram").and_then(|ram| ram.bytes_per_second).unwrap_or(USUAL_BANDWIDTH);
        // The prefetcher follows steps of a few lines, and keeps ahead until they near the memory's speed.
        let is_prefetched = stride_bytes.is_some_and(|stride| stride.unsigned_abs() <= 4 * LINE_BYTES);
        let is_far = match (pattern, speed) {
            (Pattern::Fixed, _) => false,
            (Pattern::Strided, None) if is_prefetched => exceeds(3),
            (_, Some(speed)) if is_prefetched || stride_bytes.is_none() => exceeds(2) && speed >= bandwidth / STREAMS,
            _ => exceeds(2),
        };
        let level = (1..=3).find(|&level| !exceeds(level));
        let mut reach = Self {
            pattern,
            stride_bytes,
            footprint_bytes,
            fits_in: footprint_bytes.map(|_| level.map_or("RAM", |level| ["L1", "L2", "L3"][level as usize - 1])),
            bytes_per_second: speed,
            sharing: evidence.addresses.sharing(key),
            is_far,
            loads: evidence.measured.loads(key),
        };
        match &reach.loads {
            Some(loads) if loads.are_contended() => {
                (reach.sharing, reach.is_far) =
                    (evidence.measured.sharing(evidence.profile, key).or(reach.sharing), true);
            }
            Some(loads) if loads.are_far() == Some(true) => {
                (reach.fits_in, reach.is_far) = (Some(if loads.are_from_ram() { "RAM" } else { "L3" }), true);
            }
            // A prefetched sweep finds its lines near, and a store's wait does not show in loads.
            Some(loads)
                if loads.are_far() == Some(false) && pattern != Pattern::Strided && instruction.store().is_none() =>
            {
                (reach.fits_in, reach.is_far, reach.sharing) =
                    (Some(if loads.l1_share >= 0.5 { "L1" } else { "L2" }), false, None);
            }
            _ => {}
        }
        Some(reach)
    }

    /// Its sampled loads, if they show that it misses.
    pub(crate) fn seen_to_miss(&self) -> Option<&Loads> {
        self.loads.as_ref().filter(|loads| loads.are_far() == Some(true))
    }

    /// Whether the instruction may have to wait for its cache line.
    pub(crate) fn misses(&self) -> bool {
        self.is_far || self.sharing.is_some()
    }
}
