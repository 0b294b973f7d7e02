//! From what groups counted to the figures that are shown.

use std::time::Duration;

use indexmap::IndexMap;
use serde::Serialize;
use whyslow_perf::Tally;

use super::energy::Energy;
use super::plan::{Plan, Planned};
use super::usage::{self, Usage};
use super::{Reading, top_down};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it")]
pub enum Unit {
    #[default]
    Count,
    #[serde(rename = "ns")]
    Nanoseconds,
    Ratio,
    /// From 0 to 1.
    Share,
    /// A share of the pipeline's slots.
    Slots,
    Joules,
    Watts,
}

/// A count, or something worked out from counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Figure {
    /// Its name.
    pub event: String,
    /// Nothing if it could not be measured.
    pub value: Option<f64>,
    /// The value's unit.
    pub unit: Unit,
    /// Whether it was counted for part of the time, and scaled up.
    pub scaled: bool,
    /// That part.
    pub counted_share: Option<f64>,
    /// Why it has no value.
    pub missing: Option<String>,
    /// For a share of slots, the one that it is a part of.
    pub part_of: Option<&'static str>,
    /// For a share of slots on a hybrid CPU, the kind of core.
    pub core: Option<String>,
}

/// A value, and the share of the time that it was counted for.
type Estimate = Result<(f64, f64), String>;

impl Figure {
    fn new(event: &str, unit: Unit, estimate: Estimate) -> Self {
        let (value, counted_share) = estimate.as_ref().ok().copied().unzip();
        let scaled = counted_share.is_some_and(|share| share < 1.0);
        Self { event: event.into(), value, unit, scaled, counted_share, missing: estimate.err(), ..Self::default() }
    }
}

/// The name, the unit, and what is divided by what.
const RATIOS: [(&str, Unit, &str, &str); 8] = [
    ("cores-busy", Unit::Ratio, "task-clock", "duration_time"),
    ("ipc", Unit::Ratio, "instructions", "cycles"),
    ("cpi", Unit::Ratio, "cycles", "instructions"),
    ("branch-miss-rate", Unit::Share, "branch-misses", "branches"),
    ("cache-miss-rate", Unit::Share, "cache-misses", "cache-references"),
    ("L1-dcache-miss-rate", Unit::Share, "L1-dcache-load-misses", "L1-dcache-loads"),
    ("LLC-miss-rate", Unit::Share, "LLC-load-misses", "LLC-loads"),
    ("dTLB-miss-rate", Unit::Share, "dTLB-load-misses", "dTLB-loads"),
];

/// Hardly any code runs without these. A hypervisor may let them open, and count nothing.
const UNAVOIDABLE: [&str; 6] =
    ["cycles", "ref-cycles", "instructions", "branches", "L1-dcache-loads", "cache-references"];
const STOOD_STILL: &str = "its counter did not advance while the program ran";

/// A group's tally, and the share of the time that it covers. Time on another kind of core is not time missed.
fn coverage<'a>(plan: &Plan, readings: &'a [Reading], nth: usize) -> Result<(&'a Tally, f64), String> {
    let is_clock = |group: &Planned| group.is_pinned && group.core == plan.groups[nth].core;
    let tally = readings[nth].as_ref()?;
    let time = match plan.groups.iter().position(is_clock) {
        Some(clock) => readings[clock].as_ref()?.running,
        None => tally.enabled,
    };
    match tally.running {
        running if running >= time => Ok((tally, 1.0)),
        0 => Err("its turn on the counters never came. Try a longer run, or a smaller group".into()),
        running => Ok((tally, running as f64 / time as f64)),
    }
}

fn slots(plan: &Plan, readings: &[Reading], core: usize) -> Result<Vec<Figure>, String> {
    let model = plan.cores[core].model.clone()?;
    let (mut rates, mut least) = (IndexMap::new(), 1f64);
    let groups = plan.groups.iter().enumerate().filter(|(_, group)| group.is_model && group.core == Some(core));
    let mut failure = None;
    for (nth, group) in groups {
        match coverage(plan, readings, nth) {
            Ok((Tally { running: 0, .. }, _)) => failure = Some("nothing ran on this kind of core".into()),
            Ok((tally, _)) if tally.counts[0] == 0 => failure = Some(STOOD_STILL.into()),
            Ok((tally, share)) => {
                let each = tally.counts.iter().map(|&count| count as f64 / tally.counts[0] as f64);
                rates.extend(group.names.iter().map(String::as_str).zip(each));
                least = least.min(share);
            }
            Err(why) => failure = Some(why),
        }
    }
    let shares = top_down::divide(model.method, &|name| rates.get(name).copied().unwrap_or(f64::NAN));
    let figure = |(name, part_of, share)| Figure { part_of, ..Figure::new(name, Unit::Slots, Ok((share, least))) };
    Ok(shares.map_err(|why| failure.unwrap_or(why.into()))?.into_iter().map(figure).collect())
}

fn rates(plan: &Plan, readings: &[Reading], nth: usize) -> Vec<Figure> {
    let Some(rates) = plan.groups[nth].rates else { return Vec::new() };
    let rate = |member: usize| match coverage(plan, readings, nth)? {
        (Tally { running: 0, .. }, _) => Err("nothing ran".into()),
        (Tally { counts, .. }, _) if counts[0] == 0 || counts[1..].iter().all(|&it| it == 0) => Err(STOOD_STILL.into()),
        (Tally { counts, .. }, share) => Ok((counts[member] as f64 * rates.per / counts[0] as f64, share)),
    };
    rates.events.iter().zip(1..).map(|((name, _), member)| Figure::new(name, rates.unit, rate(member))).collect()
}

/// Takes back each 0 that is unlikely to be true, and those in its group.
fn doubt_zeros<'a>(plan: &'a Plan, readings: &[Reading], counts: &mut IndexMap<&'a str, Estimate>) {
    for (group, reading) in plan.groups.iter().zip(readings).filter(|(group, _)| !group.is_model) {
        let names = group.names.iter().map(String::as_str);
        let zeros = Vec::from_iter(names.filter(|name| matches!(counts[name], Ok((0.0, _)))));
        if reading.as_ref().is_ok_and(|it| it.running > 0) && zeros.iter().any(|name| UNAVOIDABLE.contains(name)) {
            counts.extend(zeros.into_iter().map(|name| (name, Err(STOOD_STILL.into()))));
        }
    }
}

pub(super) fn of(plan: &Plan, readings: &[Reading], usage: Option<Usage>, elapsed: Duration) -> Vec<Figure> {
    let mut counts: IndexMap<&str, Estimate> = [("duration_time", Ok((elapsed.as_nanos() as f64, 1.0)))].into();
    for (nth, group) in plan.groups.iter().enumerate().filter(|(_, group)| !group.is_model) {
        for (member, name) in group.names.iter().enumerate() {
            let sum = counts.entry(name).or_insert(Ok((0.0, 1.0)));
            *sum = sum.clone().and_then(|(sum, least)| {
                let (tally, share) = coverage(plan, readings, nth)?;
                Ok((sum + (tally.counts[member] as f64 / share).round(), share.min(least)))
            });
        }
    }
    doubt_zeros(plan, readings, &mut counts);
    for (name, used) in usage::NAMES.into_iter().zip(usage.into_iter().flatten()) {
        if let Some(count @ Err(_)) = counts.get_mut(name) {
            *count = Ok((used as f64, 1.0));
        }
    }

    let unit =
        |name: &str| if name.ends_with("-clock") || name == "duration_time" { Unit::Nanoseconds } else { Unit::Count };
    let mut figures = Vec::from_iter(counts.iter().map(|(name, count)| Figure::new(name, unit(name), count.clone())));
    for (name, unit, above, below) in RATIOS {
        let Some((above, below_count)) = counts.get(above).zip(counts.get(below)) else { continue };
        let ratio = below_count.clone().and_then(|(divisor, share)| match above.clone()? {
            _ if divisor == 0.0 => Err(format!("there were no {below}")),
            (value, other_share) => Ok((value / divisor, share.min(other_share))),
        });
        figures.push(Figure::new(name, unit, ratio));
    }
    figures.extend((0..plan.groups.len()).flat_map(|nth| rates(plan, readings, nth)));
    for (nth, core) in plan.cores.iter().enumerate().filter(|_| plan.has_top_down) {
        let unknown =
            |why: String| top_down::names().map(|name| Figure::new(name, Unit::Slots, Err(why.clone()))).into();
        let core = (plan.cores.len() > 1).then(|| core.name.clone());
        let shares = slots(plan, readings, nth).unwrap_or_else(unknown);
        figures.extend(shares.into_iter().map(|figure| Figure { core: core.clone(), ..figure }));
    }
    figures
}

pub(super) fn energy(joules: Energy, elapsed: Duration) -> [Figure; 2] {
    let still = "the RAPL meter did not advance, as in a VM or within a millisecond";
    let joules = joules.and_then(|joules| if joules > 0.0 { Ok(joules) } else { Err(still.into()) });
    let figure = |name, unit, divisor: f64| Figure::new(name, unit, joules.clone().map(|it| (it / divisor, 1.0)));
    [figure("energy-pkg", Unit::Joules, 1.0), figure("power-pkg", Unit::Watts, elapsed.as_secs_f64())]
}

#[cfg(test)]
mod tests {
    use super::super::system::{Pmu, System};
    use super::*;

    #[test]
    fn a_counter_that_stands_still_while_code_runs_is_not_a_zero() {
        let pmus = vec![Pmu { name: "cpu".into(), source: 4, directory: "/nonexistent".into() }];
        let system = System { root: "/nonexistent".into(), cpu: None, pmus };
        let plan = Plan::new(&system, &["{branches,branch-misses}".into()], true).unwrap();
        let values = |time, counts: [u64; 2]| {
            let readings = [Ok(Tally { enabled: time, running: time, counts: counts.into() })];
            Vec::from_iter(of(&plan, &readings, None, Duration::ZERO)[1..].iter().map(|figure| figure.value))
        };
        assert_eq!(values(9, [0, 0]), [None; 3]);
        assert_eq!(values(9, [5, 0]), [Some(5.0), Some(0.0), Some(0.0)]);
        assert_eq!(values(0, [0, 0]), [Some(0.0), Some(0.0), None]);
    }
}
