//! Which groups of events to open.

use whyslow_perf::Code;

use super::models::{self, Model};
use super::names;
use super::rates::{self, Rates};
use super::system::{Pmu, System, cpus_in};

/// The terms of a ratio share a group.
const USUAL: &str = "task-clock,page-faults,context-switches,cpu-migrations,{cycles,instructions},\
    {branches,branch-misses},{cache-references,cache-misses},{L1-dcache-loads,L1-dcache-load-misses}";

#[derive(Debug, Default)]
pub(super) struct Planned {
    pub names: Vec<String>,
    pub codes: Vec<Code>,
    /// The kind of core that it counts on, if only one.
    pub core: Option<usize>,
    /// Whether its events are the terms of a model's formulas, and not shown.
    pub is_model: bool,
    /// The rates that it is for, if it has no names of its own.
    pub rates: Option<&'static Rates>,
    /// On a hybrid CPU each kind of core has one such group, whose running time is the time spent on that kind.
    pub is_pinned: bool,
    /// Why it is not worth opening.
    pub obstacle: Option<String>,
}

pub(super) struct Core {
    pub name: String,
    /// Its CPUs, where the kernel lists them.
    pub cpus: Option<Vec<u16>>,
    pub model: Result<&'static Model, String>,
}

/// The events to count on a machine.
pub struct Plan {
    pub(super) groups: Vec<Planned>,
    pub(super) cores: Vec<Core>,
    pub(super) kernel: bool,
    pub(super) has_top_down: bool,
    /// What a reader of the figures should know.
    pub notes: Vec<String>,
}

pub(super) const NO_COUNTERS: &str = "the kernel sees no hardware counters, as in most VMs";

impl Plan {
    /// Counts the `events`, or else the usual ones and top-down. `kernel` says whether kernel mode may be counted.
    pub fn new(system: &System, events: &[String], kernel: bool) -> Result<Self, String> {
        let has_top_down = events.is_empty();
        let core = |pmu: &Pmu| Core {
            name: pmu.name.clone(),
            cpus: cpus_in(&pmu.directory.join("cpus")),
            model: models::find(system, pmu),
        };
        let mut cores = Vec::from_iter(system.cores().map(core));
        if cores.is_empty() {
            cores.push(Core { name: "cpu".into(), cpus: None, model: Err(NO_COUNTERS.into()) });
        }
        let mut plan = Self { groups: Vec::new(), cores, kernel, has_top_down, notes: Vec::new() };
        for (nth, pmu) in system.cores().enumerate().filter(|_| system.is_hybrid()) {
            let codes = vec![names::resolve("cycles", system, Some(pmu))?.0];
            plan.groups.push(Planned { codes, core: Some(nth), is_pinned: true, ..Planned::default() });
        }
        let list = if has_top_down { USUAL.into() } else { events.join(",") };
        for item in names::split(&list) {
            let members =
                item.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map_or(vec![item], names::split);
            let names = Vec::from_iter(members.into_iter().map(|name| names::usual(name).to_owned()));
            plan.add(system, names)?;
        }
        for (nth, pmu) in system.cores().enumerate().filter(|_| has_top_down) {
            for rates in rates::find(system) {
                let events = [rates.leader].into_iter().chain(rates.events.iter().map(|it| it.1));
                let codes = events.map(|config| Code::new(pmu.source, config)).collect();
                plan.groups.push(Planned { codes, core: Some(nth), rates: Some(rates), ..Planned::default() });
            }
            let Ok(model) = plan.cores[nth].model else { continue };
            for events in model.groups {
                let events = || [&model.leader].into_iter().chain(*events);
                plan.groups.push(Planned {
                    names: events().map(|it| it.0.to_owned()).collect(),
                    codes: events().map(|it| Code::new(pmu.source, it.1)).collect(),
                    core: Some(nth),
                    is_model: true,
                    ..Planned::default()
                });
            }
            if model.is_blind_to_sibling && system.has_siblings() {
                plan.notes.push("On this CPU, slots that the core's other thread took count as backend-bound.".into());
            }
        }
        if !kernel && system.cores().next().is_some() {
            plan.notes.push("The CPU's events leave out the kernel. `whyslow doctor` says how to allow it.".into());
        }
        Ok(plan)
    }

    fn add(&mut self, system: &System, names: Vec<String>) -> Result<(), String> {
        let shown = Vec::from_iter(self.groups.iter().flat_map(|group| &group.names).chain(&names));
        if let Some(twice) = names.iter().find(|name| shown.iter().filter(|other| *other == name).count() > 1) {
            return Err(format!("--event {twice}: it is named twice"));
        }
        let cores = Vec::from_iter(system.cores());
        for nth in 0..cores.len().max(1) {
            let resolve = |name: &String| {
                names::resolve(name, system, cores.get(nth).copied()).map_err(|why| format!("--event {name}: {why}"))
            };
            let (codes, varies): (Vec<Code>, Vec<bool>) = names.iter().map(resolve).collect::<Result<_, _>>()?;
            let varies = varies.contains(&true);
            let named_core = cores.iter().position(|core| codes.iter().any(|code| code.source == core.source));
            let obstacle = if varies && cores.is_empty() {
                Some(NO_COUNTERS.into())
            } else {
                let is_hidden = !self.kernel && codes.iter().any(|code| code.is_kernel_only());
                is_hidden.then(|| "it happens in the kernel, which you may not count (see `whyslow doctor`)".into())
            };
            let core = if varies { Some(nth) } else { named_core };
            self.groups.push(Planned { names: names.clone(), codes, core, obstacle, ..Planned::default() });
            if !varies {
                break;
            }
        }
        Ok(())
    }
}
