//! Counting in many runs of a command, without making each run pay for every event.
//!
//! The groups take turns by run, so that the kernel need not interrupt a run to change them. Time, faults and switches
//! come from the kernel's accounts, which cost nothing.

use std::time::Duration;

use whyslow_perf::{Counting, Group, Start, Tally};

use super::energy::{self, Energy, Meters};
use super::usage::Usage;
use super::{Figure, Plan, Reading, System, Unit, figures, refusal};

/// What the kernel accounts, the CPU's events and the energy, for the runs of any number of commands.
pub(crate) struct Turns {
    plan: Plan,
    meters: Meters,
    /// The groups that take turns, and how many of them a run has.
    waiting: Vec<usize>,
    at_once: usize,
}

/// The groups that are open for one run, with their places in the plan.
pub(crate) struct Turn(Vec<(usize, Result<Group, String>)>);

/// What they counted.
pub(crate) struct Counted {
    readings: Vec<(usize, Reading)>,
    energy: Energy,
    usage: Usage,
    elapsed: Duration,
}

/// The sum of one command's runs.
#[derive(Clone, Debug)]
pub(crate) struct Sum {
    runs: u64,
    /// For each group that had a turn, what it counted, and in how many runs.
    groups: Vec<Option<(Reading, u64)>>,
    energy: Energy,
    usage: Usage,
    elapsed: Duration,
}

impl Sum {
    pub(crate) fn add(&mut self, counted: Counted) {
        for (nth, more) in counted.readings {
            self.groups[nth] = Some(match self.groups[nth].take() {
                Some((sum, runs)) => (sum.and_then(|sum| Ok(sum.combine(&more?, u64::saturating_add))), runs + 1),
                None => (more, 1),
            });
        }
        self.runs += 1;
        self.energy = energy::add(&self.energy, counted.energy);
        self.usage = std::array::from_fn(|nth| self.usage[nth] + counted.usage[nth]);
        self.elapsed += counted.elapsed;
    }
}

impl Turns {
    /// The usual events, in user mode. Every group gets a turn within `least_runs`.
    pub(crate) fn usual(least_runs: usize) -> Result<Self, String> {
        let system = System::at("/".as_ref());
        let mut plan = Plan { kernel: false, ..Plan::new(&system, &[], true)? };
        plan.groups.retain(|group| group.names != ["cpu-migrations"]);
        for group in plan.groups.iter_mut().filter(|group| group.codes.iter().all(|code| code.is_software())) {
            group.obstacle = Some("the kernel's accounts lack it".into());
        }
        Ok(Self::new(plan, &system, least_runs))
    }

    fn new(plan: Plan, system: &System, least_runs: usize) -> Self {
        let takes_turns = |&nth: &usize| plan.groups[nth].obstacle.is_none() && !plan.groups[nth].is_pinned;
        let waiting = Vec::from_iter((0..plan.groups.len()).filter(takes_turns));
        Self { at_once: waiting.len().div_ceil(least_runs.max(1)), waiting, plan, meters: Meters::open(system) }
    }

    /// What a reader of the figures should know.
    pub(crate) fn notes(&self) -> &[String] {
        &self.plan.notes
    }

    pub(crate) fn nothing(&self) -> Sum {
        let groups = vec![None; self.plan.groups.len()];
        Sum { runs: 0, groups, energy: Ok(0.0), usage: Usage::default(), elapsed: Duration::ZERO }
    }

    /// Counts in the program that this thread starts next, from its `exec` on.
    pub(crate) fn begin(&mut self, round: usize) -> Turn {
        const THIS_THREAD: u32 = 0;
        let pinned = (0..self.plan.groups.len()).filter(|&nth| self.plan.groups[nth].is_pinned);
        let due = (0..self.at_once).map(|nth| self.waiting[(round * self.at_once + nth) % self.waiting.len()]);
        let open = |nth: usize| {
            let planned = &self.plan.groups[nth];
            let counting = Counting { start: Start::OnExec, kernel: self.plan.kernel, is_pinned: planned.is_pinned };
            (nth, Group::open(&planned.codes, THIS_THREAD, counting).map_err(|error| refusal(&error)))
        };
        let turn = Turn(pinned.chain(due).map(open).collect());
        let _ = self.meters.take();
        turn
    }

    pub(crate) fn end(&mut self, turn: Turn, usage: Usage, elapsed: Duration) -> Counted {
        let energy = self.meters.take();
        let readings = turn.0.iter().map(|(nth, group)| (*nth, super::read(group))).collect();
        Counted { readings, energy, usage, elapsed }
    }

    /// The figures of a mean run.
    pub(crate) fn figures(&self, sum: &Sum) -> Vec<Figure> {
        let readings = Vec::from_iter(self.plan.groups.iter().zip(&sum.groups).map(|(planned, counted)| {
            let never = || planned.obstacle.clone().unwrap_or("there were too few runs for it to have a turn".into());
            let (tally, runs) = counted.clone().ok_or_else(never)?;
            // The runs in which it had no turn are time that it missed.
            let whole = |enabled: u64| (u128::from(enabled) * u128::from(sum.runs) / u128::from(runs)) as u64;
            tally.map(|tally| Tally { enabled: whole(tally.enabled), ..tally })
        }));
        let mut figures = figures::of(&self.plan, &readings, Some(sum.usage), sum.elapsed);
        figures.extend(figures::energy(sum.energy.clone(), sum.elapsed));
        for figure in figures.iter_mut().filter(|it| matches!(it.unit, Unit::Count | Unit::Nanoseconds | Unit::Joules))
        {
            figure.value = figure.value.filter(|_| sum.runs > 0).map(|all| all / sum.runs as f64);
        }
        figures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(events: &str, least_runs: usize) -> Turns {
        let system = System::at("/nonexistent".as_ref());
        Turns::new(Plan::new(&system, &[events.into()], false).unwrap(), &system, least_runs)
    }

    #[test]
    fn every_group_has_a_turn_within_the_fewest_runs() {
        let due = |least_runs, round| {
            let turn = turns("minor-faults,major-faults,cpu-clock", least_runs).begin(round);
            Vec::from_iter(turn.0.iter().map(|it| it.0))
        };
        assert_eq!([due(7, 0), due(7, 1), due(7, 2), due(7, 3)], [[0], [1], [2], [0]]);
        assert_eq!([due(2, 0), due(2, 1)], [[0, 1], [2, 0]]);
        assert_eq!(due(1, 5), [0, 1, 2]);
    }

    #[test]
    fn a_count_is_the_mean_of_the_runs_that_had_it() {
        let turns = turns("minor-faults,major-faults,cpu-clock", 7);
        let mut sum = turns.nothing();
        for (nth, running, count) in [(0, 100, 10), (1, 50, 7), (0, 100, 30), (0, 100, 20)] {
            let readings = vec![(nth, Ok(Tally { enabled: 100, running, counts: vec![count] }))];
            sum.add(Counted { readings, energy: Ok(2.0), usage: [0; 3], elapsed: Duration::from_millis(500) });
        }
        let shown = Vec::from_iter(turns.figures(&sum).iter().map(|it| (it.value, it.counted_share)));
        assert_eq!(shown[1..4], [(Some(20.0), Some(0.75)), (Some(14.0), Some(0.125)), (None, None)]);
        assert_eq!(shown[4..], [(Some(2.0), Some(1.0)), (Some(4.0), Some(1.0))]);
    }

    #[test]
    fn a_turn_counts_the_child_and_not_its_parent_or_says_why_not() {
        let mut turns = turns("minor-faults", 1);
        let turn = turns.begin(0);
        std::hint::black_box(vec![1u8; 8 << 20]);
        let idle = super::super::read(&turn.0[0].1);
        assert!(std::process::Command::new("true").status().unwrap().success());
        match (idle, &turns.end(turn, [0; 3], Duration::ZERO).readings[0].1) {
            (Ok(idle), Ok(tally)) => assert!(idle.counts == [0] && tally.counts[0] > 0, "{idle:?}, {tally:?}"),
            (idle, reading) => assert_eq!(&idle, reading),
        }
    }
}
