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

const READ_WRITE: usize = 3;

static TRIED: AtomicBool = AtomicBool::new(false);
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(null_mut());
/// The pid, in a page that the kernel zeroes in a child. That catches every kind of fork, with or without handlers.
static PID: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());

/// The pid of the process that this memory belongs to, in another such page. It is 0 after a fork that ran no handlers.
static OWNER: AtomicPtr<AtomicU32> = AtomicPtr::new(null_mut());

/// Call it at the start, and in the child of a fork.
pub fn take_ownership() {
    if OWNER.load(Relaxed).is_null() {
        OWNER.store(page_lost_on_fork().unwrap_or_default(), Relaxed);
    }
    // SAFETY: it is null or mapped for good.
    unsafe { OWNER.load(Relaxed).as_ref() }.inspect(|owner| owner.store(id(arch::GETPID), Relaxed));
}

/// The pid, or `None` in a child of `vfork`. That only borrows a thread, and must leave nothing under its own number.
pub fn own_pid() -> Option<u32> {
    // SAFETY: it is null or mapped for good.
    let owner = unsafe { OWNER.load(Relaxed).as_ref() }.map_or(0, |owner| owner.load(Relaxed));
    Some(id(arch::GETPID)).filter(|&pid| owner == 0 || owner == pid)
}

pub fn id(call: usize) -> u32 {
    // SAFETY: it is only given calls that take no arguments.
    unsafe { system_call(call, [0; 6]) as u32 }
}

/// The result of a system call, unless it failed.
///
/// # Safety
/// The arguments must be valid for the call.
pub unsafe fn call(number: usize, arguments: [usize; 6]) -> Option<usize> {
    // SAFETY: the caller vouches for it.
    usize::try_from(unsafe { system_call(number, arguments) }).ok()
}

/// Reads the environment itself: a shell has its own `getenv`, which is not ready yet.
pub fn variable(name: &CStr) -> Option<&'static CStr> {
    // SAFETY: `environ` is null, or a null-terminated list of C strings.
    let entries = (0..)
        .map_while(|nth| unsafe { environ.as_ref().map(|_| *environ.add(nth)) })
        .take_while(|entry| !entry.is_null());
    // SAFETY: as above.
    let mut entries = entries.map(|entry| unsafe { CStr::from_ptr(entry) }.to_bytes_with_nul());
    CStr::from_bytes_with_nul(entries.find_map(|entry| entry.strip_prefix(name.to_bytes())?.strip_prefix(b"="))?).ok()
}

pub const READ_ONLY: usize = 0;
pub const WRITABLE: usize = 2;

pub fn with_file<T>(path: &CStr, access: usize, work: impl FnOnce(usize) -> Option<T>) -> Option<T> {
    const OPEN: usize = 0o400 | 0o4000 | 0o2000000; // O_NOCTTY, O_NONBLOCK, O_CLOEXEC
    // SAFETY: the path is a C string.
    let fd = unsafe { call(arch::OPENAT, [0, path.as_ptr().expose_provenance(), access | OPEN, 0, 0, 0]) }?;
    let result = work(fd);
    // SAFETY: the descriptor is ours.
    unsafe { call(arch::CLOSE, [fd, 0, 0, 0, 0, 0]) };
    result
}

/// Maps the start of the recorder's file. The path could by now be another process's, so its length and magic are checked.
pub fn map_shared(path: &CStr, (bytes, length): (usize, usize), magic: u64) -> Option<usize> {
    const SHARE: usize = 0x01;
    const DONT_DUMP: usize = 16;
    const ADDRESS_SPACE: usize = 9;
    let mut limits = [usize::MAX; 2];
    // SAFETY: it fills in two words.
    unsafe { call(arch::GETRLIMIT, [ADDRESS_SPACE, limits.as_mut_ptr().expose_provenance(), 0, 0, 0, 0]) };
    // A program under `ulimit -v` needs that room for itself.
    (bytes <= limits[0] / 8).then_some(())?;
    // SAFETY: the calls touch only the descriptor and the mapping made here, which has at least one word.
    with_file(path, WRITABLE, |fd| unsafe {
        call(arch::LSEEK, [fd, 0, 2, 0, 0, 0]).filter(|&found| found == length)?;
        let mapped = call(arch::MMAP, [0, bytes, READ_WRITE, SHARE, fd, 0])?;
        call(arch::MADVISE, [mapped, bytes, DONT_DUMP, 0, 0, 0]);
        ((mapped as *const u64).read_volatile() == magic).then_some(mapped)
    })
}

pub fn page_lost_on_fork() -> Option<*mut AtomicU32> {
    const PRIVATE_ANONYMOUS: usize = 0x22;
    const WIPE_ON_FORK: usize = 18;
    // SAFETY: the calls touch only the mapping made here.
    unsafe {
        let page = call(arch::MMAP, [0, 4096, READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0])?;
        call(arch::MADVISE, [page, 4096, WIPE_ON_FORK, 0, 0, 0]).map(|_| page as *mut AtomicU32)
    }
}

fn connect() -> Option<()> {
    let shared = map_shared(variable(PATH_VARIABLE)?, (size_of::<Shared>(), size_of::<Shared>()), MAGIC)?;
    PID.store(page_lost_on_fork()?, Relaxed);
    SHARED.store(shared as *mut Shared, Release);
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
            let pid = own_pid()?;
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

pub fn ring(doorbell: &AtomicU32) {
    if doorbell.swap(1, Release) == 0 {
        // SAFETY: the pointer is to a live value.
        unsafe { system_call(arch::FUTEX, [doorbell.as_ptr().addr(), 1, 1, 0, 0, 0]) };
    }
}

pub fn is_recorder_alive(shared: &Shared) -> bool {
    const NO_SUCH_PROCESS: isize = -3;
    let recorder = shared.recorder.load(Relaxed) as usize;
    // SAFETY: signal 0 is never sent.
    recorder != 0 && unsafe { system_call(arch::KILL, [recorder, 0, 0, 0, 0, 0]) } != NO_SUCH_PROCESS
}
