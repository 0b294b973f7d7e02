//! The memory that the recorder shares with every process of the target.
//!
//! Each thread claims a ring, and writes events to it as 64-bit words: first the kind with an argument above its low byte,
//! then `CLOCK_MONOTONIC`, then an address. A free is stamped and published before the block is freed, and an allocation
//! after it is made. So whatever an event depends on is visible by the time of its stamp, and sorts before it.

use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, AtomicU64};

/// The environment variable that holds the path of the memory.
pub const PATH_VARIABLE: &CStr = c"WHYSLOW_HEAP";
/// Starts the memory. It changes with the layout.
pub const MAGIC: u64 = u64::from_le_bytes(*b"WSHEAP01");

/// How many threads can have a ring at once.
pub const RINGS: usize = 2304;
/// The words in a ring.
pub const RING_WORDS: usize = 1 << 15;
/// Stacks are cut at this depth.
pub const MAX_FRAMES: usize = 1000;

/// A block was allocated. The argument is its size; a stack's hash follows the address.
pub const ALLOCATE: u8 = 1;
/// The same, for the result of `realloc`.
pub const REALLOCATE: u8 = 2;
/// The same, for anonymous memory that was mapped.
pub const MAP: u8 = 3;
/// The same, for the result of `mremap`. It counts only if the unmapping just before it removed something.
pub const REMAP: u8 = 10;
/// A block is about to be freed.
pub const FREE: u8 = 4;
/// The block that this thread last freed is still there: `realloc` failed.
pub const RESTORE: u8 = 5;
/// Memory is about to be unmapped. The argument is its size.
pub const UNMAP: u8 = 6;
/// A stack that this ring may not have carried before. The address is its hash. The argument is twice the number of return
/// addresses that follow, innermost first, plus one if they reach the thread's first frame.
pub const STACK: u8 = 7;
/// The process has a new heap, after `fork` or `exec`.
pub const HELLO: u8 = 8;
/// If the argument is 1, the next stack may be in code that no earlier one was, and the thread waits until this is read.
pub const NEW_CODE: u8 = 9;

/// Keeps what one side writes out of the cache line that the other side writes.
#[repr(C, align(64))]
pub struct Line<T>(pub T);

/// The state of one ring.
#[repr(C)]
pub struct Control {
    /// The pid in the high half and the tid in the low, or 0 while the ring is free.
    pub owner: Line<AtomicU64>,
    /// The number of words ever written.
    pub head: Line<AtomicU64>,
    /// The number of words ever read.
    pub tail: Line<AtomicU64>,
    /// A futex that is 1 while the owner waits for the reader.
    pub is_waiting: Line<AtomicU32>,
}

/// One ring's words.
#[repr(C)]
pub struct Ring {
    /// Hashes of stacks that the ring has carried. The recorder clears them before it frees the ring.
    pub sent: [AtomicU64; 2048],
    /// The events.
    pub words: [AtomicU64; RING_WORDS],
}

/// All of the memory. Only the pages in use ever exist.
#[repr(C)]
pub struct Shared {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// The mean number of bytes between samples, or 0 to report every call.
    pub sampling_bytes: AtomicU64,
    /// The recorder's pid while it is reading, and then 0.
    pub recorder: AtomicU32,
    /// Whether the recorder needs [`NEW_CODE`] events, because the kernel does not tell it of mappings.
    pub needs_new_code: AtomicU32,
    /// Events that found no ring, or no room.
    pub dropped: Line<AtomicU64>,
    /// One more than the highest ring ever claimed.
    pub rings_used: Line<AtomicU32>,
    /// A futex that is set to 1 to wake the recorder.
    pub doorbell: Line<AtomicU32>,
    /// Each ring's state.
    pub controls: [Control; RINGS],
    /// The rings.
    pub rings: [Ring; RINGS],
}
