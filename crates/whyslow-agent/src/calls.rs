//! The memory through which the recorder and the target trace calls.
//!
//! A thread claims a slot, and sums its calls there by function and size of duration. It has two tables, and hands one over
//! at the end of each window. Whatever it has not handed over when it ends, however that is, can still be read.
//!
//! Times are in ticks of the CPU's counter.

use core::ffi::CStr;
use core::sync::atomic::{AtomicI64, AtomicU16, AtomicU32, AtomicU64};

use crate::protocol::Line;

/// The environment variable that holds the path of the memory.
pub const PATH_VARIABLE: &CStr = c"WHYSLOW_TRACE";
/// Starts the memory. It changes with the layout.
pub const MAGIC: u64 = u64::from_le_bytes(*b"WSCALL01");

/// How many threads can have a slot at once.
pub const SLOTS: usize = 1024;
/// How many traced calls of one thread can be open at once, and still be timed.
pub const DEPTH: usize = 8192;
/// The cells of a table.
pub const CELLS: usize = 8192;
/// Functions have numbers below this. Number 0 is the one that the agent calibrates itself with.
pub const FUNCTIONS: usize = 1 << 16;
/// Stands for the function that the dynamic linker calls when its list of modules changes.
pub const LINKER: u32 = u32::MAX;

/// How many places traced functions can be called from, and still be timed. Each gets a stub, from 1 on.
pub const STUBS: usize = 1 << 16;
/// The distance between stubs.
pub const STUB_BYTES: usize = 16;

/// The low bits of a cell's key are its class of duration, and the rest is its function.
pub const CLASS_BITS: u32 = 10;
/// The class of calls that were counted, but not seen to return.
pub const UNTIMED: u64 = (1 << CLASS_BITS) - 1;

/// Where plans start in the file, and how much room they have.
pub const PLANS_START: usize = size_of::<Shared>().next_multiple_of(1 << 16);
/// See [`PLANS_START`].
pub const PLANS_BYTES: usize = 256 << 20;
/// A plan's first words: room for the address of the entry probe, the position of its lists, and their lengths.
///
/// Trampolines follow, and then the lists, with three words in each entry. A fixup is the position of a 32-bit
/// displacement, the position that it counts from, and the address in the module that it should lead to. A patch is a
/// function's address, its trampoline's position, and the five bytes that it must start with.
pub const PLAN_HEADER_WORDS: usize = 4;

/// In [`Slot::request`]: the thread waits for a plan.
pub const ASKED: u32 = 1;

/// Calls of one function that took about equally long.
#[repr(C, align(64))]
pub struct Cell {
    /// See [`CLASS_BITS`].
    pub key: AtomicU64,
    /// How many.
    pub count: AtomicU64,
    /// The sum of their durations, less the probes' cost. Where that was overestimated, it can be negative.
    pub sum: AtomicI64,
    /// The same for those that were not inside another call of the function.
    pub total: AtomicI64,
    /// The same as `sum`, less the traced calls inside.
    pub own: AtomicI64,
    /// The longest duration.
    pub longest: AtomicI64,
    /// When that call began and ended.
    pub longest_times: [AtomicU64; 2],
}

/// The calls that ended in one window.
#[repr(C)]
pub struct Table {
    /// A futex that is 1 from when the thread hands the table over until the recorder has emptied it.
    pub is_ready: AtomicU32,
    /// The number of cells in use.
    pub used: AtomicU32,
    /// When its window began. Before tracing began, 0.
    pub began: AtomicU64,
    /// A hash table of positions in `cells`, from 1.
    pub index: [AtomicU16; 2 * CELLS],
    /// The cells.
    pub cells: [Cell; CELLS],
}

/// A call that has not returned.
#[repr(C)]
pub struct Open {
    /// The function.
    pub function: AtomicU64,
    /// Where its return address is.
    pub stack_pointer: AtomicU64,
    /// When it began.
    pub start: AtomicU64,
    /// What the thread's probes had cost by then.
    pub debt: AtomicU64,
    /// The time of the traced calls inside it.
    pub inner: AtomicI64,
}

/// One thread's memory.
#[repr(C, align(4096))]
pub struct Slot {
    /// A futex: [`ASKED`] or 0.
    pub request: AtomicU32,
    /// The number of open calls.
    pub depth: AtomicU32,
    /// The question is an address of the module's code. The answer is its plan's place in the file, and length.
    pub message: [AtomicU64; 2],
    /// The open calls, outermost first.
    pub open: [Open; DEPTH],
    /// How many of them are of each function.
    pub nesting: [AtomicU16; FUNCTIONS],
    /// The tables.
    pub tables: [Table; 2],
}

/// All of the memory but the plans. Only the pages in use ever exist.
#[repr(C)]
pub struct Shared {
    /// [`MAGIC`].
    pub magic: AtomicU64,
    /// Whether the recorder is reading.
    pub is_read: AtomicU32,
    /// When the first window begins.
    pub origin: AtomicU64,
    /// The length of a window.
    pub window: AtomicU64,
    /// The address of stub 0 in the agent's file.
    pub first_stub: AtomicU64,
    /// What the probes of one call cost.
    pub probe_cost: AtomicU64,
    /// Modules whose plan could not be carried out.
    pub failures: AtomicU32,
    /// A futex that is set to 1 to wake the recorder.
    pub doorbell: Line<AtomicU32>,
    /// The highest stub that has been given out.
    pub stubs_used: Line<AtomicU32>,
    /// For each slot, the pid in the high half and the tid in the low, or 0 while it is free.
    pub owners: [AtomicU64; SLOTS],
    /// A hash table of return addresses, each above its stub's 16 bits.
    pub sites: [AtomicU64; 2 * STUBS],
    /// The return address that each stub stands for.
    pub returns: [AtomicU64; STUBS],
    /// Each function's calls that were made with no slot, or from a signal handler that had interrupted a probe.
    pub strays: [AtomicU64; FUNCTIONS],
    /// The slots.
    pub slots: [Slot; SLOTS],
}
