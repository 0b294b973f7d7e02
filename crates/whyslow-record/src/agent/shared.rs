//! Memory that the recorder shares with the agent.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use memmap2::MmapRaw;
use nix::sys::memfd::{MFdFlags, memfd_create};
use whyslow_agent::{calls, protocol};

/// # Safety
/// Every field must be an atomic integer, so that any contents and any writes by other processes are valid.
pub(crate) unsafe trait Layout {}

// SAFETY: it has only atomics.
unsafe impl Layout for protocol::Shared {}
// SAFETY: it has only atomics.
unsafe impl Layout for calls::Shared {}
// SAFETY: it has only atomics.
unsafe impl Layout for whyslow_lwp::wire::Shared {}

pub(crate) struct SharedMemory<T> {
    pub(crate) file: File,
    map: MmapRaw,
    layout: PhantomData<T>,
}

fn futex(word: &AtomicU32, operation: i32, value: u32, timeout: Duration) {
    let timeout = libc::timespec { tv_sec: 0, tv_nsec: timeout.subsec_nanos().into() };
    // SAFETY: both pointers are to live values.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), operation, value, &timeout) };
}

/// Sleeps until a thread of the target rings, or for `timeout`.
pub(crate) fn await_doorbell(doorbell: &AtomicU32, timeout: Duration) {
    futex(doorbell, libc::FUTEX_WAIT, 0, timeout);
    doorbell.store(0, SeqCst);
}

/// Sets a futex to 0, and wakes the thread that may be waiting for that.
pub(crate) fn release(word: &AtomicU32) {
    if word.swap(0, SeqCst) != 0 {
        futex(word, libc::FUTEX_WAKE, 1, Duration::ZERO);
    }
}

impl<T: Layout> SharedMemory<T> {
    /// The file has `bytes`, or as many as `T` if that is more.
    pub(crate) fn new(name: &str, bytes: usize) -> io::Result<Self> {
        let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC)?);
        file.set_len(bytes.max(size_of::<T>()) as u64)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file, layout: PhantomData })
    }

    /// The variable of this name that says where the target can open it, so that it need not inherit a descriptor.
    pub(crate) fn variable(&self, name: &CStr) -> (OsString, OsString) {
        (
            OsStr::from_bytes(name.to_bytes()).into(),
            format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd()).into(),
        )
    }
}

impl<T: Layout> Deref for SharedMemory<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, is large enough and lives as long as `self`. `Layout` vouches for the rest.
        unsafe { &*self.map.as_ptr().cast() }
    }
}
