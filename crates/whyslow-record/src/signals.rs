//! The signals that end a recording, read as data so that nothing is interrupted halfway.

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::error::{Error, failed};

/// What the kernel sends the recorder when its shield dies.
pub(crate) const SHIELD_DIED: Signal = Signal::SIGPWR;

pub(crate) enum Received {
    /// A request to end.
    Interrupt {
        signal: Signal,
        /// Whether it came from the terminal, which sends it to the target too.
        from_terminal: bool,
    },
    /// A child or a traced thread has changed.
    Child,
    /// The process that the user knows as whyslow has been killed.
    Orphaned,
}

pub(crate) struct Signals(SignalFd);

fn is_ignored(signal: Signal) -> bool {
    let status = procfs::process::Process::myself().and_then(|us| us.status());
    status.is_ok_and(|status| status.sigign >> (signal as u32 - 1) & 1 == 1)
}

impl Signals {
    /// Blocks the signals in this thread, and so in those that it starts.
    pub(crate) fn take() -> Result<Self, Error> {
        use Signal::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGXFSZ};
        // Past a file size limit, we want the error and not the signal. Under `nohup`, a hang-up means nothing.
        let signals = [SIGINT, SIGTERM, SIGQUIT, SIGCHLD, SIGXFSZ, SHIELD_DIED];
        let set: SigSet = signals.into_iter().chain((!is_ignored(SIGHUP)).then_some(SIGHUP)).collect();
        set.thread_block().map_err(failed("block signals"))?;
        SignalFd::with_flags(&set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
            .map(Self)
            .map_err(failed("read signals"))
    }

    pub(crate) fn next(&self) -> Option<Received> {
        let info = self.0.read_signal().ok()??;
        match Signal::try_from(info.ssi_signo as i32).ok()? {
            Signal::SIGCHLD | Signal::SIGXFSZ => Some(Received::Child),
            SHIELD_DIED => Some(Received::Orphaned),
            signal => Some(Received::Interrupt { signal, from_terminal: info.ssi_code == libc::SI_KERNEL }),
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
