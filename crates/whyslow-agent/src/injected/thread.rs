//! One thread's state, and the events that it writes.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64};

use super::{arch, process, sampling, unwind};
use crate::protocol::{self as event, Control, MAX_FRAMES, RING_WORDS, Ring, Shared};

unsafe extern "C" {
    safe fn clock_gettime(clock: i32, time: &mut [u64; 2]) -> i32;
}

/// The most that one call writes.
const MAX_WORDS: u64 = MAX_FRAMES as u64 + 16;
/// How much is written between looks at how full the ring is.
const CHECK_WORDS: u64 = RING_WORDS as u64 / 4;
/// A recorder that reads nothing for this many waits of 20 ms is stopped, or dead and not yet reaped.
const PATIENCE: u32 = 100;

/// Whether frees need to be looked up before they are reported.
static IS_SAMPLING: AtomicBool = AtomicBool::new(false);

/// It starts as zeroes.
pub struct Thread {
    /// Inside a hook. What the allocator, the agent or a signal handler allocates meanwhile is passed straight on.
    pub is_busy: Cell<bool>,
    pub is_finding: Cell<bool>,
    /// The clock may be a traced function, and the agent's own calls of it must not count.
    pub is_reading_clock: Cell<bool>,
    /// The pages of its stack that are known to be readable.
    pub readable: Cell<(usize, usize)>,
    /// Bytes that may be allocated before the next report.
    pub countdown: Cell<usize>,
    random: Cell<u64>,
    /// The process in which `ring` was claimed.
    pid: Cell<u32>,
    ring: Cell<Option<(&'static Control, &'static Ring)>>,
    /// How far the ring can be written without another look at the reader.
    limit: Cell<u64>,
    pub caller: super::trace::Caller,
}

pub extern "C" fn after_fork() {
    process::take_ownership();
    // Otherwise every child would sample the same byte.
    arch::this_thread().countdown.set(0);
    arch::this_thread().random.set(0);
}

fn now() -> u64 {
    let mut time = [0; 2];
    arch::this_thread().is_reading_clock.set(true);
    clock_gettime(1, &mut time);
    arch::this_thread().is_reading_clock.set(false);
    time[0] * 1_000_000_000 + time[1]
}

/// Events that have been written, but not published.
struct Writer {
    shared: &'static Shared,
    control: &'static Control,
    ring: &'static Ring,
    head: u64,
}

impl Writer {
    fn word(&self, offset: u64) -> &AtomicU64 {
        &self.ring.words[(self.head + offset) as usize % RING_WORDS]
    }

    fn push(&mut self, kind: u8, argument: usize, time: u64, address: u64) {
        for (offset, word) in (0..).zip([u64::from(kind) | (argument as u64) << 8, time, address]) {
            self.word(offset).store(word, Relaxed);
        }
        self.head += 3;
    }

    fn publish(&self) {
        self.control.head.0.store(self.head, Release);
    }

    /// Waits until the recorder has read up to `position`. If it never does, the agent goes quiet.
    fn wait_for(&self, position: u64) -> Option<()> {
        let deadline = now() + u64::from(PATIENCE) * 20_000_000;
        for turn in 0.. {
            self.control.is_waiting.0.store(1, SeqCst);
            if self.control.tail.0.load(SeqCst) >= position {
                return Some(());
            }
            // Both, since signals cut waits short and Ctrl-Z makes them long.
            if (turn > PATIENCE && now() > deadline) || !process::is_recorder_alive(self.shared) {
                break;
            }
            process::ring(&self.shared.doorbell.0);
            process::wait(&self.control.is_waiting.0, 1);
        }
        self.shared.dropped.0.fetch_add(1, Relaxed);
        process::disconnect();
        None
    }
}

#[inline(always)]
pub fn may_be_reported(block: usize) -> bool {
    block != 0 && (!IS_SAMPLING.load(Relaxed) || sampling::may_be_sampled(block))
}

impl Thread {
    #[cold]
    fn claim(&self, shared: &'static Shared, pid: u32) -> Option<(&'static Control, &'static Ring)> {
        process::own_pid()?;
        let owner = u64::from(pid) << 32 | u64::from(process::id(arch::GETTID));
        let take = |control: &Control| {
            control.owner.0.load(Relaxed) == 0 && control.owner.0.compare_exchange(0, owner, Acquire, Relaxed).is_ok()
        };
        let index = shared.controls.iter().position(take);
        shared.rings_used.0.fetch_max(index.map_or(0, |index| index as u32 + 1), SeqCst);
        self.ring.set(index.and_then(|index| shared.controls.get(index).zip(shared.rings.get(index))));
        self.pid.set(pid);
        self.limit.set(0);
        self.ring.get()
    }

    /// A writer with room for any one call's events.
    #[inline]
    fn writer(&self, shared: &'static Shared) -> Option<Writer> {
        let (pid, is_new) = process::pid()?;
        let dropped = || {
            shared.dropped.0.fetch_add(1, Relaxed);
            None
        };
        let Some((control, ring)) =
            self.ring.get().filter(|_| self.pid.get() == pid).or_else(|| self.claim(shared, pid))
        else {
            return dropped();
        };
        let mut writer = Writer { shared, control, ring, head: control.head.0.load(Relaxed) };
        if writer.head + MAX_WORDS > self.limit.get() {
            let needed = (writer.head + MAX_WORDS).saturating_sub(RING_WORDS as u64);
            if control.tail.0.load(Acquire) < needed {
                // A sample is better lost than waited for.
                if IS_SAMPLING.load(Relaxed) {
                    return dropped();
                }
                writer.wait_for(needed)?;
            }
            // The recorder is woken while there is still room, so that both sides keep working.
            let tail = control.tail.0.load(Acquire);
            if writer.head - tail > CHECK_WORDS {
                process::ring(&shared.doorbell.0);
            }
            self.limit.set((tail + RING_WORDS as u64).min(writer.head + MAX_WORDS + CHECK_WORDS));
        }
        if is_new {
            IS_SAMPLING.store(shared.sampling_bytes.load(Relaxed) != 0, Relaxed);
            writer.push(event::HELLO, 0, now(), 0);
            // A child has its parent's code, but the recorder may not know whose child it is.
            let must_wait = shared.needs_new_code.load(Relaxed) != 0;
            writer.push(event::NEW_CODE, must_wait.into(), now(), 0);
            writer.publish();
            if must_wait {
                writer.wait_for(writer.head)?;
            }
        }
        Some(writer)
    }

    /// Tells the recorder that the agent is here, even if the program never allocates.
    pub fn greet(&self) {
        process::shared().and_then(|shared| self.writer(shared));
    }

    /// Draws the distance to the next sample, and says whether the block that used up the last one is a sample.
    fn is_sample(&self, size: usize, mean: u64) -> bool {
        let is_first = self.random.get() == 0;
        let mut random = if is_first {
            (now() ^ core::ptr::from_ref(self).addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        } else {
            self.random.get()
        };
        let is_sample = !is_first || sampling::next_gap(&mut random, mean) <= size;
        self.countdown.set(sampling::next_gap(&mut random, mean));
        self.random.set(random | 1);
        is_sample
    }

    /// Reports new memory, with its stack.
    #[inline(never)]
    pub fn gained(&self, kind: u8, block: usize, size: usize) -> Option<()> {
        let Some(shared) = process::shared() else {
            self.countdown.set(if process::is_settled() { 1 << 20 } else { 0 });
            IS_SAMPLING.store(process::is_settled(), Relaxed);
            return None;
        };
        let mean = if matches!(kind, event::MAP | event::REMAP) { 0 } else { shared.sampling_bytes.load(Relaxed) };
        if mean != 0 && !self.is_sample(size, mean) {
            return None;
        }
        let mut writer = self.writer(shared)?;
        if mean != 0 && !sampling::remember(block) {
            shared.dropped.0.fetch_add(1, Relaxed);
            return None;
        }

        // The frames go where they would be sent from, after room for two events, and stay only if they are new.
        let trace = unwind::trace(|depth, address| writer.word(6 + depth as u64).store(address as u64, Relaxed));
        let (time, sent) = (now(), &writer.ring.sent[(trace.hash >> 53) as usize]);
        let is_new = sent.load(Relaxed) != trace.hash;
        let must_wait = is_new && trace.has_new_code && shared.needs_new_code.load(Relaxed) != 0;
        if is_new {
            sent.store(trace.hash, Relaxed);
            writer.push(event::NEW_CODE, must_wait.into(), time, 0);
            writer.push(event::STACK, 2 * trace.depth + usize::from(trace.is_complete), time, trace.hash);
            writer.head += trace.depth as u64;
        }
        writer.push(kind, size, time, block as u64);
        writer.word(0).store(trace.hash, Relaxed);
        writer.head += 1;
        writer.publish();
        if must_wait { writer.wait_for(writer.head) } else { Some(()) }
    }

    /// Reports a free, an unmapping, or a free that did not happen. Gives `None` if the block is not being followed.
    #[inline(never)]
    pub fn changed(&self, kind: u8, block: usize, size: usize) -> Option<()> {
        let is_followed = match kind {
            event::FREE if IS_SAMPLING.load(Relaxed) => sampling::forget(block),
            event::RESTORE if IS_SAMPLING.load(Relaxed) => sampling::remember(block),
            _ => true,
        };
        let mut writer = self.writer(process::shared().filter(|_| is_followed)?)?;
        writer.push(kind, size, now(), block as u64);
        writer.publish();
        Some(())
    }
}
