//! Counts and times the calls of the functions that the recorder picks.
//!
//! The probes run between a caller and its callee, so they must leave vector registers alone. They use atomics even for
//! a thread's own state, since the compiler never merges those into vector moves.

pub mod managed;
mod modules;
pub mod probes;
pub mod stubs;
mod tables;

use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use super::arch::{self, detour};
use super::process;
use crate::calls::{MAGIC, PATH_VARIABLE, PLANS_BYTES, PLANS_START, Shared, Slot};

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(null_mut());
/// The pid, in a page that the kernel zeroes in a child.
static PID: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());

/// A thread's own state. It starts as zeroes.
pub struct Caller {
    /// While a probe runs, its stack pointer.
    busy: AtomicU64,
    /// The process in which `slot` was claimed.
    pid: AtomicU32,
    /// And under which of the recorders that have attached to it.
    generation: AtomicU32,
    slot: AtomicPtr<Slot>,
    /// The table in use, and when its window ends.
    table: AtomicU32,
    window_end: AtomicU64,
    /// What the probes have cost this thread so far.
    debt: AtomicU64,
    /// The calls by number that are open, but had no room in the slot.
    too_deep: AtomicU32,
    /// The duration of the call that ended last.
    last: AtomicU64,
}

/// The shared memory, while the recorder is reading it.
#[inline(always)]
fn shared() -> Option<&'static Shared> {
    // SAFETY: it is null or mapped for good, and all its fields are atomics.
    unsafe { SHARED.load(Acquire).as_ref() }.filter(|shared| shared.is_read.load(Relaxed) != 0)
}

/// Waits until `word` is 0. If the recorder has gone, or takes over `seconds`, tracing ends in this process.
fn wait_for_recorder(shared: &Shared, word: &AtomicU32, seconds: u32) -> Option<()> {
    let deadline = detour::ticks() + shared.window.load(Relaxed) * 10 * u64::from(seconds);
    // Both, since signals cut waits short and Ctrl-Z makes them long.
    for turn in 0.. {
        let value @ 1.. = word.load(Acquire) else { return Some(()) };
        let is_late = turn > 50 * seconds && detour::ticks() > deadline;
        if is_late || shared.is_read.load(Relaxed) == 0 || turn > 0 && !modules::is_recorder_there() {
            break;
        }
        process::ring(&shared.doorbell.0);
        process::wait(word, value);
    }
    SHARED.store(null_mut(), Relaxed);
    None
}

impl Caller {
    fn claim(&self, shared: &'static Shared, pid: &AtomicU32) {
        // In a new pid namespace, our numbers would mean other processes to the recorder.
        if process::id(arch::GETPPID) == 0 {
            return SHARED.store(null_mut(), Relaxed);
        }
        let Some(own) = process::own_pid() else { return };
        pid.store(own, Relaxed);
        let owner = u64::from(pid.load(Relaxed)) << 32 | u64::from(process::id(arch::GETTID));
        let take = |it: &AtomicU64| it.load(Relaxed) == 0 && it.compare_exchange(0, owner, Acquire, Relaxed).is_ok();
        let slot = shared.owners.iter().position(take).and_then(|nth| shared.slots.get(nth));
        self.slot.store(slot.map_or(null_mut(), |slot| core::ptr::from_ref(slot).cast_mut()), Relaxed);
        self.pid.store(pid.load(Relaxed), Relaxed);
        self.table.store(0, Relaxed);
        self.window_end.store(0, Relaxed);
        if slot.is_none() || shared.owners[crate::calls::SLOTS / 2].load(Relaxed) != 0 {
            process::ring(&shared.doorbell.0);
        }
    }

    #[inline(always)]
    fn slot(&self, shared: &'static Shared) -> Option<&'static Slot> {
        // SAFETY: it is null or mapped for good.
        let pid = unsafe { PID.load(Relaxed).as_ref() }?;
        if pid.load(Relaxed) == 0 || pid.load(Relaxed) != self.pid.load(Relaxed) {
            self.slot.store(null_mut(), Relaxed);
            detour::saving_vectors(|| self.claim(shared, pid));
        }
        // SAFETY: it is null, or in the shared memory.
        unsafe { self.slot.load(Relaxed).as_ref() }
    }
}

fn connect(path: &CStr) -> Option<*mut Shared> {
    let memory = process::map_shared(path, (size_of::<Shared>(), PLANS_START + PLANS_BYTES), MAGIC)?;
    modules::remember_path(path)?;
    if PID.load(Relaxed).is_null() {
        PID.store(process::page_lost_on_fork()?, Relaxed);
    }
    Some(memory as *mut Shared)
}

/// Connects to the recorder if it traces, and patches the modules that are loaded.
pub fn start() -> Option<()> {
    SHARED.store(connect(process::variable(PATH_VARIABLE)?)?, Release);
    shared()?.first_stub.store(stubs::first_in_file() as u64, Relaxed);
    probes::calibrate(shared()?);
    modules::refresh()
}
