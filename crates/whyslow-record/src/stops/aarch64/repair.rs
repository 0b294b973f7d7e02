//! A call that a stop catches is not repaired on AArch64: its result has overwritten its first argument, which making it
//! again would need. The thread's registers are never written, and every recording by ptrace says so.

use super::{Position, Stopped};
use crate::stops::trace::{Stop, Traced};

/// Whether the stop found the thread going to sleep in a call, or asleep.
pub(in crate::stops) fn was_blocking(stopped: &Stopped) -> bool {
    let was_interrupted = stopped.words[0] as i64 == -i64::from(libc::EINTR);
    stopped.position == Position::AtCall || stopped.position == Position::AfterCall && was_interrupted
}

/// Leaves the call to the kernel, which restarts most.
pub(in crate::stops) fn restart(_: Traced, _: Stopped) {}

/// No transfer is ever resumed.
pub(in crate::stops) enum Transfer {}

impl Transfer {
    pub(in crate::stops) fn resume(_: u32, _: Stopped) -> Option<Self> {
        None
    }

    pub(in crate::stops) fn place(&self) -> Stopped {
        match *self {}
    }

    pub(in crate::stops) fn advance(self, _: Traced, _: Stop) -> Option<Self> {
        match self {}
    }
}
