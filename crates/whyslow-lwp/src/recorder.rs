//! Passes spans, frames and code on to `whyslow record`, if that started the program.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use crate::code::{self, Code};
use crate::fork::Generation;
use crate::wire::{self, NAME_BYTES, Ring, Shared, Tag, Words};

/// How many names a thread remembers having sent.
const NAMES: usize = 61;

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn find() -> Option<File> {
    const DESCRIPTORS: usize = 64;
    let wanted = format!("/memfd:{} (deleted)", wire::FILE_NAME);
    let ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), |&pid| parent_of(pid));
    let files = |pid| fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().take(DESCRIPTORS);
    let mut paths = ancestors.take_while(|&pid| pid != 0).flat_map(files).map(|entry| entry.path());
    let path = paths.find(|path| fs::read_link(path).is_ok_and(|file| file.as_os_str() == &*wanted))?;
    File::options().read(true).write(true).open(path).ok()
}

fn map() -> Option<*mut Shared> {
    // SAFETY: it only reads the process's auxiliary vector. A setuid program must not share memory with its caller.
    let is_trusted = unsafe { libc::getauxval(libc::AT_SECURE) } == 0;
    let file = is_trusted.then(find)??;
    file.metadata().ok().filter(|it| it.len() >= size_of::<Shared>() as u64)?;
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel chooses the place, so nothing is replaced.
    let start =
        unsafe { libc::mmap(ptr::null_mut(), size_of::<Shared>(), access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    (start != libc::MAP_FAILED).then_some(start.cast())
}

/// It takes no lock, which a fork could leave held. Threads that race here map the same memory twice.
fn shared() -> Option<&'static Shared> {
    static MAPPED: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());
    static IS_ABSENT: AtomicBool = AtomicBool::new(false);
    if MAPPED.load(Acquire).is_null() && !IS_ABSENT.load(Relaxed) {
        map().map_or_else(|| IS_ABSENT.store(true, Relaxed), |start| MAPPED.store(start, Release));
    }
    // SAFETY: it is never unmapped, is aligned to a page and is long enough, and `Shared` has only atomics.
    let shared = unsafe { MAPPED.load(Acquire).as_ref() }?;
    (shared.magic.load(Relaxed) == wire::MAGIC && shared.is_read.load(Relaxed) != 0).then_some(shared)
}

#[derive(Clone, Copy)]
struct Claim {
    /// None if all were taken.
    lane: Option<usize>,
    generation: Generation,
}

struct Link {
    claim: Cell<Option<Claim>>,
    /// The address and length of names that the lane has.
    sent: [Cell<(usize, usize)>; NAMES],
}

thread_local! {
    static LINK: Link = const { Link { claim: Cell::new(None), sent: [const { Cell::new((0, 0)) }; NAMES] } };
}

fn push_text(ring: Ring<'_>, tag: Tag, [a, b, c]: [u64; 3], text: &[u8]) -> bool {
    const RECORD_BYTES: usize = size_of::<Words>();
    let (text, mut records) = (&text[..text.len().min(NAME_BYTES)], [[0; 4]; 1 + NAME_BYTES / RECORD_BYTES]);
    records[0] = [a, b, c, tag.with(text.len())];
    for (nth, &byte) in text.iter().enumerate() {
        records[1..].as_flattened_mut()[nth / 8] |= u64::from(byte) << (8 * (nth % 8));
    }
    ring.push(&records[..1 + text.len().div_ceil(RECORD_BYTES)]).is_some()
}

fn push_code(ring: Ring<'_>, Code { name, addresses }: &Code) {
    push_text(ring, Tag::Code, [wire::ticks(), addresses.start, addresses.end - addresses.start], name.as_bytes());
}

impl Link {
    #[cold]
    fn claim(&self, shared: &Shared) -> Claim {
        static ANNOUNCED_IN: AtomicU32 = AtomicU32::new(0);
        // SAFETY: it has no preconditions.
        let (pid, tid) = (std::process::id(), unsafe { libc::syscall(libc::SYS_gettid) } as u64);
        let owner = u64::from(pid) << 32 | tid;
        let lane = shared.owners.iter().position(|it| it.compare_exchange(0, owner, AcqRel, Relaxed).is_ok());
        match lane {
            None => _ = shared.turned_away.fetch_add(1, Relaxed),
            // A forked child has its parent's code.
            Some(lane) if ANNOUNCED_IN.swap(pid, Relaxed) != pid => {
                code::all().iter().for_each(|code| push_code(shared.lanes[lane].ring(), code));
            }
            Some(_) => {}
        }
        self.sent.iter().for_each(|name| name.set((0, 0)));
        let claim = Claim { lane, generation: Generation::current() };
        self.claim.set(Some(claim));
        claim
    }

    fn ring(&self, shared: &'static Shared) -> Option<Ring<'static>> {
        let claim = self.claim.get().filter(|it| it.generation.is_current()).unwrap_or_else(|| self.claim(shared));
        Some(shared.lanes[claim.lane?].ring())
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let lane = self.claim.get().filter(|it| it.generation.is_current()).and_then(|it| it.lane);
        shared().zip(lane).inspect(|&(shared, lane)| _ = shared.owners[lane].fetch_or(wire::ENDED, Release));
    }
}

fn with_ring(act: impl FnOnce(&Link, Ring<'_>)) -> bool {
    let acted = |shared| LINK.try_with(|link| link.ring(shared).map(|ring| act(link, ring))).ok()?;
    shared().and_then(acted).is_some()
}

/// Says whether the recorder listens to this thread.
pub(crate) fn mark(tag: Tag, name: &'static [u8], depth: u32, [time, start]: [u64; 2]) -> bool {
    with_ring(|link, ring| {
        let identity = (name.as_ptr().addr(), name.len());
        let key = identity.0 % NAMES;
        if link.sent[key].get() == identity || push_text(ring, Tag::Name, [0, key as u64, 0], name) {
            link.sent[key].set(identity);
            ring.push(&[[time, key as u64, start, tag.with(depth as usize)]]);
        }
    })
}

pub(crate) fn code(code: &Code) {
    with_ring(|_, ring| push_code(ring, code));
}
