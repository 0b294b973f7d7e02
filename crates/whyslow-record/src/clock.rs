//! The one clock that the kernel's records and our own observations share.

use std::sync::LazyLock;
use std::time::Duration;

use nix::time::ClockId;

pub(crate) const MICROSECOND: u64 = 1_000;
pub(crate) const MILLISECOND: u64 = 1_000_000;
pub(crate) const SECOND: u64 = 1_000_000_000;

pub(crate) fn nanos(duration: Duration) -> u64 {
    // Leaves room to add a few together.
    duration.as_nanos().min(1 << 61) as u64
}

fn read(clock: ClockId) -> u64 {
    clock.now().map_or(0, |time| nanos(time.into()))
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
pub(crate) fn now() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

/// A time of the kernel's records, which knows no time namespace, as one of [`now`].
pub(crate) fn from_kernel(time: u64) -> u64 {
    static OFFSET: LazyLock<Option<i64>> = LazyLock::new(|| {
        let offsets = std::fs::read_to_string("/proc/self/timens_offsets").ok()?;
        let mut numbers = offsets.split_once("monotonic")?.1.split_whitespace().map(|it| it.parse::<i64>().ok());
        numbers.next()??.checked_mul(SECOND as i64)?.checked_add(numbers.next()??)
    });
    time.saturating_add_signed(OFFSET.unwrap_or(0))
}

/// A time of [`now`], in nanoseconds since 1970.
pub(crate) fn to_unix(time: u64) -> i64 {
    read(ClockId::CLOCK_REALTIME) as i64 + time.wrapping_sub(now()) as i64
}
