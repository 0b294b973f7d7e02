//! The events that `--event` adds to the timer.

use std::io;

use whyslow_perf::{Counter, Detail, Event, Sampled, Spec, Stacks, Start, Target};
use whyslow_profile::{EventId, Id};

use crate::{Error, Options, capabilities, machine};

#[derive(Clone)]
pub(super) struct Chosen {
    pub(super) event: EventId,
    pub(super) sampled: Sampled,
}

pub(super) fn groups(options: &Options) -> Vec<Vec<Chosen>> {
    let choose = |sampled: &Sampled| {
        let before = options.named_events().take_while(|other| other.name != sampled.name).count();
        Chosen { event: EventId::at(1 + before), sampled: sampled.clone() }
    };
    options.events.iter().map(|group| group.iter().map(choose).collect()).collect()
}

impl Chosen {
    /// The event, otherwise `like` the timer.
    pub(super) fn spec(&self, like: Spec, precision: u8) -> Spec {
        let Sampled { code, period, detail, .. } = self.sampled;
        let sampling = like.sampling.filter(|_| detail != Detail::Companion).map(|(_, stacks)| (period, stacks));
        Spec { counter: Counter::Coded(code, precision), sampling, detail, ..like }
    }
}

fn open_up_to(most: u8, group: &[Chosen], like: Spec, target: Target<'_>, cpu: u16) -> io::Result<Vec<Event>> {
    let mut events = Vec::new();
    for chosen in group {
        let open = |precision| Event::open_with(&chosen.spec(like, precision), target, cpu, events.first());
        // Slots are compared with each other, so all must have the same skid.
        let wants_precision = matches!(chosen.sampled.detail, Detail::None | Detail::Memory);
        let precisions = (1..=most).rev().filter(|_| wants_precision && !chosen.sampled.code.is_software());
        let event = precisions.map(open).find_map(Result::ok).map_or_else(|| open(0), Ok)?;
        events.push(event);
    }
    Ok(events)
}

/// Opens a group on one CPU, each event as precise as it can be. They are otherwise `like` the timer.
pub(super) fn open(group: &[Chosen], like: Spec, target: Target<'_>, cpu: u16) -> io::Result<Vec<Event>> {
    // On AMD a precise leader goes to another source of events, where the rest cannot follow.
    open_up_to(3, group, like, target, cpu).or_else(|_| open_up_to(0, group, like, target, cpu))
}

/// Refuses an event that no CPU can sample, before the target is touched.
pub(crate) fn check(options: &Options) -> Result<(), Error> {
    for group in groups(options) {
        let names = Vec::from_iter(group.iter().map(|it| it.sampled.name.as_str()));
        let refused = |why: String| Error::Denied(format!("cannot sample {}: {why}", names.join(", ")));
        if names.contains(&"cpu-clock") {
            return Err(refused("cpu-clock is in every recording, and --rate sets how often".into()));
        }
        capabilities::perf_events().map_err(|obstacle| refused(obstacle.to_string()))?;
        let stacks = Stacks {
            registers: whyslow_binary::host::PERF_REGISTERS,
            user_bytes: 8,
            kernel: capabilities::kernel_frames().is_ok(),
        };
        let like = Spec { sampling: Some((1, stacks)), start: Start::Later, ..Spec::new(Counter::Nothing) };
        let tries = machine::online_cpus().into_iter().map(|cpu| open(&group, like, Target::Caller, cpu).map(drop));
        if let Some(Err(error)) = tries.reduce(Result::or) {
            return Err(refused(format!("{error}. `whyslow stat --event` may still count it")));
        }
    }
    Ok(())
}
