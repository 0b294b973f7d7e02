//! Which blocks are sampled: one for each point of a Poisson process over the bytes that a thread allocates.

use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// An exponentially distributed number of bytes, with this mean.
pub fn next_gap(random: &mut u64, mean: u64) -> usize {
    *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    let uniform = ((*random >> 11) + 1) as f64 / (1u64 << 53) as f64;
    // ln(m × 2^e) = e ln 2 + 2 artanh((m - 1) / (m + 1)), whose series is good to 2e-5 here for m in [1, 2).
    let exponent = (uniform.to_bits() >> 52) as f64 - 1023.0;
    let mantissa = f64::from_bits(uniform.to_bits() & ((1 << 52) - 1) | 1023 << 52);
    let z = (mantissa - 1.0) / (mantissa + 1.0);
    let square = z * z;
    let log =
        exponent * core::f64::consts::LN_2 + 2.0 * z * (1.0 + square * (1.0 / 3.0 + square * (0.2 + square / 7.0)));
    (-log * mean as f64) as usize + 1
}

const BUCKETS: usize = 1 << 16;

/// The sampled blocks that are live. Every free asks, so a count for each bucket, which stays in the cache, answers first.
static COUNTS: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];
static BLOCKS: [[AtomicUsize; 16]; BUCKETS] = [const { [const { AtomicUsize::new(0) }; 16] }; BUCKETS];

#[inline(always)]
fn bucket(block: usize) -> usize {
    block.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48
}

fn replace(bucket: usize, old: usize, new: usize) -> bool {
    BLOCKS[bucket]
        .iter()
        .any(|slot| slot.load(Relaxed) == old && slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok())
}

/// Fails if there is no room, which takes tens of gigabytes of live heap.
pub fn remember(block: usize) -> bool {
    let has_room = replace(bucket(block), 0, block);
    COUNTS[bucket(block)].fetch_add(has_room.into(), Relaxed);
    has_room
}

#[inline(always)]
pub fn may_be_sampled(block: usize) -> bool {
    COUNTS[bucket(block)].load(Relaxed) != 0
}

/// Says whether the block was sampled.
pub fn forget(block: usize) -> bool {
    let was_there = replace(bucket(block), block, 0);
    COUNTS[bucket(block)].fetch_sub(was_there.into(), Relaxed);
    was_there
}
