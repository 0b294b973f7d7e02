//! Patches each module as it is loaded, by the plan that the recorder makes for it.
//!
//! The dynamic linker calls an empty function, for debuggers, whenever its list has changed and before any new
//! constructor runs. That is patched too. Standing in for `dlopen` would change where it searches.

use core::ffi::{CStr, c_int};
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use super::super::arch::{self, detour};
use super::super::loaded::{self, Loaded};
use super::super::process::{self, call};
use super::{shared, wait_for_recorder};
use crate::calls::{ASKED, PLAN_HEADER_WORDS, Shared};

const PAGE: usize = 4096;
const READ_WRITE: usize = 3;
const READ_EXECUTE: usize = 5;
/// The seconds that a plan may take. Every instruction of the module is read for it.
const PATIENCE: u32 = 60;

/// The program may change its environment.
static PATH: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];
static IS_REFRESHING: AtomicBool = AtomicBool::new(false);

struct Known {
    /// Where its code starts, or 0 for a free entry.
    code: AtomicUsize,
    trampolines: [AtomicUsize; 2],
    is_listed: AtomicBool,
}

static KNOWN: [Known; 4096] = [const {
    Known {
        code: AtomicUsize::new(0),
        trampolines: [const { AtomicUsize::new(0) }; 2],
        is_listed: AtomicBool::new(false),
    }
}; 4096];

pub fn remember_path(path: &CStr) -> Option<()> {
    let room = PATH[..PATH.len() - 1].get(..path.count_bytes() + 1)?;
    room.iter().zip(path.to_bytes_with_nul()).for_each(|(ours, &byte)| ours.store(byte, Relaxed));
    Some(())
}

fn path() -> &'static CStr {
    // SAFETY: it is a C string, which is written only while no probe is connected, and whose last byte stays zero.
    unsafe { CStr::from_ptr(PATH.as_ptr().cast()) }
}

/// Its memory can be opened only while it lives.
pub fn is_recorder_there() -> bool {
    process::with_file(path(), process::WRITABLE, |_| Some(())).is_some()
}

/// Maps a plan where 32-bit displacements reach all of `module`.
fn map_near(fd: usize, [offset, bytes]: [usize; 2], module: &Range<usize>) -> Option<usize> {
    const PRIVATE_WHERE_FREE: usize = 0x2 | 0x10_0000;
    const STEP: usize = 1 << 20;
    const FURTHEST: usize = 1 << 30;
    let below = (1..FURTHEST / STEP).filter_map(|nth| (module.start & !(PAGE - 1)).checked_sub(bytes + nth * STEP));
    // Right above a program is where its heap grows.
    let above = (1..FURTHEST / STEP).map(|nth| module.end.next_multiple_of(PAGE) + FURTHEST - nth * STEP);
    // SAFETY: the flags forbid replacing a mapping.
    below
        .chain(above)
        .find_map(|at| unsafe { call(arch::MMAP, [at, bytes, READ_WRITE, PRIVATE_WHERE_FREE, fd, offset]) })
}

/// # Safety
/// `plan` must be a private, writable mapping of `bytes` bytes, of the plan for `module`.
unsafe fn carry_out(plan: usize, bytes: usize, module: &Loaded) -> Option<()> {
    // SAFETY: the caller vouches for the mapping, and nothing else knows of it yet.
    let memory = unsafe { core::slice::from_raw_parts_mut(plan as *mut u8, bytes) };
    let word =
        |memory: &[u8], nth: usize| Some(usize::from_le_bytes(*memory.get(nth.checked_mul(8)?..)?.first_chunk()?));
    let entry = |memory: &[u8], at: usize| Some([word(memory, at)?, word(memory, at + 1)?, word(memory, at + 2)?]);
    let [lists, fixups, patches] = entry(memory, PLAN_HEADER_WORDS - 3)?;
    *memory.first_chunk_mut()? = (detour::whyslow_enter as *const () as usize).to_le_bytes();
    for nth in 0..fixups {
        let [position, from, target] = entry(memory, lists / 8 + 3 * nth)?;
        let distance = i32::try_from(module.bias.wrapping_add(target).wrapping_sub(plan + from) as isize).ok()?;
        *memory.get_mut(position..)?.first_chunk_mut()? = distance.to_le_bytes();
    }
    let patch = |nth: usize| entry(memory, lists / 8 + 3 * (fixups + nth));
    // SAFETY: the plan is only read from here on.
    unsafe { call(arch::MPROTECT, [plan, bytes, READ_EXECUTE, 0, 0, 0]) }?;

    let mut is_whole = true;
    for code in module.code() {
        let pages = [code.start & !(PAGE - 1), code.end.next_multiple_of(PAGE)];
        // SAFETY: the pages stay readable and executable throughout, since other threads may be running there.
        let protect = |rights| unsafe { call(arch::MPROTECT, [pages[0], pages[1] - pages[0], rights, 0, 0, 0]) };
        protect(READ_WRITE | READ_EXECUTE)?;
        for [address, trampoline, expected] in (0..patches).filter_map(patch) {
            let function = module.bias.wrapping_add(address);
            if code.contains(&function) {
                // SAFETY: the bytes are in those pages. They are the ones that the trampoline was made from.
                is_whole &= function + 8 <= pages[1]
                    && unsafe { (function as *const usize).read_unaligned() << 24 == expected << 24 }
                    && unsafe { detour::write_jump(function, plan + trampoline) }.is_some();
            }
        }
        protect(READ_EXECUTE)?;
    }
    is_whole.then_some(())
}

fn patch(shared: &'static Shared, module: &Loaded, known: &Known) -> Option<()> {
    let slot = arch::this_thread().caller.slot(shared)?;
    slot.message[0].store(known.code.load(Relaxed) as u64, Relaxed);
    slot.request.store(ASKED, Release);
    wait_for_recorder(shared, &slot.request, PATIENCE)?;
    let place @ [_, bytes] = slot.message.each_ref().map(|word| word.load(Acquire) as usize);
    if bytes > 0 {
        let plan = process::with_file(path(), process::WRITABLE, |fd| map_near(fd, place, &module.extent()))?;
        known.trampolines.iter().zip([plan, bytes]).for_each(|(kept, value)| kept.store(value, Relaxed));
        // SAFETY: it was mapped just now, and the recorder made it for the module at this address.
        unsafe { carry_out(plan, bytes, module) }?;
    }
    Some(())
}

extern "C" fn visit(module: &Loaded, _: usize, _: &mut [usize; 2]) -> c_int {
    let (Some(shared), Some(code)) = (shared(), module.code().next()) else { return 0 };
    let entry = |code| KNOWN.iter().find(|known| known.code.load(Relaxed) == code);
    if let Some(known) = entry(code.start) {
        known.is_listed.store(true, Relaxed);
    } else if let Some(known) = entry(0) {
        known.code.store(code.start, Relaxed);
        known.is_listed.store(true, Relaxed);
        if patch(shared, module, known).is_none() {
            shared.failures.fetch_add(1, Relaxed);
        }
    }
    0
}

/// Patches the modules that are new, and forgets those that have gone.
pub fn refresh() -> Option<()> {
    IS_REFRESHING.compare_exchange(false, true, Acquire, Relaxed).ok()?;
    let (caller, start) = (&arch::this_thread().caller, detour::ticks());
    loaded::dl_iterate_phdr(visit, &mut [0; 2]);
    for known in KNOWN.iter().filter(|known| known.code.load(Relaxed) != 0 && shared().is_some()) {
        if !known.is_listed.swap(false, Relaxed) {
            let [plan, bytes] = known.trampolines.each_ref().map(|kept| kept.swap(0, Relaxed));
            // SAFETY: only the module that has gone could reach them. With no bytes, the call does nothing.
            unsafe { call(arch::MUNMAP, [plan, bytes, 0, 0, 0, 0]) };
            known.code.store(0, Relaxed);
        }
    }
    caller.debt.fetch_add(detour::ticks().wrapping_sub(start), Relaxed);
    IS_REFRESHING.store(false, Release);
    Some(())
}
