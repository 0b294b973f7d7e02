//! Keeps the child of a fork away from its parent's rings and events.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::MutexGuard;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::{code, thread};

static FORKS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// Held across the fork, since the thread that had it would not be in the child to let go.
    static HELD: Cell<Option<MutexGuard<'static, code::Registry>>> = const { Cell::new(None) };
}

extern "C" fn before() {
    let _ = HELD.try_with(|held| held.set(Some(code::lock())));
}

extern "C" fn in_parent() {
    let _ = HELD.try_with(Cell::take);
}

extern "C" fn in_child() {
    in_parent();
    FORKS.fetch_add(1, Relaxed);
    thread::forget();
}

extern "C" fn install() {
    // SAFETY: the handlers do not unwind, and the C library removes them if this one is unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Installs the handlers, once.
pub(crate) fn watch() {
    // The C library's kind of once starts afresh in a child that was forked in the middle of it.
    static mut ONCE: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
    // SAFETY: only this call touches it, and is safe from any thread.
    unsafe { libc::pthread_once(&raw mut ONCE, install) };
}

/// Tells the process that made something from those forked from it since.
#[derive(Clone, Copy)]
pub(crate) struct Generation(u64);

impl Generation {
    pub(crate) fn current() -> Self {
        watch();
        Self(FORKS.load(Relaxed))
    }

    pub(crate) fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}
