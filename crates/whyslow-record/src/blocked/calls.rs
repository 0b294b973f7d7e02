//! The system calls that threads block in.

/// What a call waits for, and which argument says on what.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Futex,
    Sleep,
    /// As many descriptors as this argument says. With none, it is a sleep.
    Polls {
        count: usize,
    },
    Events,
    /// The descriptor in the first argument.
    Input,
    Output,
    /// The path that this argument points to.
    Path(usize),
    Child,
    Other,
}

macro_rules! calls {
    ($number:ident: $($kind:expr => $($call:ident),+;)+) => {
        match $number {
            $($(libc::$call => Some((stringify!($call).trim_start_matches("SYS_"), $kind)),)+)+
            _ => None,
        }
    };
}
#[cfg(target_arch = "x86_64")]
pub(super) use calls;

pub(super) fn describe(number: i64) -> (&'static str, Kind) {
    let common = calls! { number:
        Kind::Futex => SYS_futex;
        Kind::Sleep => SYS_nanosleep, SYS_clock_nanosleep;
        Kind::Polls { count: 1 } => SYS_ppoll;
        Kind::Polls { count: 0 } => SYS_pselect6;
        Kind::Events => SYS_epoll_pwait, SYS_epoll_pwait2, SYS_io_uring_enter, SYS_io_getevents;
        Kind::Input => SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg,
            SYS_accept, SYS_accept4, SYS_splice, SYS_mq_timedreceive;
        Kind::Output => SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_sendto, SYS_sendmsg,
            SYS_sendmmsg, SYS_sendfile, SYS_copy_file_range, SYS_connect, SYS_fsync, SYS_fdatasync,
            SYS_syncfs, SYS_fallocate, SYS_ftruncate, SYS_getdents64, SYS_fstat, SYS_close, SYS_ioctl, SYS_flock, SYS_fcntl,
            SYS_mq_timedsend;
        Kind::Path(1) => SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_unlinkat, SYS_renameat2,
            SYS_mkdirat, SYS_faccessat, SYS_faccessat2, SYS_readlinkat;
        Kind::Path(0) => SYS_execve;
        Kind::Child => SYS_wait4, SYS_waitid, SYS_clone, SYS_clone3;
        Kind::Other => SYS_rt_sigtimedwait, SYS_rt_sigsuspend, SYS_semop, SYS_semtimedop, SYS_msgrcv, SYS_msgsnd, SYS_mmap,
            SYS_munmap, SYS_mprotect, SYS_mremap, SYS_madvise, SYS_msync, SYS_brk, SYS_sync, SYS_membarrier, SYS_futex_waitv,
            SYS_restart_syscall;
    };
    common.or_else(|| super::arch::describe(number)).unwrap_or(("system call", Kind::Other))
}
