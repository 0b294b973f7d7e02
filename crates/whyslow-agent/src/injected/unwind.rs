//! Walks the calling thread's own stack, by rules that are worked out once for each return address.

use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::arch;
use super::cfi::{self, Rule};
use super::loaded::{LOAD, Loaded, dl_iterate_phdr};
use super::next::Next;
use super::trace::stubs;
use crate::protocol::MAX_FRAMES;

/// No real frame is larger. Reading further could leave the stack.
const MAX_FRAME_BYTES: usize = 8 << 20;

/// Each entry has an address's high 31 bits and its packed rule. The entry's position gives the rest of the address.
static RULES: [AtomicU64; 1 << 16] = [const { AtomicU64::new(0) }; 1 << 16];
/// The search tables of the modules that stacks have been in.
static MODULES: [AtomicUsize; 256] = [const { AtomicUsize::new(0) }; 256];
/// Goes up when code is unloaded, so that the same addresses then make another hash.
static GENERATION: AtomicU64 = AtomicU64::new(0);

/// glibc's, from 2.35. Unlike `dl_iterate_phdr` it takes no lock, so it is safe after a fork.
static FIND_OBJECT: Next = Next::new(c"_dl_find_object");
static HAS_FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

pub fn prepare() {
    // SAFETY: only the address is kept here.
    HAS_FIND_OBJECT.store(unsafe { FIND_OBJECT.get::<usize>() }.unwrap_or(0), Relaxed);
}

extern "C" fn visit(loaded: &Loaded, _: usize, [address, table]: &mut [usize; 2]) -> c_int {
    const SEARCH_TABLE: u32 = 0x6474_e550;
    let is_here = loaded.segments(LOAD).any(|(_, addresses)| addresses.contains(address));
    *table = loaded.segments(SEARCH_TABLE).next().filter(|_| is_here).map_or(0, |(_, addresses)| addresses.start);
    is_here.into()
}

/// The address of the `.eh_frame_hdr` of the module that has `address`, or 0.
fn search_table(address: usize) -> usize {
    // SAFETY: it is 0, or the address of `_dl_find_object`, which fills in twelve words.
    match unsafe {
        core::mem::transmute::<usize, Option<extern "C" fn(usize, &mut [usize; 12]) -> c_int>>(
            HAS_FIND_OBJECT.load(Relaxed),
        )
    } {
        Some(find) => {
            let mut found = [0; 12];
            if find(address, &mut found) == 0 { found[4] } else { 0 }
        }
        None => {
            let mut query = [address, 0];
            dl_iterate_phdr(visit, &mut query);
            query[1]
        }
    }
}

pub fn forget_code() {
    GENERATION.fetch_add(1, Relaxed);
    RULES.iter().filter(|rule| rule.load(Relaxed) != 0).for_each(|rule| rule.store(0, Relaxed));
    MODULES.iter().for_each(|module| module.store(0, Relaxed));
}

pub struct Trace {
    pub hash: u64,
    pub depth: usize,
    pub is_complete: bool,
    pub has_new_code: bool,
}

#[cold]
fn work_out(address: usize, entry: &AtomicU64, trace: &mut Trace) -> u64 {
    let table = search_table(address);
    trace.has_new_code |= MODULES[(table >> 12) % MODULES.len()].swap(table, Relaxed) != table;
    // SAFETY: the module is loaded, since one of its functions is on this stack.
    let rule = if table == 0 { None } else { unsafe { cfi::rule(table, address) } };
    let packed = (address as u64 >> 16) << Rule::BITS | rule.unwrap_or(Rule::Unknown).pack();
    entry.store(packed, Relaxed);
    packed
}

/// The pages from the stack pointer up that can be read. Code that switches stacks can have tables that lead off the end.
struct Readable {
    pages: Cell<(usize, usize)>,
    /// What an earlier walk found, which these may grow into.
    earlier: (usize, usize),
}

impl Readable {
    const PAGE: usize = 4096;

    #[inline(always)]
    fn from(sp: usize) -> Self {
        let (earlier, page) = (arch::this_thread().readable.get(), sp & !(Self::PAGE - 1));
        let pages = if (earlier.0..earlier.1).contains(&sp) { earlier } else { (page, page + Self::PAGE) };
        Self { pages: Cell::new(pages), earlier }
    }

    #[inline(always)]
    fn has(&self, slot: usize) -> bool {
        slot < self.pages.get().1 || self.grow_to(slot)
    }

    #[cold]
    fn grow_to(&self, slot: usize) -> bool {
        const FAULT: isize = -14;
        let (low, mut high) = self.pages.get();
        while slot >= high {
            if high == self.earlier.0 {
                high = self.earlier.1;
                continue;
            }
            // SAFETY: with no valid way to apply the set, the kernel only tries to read it.
            if unsafe { arch::system_call(arch::SIGPROCMASK, [usize::MAX, high, 0, 8, 0, 0]) } == FAULT {
                break;
            }
            high += Self::PAGE;
        }
        self.pages.set((low, high));
        slot < high
    }
}

/// Passes each return address to `frame` with its depth, innermost first.
#[inline(always)]
pub fn trace(mut frame: impl FnMut(usize, usize)) -> Trace {
    let (mut pc, mut sp, mut fp) = arch::position();
    let readable = Readable::from(sp);
    let mut trace = Trace { hash: GENERATION.load(Relaxed) + 1, depth: 0, is_complete: false, has_new_code: false };
    while trace.depth < MAX_FRAMES {
        let address = pc - usize::from(trace.depth > 0);
        let entry = &RULES[(address ^ address >> 16) % RULES.len()];
        let packed = Some(entry.load(Relaxed)).filter(|packed| packed >> Rule::BITS == address as u64 >> 16);
        let read = |slot: usize| {
            // SAFETY: the slot is aligned, and in a page of this stack that has been found readable.
            (slot.wrapping_sub(sp) < MAX_FRAME_BYTES && slot.is_multiple_of(8) && readable.has(slot))
                .then(|| unsafe { (slot as *const usize).read_volatile() })
        };
        let (cfa, fp_slot) = match Rule::unpack(packed.unwrap_or_else(|| work_out(address, entry, &mut trace))) {
            Rule::Offset { from_fp, bytes, fp_below } => {
                let cfa = if from_fp { fp } else { sp }.wrapping_add(bytes);
                (cfa, (fp_below != 0).then(|| cfa.wrapping_sub(fp_below)))
            }
            Rule::Realigned { below_fp } => (read(fp.wrapping_sub(below_fp)).unwrap_or(0), Some(fp)),
            last @ (Rule::Outermost | Rule::Unknown) => {
                trace.is_complete = matches!(last, Rule::Outermost);
                break;
            }
        };
        let (Some(caller @ 0x1_0000..), Some(caller_fp)) = (read(cfa.wrapping_sub(8)), fp_slot.map_or(Some(fp), read))
        else {
            break;
        };
        (pc, sp, fp) = (stubs::original(caller).unwrap_or(caller), cfa, caller_fp);
        frame(trace.depth, pc);
        trace.depth += 1;
        trace.hash = (trace.hash.rotate_left(29) ^ pc as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    // A walk that lost its way may be on a stack whose memory is about to be reused.
    if trace.is_complete || trace.depth == MAX_FRAMES {
        arch::this_thread().readable.set(readable.pages.get());
    }
    trace
}
