//! The blocking system calls that only x86-64 has, or that `libc` names only there.

use super::calls::{Kind, calls};

pub(super) fn describe(number: i64) -> Option<(&'static str, Kind)> {
    calls! { number:
        Kind::Polls { count: 1 } => SYS_poll;
        Kind::Polls { count: 0 } => SYS_select;
        Kind::Events => SYS_epoll_wait;
        Kind::Output => SYS_sync_file_range;
        Kind::Path(1) => SYS_renameat;
        Kind::Path(0) => SYS_open, SYS_creat, SYS_stat, SYS_lstat, SYS_unlink, SYS_rename, SYS_mkdir, SYS_rmdir, SYS_access;
        Kind::Child => SYS_vfork;
        Kind::Other => SYS_pause;
    }
}
