//! Keeps `kill -9` from catching the recorder while it has a thread's registers half changed.
//!
//! The process that the user started forks the recorder, and then only passes on signals and the exit status. If it is
//! killed, the recorder lets go of every thread and exits.
#![allow(unsafe_code)]

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::unistd::{ForkResult, getpid, getppid};

use crate::error::{Error, failed};
use crate::launch::WaitStatus;
use crate::signals::{Received, SHIELD_DIED, Signals};

/// Returns only in the recorder. Does nothing in a process that has several threads, which cannot safely fork.
pub(crate) fn raise_shield(signals: &Signals) -> Result<(), Error> {
    let shield = getpid();
    if crate::proc::threads(shield.as_raw() as u32).len() != 1 {
        return Ok(());
    }
    // SAFETY: there is one thread, so the child can do anything that the parent could.
    let ForkResult::Parent { child: recorder } = unsafe { nix::unistd::fork() }.map_err(failed("fork"))? else {
        prctl::set_pdeathsig(SHIELD_DIED).map_err(failed("watch the parent process"))?;
        // Ctrl-Z stops the shield, and a launched target. If it stopped us too, it could freeze a thread that we hold.
        SigSet::from(Signal::SIGTSTP).thread_block().map_err(failed("block a signal"))?;
        if getppid() != shield {
            raise(SHIELD_DIED).map_err(failed("raise a signal"))?;
        }
        return Ok(());
    };
    loop {
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        while let Some(received) = signals.next() {
            if let Received::Interrupt { signal, from_terminal: false } = received {
                let _ = kill(recorder, signal);
            }
        }
        while let Some((pid, status)) = WaitStatus::next() {
            if let Some(status) = status.ended().filter(|_| pid == recorder.as_raw() as u32) {
                std::process::exit(status);
            }
        }
    }
}
