//! The blocking system calls of AArch64 that `libc` has no name for.

use super::calls::Kind;

pub(super) fn describe(number: i64) -> Option<(&'static str, Kind)> {
    match number {
        38 => Some(("renameat", Kind::Path(1))),
        84 => Some(("sync_file_range", Kind::Output)),
        _ => None,
    }
}
