//! What Ctrl-C and its relatives mean during a recording.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::clock::{MILLISECOND, SECOND};

/// Signals this close together are one request: `timeout` sends one to us and one to our group.
const SAME_REQUEST: u64 = 100 * MILLISECOND;
/// A request this soon after another means "stop at once". Later, it is more likely meant for an interactive target.
const INSISTING: u64 = 5 * SECOND;
/// `kill` does not tell us whether it signalled the whole group. A target that got the signal has this long to act on it
/// before we pass it on.
const GRACE: u64 = 200 * MILLISECOND;

#[derive(Default)]
pub(super) struct Interrupts {
    last: Option<u64>,
    to_forward: Option<(Signal, u64)>,
    /// The signal that told us to stop at once.
    pub(super) insisted: Option<i32>,
}

impl Interrupts {
    pub(super) fn any(&self) -> bool {
        self.last.is_some()
    }

    pub(super) fn receive(&mut self, signal: Signal, from_terminal: bool, now: u64) {
        match self.last.map(|last| now - last) {
            Some(..SAME_REQUEST) => return,
            Some(..INSISTING) => self.insisted = Some(signal as i32),
            _ => {}
        }
        self.last = Some(now);
        if !from_terminal {
            self.to_forward = Some((signal, if self.insisted.is_some() { now } else { now + GRACE }));
        }
    }

    /// Passes a signal on to our child, if it is time. The child has not been reaped, so the pid is still its own.
    pub(super) fn forward(&mut self, child: u32, now: u64) {
        if let Some((signal, _)) = self.to_forward.take_if(|(_, due)| now >= *due) {
            let _ = kill(Pid::from_raw(child as i32), signal);
        }
    }
}
