//! Probes for code that a runtime runs. They are called by number, since such code has no return address to take over.

use core::ffi::CStr;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::super::arch::{self, detour};
use super::super::process;
use super::{Caller, SHARED, connect, shared};
use crate::calls::{FUNCTIONS, Shared};

/// Goes up with each recorder that attaches. A thread's slot was in the memory of the one before.
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// Connects to a recorder that has attached. One that launched the process is connected already.
pub fn join(path: &CStr, is_attached: bool) -> Option<()> {
    const MOVE_TO: usize = 3;
    if is_attached || shared().is_none() {
        let earlier = SHARED.swap(core::ptr::null_mut(), Acquire);
        let mut memory = connect(path)?;
        if !earlier.is_null() {
            let (from, bytes) = (memory.addr(), size_of::<Shared>());
            // SAFETY: both are mappings of ours of that length, in which any contents are valid.
            unsafe { process::call(arch::MREMAP, [from, bytes, bytes, MOVE_TO, earlier.addr(), 0]) }?;
            memory = earlier;
        }
        GENERATION.fetch_add(1, Relaxed);
        SHARED.store(memory, Release);
        super::probes::calibrate(caller().and(shared())?);
    }
    Some(())
}

#[inline(always)]
fn caller() -> Option<(&'static Shared, &'static Caller)> {
    let (shared, caller) = (shared()?, &arch::this_thread().caller);
    if caller.generation.load(Relaxed) != GENERATION.load(Relaxed) {
        caller.generation.store(GENERATION.load(Relaxed), Relaxed);
        caller.pid.store(0, Relaxed);
        caller.too_deep.store(0, Relaxed);
    }
    Some((shared, caller))
}

pub fn enter(function: u16) {
    if let Some((shared, caller)) = caller()
        && caller.begin_numbered(shared, function.into()).is_none()
    {
        shared.strays[usize::from(function) % FUNCTIONS].fetch_add(1, Relaxed);
    }
}

pub fn leave(function: u16) {
    let now = detour::ticks();
    caller().and_then(|(shared, caller)| caller.end_numbered(shared, function.into(), now));
}
