//! What each thread that inherited a group counted, which the kernel reports as the thread ends.

use std::io;

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::record::Fields;
use crate::{Code, Counter, Counting, Event, Group, Layout, Malformed, Record, Ring, Spec, Start, Tally, Target};

fn idle() -> perf_event_attr {
    let mut attr = Code::new(Code::SOFTWARE, sys::PERF_COUNT_SW_DUMMY.into()).attributes();
    attr.set_exclude_kernel(1);
    attr.set_exclude_hv(1);
    attr
}

/// A thread's id, and its count of one event, if this record has them.
fn last_count(record: &[u8], leads: bool) -> Result<Option<(u32, Tally)>, Malformed> {
    let mut fields = Fields::new(record);
    let (kind, _misc_and_length) = (fields.u32()?, fields.u32()?);
    if kind != sys::PERF_RECORD_READ {
        return Ok(None);
    }
    let (task, first, enabled, running) = (fields.task()?, fields.u64()?, fields.u64()?, fields.u64()?);
    // A leader's record starts with the number of events left in its group, and its own count is the first of theirs.
    let count = if leads { fields.u64()? } else { first };
    Ok(Some((task.tid, Tally { enabled, running, counts: vec![count] })))
}

/// The last counts of the threads that inherit one group.
///
/// An inherited event has a ring only if it is bound to a CPU, so the group has a copy for each. A ring takes one writer
/// at a time. A thread reports for all copies from wherever it ends, under a lock for each event, so no ring is shared.
pub struct Heirs(Vec<Vec<Ring>>);

impl Heirs {
    /// Opens a group as `Group::open` does, with the means to tell its threads apart.
    pub fn open(
        codes: &[Code],
        tid: u32,
        counting: Counting,
        cpus: &[u16],
        ring_bytes: usize,
    ) -> io::Result<(Group, Self)> {
        let places = Vec::from_iter(cpus.iter().copied().map(i32::from));
        let group = Group::open_on(&places, codes, Target::Thread(tid), counting, |attr| {
            attr.set_inherit_stat(1);
            // An event must have the clock of its ring.
            attr.set_use_clockid(1);
            attr.clockid = libc::CLOCK_MONOTONIC;
        })?;
        let listen =
            |event: &Event, cpu| Ring::new(cpu, ring_bytes, 0).and_then(|ring| event.write_to(&ring).map(|()| ring));
        let copy = |(events, &cpu): (&Vec<Event>, &u16)| events.iter().map(|event| listen(event, cpu)).collect();
        let rings = group.copies.iter().zip(cpus).map(copy).collect::<io::Result<_>>()?;
        Ok((group, Self(rings)))
    }

    /// Passes on each new report: the event's place in the group, the thread, and that event's tally on one CPU.
    pub fn drain(&mut self, mut visit: impl FnMut(usize, u32, Tally)) {
        for (member, ring) in self.0.iter_mut().flat_map(|rings| rings.iter_mut().enumerate()) {
            ring.drain(|record| {
                if let Ok(Some((tid, tally))) = last_count(record, member == 0) {
                    visit(member, tid, tally);
                }
            });
        }
    }
}

/// The starts and names of the threads that descend from one.
pub struct Lineage {
    rings: Vec<(Event, Ring)>,
    layout: Layout,
    separator: Option<Event>,
    /// Not inherited. Without such an event the first thread may swap its events, which make no report, with another's.
    _anchor: Event,
}

impl Lineage {
    /// Follows a thread on each of `cpus`.
    pub fn open(tid: u32, cpus: &[u16], ring_bytes: usize) -> io::Result<Self> {
        let spec = Spec { inherit: true, start: Start::Now, ..Spec::new(Counter::Nothing) };
        let mut naming = spec.attributes();
        naming.set_comm(1);
        naming.set_task(1);
        let follow = |&cpu: &u16| {
            let event = Event::open_raw(naming, Target::Thread(tid), cpu.into(), None)?;
            let ring = Ring::new(cpu, ring_bytes, 0)?;
            event.write_to(&ring).map(|()| (event, ring))
        };
        let rings = cpus.iter().map(follow).collect::<io::Result<_>>()?;
        let mut separating =
            perf_event_attr { sample_type: (sys::PERF_SAMPLE_READ | sys::PERF_SAMPLE_TID).into(), ..idle() };
        separating.set_inherit(1);
        let separator = Event::open_raw(separating, Target::Thread(tid), -1, None).ok();
        let _anchor = Event::open_raw(idle(), Target::Thread(tid), -1, None)?;
        Ok(Self { rings, layout: spec.layout(), separator, _anchor })
    }

    /// Whether groups that take turns can be told apart by thread, as they can from Linux 6.12.
    ///
    /// Switching between related threads, the kernel swaps their events, and then swaps the counts back by position.
    /// Taking turns changes the positions. An inherited event that asks for counts in its samples stops the swapping.
    pub fn keeps_counts_apart(&self) -> bool {
        self.separator.is_some()
    }

    /// Passes on each new record, in no order. Says whether there was room for them all.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) -> bool {
        const LONGEST_RECORD: usize = 128;
        let mut had_room = true;
        for (_, ring) in &mut self.rings {
            let room = ring.drain(|bytes| self.layout.decode(bytes).into_iter().for_each(&mut visit));
            had_room &= room >= LONGEST_RECORD;
        }
        had_room
    }
}
