//! The functions that the hooks stand in front of.

use core::ffi::{CStr, c_char, c_void};
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use super::arch;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
}

/// The next definition of a function, after ours.
pub struct Next(&'static CStr, AtomicPtr<c_void>);

impl Next {
    pub const fn new(name: &'static CStr) -> Self {
        Self(name, AtomicPtr::new(core::ptr::null_mut()))
    }

    /// `None` while this thread is inside `dlsym`, which can allocate.
    ///
    /// # Safety
    /// `F` must be the function's pointer type.
    #[inline(always)]
    pub unsafe fn get<F: Copy>(&self) -> Option<F> {
        let known = self.1.load(Relaxed);
        let address = if known.is_null() { self.find() } else { known };
        // SAFETY: the caller vouches for the type.
        (!address.is_null()).then(|| unsafe { core::mem::transmute_copy(&address) })
    }

    #[cold]
    fn find(&self) -> *mut c_void {
        const RTLD_NEXT: *mut c_void = usize::MAX as *mut c_void;
        let thread = arch::this_thread();
        if !thread.is_finding.replace(true) {
            // SAFETY: the name is a C string.
            self.1.store(unsafe { dlsym(RTLD_NEXT, self.0.as_ptr()) }, Relaxed);
            if self.1.load(Relaxed).is_null() {
                // The error is ours, and not for the program to find.
                dlerror();
            }
            thread.is_finding.set(false);
        }
        self.1.load(Relaxed)
    }
}

/// Serves the few allocations that `dlsym` makes before the real allocator is known. They are never reused.
static EARLY: [AtomicUsize; 2048] = [const { AtomicUsize::new(0) }; 2048];
static EARLY_USED: AtomicUsize = AtomicUsize::new(0);

/// Zeroed memory, aligned as `malloc`'s is.
pub fn allocate_early(size: usize) -> *mut c_void {
    let words = (size.min(size_of_val(&EARLY)) / 8 + 3) & !1;
    let start = EARLY_USED.fetch_add(words, Relaxed);
    let block = EARLY.get(start..start + words).map_or(core::ptr::null(), <[_]>::as_ptr);
    block.map_addr(|address| address.next_multiple_of(16)).cast_mut().cast()
}

/// If `block` is an early one, how many bytes can be read from it.
#[inline(always)]
pub fn early_room(block: *mut c_void) -> Option<usize> {
    size_of_val(&EARLY).checked_sub(block.addr().wrapping_sub(EARLY.as_ptr().addr()))
}
