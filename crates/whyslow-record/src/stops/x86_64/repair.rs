//! Undoes what a stop does to a system call that it catches.
//!
//! To the kernel a stop looks like a signal. Most calls restart by themselves, but some fail with `EINTR`, and a transfer
//! that has already moved some bytes returns short.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use super::Stopped;
use crate::proc;
use crate::stops::trace::{Stop, Traced};

/// Results by which the kernel tells itself to restart a call: unless a signal handler runs, and always.
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_ALWAYS: i64 = -513;

/// These have had no effect when they fail with `EINTR`. `close` has, so the list cannot be of exceptions.
const RESTARTABLE_CALLS: [i64; 25] = {
    use libc::*;
    [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
        SYS_read,
        SYS_readv,
        SYS_preadv2,
        SYS_write,
        SYS_writev,
        SYS_pwritev2,
        SYS_sendfile,
        SYS_splice,
    ]
};

/// The most that one call transfers, however much is asked.
const MAX_TRANSFER: u64 = 0x7fff_f000;

/// Whether the stop found the thread going to sleep in a call, or asleep.
pub(in crate::stops) fn was_blocking(stopped: &Stopped) -> bool {
    stopped.call().is_some()
        && (stopped.result() == -i64::from(libc::EINTR) || (-516..=-512).contains(&stopped.result()))
}

/// Makes a call that failed with `EINTR` start again. If a real signal's handler runs first, it still fails.
pub(in crate::stops) fn restart(traced: Traced, stopped: Stopped) {
    let restartable = |call| RESTARTABLE_CALLS.contains(&call);
    if stopped.result() == -i64::from(libc::EINTR) && stopped.call().is_some_and(restartable) {
        traced.set_registers(stopped.with_result(RESTART_UNLESS_HANDLED));
    }
}

/// Whether, left alone, this call would have transferred all that it was asked to, or failed.
fn transfers_everything(tid: u32, call: i64, [fd, _, _, flags, ..]: [u64; 6]) -> Option<bool> {
    /// Major number 1: `/dev/zero`, `/dev/full`, `/dev/random` and `/dev/urandom`.
    const ENDLESS_DEVICES: [u64; 4] = [0x105, 0x107, 0x108, 0x109];
    let (fd, flags) = (fd as u32, flags as i32);
    let file = fs::metadata(format!("/proc/{tid}/fd/{fd}")).ok()?;
    let blocks = || Some(proc::open_flags(tid, fd)? & libc::O_NONBLOCK == 0);
    // On a socket that keeps message boundaries, a short receive is a whole message.
    let is_stream = || proc::socket_protocol(tid, fd).is_some_and(|name| name.contains("TCP") || name == "UNIX-STREAM");
    Some(match call {
        libc::SYS_read => file.file_type().is_char_device() && ENDLESS_DEVICES.contains(&file.rdev()),
        libc::SYS_write => !file.is_file() && !file.file_type().is_block_device() && blocks()?,
        libc::SYS_sendto => flags & (libc::MSG_DONTWAIT | libc::MSG_FASTOPEN) == 0 && blocks()?,
        _ => flags & !libc::MSG_NOSIGNAL == libc::MSG_WAITALL && blocks()? && is_stream(),
    })
}

/// A transfer that a stop cut short. The thread is made to transfer the rest, and is then told the sum.
pub(in crate::stops) struct Transfer {
    cut: Stopped,
    entered: bool,
}

impl Transfer {
    /// If the stop cut a transfer short, sets the thread running on the rest.
    pub(in crate::stops) fn resume(tid: u32, cut: Stopped) -> Option<Self> {
        let (call, mut arguments) = (cut.call()?, cut.arguments());
        let buffer = match call {
            libc::SYS_read | libc::SYS_write | libc::SYS_sendto | libc::SYS_recvfrom => 1,
            libc::SYS_getrandom => 0,
            _ => return None,
        };
        let wanted = arguments[buffer + 1].min(MAX_TRANSFER);
        let done = u64::try_from(cut.result()).ok().filter(|done| (1..wanted).contains(done))?;
        if call != libc::SYS_getrandom && !transfers_everything(tid, call, arguments)? {
            return None;
        }
        (arguments[buffer], arguments[buffer + 1]) = (arguments[buffer] + done, wanted - done);
        let traced = Traced::already(tid);
        traced.set_registers(cut.with_arguments(arguments).with_result(RESTART_ALWAYS));
        traced.run_to_call();
        Some(Self { cut, entered: false })
    }

    /// Where the thread is.
    pub(in crate::stops) fn place(&self) -> Stopped {
        self.cut
    }

    /// Handles the thread's next stop. Once the transfer is over, the thread is released and nothing is returned.
    pub(in crate::stops) fn advance(self, traced: Traced, stop: Stop) -> Option<Self> {
        if stop == Stop::Call && !self.entered {
            traced.run_to_call();
            return Some(Self { entered: true, ..self });
        }
        // An error or a real signal ends a transfer with the count so far. An error that a socket gives only once is lost.
        let rest = traced.registers().filter(|_| self.entered).map_or(0, |stopped| stopped.result().max(0));
        traced.set_registers(self.cut.with_result(self.cut.result() + rest));
        traced.release(stop);
        None
    }
}
