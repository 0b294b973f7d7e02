//! What a futex wait looks like, and whom the memory around it names.
//!
//! glibc's mutex is `{ lock, count, owner }`, each 32 bits, and its waiters expect 2. Its rwlock has the two words that are
//! waited on at bytes 8 and 12 and the writer at 24; those who wait for a writer expect 3. A joiner expects the other
//! thread's tid. Rust's mutex expects 2 as well, and its rwlock's readers a state with bit 30 set.
//! GNU OpenMP's mutex expects -1, by the plain operation. Rust's parked threads do by another.

use whyslow_binary::unwind::StackCopy;
use whyslow_profile::{Shape, Word};

use crate::proc::copy_memory;

const TID_MASK: u32 = 0x3fff_ffff;
const RUST_READERS_WAITING: u32 = 1 << 30;

/// parking_lot parks a thread on a word of its own, which is 1. The address of the lock lies this far before it.
const PARKING_KEY_DISTANCE: u64 = 32;
/// A contended parking_lot mutex is 3, and a contended rwlock has one of the same two bits.
const PARKED_BITS: u8 = 0b11;

fn word_at(tid: u32, address: u64) -> Option<u32> {
    copy_memory(tid, address, 4).bytes.try_into().ok().map(u32::from_ne_bytes)
}

fn parked_on(tid: u32, address: u64) -> Option<u64> {
    let at = address.checked_sub(PARKING_KEY_DISTANCE)?;
    let key = StackCopy::word(&[copy_memory(tid, at, 8)], at)?;
    // A writer that waits for readers parks on the lock's address plus one.
    let is_parked = |address| copy_memory(tid, address, 1).bytes.first().is_some_and(|state| state & PARKED_BITS != 0);
    [key, key & !1].into_iter().find(|&address| is_parked(address)).map(|_| key)
}

/// The word, and the tid that may be its owner's.
pub(super) fn describe(tid: u32, [mut address, operation, expected, timeout, ..]: [u64; 6]) -> (Word, Option<u32>) {
    let (operation, expected) = (operation as i32, expected as u32);
    let shared = operation & libc::FUTEX_PRIVATE_FLAG == 0;
    let by_wall_clock = operation & libc::FUTEX_CLOCK_REALTIME != 0;
    let (shape, owner) = match (operation & libc::FUTEX_CMD_MASK, expected) {
        // A priority-inheriting or robust mutex is its owner's tid.
        (libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2, _) => {
            (Shape::Mutex, word_at(tid, address).map(|word| word & TID_MASK))
        }
        (libc::FUTEX_WAIT, 0x8000_0001..=0x8040_0000) => (Shape::Mutex, Some(expected & TID_MASK)),
        (libc::FUTEX_WAIT, u32::MAX) if timeout == 0 => (Shape::Mutex, None),
        (_, 0) if by_wall_clock => (Shape::Semaphore, None),
        (_, 1) => parked_on(tid, address).map_or((Shape::Other, None), |lock| {
            address = lock;
            (Shape::Parked, None)
        }),
        (_, 2) => (Shape::Mutex, word_at(tid, address.wrapping_add(8))),
        (_, 3) if by_wall_clock => (Shape::ReadWrite, word_at(tid, (address & !7).wrapping_add(16))),
        (_, RUST_READERS_WAITING..) if expected & TID_MASK != 0 && expected != u32::MAX => (Shape::ReadWrite, None),
        (_, 3..=TID_MASK) if shared => (Shape::Join, Some(expected)),
        _ => (Shape::Other, None),
    };
    (Word { address, global: None, shape, owner: None, timed: timeout != 0, shared }, owner)
}
