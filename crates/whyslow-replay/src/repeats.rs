//! Notices a thread that gets nowhere between two samples, as one that spins does.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};
use whyslow_profile::ThreadId;

use crate::Capture;

/// A loop's counter may be kept on the stack, here or a few callers up.
const STACK_BYTES: usize = 512;

/// A hash of each thread's state at each address, since the last flush. It never leaves the recorder.
#[derive(Default)]
pub(crate) struct Repeats(FxHashMap<(ThreadId, u64), u64>);

impl Repeats {
    pub(crate) fn is_unchanged(&mut self, thread: ThreadId, capture: &Capture) -> bool {
        let Some(registers) = capture.registers else { return false };
        let top = capture.memory.first().map(|copy| &copy.bytes[..copy.bytes.len().min(STACK_BYTES)]);
        let state = FxBuildHasher.hash_one((registers, top));
        self.0.insert((thread, registers.pc()), state) == Some(state)
    }

    pub(crate) fn flush(&mut self) {
        self.0.clear();
    }
}
