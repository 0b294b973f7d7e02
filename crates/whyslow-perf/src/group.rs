//! Events that only count, and that the kernel starts and stops together, so that their ratios hold.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::{Code, Event, Start, Target};

/// What a group has counted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The nanoseconds for which its threads ran.
    pub enabled: u64,
    /// Those in which it had the CPU's counters.
    pub running: u64,
    /// For each event.
    pub counts: Vec<u64>,
}

impl Tally {
    /// Joins two tallies of the same events, figure by figure.
    pub fn combine(&self, other: &Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            enabled: join(self.enabled, other.enabled),
            running: join(self.running, other.running),
            counts: self.counts.iter().zip(&other.counts).map(|(&one, &other)| join(one, other)).collect(),
        }
    }

    /// Adds up the tallies of a group's copies on each CPU. Each was enabled wherever its threads ran.
    ///
    /// The kernel's own events never miss a turn, whatever the times of the copies say.
    pub fn across_cpus(copies: impl IntoIterator<Item = Self>, is_software: bool) -> Option<Self> {
        let add = |sum: Self, more: Self| Self {
            enabled: sum.enabled.max(more.enabled),
            ..sum.combine(&more, u64::saturating_add)
        };
        copies
            .into_iter()
            .reduce(add)
            .map(|sum| Self { enabled: if is_software { sum.running } else { sum.enabled }, ..sum })
    }
}

/// How a group counts.
#[derive(Clone, Copy, Debug)]
pub struct Counting {
    /// When it starts.
    pub start: Start,
    /// Whether to count in the kernel too.
    pub kernel: bool,
    /// Whether it keeps its counters while other groups take turns.
    pub is_pinned: bool,
}

impl Counting {
    fn attributes(self, code: Code, leads: bool) -> perf_event_attr {
        let times = sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING;
        let read_format = (times | if leads { sys::PERF_FORMAT_GROUP } else { 0 }).into();
        let mut attr = perf_event_attr { read_format, ..code.attributes() };
        attr.set_inherit(1);
        attr.set_disabled(leads.into());
        attr.set_pinned((leads && self.is_pinned).into());
        attr.set_enable_on_exec((leads && self.start == Start::OnExec).into());
        attr.set_exclude_kernel((!self.kernel).into());
        attr.set_exclude_hv((!self.kernel).into());
        attr
    }
}

/// An open group. The first event leads it.
#[derive(Debug)]
pub struct Group {
    /// One that follows its threads everywhere, or one for each CPU.
    pub(crate) copies: Vec<Vec<Event>>,
    is_software: bool,
}

fn read(events: &[Event]) -> io::Result<Tally> {
    let mut bytes = vec![0; (3 + events.len()) * 8];
    if nix::unistd::read(&events[0], &mut bytes)? < bytes.len() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
    Ok(Tally { enabled: words[1], running: words[2], counts: words[3..].to_vec() })
}

impl Group {
    /// Counts in a thread, and in the threads and processes that it goes on to start.
    pub fn open(codes: &[Code], tid: u32, counting: Counting) -> io::Result<Self> {
        Self::open_on(&[-1], codes, Target::Thread(tid), counting, |_| {})
    }

    /// Counts one event from now on, whatever runs on a CPU.
    pub fn of_cpu(code: Code, cpu: u16) -> io::Result<Self> {
        let counting = Counting { start: Start::Now, kernel: true, is_pinned: false };
        Self::open_on(&[cpu.into()], &[code], Target::Everything, counting, |attr| attr.set_inherit(0))
    }

    pub(crate) fn open_on(
        cpus: &[i32],
        codes: &[Code],
        target: Target<'_>,
        counting: Counting,
        adjust: fn(&mut perf_event_attr),
    ) -> io::Result<Self> {
        let copy = |&cpu: &i32| {
            let mut events = Vec::new();
            for &code in codes {
                let mut attributes = counting.attributes(code, events.is_empty());
                adjust(&mut attributes);
                events.push(Event::open_raw(attributes, target, cpu, events.first())?);
            }
            let leader = events.first().ok_or(io::ErrorKind::InvalidInput)?;
            if counting.start == Start::Now {
                leader.enable()?;
            }
            Ok(events)
        };
        let copies = cpus.iter().map(copy).collect::<io::Result<_>>()?;
        Ok(Self { copies, is_software: codes.iter().all(|code| code.is_software()) })
    }

    /// All that it has counted. Fails if it is pinned and lost its counters.
    pub fn read(&self) -> io::Result<Tally> {
        match &self.copies[..] {
            [events] => read(events),
            copies => {
                let tallies: Vec<Tally> = copies.iter().map(|events| read(events)).collect::<io::Result<_>>()?;
                Tally::across_cpus(tallies, self.is_software).ok_or(io::ErrorKind::InvalidInput.into())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leader_is_pinned_or_disabled() {
        let counting = Counting { start: Start::OnExec, kernel: false, is_pinned: true };
        let flags = |leads| {
            let attr = counting.attributes(Code::new(Code::RAW, 0x400), leads);
            [attr.pinned(), attr.disabled(), attr.enable_on_exec(), attr.exclude_kernel(), attr.read_format]
        };
        assert_eq!([flags(true), flags(false)], [[1, 1, 1, 1, 0b1011], [0, 0, 0, 1, 0b11]]);
    }
}
