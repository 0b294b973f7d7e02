//! Reads threads' Python frames, and the GIL, as they are now.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::Bytes;

use super::code::{Code, Objects};
use super::layout::Layout;

/// A list that is longer has a loop in it, or was read while it changed.
const MOST_LINKS: usize = 1 << 14;
/// A thread that has no state is looked for again after this long.
const RETRY: u64 = 5_000_000;
const MOST_CODES: usize = 1 << 17;

#[derive(Clone)]
pub(super) struct Frame {
    pub(super) address: u64,
    pub(super) code: Arc<Code>,
    /// The address of the instruction that it is at.
    pub(super) instruction: u64,
}

impl Frame {
    pub(super) fn is_same_call(&self, other: &Self) -> bool {
        self.address == other.address && Arc::ptr_eq(&self.code, &other.code)
    }
}

/// A thread's frames, outermost first, in runs: one for each native frame of the interpreter's loop.
#[derive(Default)]
pub(super) struct Reading {
    pub(super) time: u64,
    pub(super) runs: Vec<Vec<Frame>>,
}

/// A frame's address, that of its code, its instruction's address or in 3.10 its number, and whether it starts a run.
type RawFrame = (u64, u64, u64, bool);

#[derive(Default)]
struct Thread {
    state: Option<u64>,
    next_search: u64,
    last: Arc<Reading>,
}

pub(super) struct Threads {
    objects: Arc<Objects>,
    runtime: u64,
    by_tid: FxHashMap<u32, Thread>,
    codes: FxHashMap<u64, Arc<Code>>,
}

/// In 3.11, `throw` links such a frame above the one that it runs, still marked as the start of a run.
fn is_suspended_generator(frame: &[u8]) -> bool {
    const STACK_TOP: u64 = 64;
    const OWNER: usize = 69;
    frame.get(OWNER) == Some(&1) && Bytes::at(frame, STACK_TOP).u32().is_some_and(|top| top as i32 >= 0)
}

impl Threads {
    pub(super) fn new(objects: Arc<Objects>, runtime: u64) -> Self {
        Self { objects, runtime, by_tid: FxHashMap::default(), codes: FxHashMap::default() }
    }

    /// Every thread's state, the newest of each interpreter first.
    fn states(&self) -> impl Iterator<Item = u64> {
        let Objects { remote, layout, .. } = &*self.objects;
        let list = move |head: u64, link: u64| {
            std::iter::successors(remote.pointer(head), move |item| remote.pointer(item + link)).take(MOST_LINKS)
        };
        let interpreters = list(self.runtime + layout.interpreters, layout.next_interpreter);
        interpreters.flat_map(move |it| list(it + layout.threads, layout.next_thread)).take(MOST_LINKS)
    }

    fn is_state_of(&self, state: u64, tid: u32) -> bool {
        /// Where glibc and musl keep a thread's tid, on x86-64 and on AArch64.
        const IN_PTHREAD: [u64; 4] = [0x2d0, 0x30, 0xd0, 0x20];
        let Objects { remote, layout, .. } = &*self.objects;
        let is_in = |pthread: u64| IN_PTHREAD.iter().any(|offset| remote.u32(pthread + offset) == Some(tid));
        // Not every version renews the tid after a fork.
        layout.minor > 10 && remote.u32(state + layout.tid) == Some(tid)
            || layout.minor < 12 && remote.pointer(state + layout.pthread).is_some_and(is_in)
    }

    fn state(&mut self, tid: u32, now: u64) -> Option<u64> {
        let Thread { state, next_search, .. } = *self.by_tid.entry(tid).or_default();
        if state.is_some_and(|state| self.is_state_of(state, tid)) || state.is_none() && now < next_search {
            return state;
        }
        let state = self.states().find(|&state| self.is_state_of(state, tid));
        let cost = crate::remote::now() - now;
        self.by_tid.insert(tid, Thread { state, next_search: now + RETRY.max(100 * cost), last: Arc::default() });
        state
    }

    /// Innermost first.
    fn raw_frames(&self, state: u64) -> Option<Vec<RawFrame>> {
        const FIRST_SHIM_OWNER: u8 = 3;
        let (remote, Layout { minor, frame, caller, code, instruction, owner, .. }) =
            (&self.objects.remote, self.objects.layout);
        let mut address = match (minor, remote.u64(state + frame)?) {
            (11, record) => remote.u64(record.checked_add(8)?)?,
            (12, record) => remote.u64(record)?,
            (_, frame) => frame,
        };
        let mut frames: Vec<RawFrame> = Vec::new();
        while address != 0 {
            let bytes = remote.bytes(address, instruction.max(owner) + 8).filter(|_| frames.len() < MOST_LINKS)?;
            let (word, owner) = (|offset| Bytes::at(&bytes, offset).u64(), bytes[owner as usize]);
            if minor >= 12 && owner >= FIRST_SHIM_OWNER {
                frames.last_mut().into_iter().for_each(|callee| callee.3 = true);
            } else if minor != 11 || !is_suspended_generator(&bytes) || frames.last().is_none_or(|callee| !callee.3) {
                frames.push((address, word(code)? & !7, word(instruction)?, minor == 10 || minor == 11 && owner != 0));
            }
            address = word(caller).filter(|&next| next != address)?;
        }
        Some(frames)
    }

    fn code(&mut self, address: u64) -> Option<Arc<Code>> {
        if let Some(known) = self.codes.get(&address).filter(|code| self.objects.still_has(code) == Some(true)) {
            return Some(known.clone());
        }
        let code = Arc::new(self.objects.code(address)?);
        if self.codes.len() == MOST_CODES {
            self.codes.clear();
        }
        self.codes.insert(address, code.clone());
        Some(code)
    }

    /// None if the thread is not Python's, or moved on while it was read.
    pub(super) fn read(&mut self, tid: u32, now: u64) -> Option<Arc<Reading>> {
        let state = self.state(tid, now)?;
        let (raw, last) = (self.raw_frames(state)?, self.by_tid[&tid].last.clone());
        let (mut runs, mut before) = (Vec::<Vec<Frame>>::new(), last.runs.iter().flatten());
        let is_old = self.objects.layout.minor == 10;
        for (address, code, instruction, starts_run) in raw.into_iter().rev() {
            let at = |code: &Code| {
                if is_old { code.bytecode.start + 2 * (instruction as i32).max(0) as u64 } else { instruction }
            };
            // Outer frames seldom change, and their code cannot have been freed while they have not.
            let same = before
                .next()
                .filter(|it| (it.address, it.code.address, it.instruction) == (address, code, at(&it.code)));
            let code = same.map(|it| it.code.clone()).or_else(|| self.code(code))?;
            let instruction = Some(at(&code)).filter(|&it| code.holds(it) || code.holds(it.wrapping_add(2)))?;
            if starts_run || runs.is_empty() {
                runs.push(Vec::new());
            }
            // The interpreter has code of its own to finish calls of `__init__`.
            runs.last_mut()?.extend((code.name != code.file).then_some(Frame { address, code, instruction }));
        }
        let reading = Arc::new(Reading { time: now, runs });
        self.by_tid.get_mut(&tid)?.last = reading.clone();
        Some(reading)
    }

    /// The code that the thread was last read in.
    pub(super) fn innermost(&self, tid: u32) -> Option<&Code> {
        Some(&self.by_tid.get(&tid)?.last.runs.last()?.last()?.code)
    }

    /// If the futex at `address` is part of the GIL: the GIL's address, and the thread that had it last.
    ///
    /// In every version it is an interval, that thread's state, a flag and a count, and then its condition variables.
    pub(super) fn gil(&self, address: u64) -> Option<(u64, u32)> {
        const REACH: u64 = 208;
        let start = (address & !7).checked_sub(REACH)?;
        let words = Vec::from_iter(
            self.objects.remote.bytes(start, REACH)?.as_chunks().0.iter().map(|&it| u64::from_le_bytes(it)),
        );
        let holder = |(nth, fields): (usize, &[u64])| {
            let is_plausible = (1..1 << 32).contains(&fields[0]) && fields[2] as u32 <= 1 && fields[3] < 1 << 40;
            let (tid, _) =
                self.by_tid.iter().take_while(|_| is_plausible).find(|(_, it)| it.state == Some(fields[1]))?;
            Some((start + 8 * nth as u64, *tid))
        };
        words.windows(4).enumerate().find_map(holder)
    }

    /// From 3.13 on, the mutex for which a thread is parked at `address`. The semaphore there is on the thread's own stack,
    /// after a pointer to more of that, and one to the mutex.
    pub(super) fn mutex(&self, address: u64) -> Option<u64> {
        const LOCKED_AND_AWAITED: u8 = 3;
        let Objects { remote, layout, .. } = &*self.objects;
        let start = address.checked_sub(16).filter(|_| layout.minor >= 13)?;
        let (entry, mutex) = (remote.u64(start)?, remote.pointer(start + 8)?);
        (entry.abs_diff(address) < 1024 && remote.u8(mutex)? == LOCKED_AND_AWAITED).then_some(mutex)
    }

    /// Forgets the threads that have not been read since `time`.
    pub(super) fn sweep(&mut self, time: u64) {
        self.by_tid.retain(|_, thread| thread.last.time.max(thread.next_search) >= time);
    }
}
