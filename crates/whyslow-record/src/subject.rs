//! A program that is watched but not recorded.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::unistd::Pid;
use procfs::process::Process;

use crate::Error;
use crate::launch::{Held, Inherited, WaitStatus};
use crate::signals::{Received, Signals};

/// How often to look whether a process that is not our child is still there.
const GLANCE: Duration = Duration::from_millis(20);

/// A child, or a process that was running already. Make it before starting any thread.
pub struct Subject {
    /// Its process id.
    pub pid: u32,
    held: Option<Held>,
    stranger: Option<Process>,
    signals: Signals,
}

impl Subject {
    /// Prepares a command, which waits for `release`.
    pub fn launch(command: &[OsString]) -> Result<Self, Error> {
        let (inherited, signals) = (Inherited::take()?, Signals::take()?);
        let held = Held::fork(command, &[], &inherited)?;
        Ok(Self { pid: held.pid, held: Some(held), stranger: None, signals })
    }

    /// Finds a running process, if it is ours to watch.
    pub fn attach(pid: u32) -> Result<Self, Error> {
        let pid = crate::session::setup::process_of(pid)?;
        Inherited::take()?;
        let process = Process::new(pid as i32).map_err(|_| Error::NoProcess(pid))?;
        Ok(Self { pid, held: None, stranger: Some(process), signals: Signals::take()? })
    }

    /// Lets a command run.
    pub fn release(&mut self) -> Result<(), Error> {
        self.held.take().map_or(Ok(()), Held::release)
    }

    /// Waits for `time` at most. Once the watch is over, gives the status to exit with.
    ///
    /// A request to end is passed on to a child. Another process is left running.
    pub fn wait(&mut self, time: Duration) -> Option<i32> {
        let time = if self.stranger.is_some() { time.min(GLANCE) } else { time };
        let _ = ppoll(&mut [PollFd::new(self.signals.as_fd(), PollFlags::POLLIN)], Some(time.into()), None);
        while let Some(received) = self.signals.next() {
            match received {
                Received::Interrupt { .. } if self.stranger.is_some() => return Some(0),
                Received::Interrupt { signal, from_terminal: false } => {
                    let _ = nix::sys::signal::kill(Pid::from_raw(self.pid as i32), signal);
                }
                _ => {}
            }
        }
        match &self.stranger {
            Some(process) => {
                let lives = process.stat().is_ok_and(|stat| stat.state != 'Z' || stat.num_threads > 1);
                (!lives).then_some(0)
            }
            None => std::iter::from_fn(WaitStatus::next).find(|(pid, _)| *pid == self.pid)?.1.ended(),
        }
    }
}
