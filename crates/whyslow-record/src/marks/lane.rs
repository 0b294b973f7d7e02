//! Sums one thread's spans and frames by window. The target can write anything, so nothing is trusted.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_lwp::wire::{NAME_BYTES, Ring, Tag, Words};
use whyslow_perf::Task;
use whyslow_profile::{Call, CallSums, MarkKind};
use whyslow_replay::{Marked, Observation, Traced, What};
use whyslow_runtimes::Registered;

use crate::calls::{SLOW_CALLS, WINDOW};
use crate::timebase::{LARGEST, Timebase};

/// Of a window's frames, and of its spans, this many of the longest are kept one by one.
const LONGEST: usize = 32;
/// Deeper spans are timed, but not taken out of their callers' own time.
const DEPTH: usize = 1024;

type Name = Arc<str>;
/// A length, a start, a kind and a name.
type Long = (u64, u64, MarkKind, Name);

#[derive(Default)]
struct Sums {
    calls: CallSums,
    /// By duration to within 6%: the count, the sum, and the length and start of the longest.
    classes: BTreeMap<u64, (u64, u64, (u64, u64))>,
}

/// What has ended in one window.
#[derive(Default)]
struct Window {
    began: u64,
    /// By name, and by whether they are frames.
    sums: FxHashMap<(Name, bool), Sums>,
    /// Of spans, and of frames.
    longest: [BinaryHeap<Reverse<Long>>; 2],
}

impl Window {
    fn add(&mut self, name: &Name, kind: MarkKind, (start, length): (u64, u64), inner: u64, is_recursive: bool) {
        let is_frame = kind == MarkKind::Frame;
        let Sums { calls, classes } = self.sums.entry((name.clone(), is_frame)).or_default();
        calls.total = (calls.total + if is_recursive { 0 } else { length }).min(LARGEST);
        calls.own = (calls.own + length.saturating_sub(inner)).min(LARGEST);
        let low_bits = length.checked_ilog2().unwrap_or(0).saturating_sub(4);
        let (count, sum, longest) = classes.entry(length >> low_bits << low_bits).or_default();
        (*count, *sum, *longest) = (*count + 1, sum.saturating_add(length), (*longest).max((length, start)));
        let longest = &mut self.longest[usize::from(is_frame)];
        if longest.len() < LONGEST || longest.peek().is_some_and(|shortest| shortest.0.0 < length) {
            longest.push(Reverse((length, start, kind, name.clone())));
            (longest.len() > LONGEST).then(|| longest.pop());
        }
    }

    fn finish(self) -> Traced {
        let marked = |((name, is_frame), Sums { calls, classes }): ((Name, bool), Sums)| {
            let slow =
                classes.values().rev().map(|&(.., (length, start))| Call { start, elapsed: length, duration: length });
            let slowest =
                slow.take(SLOW_CALLS.0).enumerate().filter(|(nth, it)| *nth == 0 || it.duration >= SLOW_CALLS.1);
            let sums = CallSums {
                durations: classes.values().map(|&(count, sum, _)| (sum / count, count)).collect(),
                slowest: slowest.map(|it| it.1).collect(),
                ..calls
            };
            let own = self.longest[usize::from(is_frame)].iter().filter(|it| it.0.3 == name);
            let longest = own.map(|&Reverse((length, start, kind, _))| (kind, start, length)).collect();
            Marked { name, is_frame, sums, longest }
        };
        Traced::Marked(self.began, self.sums.into_iter().map(marked).collect())
    }
}

pub(super) struct Lane {
    task: Task,
    origin: u64,
    /// By key.
    names: FxHashMap<u8, Name>,
    /// The spans that are open, outermost first, with the time of those that have ended inside each.
    open: Vec<(Option<Name>, u64)>,
    /// When each loop's frame began.
    frames: FxHashMap<Name, u64>,
    window: Window,
}

fn text(ring: Ring<'_>, positions: &mut std::ops::Range<u64>, length: usize) -> String {
    let length = length.min(NAME_BYTES);
    let records = positions.take(length.div_ceil(size_of::<Words>())).flat_map(|position| ring.read(position));
    String::from_utf8_lossy(&Vec::from_iter(records.flat_map(u64::to_le_bytes).take(length))).into()
}

impl Lane {
    pub(super) fn new(task: Task, origin: u64) -> Self {
        let (names, open, frames, window) = Default::default();
        Self { task, origin, names, open, frames, window }
    }

    /// Ends the window, unless `time` is in it.
    fn move_to(&mut self, time: u64, out: &mut Vec<Observation>) {
        let began = time - time.saturating_sub(self.origin) % WINDOW;
        if began > self.window.began {
            self.flush(time, out);
            self.window.began = began;
        }
    }

    fn flush(&mut self, time: u64, out: &mut Vec<Observation>) {
        let next = Window { began: self.window.began, ..Window::default() };
        let window = Some(std::mem::replace(&mut self.window, next)).filter(|it| !it.sums.is_empty());
        out.extend(window.map(|it| Observation { time, task: self.task, what: What::Traced(Box::new(it.finish())) }));
    }

    /// Closes the spans at `depth` and below, and gives the time inside the one there.
    fn close(&mut self, depth: usize) -> u64 {
        let inner = self.open.get(depth).map_or(0, |it| it.1);
        self.open.resize(depth.min(DEPTH), (None, 0));
        inner
    }

    pub(super) fn read(
        &mut self,
        ring: Ring<'_>,
        timebase: &Timebase,
        code: &mut Registered,
        out: &mut Vec<Observation>,
    ) {
        let mut positions = ring.waiting();
        while let Some([ticks, key, third, last]) = positions.next().map(|position| ring.read(position)) {
            let (time, name) = (timebase.time_at(ticks), self.names.get(&(key as u8)).cloned());
            match (Tag::split(last), name) {
                (Some((Tag::Name, length)), _) => {
                    drop(self.names.insert(key as u8, text(ring, &mut positions, length).into()))
                }
                (Some((Tag::Code, length)), _) => {
                    // The two clocks are not matched exactly, and the code may run at once.
                    let (time, name) = (time.saturating_sub(10_000), text(ring, &mut positions, length));
                    let news = code.add(self.task.pid, name, (key, third), time);
                    out.push(Observation { time, task: self.task, what: What::Runtime(Box::new(news)) });
                }
                (Some((Tag::Begin, depth)), name) => {
                    self.close(depth);
                    self.open.push((name, 0));
                }
                (Some((Tag::End, depth)), Some(name)) => {
                    let (length, inner) = (timebase.length(ticks.wrapping_sub(third) as i64), self.close(depth));
                    self.open.last_mut().into_iter().for_each(|outer| outer.1 = outer.1.saturating_add(length));
                    let is_recursive = self.open.iter().any(|outer| outer.0.as_ref() == Some(&name));
                    if time >= self.origin {
                        self.move_to(time, out);
                        let kind = MarkKind::Span(self.open.len() as u32);
                        self.window.add(&name, kind, (time.saturating_sub(length), length), inner, is_recursive);
                    }
                }
                (Some((Tag::Frame, _)), Some(name)) => {
                    if let Some(start) = self.frames.insert(name.clone(), time).filter(|&start| start >= self.origin) {
                        self.move_to(time, out);
                        self.window.add(&name, MarkKind::Frame, (start, time.saturating_sub(start)), 0, false);
                    }
                }
                _ => {}
            }
        }
        ring.free(positions.end);
    }

    /// Reports the window if it is over. With `is_last`, the thread has ended, or the recording has.
    pub(super) fn report(&mut self, time: u64, is_last: bool, out: &mut Vec<Observation>) {
        self.move_to(time, out);
        if is_last {
            for name in self.open.drain(..).filter_map(|open| open.0) {
                self.window.sums.entry((name, false)).or_default().calls.untimed += 1;
            }
            self.flush(time, out);
        }
    }
}
