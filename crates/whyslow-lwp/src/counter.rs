//! A count of the calling thread's events.
#![allow(unsafe_code)]

use std::io::{self, Read};
use std::marker::PhantomData;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::fence;

use perf_event_open_sys::bindings::perf_event_mmap_page;

use crate::Source;
use crate::event::{Event, Mapping, page_bytes};

/// Counts a source in the thread that opened it, from then on.
///
/// ```
/// use whyslow_lwp::{Counter, Source};
///
/// if let Ok(faults) = Counter::open(Source::PageFaults) {
///     let before = faults.read()?;
///     std::hint::black_box(vec![1u8; 64 << 20]);
///     assert!(faults.read()? > before);
/// }
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Counter {
    event: Event,
    /// Without it, every read is a system call.
    page: Option<Mapping>,
    /// In another thread, `rdpmc` would read another's counter.
    in_this_thread: PhantomData<*const ()>,
}

/// The count, from the low `width` bits of the register, which are signed.
fn extend(offset: u64, register: u64, width: u32) -> u64 {
    offset.wrapping_add_signed((register << (64 - width)) as i64 >> (64 - width))
}

#[cfg(target_arch = "x86_64")]
fn register(index: u32) -> Option<u64> {
    let (low, high): (u32, u32);
    // SAFETY: the caller has seen the kernel allow the instruction, and name this counter.
    unsafe {
        std::arch::asm!("rdpmc", in("ecx") index, out("eax") low, out("edx") high, options(nostack, preserves_flags))
    };
    Some(u64::from(high) << 32 | u64::from(low))
}

#[cfg(not(target_arch = "x86_64"))]
fn register(_: u32) -> Option<u64> {
    None
}

impl Counter {
    /// Counts user mode only; [`Source::ContextSwitches`] therefore needs privilege.
    pub fn open(source: Source) -> io::Result<Self> {
        let mut attributes = source.attributes();
        // One that took turns with others would be too low without saying so.
        attributes.set_pinned(1);
        let event = Event::open(attributes, None).map_err(|error| source.refusal(error))?;
        Ok(Self { page: Mapping::new(&event.file, page_bytes()).ok(), event, in_this_thread: PhantomData })
    }

    /// The count by `rdpmc`, without a system call. None where that is not allowed, or there is no hardware counter.
    pub fn read_directly(&self) -> Option<u64> {
        const LOCK_AND_INDEX: usize = offset_of!(perf_event_mmap_page, lock) / 8;
        const OFFSET: usize = offset_of!(perf_event_mmap_page, offset) / 8;
        const WIDTH: usize = offset_of!(perf_event_mmap_page, pmc_width) / 8;
        const CAPABILITIES: usize = WIDTH - 1;
        const MAY_READ: u64 = 1 << 2;
        let page = self.page.as_ref()?.words()?;
        loop {
            let before = page[LOCK_AND_INDEX].load(Acquire);
            let index =
                ((before >> 32) as u32).checked_sub(1).filter(|_| page[CAPABILITIES].load(Relaxed) & MAY_READ != 0)?;
            let width = Some(page[WIDTH].load(Relaxed) as u16).filter(|width| (1..=64).contains(width))?;
            let count = extend(page[OFFSET].load(Relaxed), register(index)?, width.into());
            fence(Acquire);
            if page[LOCK_AND_INDEX].load(Relaxed) == before {
                return Some(count);
            }
        }
    }

    /// The count, directly if that can be. It fails in a forked child, and if others have taken every counter.
    pub fn read(&self) -> io::Result<u64> {
        if let Some(count) = self.read_directly() {
            return Ok(count);
        } else if !self.event.generation.is_current() {
            return Err(io::Error::other("the counter was opened before a fork"));
        }
        let mut bytes = [0; 8];
        match (&self.event.file).read(&mut bytes)? {
            8 => Ok(u64::from_ne_bytes(bytes)),
            _ => Err(io::Error::new(io::ErrorKind::ResourceBusy, "no hardware counter is free")),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_register_is_signed_at_its_own_width() {
        // The kernel starts a counter below zero, and the offset makes up for that.
        assert_eq!(super::extend(1 << 47, (1 << 47) + 5, 48), 5);
        assert_eq!(super::extend(100, 5, 48), 105);
    }
}
