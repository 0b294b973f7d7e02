//! Keeps `kill -9` from catching the recorder while it has a thread's registers half changed.
//!
//! The process that the user started forks the recorder, and then only passes on signals and the exit status. If it is
//! killed, the recorder lets go of every thread and exits.
#![allow(unsafe_code)]

use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, Pid, getpid, getppid};

use crate::error::{Error, failed};
use crate::launch::WaitStatus;
use crate::signals::{Received, SHIELD_DIED, Signals};

/// How a recorder tells its shield that the terminal is fit to be handed to the shell.
const MAY_STOP: Signal = Signal::SIGUSR1;
/// A status above this means death by a signal.
const SIGNALLED: i32 = 128;

/// Gives the recorder's pid in the shield, and `None` in the recorder. A process that has several threads cannot safely
/// fork, and is the recorder itself.
fn fork_recorder() -> Result<Option<Pid>, Error> {
    let shield = getpid();
    if crate::proc::threads(shield.as_raw() as u32).len() != 1 {
        return Ok(None);
    }
    // SAFETY: there is one thread, so the child can do anything that the parent could.
    if let ForkResult::Parent { child } = unsafe { nix::unistd::fork() }.map_err(failed("fork"))? {
        return Ok(Some(child));
    }
    prctl::set_pdeathsig(SHIELD_DIED).map_err(failed("watch the parent process"))?;
    // Ctrl-Z stops the shield, and a launched target. If it stopped us too, it could freeze a thread that we hold.
    SigSet::from(Signal::SIGTSTP).thread_block().map_err(failed("block a signal"))?;
    if getppid() != shield {
        raise(SHIELD_DIED).map_err(failed("raise a signal"))?;
    }
    Ok(None)
}

/// Passes on the signals that are waiting, and gives the recorder's status if it has ended.
fn relay(signals: &Signals, recorder: Pid) -> Option<i32> {
    while let Some(received) = signals.next() {
        if let Received::Interrupt { signal, from_terminal: false } = received {
            let _ = kill(recorder, signal);
        }
    }
    std::iter::from_fn(WaitStatus::next)
        .find_map(|(pid, status)| status.ended().filter(|_| pid == recorder.as_raw() as u32))
}

/// Returns only in the recorder.
pub(crate) fn raise_shield(signals: &Signals) -> Result<(), Error> {
    let Some(recorder) = fork_recorder()? else { return Ok(()) };
    loop {
        let _ = poll(&mut [PollFd::new(signals.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        if let Some(status) = relay(signals, recorder) {
            std::process::exit(status);
        }
    }
}

/// Stops until the shell resumes us. Unlike `SIGSTOP`, this returns at once where there is no shell to do so.
fn stop_self() {
    let stop = SigSet::from(Signal::SIGTSTP);
    let _ = raise(Signal::SIGTSTP).and_then(|()| stop.thread_unblock()).and_then(|()| stop.thread_block());
}

/// Like [`raise_shield`], for a recorder that changes the terminal's modes. Whichever of the two is killed, the other can
/// restore them: the shield by `rescue`.
pub(crate) fn raise_terminal_shield(signals: &Signals, rescue: &dyn Fn()) -> Result<(), Error> {
    use Signal::{SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU};
    // With the last two blocked, using the terminal from the background stops neither of us.
    let blocked = SigSet::from_iter([MAY_STOP, SIGTSTP, SIGCONT, SIGTTIN, SIGTTOU]);
    blocked.thread_block().map_err(failed("block signals"))?;
    let jobs = SignalFd::with_flags(&(MAY_STOP | SIGTSTP), SfdFlags::SFD_NONBLOCK).map_err(failed("read signals"))?;
    let Some(recorder) = fork_recorder()? else { return Ok(()) };
    loop {
        let mut fds = [signals.as_fd(), jobs.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds, PollTimeout::NONE);
        while let Ok(Some(info)) = jobs.read_signal() {
            if info.ssi_signo == MAY_STOP as u32 && info.ssi_pid == recorder.as_raw() as u32 {
                stop_self();
                let _ = kill(recorder, SIGCONT);
            } else if info.ssi_signo == SIGTSTP as u32 && info.ssi_code != libc::SI_KERNEL {
                let _ = kill(recorder, SIGTSTP);
            }
        }
        if let Some(status) = relay(signals, recorder) {
            if status > SIGNALLED {
                rescue();
            }
            std::process::exit(status);
        }
    }
}

/// Completes a Ctrl-Z during a [`Watch`](crate::Watch): the process that the shell knows, `shield`, stops. `SIGCONT`
/// comes when it is resumed.
pub fn suspend_shield(shield: u32) {
    let parent = getppid();
    // Once the shield is dead, our parent is a stranger.
    let _ = if parent.as_raw() as u32 == shield { kill(parent, MAY_STOP) } else { kill(getpid(), Signal::SIGCONT) };
}
