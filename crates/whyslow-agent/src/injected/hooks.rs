//! The functions that the target calls instead of the C library's. Each has that function's contract.
//!
//! The recorder counts a stack with one frame of the agent as passing through, and one with more as the agent's own work.
//! So a hook calls the real function directly, and does its work in a function that is not inlined.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;

use super::next::{Next, allocate_early, early_room};
use super::thread::{Thread, may_be_reported};
use super::{arch, unwind};
use crate::protocol as event;

type Block = *mut c_void;

/// The real function, or `None` while it is being looked up.
macro_rules! next {
    ($name:literal, fn($($argument:ty),*) $(-> $result:ty)?) => {{
        static NEXT: Next = Next::new($name);
        // Looked up as the agent is loaded: later, `dlsym` could clear an error, or wait for the loader's lock for good.
        extern "C" fn look_up() {
            // SAFETY: only the address is kept.
            unsafe { NEXT.get::<usize>() };
        }
        #[used]
        #[unsafe(link_section = ".init_array")]
        static AT_START: extern "C" fn() = look_up;
        // SAFETY: each use gives the type that the C library declares.
        unsafe { NEXT.get::<extern "C" fn($($argument),*) $(-> $result)?>() }
    }};
}

/// Runs `hook` with the thread, or with `None` if the thread is inside a hook already.
#[inline(always)]
fn guarded<T>(hook: impl FnOnce(Option<&Thread>) -> T) -> T {
    let thread = arch::this_thread();
    let was_busy = thread.is_busy.replace(true);
    // A signal handler on this thread must see the flag for as long as an event is half written.
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
    let result = hook((!was_busy).then_some(thread));
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::SeqCst);
    thread.is_busy.set(was_busy);
    result
}

#[inline(always)]
fn count(thread: Option<&Thread>, kind: u8, block: Block, size: usize) -> Block {
    match thread.filter(|_| !block.is_null()) {
        Some(thread) if size < thread.countdown.get() => thread.countdown.set(thread.countdown.get() - size),
        Some(thread) => drop(thread.gained(kind, block.addr(), size)),
        None => {}
    }
    block
}

/// Says whether the free was reported.
#[inline(always)]
fn freeing(thread: Option<&Thread>, block: Block) -> bool {
    thread.is_some_and(|thread| may_be_reported(block.addr()) && thread.changed(event::FREE, block.addr(), 0).is_some())
}

/// Defines a hook that returns a new block of `$size` bytes.
macro_rules! allocator {
    ($($hook:ident, $name:literal, ($($argument:ident),*), $size:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $hook($($argument: usize),*) -> Block {
            guarded(#[inline(always)] |thread| match next!($name, fn($(word!($argument)),*) -> Block) {
                Some(real) => count(thread, event::ALLOCATE, real($($argument),*), $size),
                None => allocate_early($size),
            })
        }
    )*};
}

macro_rules! word {
    ($argument:ident) => {
        usize
    };
}

allocator! {
    malloc, c"malloc", (size), size;
    calloc, c"calloc", (items, size), items.saturating_mul(size);
    aligned_alloc, c"aligned_alloc", (alignment, size), size;
    memalign, c"memalign", (alignment, size), size;
    valloc, c"valloc", (size), size;
    pvalloc, c"pvalloc", (size), size;
}

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_memalign(out: *mut Block, alignment: usize, size: usize) -> c_int {
    const NO_MEMORY: c_int = 12;
    guarded(
        #[inline(always)]
        |thread| {
            let status = next!(c"posix_memalign", fn(*mut Block, usize, usize) -> c_int)
                .map_or(NO_MEMORY, |real| real(out, alignment, size));
            if status == 0 {
                // SAFETY: the real function has just written there.
                count(thread, event::ALLOCATE, unsafe { *out }, size);
            }
            status
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn free(block: Block) {
    guarded(
        #[inline(always)]
        |thread| {
            if let Some(real) = next!(c"free", fn(Block)).filter(|_| early_room(block).is_none()) {
                freeing(thread, block);
                real(block);
            }
        },
    );
}

#[unsafe(no_mangle)]
unsafe extern "C" fn realloc(old: Block, size: usize) -> Block {
    if let Some(room) = early_room(old) {
        let new = malloc(size);
        if !new.is_null() {
            // SAFETY: `room` bytes can be read from an early block, and `new` has `size`.
            unsafe { core::ptr::copy(old.cast::<u8>(), new.cast(), size.min(room)) };
        }
        return new;
    }
    guarded(
        #[inline(always)]
        |thread| {
            let Some(real) = next!(c"realloc", fn(Block, usize) -> Block) else {
                return if old.is_null() { allocate_early(size) } else { null_mut() };
            };
            let was_reported = freeing(thread, old);
            let new = real(old, size);
            if let Some(thread) = thread.filter(|_| was_reported && new.is_null() && size != 0) {
                thread.changed(event::RESTORE, old.addr(), 0);
            }
            count(thread, if old.is_null() { event::ALLOCATE } else { event::REALLOCATE }, new, size)
        },
    )
}

/// For while the real function is being looked up: an allocator that is starting up maps its first memory then.
fn directly(call: usize, arguments: [usize; 6]) -> isize {
    // SAFETY: it is the very call that the target asked for.
    unsafe { arch::system_call(call, arguments) }.max(-1)
}

#[inline(always)]
fn map(address: usize, size: usize, protection: c_int, flags: c_int, fd: c_int, offset: usize) -> isize {
    const FIXED: c_int = 0x10;
    const ANONYMOUS: c_int = 0x20;
    guarded(
        #[inline(always)]
        |thread| {
            let mapped = match next!(c"mmap", fn(usize, usize, c_int, c_int, c_int, usize) -> isize) {
                Some(real) => real(address, size, protection, flags, fd, offset),
                None => directly(arch::MMAP, [address, size, protection as usize, flags as usize, fd as usize, offset]),
            };
            match thread.filter(|_| mapped != -1) {
                // Address space that cannot be touched is only reserved.
                Some(thread) if flags & ANONYMOUS != 0 && protection != 0 => {
                    thread.gained(event::MAP, mapped as usize, size)
                }
                Some(thread) if flags & FIXED != 0 => thread.changed(event::UNMAP, address, size),
                _ => None,
            };
            mapped
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn mmap(address: usize, size: usize, protection: c_int, flags: c_int, fd: c_int, offset: usize) -> isize {
    map(address, size, protection, flags, fd, offset)
}

#[unsafe(no_mangle)]
extern "C" fn mmap64(address: usize, size: usize, protection: c_int, flags: c_int, fd: c_int, offset: usize) -> isize {
    map(address, size, protection, flags, fd, offset)
}

#[unsafe(no_mangle)]
extern "C" fn munmap(address: usize, size: usize) -> c_int {
    guarded(
        #[inline(always)]
        |thread| {
            thread
                .filter(|_| address.is_multiple_of(4096))
                .and_then(|thread| thread.changed(event::UNMAP, address, size));
            match next!(c"munmap", fn(usize, usize) -> c_int) {
                Some(real) => real(address, size),
                None => directly(arch::MUNMAP, [address, size, 0, 0, 0, 0]) as c_int,
            }
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn mremap(old: usize, old_size: usize, size: usize, flags: c_int, new: usize) -> isize {
    guarded(
        #[inline(always)]
        |thread| {
            let moved = match next!(c"mremap", fn(usize, usize, usize, c_int, usize) -> isize) {
                Some(real) => real(old, old_size, size, flags, new),
                None => directly(arch::MREMAP, [old, old_size, size, flags as usize, new, 0]),
            };
            if let Some(thread) = thread.filter(|_| moved != -1) {
                thread.changed(event::UNMAP, old, old_size);
                thread.gained(event::REMAP, moved as usize, size);
            }
            moved
        },
    )
}

#[unsafe(no_mangle)]
extern "C" fn dlclose(library: *mut c_void) -> c_int {
    let status = next!(c"dlclose", fn(*mut c_void) -> c_int).map_or(-1, |real| real(library));
    unwind::forget_code();
    status
}

extern "C" fn start() {
    arch::this_thread().is_busy.set(true);
    super::process::take_ownership();
    type Handler = Option<extern "C" fn()>;
    // `pthread_atfork` is a wrapper of this that not every C library exports.
    if let Some(register) = next!(c"__register_atfork", fn(Handler, Handler, Handler, Block) -> c_int) {
        register(None, None, Some(super::thread::after_fork), core::ptr::null_mut());
    }
    super::jvm::archive::step_aside();
    unwind::prepare();
    arch::this_thread().greet();
    super::trace::start();
    arch::this_thread().is_busy.set(false);
}

#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = start;
