//! The buffer that the kernel writes records into.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::{Counter, Event, Spec, Target};

/// One CPU's ring. It belongs to an idle event of our own, so it outlives any thread of the target.
pub struct Ring {
    owner: Event,
    map: MmapRaw,
    page: usize,
    capacity: usize,
    /// Holds a record that wraps around the end.
    joined: Vec<u8>,
}

impl Ring {
    /// Maps a ring of `capacity` bytes, a power of two of pages. Polling it wakes each time `wake_bytes` are written.
    ///
    /// Rings are locked memory: past the user's allowance, this fails with `EPERM`.
    pub fn new(cpu: u16, capacity: usize, wake_bytes: u32) -> io::Result<Self> {
        let owner = Event::open(&Spec { wake_bytes, ..Spec::new(Counter::Nothing) }, Target::Caller, cpu)?;
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let map = MmapOptions::new().len(page + capacity).map_raw(owner.as_fd().as_raw_fd())?;
        Ok(Self { owner, map, page, capacity, joined: Vec::new() })
    }

    fn position(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: `offset` is that of an aligned u64 in the first page, which stays mapped while `self` lives. The kernel
        // reads and writes it whole.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }

    /// Passes each waiting record to `visit`, frees them, and returns how much room was left before.
    pub fn drain(&mut self, mut visit: impl FnMut(&[u8])) -> usize {
        const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
        const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);
        let head = self.position(HEAD).load(Ordering::Acquire);
        let mut tail = self.position(TAIL).load(Ordering::Relaxed);
        let waiting = (head.wrapping_sub(tail) as usize).min(self.capacity);
        let data = self.map.as_ptr().wrapping_add(self.page);

        let mut left = waiting;
        while left >= 8 {
            let start = tail as usize % self.capacity;
            let before_end = left.min(self.capacity - start);
            // SAFETY: both slices lie in the data area, between the tail and the head. The kernel has finished writing
            // there, and does not write again until the tail has moved past.
            let (first, second) = unsafe {
                (
                    std::slice::from_raw_parts(data.add(start), before_end),
                    std::slice::from_raw_parts(data, left - before_end),
                )
            };
            // Records are multiples of 8 bytes long, so a header never wraps.
            let length = usize::from(u16::from_ne_bytes([first[6], first[7]]));
            if length < 8 || length > left {
                break;
            }
            if length <= before_end {
                visit(&first[..length]);
            } else {
                self.joined.clear();
                self.joined.extend_from_slice(first);
                self.joined.extend_from_slice(&second[..length - before_end]);
                visit(&self.joined);
            }
            left -= length;
            tail = tail.wrapping_add(length as u64);
        }
        if waiting > 0 {
            self.position(TAIL).store(head, Ordering::Release);
        }
        self.capacity - waiting
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.owner.as_fd()
    }
}
