//! Which blocks are sampled: one for each point of a Poisson process over the bytes that a thread allocates.

use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

/// An exponentially distributed number of bytes, with this mean. Floating point would set the program's flags, or trap.
pub fn next_gap(random: &mut u64, mean: u64) -> usize {
    *random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    // The logarithm of a 32-bit number, with 16 bits of fraction: each squaring gives one more.
    const LN_2: u64 = 45_426;
    let uniform = (*random >> 32) + 1;
    let (mut log, mut mantissa) = (u64::from(uniform.ilog2()), uniform << 31 >> uniform.ilog2());
    for _ in 0..16 {
        let square = (mantissa * mantissa) >> 31;
        (log, mantissa) = (log << 1 | square >> 32, square >> (square >> 32));
    }
    ((((((32 << 16) - log) * LN_2) >> 16) * mean) >> 16) as usize + 1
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
