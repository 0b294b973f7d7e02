//! Gives each return address its stub. All processes share the numbering, so that the recorder can unwind through them.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::super::arch::detour;
use crate::calls::{STUB_BYTES, STUBS, Shared};

/// The return address that each stub stands for. Only this copy is trusted: other processes can write the shared one.
pub static RETURNS: [AtomicUsize; STUBS] = [const { AtomicUsize::new(0) }; STUBS];

unsafe extern "C" {
    static __ehdr_start: u8;
}

#[inline(always)]
fn first() -> usize {
    detour::whyslow_stubs as *const () as usize
}

pub fn first_in_file() -> usize {
    first() - (&raw const __ehdr_start).addr()
}

/// If `address` is in a stub, the return address that it stands for.
#[inline(always)]
pub fn original(address: usize) -> Option<usize> {
    RETURNS.get(address.wrapping_sub(first()) / STUB_BYTES).map(|original| original.load(Relaxed))
}

#[inline(always)]
fn number(shared: &Shared, address: u64) -> Option<usize> {
    const LONGEST_SEARCH: usize = 64;
    let start = (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize;
    for nth in start..start + LONGEST_SEARCH {
        let site = &shared.sites[nth % shared.sites.len()];
        if site.load(Acquire) == 0 && (shared.stubs_used.0.load(Relaxed) as usize) < STUBS {
            let stub = shared.stubs_used.0.fetch_add(1, Relaxed) as usize + 1;
            shared.returns.get(stub)?.store(address, Release);
            let _ = site.compare_exchange(0, address << 16 | stub as u64, Release, Relaxed);
        }
        match site.load(Acquire) {
            0 => return None,
            entry if entry >> 16 == address => return Some(entry as u16 as usize),
            _ => {}
        }
    }
    None
}

/// The stub for a return address, unless they are used up.
#[inline(always)]
pub fn stub(shared: &Shared, address: usize) -> Option<usize> {
    let number = number(shared, address as u64)?;
    let ours = RETURNS.get(number)?;
    if ours.load(Relaxed) == 0 {
        let _ = ours.compare_exchange(0, address, Relaxed, Relaxed);
    }
    (ours.load(Relaxed) == address).then(|| first() + number * STUB_BYTES)
}
