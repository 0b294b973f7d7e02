//! A perf event of the calling thread, and the memory that the kernel shares for it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::fork::Generation;

pub(crate) struct Event {
    pub(crate) file: File,
    /// The child of a fork has the descriptor too, and would stop its parent's event.
    pub(crate) generation: Generation,
}

impl Event {
    pub(crate) fn open(mut attributes: perf_event_attr, leader: Option<&Self>) -> io::Result<Self> {
        let (generation, leader) = (Generation::current(), leader.map_or(-1, |leader| leader.file.as_raw_fd()));
        // SAFETY: the attributes are initialised, carry their own size, and hold no pointers.
        match unsafe { perf_event_open(&mut attributes, 0, -1, leader, sys::PERF_FLAG_FD_CLOEXEC.into()) } {
            ..0 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, and nothing else owns it.
            fd => Ok(Self { file: unsafe { File::from_raw_fd(fd) }, generation }),
        }
    }

    pub(crate) fn switch(&self, on: bool) {
        if self.generation.is_current() {
            let request = if on { ioctls::ENABLE } else { ioctls::DISABLE };
            // SAFETY: the descriptor is an open event, and neither request takes a pointer.
            unsafe { request(self.file.as_raw_fd(), 0) };
        }
    }
}

pub(crate) fn page_bytes() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// A shared mapping of a file, as words that others may change at any time.
pub(crate) struct Mapping {
    words: NonNull<[AtomicU64]>,
    /// The kernel leaves an event's mapping out of a forked child.
    generation: Generation,
}

// SAFETY: it is only reached as atomics.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub(crate) fn new(file: &File, bytes: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the place, so nothing is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
        let start = NonNull::new(start).filter(|_| start != libc::MAP_FAILED).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { words: NonNull::slice_from_raw_parts(start.cast(), bytes / 8), generation: Generation::current() })
    }

    /// None after a fork.
    pub(crate) fn words(&self) -> Option<&[AtomicU64]> {
        let words = self.generation.is_current().then_some(self.words)?;
        // SAFETY: in the process that mapped it, it is aligned and stays mapped while `self` lives.
        Some(unsafe { words.as_ref() })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: it is ours, and nothing borrows it any more.
            unsafe { libc::munmap(self.words.as_ptr().cast(), 8 * self.words.len()) };
        }
    }
}
