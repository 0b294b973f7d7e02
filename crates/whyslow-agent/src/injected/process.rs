//! The process's connection to the recorder.

use core::ffi::{CStr, c_char};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::arch::{self, system_call};
use crate::protocol::{MAGIC, PATH_VARIABLE, Shared};

unsafe extern "C" {
    static environ: *const *const c_char;
}

static TRIED: AtomicBool = AtomicBool::new(false);
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(null_mut());
/// The pid, in a page that the kernel zeroes in a child. That catches every kind of fork, with or without handlers.
static PID: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());

pub fn id(call: usize) -> u32 {
    // SAFETY: it is only given calls that take no arguments.
    unsafe { system_call(call, [0; 6]) as u32 }
}

/// Reads the environment itself: a shell has its own `getenv`, which is not ready yet.
fn path() -> Option<*const u8> {
    // SAFETY: `environ` is null, or a null-terminated list of C strings.
    let entries = (0..).map(|nth| unsafe { *environ.add(nth) }).take_while(|entry| !entry.is_null());
    // SAFETY: as above.
    let mut entries = entries.map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes());
    entries.find_map(|entry| Some(entry.strip_prefix(PATH_VARIABLE.to_bytes())?.strip_prefix(b"=")?.as_ptr()))
}

fn connect() -> Option<()> {
    const READ_WRITE: usize = 3;
    const OPEN: usize = 0o2 | 0o400 | 0o4000 | 0o2000000; // O_RDWR, O_NOCTTY, O_NONBLOCK, O_CLOEXEC
    const SHARE: usize = 0x01;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    const DONT_DUMP: usize = 16;
    const WIPE_ON_FORK: usize = 18;
    const BYTES: usize = size_of::<Shared>();
    // SAFETY: the path is a C string, and the other calls touch only the descriptor and the mappings made here. The path
    // could by now be another process's file, so its size and magic are checked before it is used.
    unsafe {
        let call = |number, arguments| usize::try_from(system_call(number, arguments)).ok();
        let fd = call(arch::OPENAT, [0, path()?.addr(), OPEN, 0, 0, 0])?;
        let fits = call(arch::LSEEK, [fd, 0, 2, 0, 0, 0]) == Some(BYTES);
        let mapped = fits.then(|| call(arch::MMAP, [0, BYTES, READ_WRITE, SHARE, fd, 0])).flatten();
        call(arch::CLOSE, [fd, 0, 0, 0, 0, 0]);
        let shared = Some(mapped? as *mut Shared).filter(|&shared| (*shared).magic.load(Relaxed) == MAGIC)?;
        call(arch::MADVISE, [shared.addr(), BYTES, DONT_DUMP, 0, 0, 0]);
        let page = call(arch::MMAP, [0, 4096, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0])?;
        call(arch::MADVISE, [page, 4096, WIPE_ON_FORK, 0, 0, 0])?;
        PID.store(page as *mut AtomicU32, Relaxed);
        SHARED.store(shared, Release);
    }
    Some(())
}

/// Whether connecting has been tried. It cannot be until the C library has set up the environment.
pub fn is_settled() -> bool {
    TRIED.load(Relaxed)
}

/// The shared memory, while the recorder is reading it.
#[inline]
pub fn shared() -> Option<&'static Shared> {
    // SAFETY: only the pointer is read.
    if !is_settled() && !unsafe { environ }.is_null() && !TRIED.swap(true, Relaxed) {
        connect();
    }
    // SAFETY: it is null or mapped for good, and all its fields are atomics.
    unsafe { SHARED.load(Acquire).as_ref() }.filter(|shared| shared.recorder.load(Relaxed) != 0)
}

pub fn disconnect() {
    SHARED.store(null_mut(), Relaxed);
}

/// This process's pid, and whether this is the first time that it has been asked since a fork or an exec.
#[inline]
pub fn pid() -> Option<(u32, bool)> {
    // SAFETY: it is null or mapped for good.
    let cached = unsafe { PID.load(Relaxed).as_ref() }?;
    match cached.load(Relaxed) {
        // In a new pid namespace, our numbers would mean other processes to the recorder.
        0 if id(arch::GETPPID) == 0 => {
            disconnect();
            None
        }
        0 => {
            let pid = id(arch::GETPID);
            Some((pid, cached.swap(pid, AcqRel) == 0))
        }
        pid => Some((pid, false)),
    }
}

/// Waits on a shared futex for up to 20 ms.
pub fn wait(word: &AtomicU32, expected: u32) {
    let timeout: [i64; 2] = [0, 20_000_000];
    // SAFETY: both pointers are to live values.
    unsafe {
        system_call(
            arch::FUTEX,
            [word.as_ptr().addr(), 0, expected as usize, timeout.as_ptr().expose_provenance(), 0, 0],
        )
    };
}

pub fn ring_doorbell(shared: &Shared) {
    if shared.doorbell.0.swap(1, Release) == 0 {
        // SAFETY: the pointer is to a live value.
        unsafe { system_call(arch::FUTEX, [shared.doorbell.0.as_ptr().addr(), 1, 1, 0, 0, 0]) };
    }
}

pub fn is_recorder_alive(shared: &Shared) -> bool {
    const NO_SUCH_PROCESS: isize = -3;
    let recorder = shared.recorder.load(Relaxed) as usize;
    // SAFETY: signal 0 is never sent.
    recorder != 0 && unsafe { system_call(arch::KILL, [recorder, 0, 0, 0, 0, 0]) } != NO_SUCH_PROCESS
}
