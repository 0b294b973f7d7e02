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
pub struct Group(Vec<Event>);

impl Group {
    /// Counts in a thread, and in the threads and processes that it goes on to start.
    pub fn open(codes: &[Code], tid: u32, counting: Counting) -> io::Result<Self> {
        Self::open_with(codes, tid, counting, |_| {})
    }

    pub(crate) fn open_with(
        codes: &[Code],
        tid: u32,
        counting: Counting,
        adjust: fn(&mut perf_event_attr),
    ) -> io::Result<Self> {
        let mut events = Vec::new();
        for &code in codes {
            let mut attributes = counting.attributes(code, events.is_empty());
            adjust(&mut attributes);
            events.push(Event::open_raw(attributes, Target::Thread(tid), -1, events.first())?);
        }
        let leader = events.first().ok_or(io::ErrorKind::InvalidInput)?;
        if counting.start == Start::Now {
            leader.enable()?;
        }
        Ok(Self(events))
    }

    /// Counts one event from now on, whatever runs on a CPU.
    pub fn of_cpu(code: Code, cpu: u16) -> io::Result<Self> {
        let mut attributes = Counting { start: Start::Now, kernel: true, is_pinned: false }.attributes(code, true);
        attributes.set_inherit(0);
        attributes.set_disabled(0);
        Ok(Self(vec![Event::open_raw(attributes, Target::Everything, cpu.into(), None)?]))
    }

    pub(crate) fn events(&self) -> &[Event] {
        &self.0
    }

    /// All that it has counted. Fails if it is pinned and lost its counters.
    pub fn read(&self) -> io::Result<Tally> {
        let mut bytes = vec![0; (3 + self.0.len()) * 8];
        if nix::unistd::read(&self.0[0], &mut bytes)? < bytes.len() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        Ok(Tally { enabled: words[1], running: words[2], counts: words[3..].to_vec() })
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
