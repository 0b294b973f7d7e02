//! The CPU's counter, which the program's events are timed by, and its conversion to the kernel's clock.
#![allow(unsafe_code)]

/// The CPU's counter of time.
#[inline(always)]
pub fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only reads the counter.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(target_arch = "aarch64")]
    {
        let ticks;
        // SAFETY: it only reads the counter, which Linux lets every process do.
        unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags)) };
        ticks
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    now()
}

/// The address of the code that this is inlined into.
#[inline(always)]
pub(crate) fn here() -> u64 {
    #[allow(unused_mut, unused_assignments, reason = "other architectures leave it")]
    let mut address = 0;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only writes its output.
    unsafe {
        std::arch::asm!("lea {}, [rip]", out(reg) address, options(nomem, nostack, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it only writes its output.
    unsafe {
        std::arch::asm!("adr {}, .", out(reg) address, options(nomem, nostack, preserves_flags));
    }
    address
}

/// `CLOCK_MONOTONIC`, in nanoseconds. The vDSO reads it without a system call.
pub(crate) fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live value.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Both clocks at one moment.
#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    time: u64,
}

impl Reading {
    /// The closer of two tries, since the thread can be interrupted in one.
    fn take() -> Self {
        let tries = [(); 2].map(|()| (ticks(), now(), ticks()));
        let width = |(before, _, after): (u64, u64, u64)| after.wrapping_sub(before);
        let (before, time, after) = tries[usize::from(width(tries[1]) < width(tries[0]))];
        Self { ticks: before.midpoint(after), time }
    }
}

/// Converts by a line through an earlier reading and the latest, so it needs no calibration, and follows NTP.
pub(crate) struct Scale {
    /// The first is the line's start, and the second will be.
    earlier: [Reading; 2],
    latest: Reading,
    nanos_per_tick: f64,
}

impl Scale {
    pub(crate) fn new() -> Self {
        let latest = Reading::take();
        Self { earlier: [latest; 2], latest, nanos_per_tick: 1.0 }
    }

    pub(crate) fn refresh(&mut self) {
        const BASELINE: u64 = 100_000_000;
        self.latest = Reading::take();
        let [start, next] = self.earlier;
        if self.latest.ticks > start.ticks {
            self.nanos_per_tick = (self.latest.time - start.time) as f64 / (self.latest.ticks - start.ticks) as f64;
        }
        if self.latest.time - next.time > BASELINE {
            self.earlier = [next, self.latest];
        }
    }

    pub(crate) fn length(&self, ticks: u64) -> u64 {
        ((ticks as i64) as f64 * self.nanos_per_tick) as u64
    }

    pub(crate) fn time(&self, ticks: u64) -> u64 {
        self.latest.time.saturating_sub(self.length(self.latest.ticks.wrapping_sub(ticks)))
    }
}
