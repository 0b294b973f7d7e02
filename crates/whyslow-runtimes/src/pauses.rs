//! Pauses for garbage collection, for a runtime that does not count them: stretches of samples in its collector.

use whyslow_profile::Pause;

use crate::{Moment, Occasion};

/// A collector that is not seen for this many periods has stopped. Before that it may be in the kernel.
const PATIENCE: u64 = 8;

struct Open {
    tid: u32,
    /// The times of the first sample and of the last.
    times: (u64, u64),
    period: u64,
    generation: &'static str,
}

#[derive(Default)]
pub(crate) struct SampledPauses(Option<Open>);

impl SampledPauses {
    /// Takes note of a stack, which may be `collecting` some generation, and gives the pause that it shows to be over.
    pub(crate) fn see(
        &mut self,
        Moment { task, time, occasion }: Moment,
        collecting: Option<&'static str>,
    ) -> Option<Pause> {
        let is_over = |open: &mut Open| {
            let is_late = time.saturating_sub(open.times.1) > PATIENCE * open.period;
            occasion != Occasion::Other && if open.tid == task.tid { collecting.is_none() || is_late } else { is_late }
        };
        let ended = self.0.take_if(is_over);
        if let (Occasion::Tick(period), Some(generation)) = (occasion, collecting) {
            let open = self.0.get_or_insert(Open { tid: task.tid, times: (time, time), period, generation });
            open.times.1 = time.max(open.times.1);
            open.generation = if generation.is_empty() { open.generation } else { generation };
        }
        ended.map(|Open { times: (first, last), period, generation, .. }| Pause {
            start: first.saturating_sub(period / 2),
            length: last - first + period,
            count: 1,
            generation: if generation.is_empty() { "unknown" } else { generation }.into(),
            cause: Some("estimated from samples".into()),
            ..Pause::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use whyslow_perf::Task;

    use super::*;

    #[test]
    fn a_pause_ends_with_the_first_sample_outside_it() {
        let (mut pauses, tick) = (SampledPauses::default(), Occasion::Tick(10));
        let stacks = [
            (100, tick, Some("")),
            (104, Occasion::Wait, Some("")),
            (130, tick, Some("young")),
            (135, Occasion::Other, None),
            (140, Occasion::Wait, None),
            (150, tick, Some("full")),
            (900, tick, Some("full")),
        ];
        let see =
            |(time, occasion, collecting)| pauses.see(Moment { task: Task::default(), time, occasion }, collecting);
        let seen = Vec::from_iter(stacks.into_iter().filter_map(see).map(|it| (it.start, it.length, it.generation)));
        assert_eq!(seen, [(95, 40, "young".into()), (145, 10, "full".into())]);
    }
}
