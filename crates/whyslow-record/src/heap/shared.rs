//! The recorder's side of the memory that it shares with the agent.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};
use whyslow_agent::protocol::{Control, MAGIC, Shared};

pub(super) struct SharedMemory {
    file: File,
    map: MmapRaw,
}

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Duration) {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: both pointers are to live values.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &timeout) };
}

impl SharedMemory {
    pub(super) fn new(sampling_bytes: u64, needs_new_code: bool) -> io::Result<Self> {
        let file = File::from(memfd_create("whyslow-heap", MFdFlags::MFD_CLOEXEC)?);
        file.set_len(size_of::<Shared>() as u64)?;
        let shared = Self { map: MmapRaw::map_raw(&file)?, file };
        shared.magic.store(MAGIC, Relaxed);
        shared.sampling_bytes.store(sampling_bytes, Relaxed);
        shared.needs_new_code.store(needs_new_code.into(), Relaxed);
        shared.recorder.store(std::process::id(), Relaxed);
        Ok(shared)
    }

    /// Where the target can open it, so that it need not inherit a descriptor.
    pub(super) fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    /// Sleeps until a thread of the target needs us, or for `timeout`.
    pub(super) fn wait(&self, timeout: Duration) {
        futex(&self.doorbell.0, libc::FUTEX_WAIT, 0, timeout);
        self.doorbell.0.store(0, SeqCst);
    }

    /// Frees a ring's words up to `tail`, and wakes its owner if it is waiting for that.
    pub(super) fn release(control: &Control, tail: u64) {
        control.tail.0.store(tail, SeqCst);
        if control.is_waiting.0.swap(0, SeqCst) != 0 {
            futex(&control.is_waiting.0, libc::FUTEX_WAKE, 1, Duration::ZERO);
        }
    }
}

impl Deref for SharedMemory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        // SAFETY: the mapping is page-aligned, has this size and lives as long as `self`. Every field is an atomic
        // integer, so any contents and any writes by other processes are valid.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        self.recorder.store(0, SeqCst);
    }
}
