//! Reads every thread's ring in one order of time, into the ledgers.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_agent::protocol::{self as event, MAX_FRAMES, RING_WORDS, RINGS, Shared};
use whyslow_perf::Task;
use whyslow_replay::{Heap, Observation, Origin, What};

use super::ledger::{Block, Ledger};
use crate::agent::shared::release;
use crate::proc::{self, Maps, Status};

/// What is remembered of the thread that owns a ring.
#[derive(Default)]
struct Writer {
    task: Task,
    /// Tells its stacks from those of any other thread, and from its own before an `exec`.
    salt: u64,
    stacks: FxHashSet<u64>,
    last_freed: Option<(Block, u64)>,
    last_unmap_counted: bool,
    /// Whether it has written since rings were last checked for dead owners.
    has_written: bool,
}

pub(super) struct Reader {
    writers: Vec<Writer>,
    pub(super) ledgers: FxHashMap<u32, Ledger>,
    /// When each stretch began, the current one last.
    stretches: Vec<u64>,
    sampling_bytes: f64,
    /// Whether nothing else reports the target's threads and mappings in time.
    introduces: bool,
    pub(super) out: Vec<Observation>,
}

/// A ring's unread words. The target can write anything there, so nothing in them is used as an index.
struct Unread<'a> {
    words: &'a [std::sync::atomic::AtomicU64; RING_WORDS],
    at: u64,
    head: u64,
}

impl Unread<'_> {
    fn peek(&self, offset: u64) -> u64 {
        self.words[self.at.wrapping_add(offset) as usize % RING_WORDS].load(Relaxed)
    }

    fn next_time(&self) -> Option<u64> {
        (self.at < self.head).then(|| self.peek(1))
    }
}

impl Reader {
    pub(super) fn new(shared: &Shared, origin: u64) -> Self {
        Self {
            writers: Vec::new(),
            ledgers: FxHashMap::default(),
            stretches: vec![origin],
            sampling_bytes: shared.sampling_bytes.load(Relaxed) as f64,
            introduces: shared.needs_new_code.load(Relaxed) != 0,
            out: Vec::new(),
        }
    }

    /// Reads the events from before `until`, which must be in the past.
    pub(super) fn drain(&mut self, shared: &Shared, until: u64) {
        let used = (shared.rings_used.0.load(Acquire) as usize).min(RINGS);
        self.writers.resize_with(used.max(self.writers.len()), Writer::default);
        let mut rings = Vec::new();
        let mut order = BinaryHeap::new();
        for (index, control) in shared.controls[..used].iter().enumerate() {
            let (at, head) = (control.tail.0.load(Relaxed), control.head.0.load(Acquire));
            let unread =
                Unread { words: &shared.rings[index].words, at, head: head.min(at.saturating_add(RING_WORDS as u64)) };
            if let Some(time) = unread.next_time().filter(|&time| time < until) {
                self.meet(index, control.owner.0.load(Relaxed), time);
                order.push(Reverse((time, rings.len())));
                rings.push((index, unread));
            }
        }
        while let Some(Reverse((_, which))) = order.pop() {
            let (index, unread) = &mut rings[which];
            let turn_ends = order.peek().map_or(until - 1, |Reverse((time, _))| *time);
            while unread.next_time().is_some_and(|time| time <= turn_ends) {
                unread.at += self.read(*index, unread);
            }
            match unread.next_time().filter(|&time| time < until) {
                Some(time) => order.push(Reverse((time, which))),
                None => {
                    shared.controls[*index].tail.0.store(unread.at, SeqCst);
                    release(&shared.controls[*index].is_waiting.0);
                }
            }
        }
    }

    fn meet(&mut self, index: usize, owner: u64, time: u64) {
        let (writer, task) = (&mut self.writers[index], Task { pid: (owner >> 32) as u32, tid: owner as u32 });
        if writer.task != task {
            *writer = Writer { task, salt: fastrand::u64(..), ..Writer::default() };
            if self.introduces {
                let Status { name, parent, .. } = Status::read(task.tid).unwrap_or_default();
                self.out.push(Observation { time, task, what: What::Found { name, parent } });
            }
        }
        writer.has_written = true;
    }

    /// Reads one event, and says how many words it has.
    #[inline]
    fn read(&mut self, index: usize, unread: &Unread<'_>) -> u64 {
        let (kind, argument, time, address) =
            (unread.peek(0) as u8, unread.peek(0) >> 8, unread.peek(1), unread.peek(2));
        let writer = &mut self.writers[index];
        let task = writer.task;
        let ledger = self.ledgers.entry(task.pid).or_default();
        match kind {
            event::ALLOCATE | event::REALLOCATE | event::MAP | event::REMAP => {
                let is_mapping = matches!(kind, event::MAP | event::REMAP);
                let size_class = (u64::BITS - argument.saturating_sub(1).leading_zeros()) as u8;
                let origin = Origin { stack: unread.peek(3) ^ writer.salt, size_class, is_mapping };
                // A block is sampled if any point of the Poisson process falls in it.
                let is_certain = self.sampling_bytes == 0.0 || is_mapping;
                let weight =
                    if is_certain { 1.0 } else { -1.0 / (-(argument.max(1) as f64) / self.sampling_bytes).exp_m1() };
                if time >= self.stretches[0] && (kind != event::REMAP || writer.last_unmap_counted) {
                    ledger.allocate(
                        origin,
                        address,
                        argument,
                        weight as f32,
                        matches!(kind, event::REALLOCATE | event::REMAP),
                        time,
                    );
                }
                return 4;
            }
            event::FREE => writer.last_freed = ledger.free(address, time).map(|block| (block, time)),
            event::RESTORE => {
                writer.last_freed.take().into_iter().for_each(|(block, freed)| ledger.restore(address, block, freed))
            }
            event::UNMAP => writer.last_unmap_counted = ledger.unmap(address, argument, time),
            event::STACK => {
                let depth = (argument / 2).min(MAX_FRAMES as u64);
                if writer.stacks.insert(address) {
                    let addresses = (0..depth).map(|nth| unread.peek(3 + nth)).collect();
                    let stack =
                        Heap::Stack { number: address ^ writer.salt, addresses, is_complete: argument % 2 == 1 };
                    self.out.push(Observation { time, task, what: What::Heap(Box::new(stack)) });
                }
                return 3 + depth;
            }
            event::NEW_CODE if argument == 1 => {
                self.out.extend(Maps::read(task.tid).map(|maps| Observation {
                    time,
                    task,
                    what: What::Maps(maps.code),
                }));
            }
            event::HELLO => {
                self.close(task.pid, time);
                self.out.push(Observation { time, task, what: What::Heap(Box::new(Heap::Hello)) });
            }
            _ => {}
        }
        3
    }

    fn report(&mut self, pid: u32, ledger: &mut Ledger, time: u64, has_ended: bool) {
        let (highest, mut news) = (ledger.highest, Vec::new());
        ledger.take_turnover(self.stretches[self.stretches.len() - 1], &mut news);
        let (live, resident) = if has_ended { (0, None) } else { (ledger.live, proc::resident_bytes(pid)) };
        if has_ended {
            let stretch = |time| self.stretches[self.stretches.partition_point(|&start| start <= time).max(1) - 1];
            std::mem::take(ledger).close(stretch, &mut news);
        }
        let stretch = Heap::Stretch { news, live, highest, resident, has_ended };
        self.out.push(Observation { time, task: Task { pid, tid: pid }, what: What::Heap(Box::new(stretch)) });
    }

    /// Ends a process's heap, if it has had one.
    pub(super) fn close(&mut self, pid: u32, time: u64) {
        if let Some(mut ledger) = self.ledgers.remove(&pid).filter(|ledger| !ledger.is_unused()) {
            self.report(pid, &mut ledger, time, true);
        }
    }

    pub(super) fn end_stretch(&mut self, time: u64) {
        let mut ledgers = std::mem::take(&mut self.ledgers);
        ledgers
            .iter_mut()
            .filter(|(_, ledger)| !ledger.is_unused())
            .for_each(|(&pid, ledger)| self.report(pid, ledger, time, false));
        self.ledgers = ledgers;
        self.stretches.push(time);
    }

    /// Frees the rings of threads that have ended, and closes the ledgers of processes that have.
    pub(super) fn reap(&mut self, shared: &Shared, time: u64) {
        for (index, writer) in self.writers.iter_mut().enumerate() {
            let (control, task) = (&shared.controls[index], writer.task);
            let is_quiet = !std::mem::take(&mut writer.has_written) && task.tid != 0;
            if is_quiet && !proc::exists(task) && control.head.0.load(Acquire) == control.tail.0.load(Relaxed) {
                self.out.extend(self.introduces.then_some(Observation { time, task, what: What::Exit }));
                *writer = Writer::default();
                shared.rings[index].sent.iter().for_each(|hash| hash.store(0, Relaxed));
                control.owner.0.store(0, Release);
            }
        }
        let writing: FxHashSet<u32> = self.writers.iter().map(|writer| writer.task.pid).collect();
        let has_ended = |&pid: &u32| !writing.contains(&pid) && !proc::exists(Task { pid, tid: pid });
        for pid in self.ledgers.keys().copied().filter(has_ended).collect::<Vec<_>>() {
            self.close(pid, time);
        }
    }
}
