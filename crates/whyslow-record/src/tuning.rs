//! Fits the recorder's own process to its job, without privilege.
#![allow(unsafe_code)]

use crate::clock::MICROSECOND;

/// Asks for the shortest time slice. From Linux 6.12 that lets a waking thread preempt a busy one; otherwise it tends to
/// run when the target pauses, and would see too much of what the target does just before a pause. The thread's share of
/// the CPU stays as it is, and older kernels ignore the request.
pub(crate) fn shorten_time_slice() {
    const KEEP_POLICY: u64 = 0x08;
    // SAFETY: `getpriority` takes no pointer. `sched_setattr` reads `size` bytes, and the structure has that many.
    unsafe {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_policy: 0,
            sched_flags: KEEP_POLICY,
            sched_nice: libc::getpriority(libc::PRIO_PROCESS, 0),
            sched_priority: 0,
            sched_runtime: 100 * MICROSECOND,
            sched_deadline: 0,
            sched_period: 0,
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0);
    }
}

/// Keeps the memory of one batch of samples for the next. glibc would give it back each time, and faulting it in again
/// costs more than unwinding or decoding them does.
pub fn keep_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` takes no pointer, and may be called at any time.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20);
    }
}
