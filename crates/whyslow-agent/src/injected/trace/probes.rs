//! What happens as a traced call begins and returns.
//!
//! Open calls are matched by where their return addresses are. One that lies below a later event's was left by an
//! exception, a `longjmp` or a change of stack: it is counted, but has no duration.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI64, AtomicU64, AtomicUsize, compiler_fence};

use super::super::arch::{self, detour};
use super::{Caller, modules, shared, stubs, tables};
use crate::calls::{DEPTH, FUNCTIONS, LINKER, Open, Shared, Slot, UNTIMED};

/// A function stays open while those that it jumps to run, up to this many. Tail calls can go on for ever.
const LONGEST_TAIL: usize = 8;

/// What the probes add to a call's own duration, and to the time of its callers.
static INSIDE: AtomicU64 = AtomicU64::new(0);
static WHOLE: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn add(sum: &AtomicI64, more: i64) {
    sum.store(sum.load(Relaxed).wrapping_add(more), Relaxed);
}

/// The open call that has `inside` others inside it.
#[inline(always)]
fn open(slot: &Slot, inside: usize) -> Option<&Open> {
    slot.open.get((slot.depth.load(Relaxed) as usize).wrapping_sub(1 + inside))
}

#[inline(always)]
fn open_at(slot: &Slot, inside: usize) -> u64 {
    open(slot, inside).map_or(u64::MAX, |call| call.stack_pointer.load(Relaxed))
}

impl Caller {
    /// Runs `work`, unless a signal handler has interrupted a probe. One that a handler jumped out of lay deeper.
    #[inline(always)]
    fn exclusively<T>(&self, stack_pointer: u64, work: impl FnOnce() -> Option<T>) -> Option<T> {
        if stack_pointer < self.busy.load(Relaxed) {
            return None;
        }
        self.busy.store(stack_pointer, Relaxed);
        compiler_fence(SeqCst);
        let result = work();
        compiler_fence(SeqCst);
        self.busy.store(0, Relaxed);
        result
    }

    #[inline(always)]
    fn owe(&self, ticks: u64) {
        self.debt.store(self.debt.load(Relaxed).wrapping_add(ticks), Relaxed);
    }

    /// Ends the innermost open call.
    #[inline(always)]
    fn close(&self, shared: &Shared, slot: &Slot, now: u64, debt: u64, has_returned: bool) -> Option<()> {
        let call = open(slot, 0)?;
        let (function, start, inner) =
            (call.function.load(Relaxed), call.start.load(Relaxed), call.inner.load(Relaxed));
        let duration = now.wrapping_sub(start).wrapping_sub(debt.wrapping_sub(call.debt.load(Relaxed))) as i64;
        let nesting = &slot.nesting[function as usize % FUNCTIONS];
        nesting.store(nesting.load(Relaxed).wrapping_sub(1), Relaxed);
        slot.depth.store(slot.depth.load(Relaxed).wrapping_sub(1), Relaxed);
        open(slot, 0).inspect(|outer| add(&outer.inner, if has_returned { duration } else { inner }));
        self.owe(WHOLE.load(Relaxed).wrapping_sub(INSIDE.load(Relaxed)));
        self.last.store(duration as u64, Relaxed);

        let cell =
            self.count(shared, slot, function, if has_returned { tables::class(duration) } else { UNTIMED }, now)?;
        add(&cell.sum, duration);
        add(&cell.own, duration.wrapping_sub(inner));
        add(&cell.total, if nesting.load(Relaxed) == 0 { duration } else { 0 });
        if duration >= cell.longest.load(Relaxed) {
            cell.longest.store(duration, Relaxed);
            cell.longest_times[0].store(start, Relaxed);
            cell.longest_times[1].store(now, Relaxed);
        }
        Some(())
    }

    /// Opens a call, and gives the stub to go through if it needs one. `None` if the call could not even be counted.
    #[inline(always)]
    fn begin(&self, shared: &'static Shared, function: u64, stack_pointer: u64, back: usize) -> Option<Option<usize>> {
        let (slot, is_tail) = (self.slot(shared)?, stubs::original(back).is_some());
        while open_at(slot, 0) < stack_pointer + u64::from(!is_tail) {
            self.close(shared, slot, detour::ticks(), self.debt.load(Relaxed), false)?;
        }
        if is_tail && open_at(slot, LONGEST_TAIL - 1) == stack_pointer {
            self.close(shared, slot, detour::ticks(), self.debt.load(Relaxed), true)?;
        }
        let depth = slot.depth.load(Relaxed) as usize;
        let stub = if is_tail || depth >= DEPTH { None } else { stubs::stub(shared, back) };
        let Some(call) = slot.open.get(depth).filter(|_| is_tail || stub.is_some()) else {
            return self.count(shared, slot, function, UNTIMED, detour::ticks()).map(|_| None);
        };
        self.push(slot, call, function, stack_pointer);
        Some(stub)
    }

    #[inline(always)]
    fn push(&self, slot: &Slot, call: &Open, function: u64, stack_pointer: u64) {
        let nesting = &slot.nesting[function as usize % FUNCTIONS];
        nesting.store(nesting.load(Relaxed).wrapping_add(1), Relaxed);
        call.function.store(function, Relaxed);
        call.stack_pointer.store(stack_pointer, Relaxed);
        call.inner.store(0, Relaxed);
        call.debt.store(self.debt.load(Relaxed), Relaxed);
        slot.depth.store(slot.depth.load(Relaxed) + 1, Relaxed);
        self.owe(INSIDE.load(Relaxed));
        call.start.store(detour::ticks(), Relaxed);
    }

    /// Opens a call that only its number will close: no native one seems to lie above it.
    pub(super) fn begin_numbered(&self, shared: &'static Shared, function: u64) -> Option<()> {
        let slot = self.slot(shared)?;
        let Some(call) = slot.open.get(slot.depth.load(Relaxed) as usize) else {
            self.too_deep.store(self.too_deep.load(Relaxed) + 1, Relaxed);
            return self.count(shared, slot, function, UNTIMED, detour::ticks()).map(drop);
        };
        self.push(slot, call, function, u64::MAX);
        Some(())
    }

    /// A call that began before tracing did has nothing to close.
    pub(super) fn end_numbered(&self, shared: &'static Shared, function: u64, now: u64) -> Option<()> {
        let (slot, debt) = (self.slot(shared)?, self.debt.load(Relaxed));
        if let Some(rest) = self.too_deep.load(Relaxed).checked_sub(1) {
            self.too_deep.store(rest, Relaxed);
            return Some(());
        }
        while slot.nesting[function as usize % FUNCTIONS].load(Relaxed) != 0 {
            let is_it = open(slot, 0)?.function.load(Relaxed) == function;
            self.close(shared, slot, now, debt, is_it).filter(|()| !is_it)?;
        }
        Some(())
    }

    #[inline(always)]
    fn end(&self, shared: &'static Shared, stack_pointer: u64, now: u64) -> Option<()> {
        let (slot, debt) = (self.slot(shared)?, self.debt.load(Relaxed));
        while open_at(slot, 0) <= stack_pointer {
            self.close(shared, slot, now, debt, open_at(slot, 0) == stack_pointer)?;
        }
        Some(())
    }
}

/// The top of the stack in the entry probe.
#[repr(C)]
pub struct Entry {
    next: AtomicUsize,
    body: AtomicUsize,
    trampoline: AtomicUsize,
    back: AtomicUsize,
}

pub extern "C" fn enter(entry: &Entry) {
    let (trampoline, stack_pointer) = (entry.trampoline.load(Relaxed), entry.back.as_ptr().addr() as u64);
    entry.body.store(trampoline + detour::BODY_OFFSET, Relaxed);
    entry.next.store(detour::whyslow_without_stub as *const () as usize, Relaxed);
    // SAFETY: only trampolines call this, and each has its function's number there.
    let function = unsafe { ((trampoline + detour::NUMBER_OFFSET) as *const u32).read_unaligned() };
    let (Some(shared), caller) = (shared(), &arch::this_thread().caller) else { return };
    if arch::this_thread().is_reading_clock.get() {
        return;
    }
    if function == LINKER {
        detour::saving_vectors(modules::refresh);
        return;
    }
    match caller
        .exclusively(stack_pointer, || caller.begin(shared, function.into(), stack_pointer, entry.back.load(Relaxed)))
    {
        Some(Some(stub)) => entry.next.store(stub, Relaxed),
        Some(None) => {}
        None => drop(shared.strays[function as usize % FUNCTIONS].fetch_add(1, Relaxed)),
    }
}

pub extern "C" fn leave(back: &AtomicUsize) {
    let (now, stack_pointer, caller) = (detour::ticks(), back.as_ptr().addr() as u64, &arch::this_thread().caller);
    back.store(stubs::original(back.load(Relaxed)).unwrap_or(0), Relaxed);
    shared().and_then(|shared| caller.exclusively(stack_pointer, || caller.end(shared, stack_pointer, now)));
}

/// Traces an empty function. The quickest batch is the one that nothing disturbed.
pub fn calibrate(shared: &Shared) {
    const BATCHES: usize = 12;
    const CALLS: u64 = 200;
    let (caller, mut inside, mut whole) = (&arch::this_thread().caller, u64::MAX, u64::MAX);
    for _ in 0..BATCHES {
        let (start, mut durations) = (detour::ticks(), 0u64);
        for _ in 0..CALLS {
            detour::whyslow_idle();
            durations = durations.wrapping_add(caller.last.load(Relaxed));
        }
        (inside, whole) = (inside.min(durations / CALLS), whole.min(detour::ticks().wrapping_sub(start) / CALLS));
    }
    INSIDE.store(inside, Relaxed);
    WHOLE.store(whole, Relaxed);
    shared.probe_cost.store(whole, Relaxed);
}
