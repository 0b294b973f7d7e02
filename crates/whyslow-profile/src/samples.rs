//! Samples, and the columns that store them.

use serde::{Deserialize, Serialize};

use crate::{EventId, Nanos, StackId, ThreadId};

/// How far a sample's stack can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    /// Taken at an interrupt: the address is usually one instruction after the culprit.
    Interrupt,
    /// The hardware gave the very instruction.
    Precise,
    /// The weight is measured, but the stack is deduced from neighbouring samples.
    Inferred,
}

/// A stack with a weight. Samples are in no particular order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    /// When it was taken.
    pub time: Nanos,
    /// How much of the event it stands for, in the event's unit.
    pub weight: u64,
    /// The thread that was running.
    pub thread: ThreadId,
    /// Where that thread was.
    pub stack: StackId,
    /// What was counted.
    pub event: EventId,
    /// The CPU's number.
    pub cpu: Option<u16>,
    /// How far the stack can be trusted.
    pub basis: Basis,
}

/// Like values side by side, and times as differences: both compress far better than rows.
#[derive(Serialize, Deserialize)]
pub(crate) struct SampleColumns {
    time_steps: Vec<i64>,
    weights: Vec<u64>,
    threads: Vec<ThreadId>,
    stacks: Vec<StackId>,
    events: Vec<EventId>,
    cpus: Vec<Option<u16>>,
    bases: Vec<Basis>,
}

/// One field of every row.
pub(crate) fn column<R, T>(rows: &[R], field: impl FnMut(&R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}

/// Each row's time less the one before.
pub(crate) fn time_steps<R>(rows: &[R], time: impl Fn(&R) -> Nanos) -> Vec<i64> {
    let mut last = 0;
    column(rows, |row| time(row).wrapping_sub(std::mem::replace(&mut last, time(row))) as i64)
}

/// Undoes [`time_steps`], numbering the rows.
pub(crate) fn times(steps: &[i64]) -> impl Iterator<Item = (usize, Nanos)> + '_ {
    let mut time: Nanos = 0;
    steps.iter().enumerate().map(move |(row, &step)| {
        time = time.wrapping_add(step as u64);
        (row, time)
    })
}

impl SampleColumns {
    pub(crate) fn new(samples: &[Sample]) -> Self {
        Self {
            time_steps: time_steps(samples, |sample| sample.time),
            weights: column(samples, |sample| sample.weight),
            threads: column(samples, |sample| sample.thread),
            stacks: column(samples, |sample| sample.stack),
            events: column(samples, |sample| sample.event),
            cpus: column(samples, |sample| sample.cpu),
            bases: column(samples, |sample| sample.basis),
        }
    }

    /// The samples, or `None` if a column is short.
    pub(crate) fn rows(&self) -> Option<Vec<Sample>> {
        let mut samples = Vec::with_capacity(self.time_steps.len());
        for (row, time) in times(&self.time_steps) {
            samples.push(Sample {
                time,
                weight: *self.weights.get(row)?,
                thread: *self.threads.get(row)?,
                stack: *self.stacks.get(row)?,
                event: *self.events.get(row)?,
                cpu: *self.cpus.get(row)?,
                basis: *self.bases.get(row)?,
            });
        }
        Some(samples)
    }
}
