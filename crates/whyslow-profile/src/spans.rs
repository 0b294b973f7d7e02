//! Each thread's life, as running, blocked and runnable.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::samples::column;
use crate::{Nanos, ThreadId, WaitId};

/// A stretch of a thread's life. A thread's spans follow each other without gaps.
///
/// With at most one switch, the thread ran, then was blocked, then was runnable. With more, those were mixed evenly:
/// rapid switches are merged, so that a recording does not grow with their number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// When it starts.
    pub start: Nanos,
    /// The time on a CPU.
    pub running: Nanos,
    /// The time asleep.
    pub blocked: Nanos,
    /// The time waiting for a CPU.
    pub runnable: Nanos,
    /// What the thread was blocked on, if that was caught.
    pub wait: Option<WaitId>,
    /// How many times it went to sleep. With none, any blocked time continues the previous span's.
    pub voluntary: u32,
    /// How many times it was preempted.
    pub forced: u32,
}

fn overlap(a: Range<Nanos>, b: &Range<Nanos>) -> Nanos {
    a.end.min(b.end).saturating_sub(a.start.max(b.start))
}

impl Span {
    /// Its length.
    pub fn duration(&self) -> Nanos {
        self.running + self.blocked + self.runnable
    }

    /// When it ends.
    pub fn end(&self) -> Nanos {
        self.start + self.duration()
    }

    /// Whether its states are mixed, and not in order.
    pub fn is_mixed(&self) -> bool {
        u64::from(self.voluntary) + u64::from(self.forced) > 1
    }

    /// When the thread was blocked: all through, if the span is mixed.
    pub fn blocked_times(&self) -> Range<Nanos> {
        if self.is_mixed() { self.start..self.end() } else { self.start + self.running..self.end() - self.runnable }
    }

    /// When the thread ran: all through, if the span is mixed.
    pub fn running_times(&self) -> Range<Nanos> {
        self.start..if self.is_mixed() { self.end() } else { self.start + self.running }
    }

    /// When the thread was runnable: all through, if the span is mixed.
    pub fn runnable_times(&self) -> Range<Nanos> {
        (if self.is_mixed() { self.start } else { self.end() - self.runnable })..self.end()
    }

    /// The part that lies within `times`.
    pub fn clip(&self, times: &Range<Nanos>) -> Self {
        let (start, inside) = (self.start.max(times.start), overlap(self.start..self.end(), times));
        if inside == self.duration() {
            return *self;
        }
        if self.is_mixed() {
            let part = |whole: u64| (u128::from(whole) * u128::from(inside) / u128::from(self.duration())) as u64;
            let (running, runnable) = (part(self.running), part(self.runnable));
            let (voluntary, forced) = (part(self.voluntary.into()) as u32, part(self.forced.into()) as u32);
            return Self { start, running, blocked: inside - running - runnable, runnable, voluntary, forced, ..*self };
        }
        let blocked = self.blocked_times();
        let switches = u32::from(times.contains(&blocked.start));
        Self {
            start,
            running: overlap(self.start..blocked.start, times),
            runnable: overlap(blocked.end..self.end(), times),
            blocked: overlap(blocked, times),
            voluntary: self.voluntary * switches,
            forced: self.forced * switches,
            ..*self
        }
    }

    /// Takes in the next span.
    pub fn absorb(&mut self, next: &Self) {
        self.running += next.running;
        self.blocked += next.blocked;
        self.runnable += next.runnable;
        self.voluntary = self.voluntary.saturating_add(next.voluntary);
        self.forced = self.forced.saturating_add(next.forced);
        self.wait = next.wait.or(self.wait);
    }

    /// Whether `next` is the rest of this span, from which a flush had cut it off.
    pub(crate) fn is_continued_by(&self, next: &Self) -> bool {
        let only_ran = self.blocked + self.runnable == 0 && self.voluntary == 0 && self.forced == 0;
        let only_waits = next.running == 0 && next.voluntary == 0 && next.forced == 0;
        let same_wait = self.runnable == 0 && (self.wait.is_none() || self.wait == next.wait);
        self.end() == next.start
            && !self.is_mixed()
            && !next.is_mixed()
            && (only_ran || (only_waits && (same_wait || next.blocked == 0)))
    }
}

/// Spans by thread. A start is stored as its distance from the previous row's end, which is nearly always zero.
#[derive(Serialize, Deserialize)]
pub(crate) struct SpanColumns {
    threads: Vec<ThreadId>,
    gaps: Vec<i64>,
    running: Vec<Nanos>,
    blocked: Vec<Nanos>,
    runnable: Vec<Nanos>,
    waits: Vec<Option<WaitId>>,
    voluntary: Vec<u32>,
    forced: Vec<u32>,
}

impl SpanColumns {
    pub(crate) fn new(spans: &[(ThreadId, Span)]) -> Self {
        let mut end = 0;
        Self {
            threads: column(spans, |(thread, _)| *thread),
            gaps: column(spans, |(_, span)| span.start.wrapping_sub(std::mem::replace(&mut end, span.end())) as i64),
            running: column(spans, |(_, span)| span.running),
            blocked: column(spans, |(_, span)| span.blocked),
            runnable: column(spans, |(_, span)| span.runnable),
            waits: column(spans, |(_, span)| span.wait),
            voluntary: column(spans, |(_, span)| span.voluntary),
            forced: column(spans, |(_, span)| span.forced),
        }
    }

    /// The spans, or `None` if a column is short or a time overflows.
    pub(crate) fn rows(&self) -> Option<Vec<(ThreadId, Span)>> {
        let mut end: Nanos = 0;
        let row = |(row, &thread): (usize, &ThreadId)| {
            let span = Span {
                start: end.wrapping_add_signed(*self.gaps.get(row)?),
                running: *self.running.get(row)?,
                blocked: *self.blocked.get(row)?,
                runnable: *self.runnable.get(row)?,
                wait: *self.waits.get(row)?,
                voluntary: *self.voluntary.get(row)?,
                forced: *self.forced.get(row)?,
            };
            end = span.start.checked_add(span.running)?.checked_add(span.blocked)?.checked_add(span.runnable)?;
            Some((thread, span))
        };
        self.threads.iter().enumerate().map(row).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_two_sides_of_any_cut_add_up() {
        for voluntary in [1, 7] {
            let span = Span { start: 10, running: 20, blocked: 30, runnable: 5, voluntary, ..Span::default() };
            for cut in 0..80 {
                let (before, after) = (span.clip(&(0..cut)), span.clip(&(cut..100)));
                assert_eq!(before.duration() + after.duration(), 55);
                if voluntary == 1 {
                    assert_eq!((before.blocked + after.blocked, before.voluntary + after.voluntary), (30, 1));
                }
            }
        }
    }
}
