//! A first pass over the file: where the trace is, and which thread ran on each CPU.
//!
//! perf writes a buffer long after the records from the same time, so they could not be put in order in one pass.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_binary::Bytes;
use whyslow_perf::{Body, Layout, Record, Task};

use super::buffer::Piece;
use crate::perf_data::container::{self, Container};
use crate::perf_data::header::Header;
use crate::perf_data::shared::Shared;

const TIME: u64 = 1 << 2;
const SAMPLE: u32 = 9;
const AUX: u32 = 11;
const ITRACE_START: u32 = 12;

/// What a buffer is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Owner {
    Cpu(u32),
    Thread(u32),
}

#[derive(Default)]
pub(super) struct Index {
    /// Each buffer's pieces, and the TSC when the first was copied.
    pub(super) pieces: BTreeMap<Owner, (u64, Vec<Piece>)>,
    /// The offsets at which a buffer was full. A record does not say which kind of owner it has, so both are here.
    pub(super) losses: FxHashMap<Owner, BTreeSet<u64>>,
    pub(super) loss_count: u64,
    /// The number of other records that the kernel dropped.
    pub(super) lost_records: u64,
    /// When tracing started, if the records have times.
    pub(super) start: Option<u64>,
    /// Whether the trace and the records can be put in one order.
    pub(super) has_times: bool,
    /// Whether a process ran one program after another.
    pub(super) has_second_exec: bool,
    executed: FxHashSet<u32>,
    /// When each CPU got a thread, or lost it.
    switches: FxHashMap<u32, Vec<(u64, Option<Task>)>>,
    pids: FxHashMap<u32, u32>,
    traced: FxHashSet<Task>,
}

/// The CPU that wrote a record other than a sample.
fn cpu(layout: &Layout, record: &[u8]) -> Option<u32> {
    const CPU: u64 = 1 << 7;
    const IDENTIFIER: u64 = 1 << 16;
    let at = record.len().checked_sub(if layout.fields & IDENTIFIER == 0 { 8 } else { 16 })?;
    Bytes(&record[at..]).u32().filter(|_| layout.has_trailers && layout.fields & CPU != 0)
}

impl Index {
    fn kernel_record(&mut self, kind: u32, record: &[u8], header: &Header) -> Option<()> {
        const TRUNCATED: u64 = 1;
        const PARTIAL: u64 = 4;
        let layout = &header.events[header.event_of(record)?].layout;
        let (Record { time, mut task, body }, cpu) = (layout.decode(record).ok()?, cpu(layout, record));
        let mut fields = Bytes(&record[8..]);
        let runs = match body {
            _ if kind == AUX => {
                let (end, flags) = (fields.u64()?.saturating_add(fields.u64()?), fields.u64()?);
                if flags & (TRUNCATED | PARTIAL) != 0 {
                    self.loss_count += 1;
                    for owner in cpu.map(Owner::Cpu).into_iter().chain([Owner::Thread(task.tid)]) {
                        self.losses.entry(owner).or_default().insert(end);
                    }
                }
                return None;
            }
            _ if kind == ITRACE_START => {
                task = Task { pid: fields.u32()?, tid: fields.u32()? };
                self.start = self.start.into_iter().chain((time > 0).then_some(time.min(i64::MAX as u64))).min();
                self.traced.insert(task);
                Some(true)
            }
            Body::SwitchIn => Some(true),
            Body::SwitchOut { .. } | Body::Exit => Some(false),
            // The kernel does not report the start of tracing in a thread that inherits it.
            Body::Fork(_) => {
                self.traced.insert(task);
                None
            }
            Body::Exec(_) => {
                self.has_second_exec |= !self.executed.insert(task.pid);
                None
            }
            Body::Lost(count) => {
                self.lost_records = self.lost_records.saturating_add(count);
                return None;
            }
            _ => None,
        };
        self.pids.insert(task.tid, task.pid);
        let switch = (time, runs?.then_some(task));
        self.switches.entry(cpu?).or_default().push(switch);
        Some(())
    }

    fn piece(&mut self, mut fields: Bytes<'_>, bytes: std::ops::Range<u64>) -> Option<()> {
        let (_size, offset, reference) = (fields.u64()?, fields.u64()?, fields.u64()?);
        let (_index, tid, cpu) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let owner = if cpu == u32::MAX { Owner::Thread(tid) } else { Owner::Cpu(cpu) };
        self.pieces.entry(owner).or_insert((reference, Vec::new())).1.push(Piece { offset, bytes });
        Some(())
    }

    /// Goes as far as the file can be read. The second pass reports what is wrong with it.
    pub(super) fn new(input: Shared<'_>, header: &Header, has_trace_times: bool) -> Self {
        let (mut index, mut record) = (Self::default(), Vec::new());
        let Ok(mut file) = Container::open(input, &[]) else { return index };
        while let Ok(Some(kind)) = file.next(&mut record) {
            match kind {
                container::TRACE => index.piece(Bytes(&record[8..]), file.payload.clone()),
                ..container::ATTRIBUTES if kind != SAMPLE => index.kernel_record(kind, &record, header),
                _ => None,
            };
        }
        let has_time = |layout: &Layout| layout.has_trailers && layout.fields & TIME != 0;
        index.has_times = has_trace_times && header.events.iter().all(|event| has_time(&event.layout));
        if !index.has_times || !header.events.iter().any(|event| event.has_switches) {
            index.switches.clear();
        }
        index.switches.values_mut().for_each(|switches| switches.sort_by_key(|switch| switch.0));
        index
    }

    /// The thread that a buffer's packets are of, at a time that may be a little early.
    pub(super) fn task(&self, owner: Owner, time: u64) -> Option<Task> {
        match owner {
            Owner::Thread(tid) => Some(Task { pid: *self.pids.get(&tid)?, tid }),
            Owner::Cpu(_) if self.switches.is_empty() => {
                self.traced.iter().next().copied().filter(|_| self.traced.len() == 1)
            }
            Owner::Cpu(cpu) => {
                // The trace is switched on before the record of the switch is written: between threads, it is the next one's.
                let switches = self.switches.get(&cpu)?;
                let last = switches.partition_point(|switch| switch.0 <= time).saturating_sub(1);
                switches[last..].iter().take(4).find_map(|switch| switch.1)
            }
        }
    }
}
