//! Linux perf's `perf.data`. Its records take the same path as a live recording's, a round of the rings at a time.

mod container;
mod header;
mod intel_pt;
mod shared;

use std::cell::RefCell;
use std::io::{self, Read, Seek};
use std::time::{SystemTime, UNIX_EPOCH};

use container::Container;
use header::Header;
use intel_pt::Trace;
use shared::Shared;
use whyslow_binary::{Bytes, InstructionSet};
use whyslow_perf::{Body, Record, Sample};
use whyslow_profile::{Chunk, Event, EventId, Id, Profile};
use whyslow_replay::{Counted, Observation, Queue, Replay, Settings, Ticks, What};

use crate::sketch::Outcome;

pub(crate) const MAGIC: &[u8] = b"PERFILE2";
const MOST_EVENTS: usize = 4096;
/// The kernel's record of the user frames that a sample left for later.
const DEFERRED_CHAIN: u32 = 22;
/// Old files do not mark their rounds. Records wait to be put in order until they take this much.
const MOST_WAITING: usize = 128 << 20;

#[derive(Default)]
struct Reader<'a> {
    header: Header,
    replay: Option<Replay>,
    trace: Option<Trace<'a>>,
    /// Whether it has said that its trace is Intel's.
    is_intel_pt: bool,
    queue: Queue,
    batch: Vec<Observation>,
    waiting_bytes: usize,
    /// The events that have samples, in the order of their first.
    sampled: Vec<usize>,
    /// The time of the first sample, the latest of any record, and what that was a round ago.
    first: Option<u64>,
    latest: u64,
    settled: u64,
    /// The lost samples that no total has covered yet.
    lost: u64,
    notes: Vec<&'static str>,
}

/// Whose registers a file has. One that does not say is from x86-64 if its mask has the gap that every mask has there.
fn instruction_set(machine: &str, mask: u64) -> Option<InstructionSet> {
    const DATA_SEGMENTS: u64 = 0xf000;
    InstructionSet::named(machine)
        .or((machine.is_empty() && mask & DATA_SEGMENTS == 0).then_some(InstructionSet::X86_64))
}

impl<'a> Reader<'a> {
    fn note(&mut self, note: &'static str) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    fn counted(&mut self, nth: usize, mut sample: Sample, time: u64) -> What {
        let (attributes, machine) = (&self.header.events[nth], &self.header.meta.machine.architecture);
        let (weight, mask) = (sample.extras.period.unwrap_or(attributes.period), attributes.layout.registers);
        let set = instruction_set(machine, mask);
        sample.registers = set.map(|set| set.select_from_perf(&sample.registers, mask)).unwrap_or_default();
        if !sample.user_stack.is_empty() && sample.registers.is_empty() {
            self.note("Its copies of stacks are not from x86-64 or AArch64 programs, and cannot be unwound here.");
        }
        if sample.in_kernel && sample.kernel_stack.is_empty() {
            sample.kernel_stack.push(sample.address);
        }
        let event = self.sampled.iter().position(|&it| it == nth).unwrap_or_else(|| {
            self.sampled.push(nth);
            self.sampled.len() - 1
        });
        self.first = Some(self.first.map_or(time, |first| first.min(time)));
        let (extras, in_kernel) = (std::mem::take(&mut sample.extras), sample.in_kernel);
        let capture = whyslow_replay::Capture { in_kernel, ..sample.into() };
        What::Counted(Box::new(Counted {
            event: EventId::at(event),
            weight,
            cpu: extras.cpu.map(|cpu| cpu as u16),
            capture,
            extras,
        }))
    }

    fn kernel_record(&mut self, bytes: &[u8]) -> Result<(), String> {
        let events = &self.header.events;
        let nth = self.header.event_of(bytes).ok_or("a record comes before any event")?;
        let Record { time, task, body } = events[nth].layout.decode(bytes).map_err(|error| error.to_string())?;
        // `--off-cpu` stamps its samples with the end of time, to have them sorted last.
        let time = if time > i64::MAX as u64 { self.latest } else { time };
        let what = match body {
            Body::Sample(sample) => self.counted(nth, *sample, time),
            Body::Map(mapping) if task.pid == u32::MAX => {
                let symbol = String::from_utf8_lossy(&mapping.path);
                if let Some(symbol) = symbol.strip_prefix("[kernel.kallsyms]") {
                    self.header.provenance.check_kernel(&self.header.meta.machine.kernel, symbol, mapping.file_offset);
                }
                return Ok(());
            }
            Body::Map(mapping) if !mapping.addresses.is_empty() => What::Map(Box::new(mapping)),
            Body::Name(name) => {
                self.batch.push(Observation { time, task, what: What::Found { name: name[..].into(), parent: 0 } });
                What::Name(name.into())
            }
            Body::Exec(name) => What::Exec(name.into()),
            Body::Fork(parent) => What::Fork(parent),
            Body::Exit => What::Exit,
            Body::SwitchIn => What::SwitchIn(0),
            Body::SwitchOut { preempted } => What::SwitchOut { preempted },
            // As perf ends, it writes totals without a time. They include the losses that it has already written.
            Body::Lost(total) if time == 0 && self.lost > 0 => {
                let repeated = total.min(self.lost);
                self.lost -= repeated;
                What::LostSamples(0, (total - repeated).min(u32::MAX.into()))
            }
            Body::Lost(count) => {
                self.lost = self.lost.saturating_add(if time == 0 { 0 } else { count });
                What::LostSamples(0, count.min(u32::MAX.into()))
            }
            _ => return Ok(()),
        };
        let observation = Observation { time, task, what };
        (self.latest, self.waiting_bytes) =
            (self.latest.max(time), self.waiting_bytes + bytes.len().min(observation.bytes()));
        self.batch.push(observation);
        Ok(())
    }

    /// Replays what is from before `settled`, once the first sample has said when the profile starts.
    fn release(&mut self, settled: u64) {
        let Some(origin) = self.first.or((settled == u64::MAX).then_some(0)) else { return };
        let settings = Settings { origin, origin_unix: 0, period: 1_000_000, ticks: Ticks::Complete, heap: false };
        let replay = self.replay.get_or_insert_with(|| Replay::of_past(settings, self.header.provenance.clone()));
        for observation in self.queue.release(std::mem::take(&mut self.batch), settled) {
            self.trace.iter_mut().for_each(|trace| trace.follow(replay, observation.time));
            replay.observe(observation);
        }
        self.waiting_bytes = 0;
    }

    fn open_trace(&mut self, input: Shared<'a>, info: &[u8]) {
        self.is_intel_pt = true;
        match Trace::open(input, &self.header, info) {
            Ok(trace) => {
                self.first = self.first.into_iter().chain(trace.start()).min();
                self.trace = Some(trace);
            }
            Err(note) => self.note(note),
        }
    }

    fn record(&mut self, input: Shared<'a>, kind: u32, record: &[u8]) -> Result<(), String> {
        let mut body = Bytes(&record[8..]);
        match kind {
            container::ATTRIBUTES if self.header.events.len() < MOST_EVENTS => {
                let parts = Bytes::at(body.0, 4).u32().and_then(|size| body.0.split_at_checked(size as usize));
                parts
                    .map(|(attributes, ids)| self.header.add_event(attributes, ids))
                    .ok_or("an event's attributes are cut short")?;
            }
            container::FEATURE => drop(body.u64().and_then(|feature| self.header.add_feature(feature, body))),
            container::BUILD_ID => drop(self.header.add_build_id(record)),
            container::EVENT_UPDATE => drop(self.header.rename(body)),
            container::TRACE_INFO if !self.is_intel_pt && Bytes(body.0).u32() == Some(intel_pt::KIND) => {
                self.open_trace(input, Bytes::at(body.0, 8).0);
            }
            container::TRACE if !self.is_intel_pt => {
                self.note("Its processor trace is not Intel PT, and is not decoded: only its samples are shown.");
            }
            // Nothing that is still to come is older than the round before.
            container::FINISHED_ROUND => {
                let settled = std::mem::replace(&mut self.settled, self.latest);
                self.release(settled);
            }
            DEFERRED_CHAIN => self.note("Its deferred call chains are not read: record without `defer`."),
            ..container::ATTRIBUTES => self.kernel_record(record)?,
            _ => {}
        }
        if self.waiting_bytes > MOST_WAITING {
            self.release(self.latest);
        }
        Ok(())
    }

    fn finish(mut self, cut: Option<u64>) -> Outcome {
        self.release(u64::MAX);
        let Header { events, mut meta, .. } = self.header;
        meta.events = self.sampled.iter().map(|&nth| events[nth].event.clone()).collect();
        meta.events
            .extend(meta.events.is_empty().then(|| events.first().map_or(Event::default(), |it| it.event.clone())));
        meta.kernel_frames = true;
        let (mut replay, has_switches) =
            (self.replay.ok_or("it has no records")?, events.iter().any(|event| event.has_switches));
        let traced = self.trace.map(|trace| trace.finish(&mut replay)).transpose();
        let traced = traced.map_err(|error| format!("{error}, in its processor trace"))?;
        // Without records of switches, every thread would seem to have run all the time.
        let chunks = replay
            .end(self.latest + 1, None)
            .into_iter()
            .filter(|chunk| has_switches || !matches!(chunk, Chunk::Spans(_)));
        let cut = cut.map(|at| {
            format!("The file is cut short at byte {at}, or perf did not finish it. This is what came before.")
        });
        let notes = self.notes.into_iter().map(String::from).chain(cut).map(Chunk::Note);
        let mut profile = Profile::default();
        let mut all = [Chunk::Meta(Box::new(meta))]
            .into_iter()
            .chain(notes)
            .chain(chunks)
            .chain(traced.into_iter().flatten())
            .chain(replay.symbols(true))
            .chain([Chunk::End]);
        all.try_for_each(|chunk| profile.apply(chunk)).map(|()| profile).map_err(|invalid| invalid.to_string())
    }
}

pub(crate) fn read(input: impl Read + Seek, written: SystemTime) -> Outcome {
    let input = RefCell::new(input);
    let input = Shared::new(&input);
    let mut container = Container::open(input, &header::FEATURES).map_err(|error| format!("{error}, in its header"))?;
    let (mut reader, mut record) = (Reader::default(), Vec::new());
    reader.header.provenance.written = written.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as i64);
    container.attributes.iter().for_each(|(attributes, ids)| reader.header.add_event(attributes, ids));
    container.features.iter().for_each(|(&feature, bytes)| _ = reader.header.add_feature(feature, Bytes(bytes)));
    loop {
        let at = container.position;
        match container.next(&mut record) {
            Ok(Some(kind)) => reader.record(input, kind, &record).map_err(|fault| format!("{fault}, at byte {at}"))?,
            Ok(None) => return reader.finish(container.is_cut.then_some(at)),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof || container.is_cut => {
                return reader.finish(Some(at));
            }
            Err(error) => return Err(format!("{error}, at byte {at}")),
        }
    }
}
