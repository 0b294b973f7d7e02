//! The events that watch a target, on every CPU.

use std::io;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_binary::host;
use whyslow_perf::{Counter, Event, EventId, Layout, Spec, Stacks, Start, Target};
use whyslow_replay::FAULTS_PER_SAMPLE;

use super::Rings;
use super::chosen::{self, Chosen};

pub(super) struct Events {
    timer: Spec,
    /// Tells where page faults come from.
    faults: Spec,
    tracking: Spec,
    /// The timers, the fault events, and those of `--event`.
    sampling: Vec<Event>,
    /// The tracking events of each target.
    watching: Vec<Vec<Event>>,
    fault_ids: FxHashSet<EventId>,
    chosen: Vec<Vec<Chosen>>,
    /// The recording's event, its period, and the shape of its samples.
    chosen_ids: FxHashMap<EventId, (whyslow_profile::EventId, u64, Layout)>,
}

impl Events {
    /// `follow` is when to start following the target, and `sample` when to start sampling it.
    pub(super) fn new(
        rings: &Rings,
        period: u64,
        kernel: bool,
        follow: Start,
        sample: Start,
        chosen: Vec<Vec<Chosen>>,
    ) -> Self {
        let stacks = Stacks { registers: host::PERF_REGISTERS, user_bytes: rings.stack_bytes() as u32, kernel };
        let sampling = |counter, period| Spec { sampling: Some((period, stacks)), start: sample, ..Spec::new(counter) };
        Self {
            timer: sampling(Counter::CpuClock, period),
            faults: sampling(Counter::PageFaults, FAULTS_PER_SAMPLE),
            tracking: Spec { tracking: true, build_ids: true, start: follow, ..Spec::new(Counter::Nothing) },
            sampling: Vec::new(),
            watching: Vec::new(),
            fault_ids: FxHashSet::default(),
            chosen,
            chosen_ids: FxHashMap::default(),
        }
    }

    /// The shape of a record from the samples' ring, or else from the tracking ring.
    pub(super) fn layout(&self, record: &[u8], in_samples: bool) -> Layout {
        let usual = if in_samples { &self.timer } else { &self.tracking }.layout();
        usual.id(record).and_then(|id| self.chosen_ids.get(&EventId(id))).map_or(usual, |chosen| chosen.2)
    }

    pub(super) fn is_fault(&self, id: EventId) -> bool {
        self.fault_ids.contains(&id)
    }

    pub(super) fn chosen(&self, id: EventId) -> Option<(whyslow_profile::EventId, u64)> {
        self.chosen_ids.get(&id).map(|&(event, period, _)| (event, period))
    }

    pub(super) fn open_files(&self) -> u64 {
        (self.sampling.len() + self.watching.iter().map(Vec::len).sum::<usize>()) as u64
    }

    pub(super) fn watch(&mut self, rings: &Rings, target: Target<'_>) -> io::Result<()> {
        let inherit = matches!(target, Target::Thread(_));
        let mut watching = Vec::new();
        for rings in &rings.cpus {
            let open = |spec: Spec, ring| {
                let event = Event::open(&Spec { inherit, ..spec }, target, rings.cpu)?;
                event.write_to(ring).map(|()| event)
            };
            watching.push(match open(self.tracking, &rings.tracking) {
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) && self.tracking.build_ids => {
                    self.tracking.build_ids = false;
                    open(self.tracking, &rings.tracking)?
                }
                opened => opened?,
            });
            self.sampling.push(open(self.timer, &rings.samples)?);
            let faults = open(self.faults, &rings.samples)?;
            self.fault_ids.insert(faults.id()?);
            self.sampling.push(faults);
            for group in &self.chosen {
                let events = match chosen::open(group, Spec { inherit, ..self.timer }, target, rings.cpu) {
                    // They are for another kind of core.
                    Err(error) if error.raw_os_error() == Some(libc::ENOENT) => continue,
                    opened => opened?,
                };
                for (event, chosen) in events.into_iter().zip(group) {
                    event.write_to(&rings.samples)?;
                    let layout = chosen.spec(self.timer, 0).layout();
                    self.chosen_ids.insert(event.id()?, (chosen.event, chosen.sampled.period, layout));
                    self.sampling.push(event);
                }
            }
        }
        self.watching.push(watching);
        Ok(())
    }

    pub(super) fn start_sampling(&self) {
        if self.timer.start == Start::Later {
            // It fails only for a thread that has ended.
            self.sampling.iter().for_each(|event| drop(event.enable()));
        }
    }

    /// Whether any watched thread, or any descendant of one, is left.
    pub(super) fn has_threads(&self) -> bool {
        self.watching.iter().filter_map(|events| events.first()).any(|event| {
            let mut polled = [PollFd::new(event.as_fd(), PollFlags::empty())];
            poll(&mut polled, PollTimeout::ZERO) == Ok(0)
        })
    }

    pub(super) fn close(&mut self) {
        self.sampling.clear();
        self.watching.clear();
    }
}
