//! What stacks can be weighted by, and the events that each weight is made of.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use whyslow_profile::{EventId, Frame, HeapFact, Nanos, Profile, StackId, ThreadId, Unit};

use crate::analysis::stand_in;
use crate::{Analysis, Cost};

/// What stacks are weighted by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Weight {
    /// The sampled event.
    #[default]
    Cpu,
    /// Time blocked.
    Wait,
    /// All of each thread's time: running, blocked, and queued for a core.
    Wall,
    /// Bytes allocated.
    Bytes,
}

/// One kind of event that has a stack and a weight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Part {
    Samples,
    Sleeps,
    Queueing,
    Allocations,
}

impl Part {
    /// Every part.
    pub const ALL: [Self; 4] = [Self::Samples, Self::Sleeps, Self::Queueing, Self::Allocations];
}

impl Weight {
    pub(crate) fn parts(self) -> &'static [Part] {
        match self {
            Self::Cpu => &[Part::Samples],
            Self::Wait => &[Part::Sleeps],
            Self::Wall => &[Part::Samples, Part::Sleeps, Part::Queueing],
            Self::Bytes => &[Part::Allocations],
        }
    }

    pub(crate) fn unit(self, profile: &Profile, event: EventId) -> Unit {
        match self {
            Self::Cpu if profile.meta.events.has(event) => profile.meta.events[event].unit,
            // Counts with no waits beside them stay counts.
            Self::Wall if profile.spans.values().all(Vec::is_empty) => Self::Cpu.unit(profile, event),
            Self::Bytes => Unit::Bytes,
            _ => Unit::Nanoseconds,
        }
    }
}

impl Analysis<'_> {
    /// Visits every kept event of one part, with the time that it is spread over.
    pub(crate) fn each_cost(&self, part: Part, mut visit: impl FnMut(ThreadId, Range<Nanos>, StackId, Cost)) {
        match part {
            Part::Samples
                if self.event().is_some_and(|event| event.unit != self.unit) && self.weight() == Weight::Wall => {}
            Part::Samples => self.samples().filter(|sample| sample.event == self.event).for_each(|it| {
                visit(it.thread, it.time..it.time, it.stack, self.cost_of(it));
            }),
            Part::Sleeps => {
                for (stack, sleep) in self.sleeps().filter_map(|sleep| Some((self.stack_of(&sleep)?, sleep))) {
                    visit(
                        sleep.thread,
                        sleep.times,
                        stack,
                        Cost::new(sleep.blocked, sleep.count.into(), sleep.is_estimated),
                    );
                }
            }
            Part::Queueing => {
                let Some(stack) = stand_in(self.profile, Frame::QUEUED).filter(|&stack| self.kept_stacks[stack]) else {
                    return;
                };
                for thread in self.threads() {
                    for (span, _) in self.waiting().spans(thread, self.times()).filter(|(span, _)| span.runnable > 0) {
                        visit(
                            thread,
                            span.runnable_times(),
                            stack,
                            Cost::new(span.runnable, span.forced.into(), false),
                        );
                    }
                }
            }
            Part::Allocations => {
                for (entry, _) in self.heap_entries(&mut indexmap::IndexSet::new()) {
                    if let HeapFact::Turnover(sums) = entry.fact {
                        visit(
                            entry.site.thread,
                            entry.time..entry.time,
                            entry.site.stack,
                            Cost::new(sums.bytes, sums.calls, false),
                        );
                    }
                }
            }
        }
    }
}
