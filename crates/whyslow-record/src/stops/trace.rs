//! The ptrace requests that sampling needs.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::sys::ptrace;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use whyslow_perf::Task;

use super::arch::Stopped;
use crate::launch::WaitStatus;

/// Why a traced thread has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stop {
    /// We asked it to.
    Interrupted,
    /// Its whole process was stopped, as by Ctrl-Z.
    Suspended,
    /// It is about to get this signal.
    Signal(i32),
    /// It is entering or leaving a system call.
    Call,
}

impl Stop {
    pub(super) fn of(status: WaitStatus) -> Self {
        match (status.0 >> 16, libc::WSTOPSIG(status.0)) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Self::Interrupted,
            (libc::PTRACE_EVENT_STOP, _) => Self::Suspended,
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Self::Call,
            (_, signal) => Self::Signal(signal),
        }
    }
}

/// A thread that we trace.
#[derive(Clone, Copy)]
pub(super) struct Traced(Pid);

impl Traced {
    pub(super) fn already(tid: u32) -> Self {
        Self(Pid::from_raw(tid as i32))
    }

    /// Starts tracing a thread, and asks it to stop. `waitpid` reports when it has.
    pub(super) fn seize(task: Task) -> Result<Self, Errno> {
        let traced = Self::already(task.tid);
        ptrace::seize(traced.0, ptrace::Options::PTRACE_O_TRACESYSGOOD)?;
        if !traced.interrupt() {
            // Seizing waits for an `exec` to end, and the thread that called it has the first thread's number by then.
            Self::already(task.pid).interrupt();
        }
        Ok(traced)
    }

    /// Lets a thread that has ended disappear.
    pub(super) fn collect(self) {
        let _ = waitpid(self.0, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL));
    }

    /// Asks the thread to stop. False if we trace none of this number.
    pub(super) fn interrupt(self) -> bool {
        ptrace::interrupt(self.0).is_ok()
    }

    // Each of the following fails only if the thread has been killed, which `waitpid` then reports.

    /// The general registers by `PTRACE_GETREGSET`, and how many bytes of them the kernel gave.
    #[cfg(target_arch = "aarch64")]
    fn register_set<const WORDS: usize>(self) -> Option<([u64; WORDS], usize)> {
        let mut words = [0; WORDS];
        let mut buffer = libc::iovec { iov_base: words.as_mut_ptr().cast(), iov_len: size_of_val(&words) };
        // SAFETY: the kernel writes at most `iov_len` bytes to `words`, and then that field.
        let result = unsafe {
            libc::ptrace(libc::PTRACE_GETREGSET, self.0.as_raw(), libc::NT_PRSTATUS as usize, &raw mut buffer)
        };
        (result == 0).then_some((words, buffer.iov_len))
    }

    #[cfg(target_arch = "aarch64")]
    pub(super) fn registers(self) -> Option<Stopped> {
        let (words, bytes) = self.register_set()?;
        let peek = |address| ptrace::read(self.0, address as ptrace::AddressType).ok().map(|word| word as u64);
        Some(Stopped::new(words, bytes, peek))
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn registers(self) -> Option<Stopped> {
        ptrace::getregs(self.0).ok().map(Stopped)
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn set_registers(self, stopped: Stopped) {
        let _ = ptrace::setregs(self.0, stopped.0);
    }

    #[cfg(target_arch = "x86_64")]
    pub(super) fn run_to_call(self) {
        let _ = ptrace::syscall(self.0, None);
    }

    /// Stops tracing, and passes on the signal that `stop` held back.
    pub(super) fn release(self, stop: Stop) {
        let signal = if let Stop::Signal(signal) = stop { signal } else { 0 };
        // SAFETY: the request takes a signal number as its data, and touches no memory. `nix` has no real-time signals.
        unsafe { libc::ptrace(libc::PTRACE_DETACH, self.0.as_raw(), 0usize, signal as usize) };
    }
}

/// Finds out whether we may trace a process that is blocked in a restartable call, by stopping it once.
pub(crate) fn try_tracing(pid: u32) -> Result<(), Errno> {
    let traced = Traced::seize(Task { pid, tid: pid })?;
    let mut status = 0;
    // SAFETY: the pointer is to a live integer.
    Errno::result(unsafe { libc::waitpid(pid as i32, &mut status, libc::__WALL) })?;
    traced.release(Stop::of(WaitStatus(status)));
    Ok(())
}
