//! A profile, narrowed to what was asked about.

use std::cell::OnceCell;
use std::ops::Range;

use regex::Regex;
use whyslow_profile::{
    Basis, Branch, Clue, Duty, Event, EventId, Filter, Frame, FrameId, Names, Nanos, Profile, Sample, Selector, SiteId,
    StackId, Table, ThreadId, Unit,
};

use crate::blame::Evidence;
use crate::doing::SampleIndex;
use crate::own::Ownership;
use crate::pauses::{self, Pauses};
use crate::waiting::Waiting;
use crate::{Cost, Figures, Place, Weight};

/// What to analyse.
#[derive(Clone, Debug, Default)]
pub struct Query {
    /// The part of the profile.
    pub filter: Filter,
    /// What stacks are weighted by.
    pub weight: Weight,
    /// The sampled event, by name. By default the first.
    pub event: Option<String>,
    /// Keep only allocations of a matching type.
    pub allocated_type: Option<Regex>,
    /// Which functions, files and modules are the user's own. By default, a guess.
    pub own: Option<Regex>,
}

/// A query names something that the profile does not have.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no {kind} in this recording is `{wanted}`; it has {}", .known.join(", "))]
pub struct QueryError {
    kind: &'static str,
    wanted: String,
    known: Vec<String>,
}

impl QueryError {
    fn new<'a>(kind: &'static str, wanted: &str, names: impl Iterator<Item = &'a str>) -> Self {
        const LISTED: usize = 12;
        let mut known: Vec<String> =
            indexmap::IndexSet::<&str>::from_iter(names).into_iter().map(str::to_owned).collect();
        if known.len() > LISTED {
            known.splice(LISTED.., [format!("and {} more", known.len() - LISTED)]);
        } else if known.is_empty() {
            known.push("none".into());
        }
        Self { kind, wanted: wanted.to_owned(), known }
    }
}

fn check<'a>(
    kind: &'static str,
    selectors: &[Selector],
    known: impl Iterator<Item = (u32, &'a str)> + Clone,
) -> Result<(), QueryError> {
    match selectors.iter().find(|selector| !known.clone().any(|(number, name)| selector.matches(number, name))) {
        Some(selector) => Err(QueryError::new(kind, &selector.0, known.map(|(_, name)| name))),
        None => Ok(()),
    }
}

/// The stack that consists of this stand-in.
pub(crate) fn stand_in(profile: &Profile, name: &str) -> Option<StackId> {
    let wanted = Frame::named(name, None);
    profile.stacks.iter().find(|&(_, _, frame)| profile.frames[frame] == wanted).map(|(stack, ..)| stack)
}

/// A profile and a query, with what every view needs worked out once.
pub struct Analysis<'a> {
    /// The profile.
    pub profile: &'a Profile,
    /// Its functions and lines.
    pub names: Names<'a>,
    /// The cost of each stack as the innermost of the kept samples.
    pub costs: Table<StackId, Cost>,
    pub(crate) query: &'a Query,
    pub(crate) event: EventId,
    pub(crate) unit: Unit,
    pub(crate) total: Cost,
    pub(crate) kept_threads: Table<ThreadId, bool>,
    pub(crate) kept_stacks: Table<StackId, bool>,
    /// The stand-in for the stacks of waits that were not caught.
    pub(crate) uncaught: Option<StackId>,
    pub(crate) duties: Table<ThreadId, Option<Duty>>,
    pub(crate) pauses: Pauses<'a>,
    ownership: OnceCell<Ownership>,
    waiting: OnceCell<Waiting<'a>>,
    sample_index: OnceCell<SampleIndex>,
    evidence: OnceCell<Evidence<'a>>,
}

impl<'a> Analysis<'a> {
    /// Whether the profile has what `query` names. Gives the event.
    pub fn check(profile: &Profile, query: &Query) -> Result<EventId, QueryError> {
        let (filter, events) = (&query.filter, &profile.meta.events);
        check("thread", &filter.threads, profile.threads.values().map(|thread| (thread.tid, thread.name.as_str())))?;
        check(
            "process",
            &filter.processes,
            profile.processes.values().map(|process| (process.pid, process.name.as_str())),
        )?;
        let asked = match &query.event {
            None => EventId(0),
            Some(wanted) => {
                let named = |name: fn(&Event) -> &str| events.iter().find(|it| name(it.1).eq_ignore_ascii_case(wanted));
                (named(|event| &event.name).or_else(|| named(Event::bare_name)).map(|(id, _)| id))
                    .ok_or_else(|| QueryError::new("event", wanted, events.values().map(|event| event.name.as_str())))?
            }
        };
        // Wall time adds samples to waits, so they are those of time if there are any.
        if query.weight == Weight::Wall && events.has(asked) && events[asked].unit != Unit::Nanoseconds {
            let timer = events.iter().find(|it| it.1.unit == Unit::Nanoseconds).map(|it| it.0);
            return Ok(timer.unwrap_or(asked));
        }
        Ok(asked)
    }

    /// Applies `query`.
    pub fn new(profile: &'a Profile, query: &'a Query) -> Result<Self, QueryError> {
        let (event, filter, names) = (Self::check(profile, query)?, &query.filter, Names::new(profile));
        let mut analysis = Self {
            profile,
            query,
            event,
            unit: query.weight.unit(profile, event),
            costs: Table::default(),
            total: Cost::default(),
            kept_threads: filter.kept_threads(profile),
            kept_stacks: filter.kept_stacks(profile, &names),
            uncaught: stand_in(profile, Frame::UNCAUGHT),
            duties: pauses::duties(profile),
            pauses: Pauses::new(profile),
            ownership: OnceCell::new(),
            waiting: OnceCell::new(),
            sample_index: OnceCell::new(),
            evidence: OnceCell::new(),
            names,
        };
        analysis.costs = analysis.weigh();
        analysis.total = analysis.costs.values().copied().sum();
        Ok(analysis)
    }

    /// Each stack's kept samples of one event.
    pub(crate) fn sampled(&self, event: EventId) -> Table<StackId, Cost> {
        let mut costs = Table::filled(self.profile.stacks.count(), Cost::default());
        for sample in self.samples().filter(|sample| sample.event == event) {
            costs[sample.stack] += self.cost_of(sample);
        }
        costs
    }

    pub(crate) fn cost_of(&self, sample: &Sample) -> Cost {
        Cost::new(
            sample.weight,
            self.profile.meta.events[sample.event].samples_in(sample.weight),
            sample.basis == Basis::Inferred,
        )
    }

    /// Visits everything that has the chosen weight, with its thread and the time that it is spread over.
    pub fn each_weight(&self, mut visit: impl FnMut(ThreadId, Range<Nanos>, StackId, Cost)) {
        self.query.weight.parts().iter().for_each(|&part| self.each_cost(part, &mut visit));
    }

    fn weigh(&self) -> Table<StackId, Cost> {
        let mut costs = Table::filled(self.profile.stacks.count(), Cost::default());
        self.each_weight(|_, _, stack, cost| costs[stack] += cost);
        costs
    }

    /// What stacks are weighted by.
    pub fn weight(&self) -> Weight {
        self.query.weight
    }

    /// The event whose samples count, if there is any.
    pub fn event(&self) -> Option<&'a Event> {
        self.profile.meta.events.has(self.event).then(|| &self.profile.meta.events[self.event])
    }

    /// The kept samples, of all events.
    pub(crate) fn samples(&self) -> impl Iterator<Item = &'a Sample> + '_ {
        self.samples_of_any_stack().filter(|sample| self.kept_stacks[sample.stack])
    }

    /// The same without `focus` and `ignore`.
    pub(crate) fn samples_of_any_stack(&self) -> impl Iterator<Item = &'a Sample> + '_ {
        let times = self.query.filter.times();
        self.profile
            .samples
            .iter()
            .filter(move |sample| times.contains(&sample.time) && self.kept_threads[sample.thread])
    }

    /// The kept clues.
    pub(crate) fn clues(&self) -> impl Iterator<Item = &'a Clue> + '_ {
        self.profile.clues.iter().filter(|it| self.keeps(it.time, it.thread, it.stack))
    }

    /// The kept runs of taken branches.
    pub(crate) fn trails(&self) -> impl Iterator<Item = &'a [Branch]> + '_ {
        self.profile.trails.iter().filter(|it| self.keeps(it.time, it.thread, it.stack)).map(|it| &it.branches[..])
    }

    /// Whether the filters keep something that a thread did.
    pub(crate) fn keeps(&self, time: Nanos, thread: ThreadId, stack: StackId) -> bool {
        self.query.filter.times().contains(&time) && self.kept_threads[thread] && self.kept_stacks[stack]
    }

    /// The innermost line of a frame.
    pub(crate) fn innermost(&self, frame: FrameId) -> Option<SiteId> {
        self.names.of(frame).last().copied()
    }

    /// That of a stack.
    pub(crate) fn leaf(&self, stack: StackId) -> Option<SiteId> {
        self.innermost(self.profile.stacks.split(stack)?.1)
    }

    /// The kept part of the recording's time.
    pub(crate) fn times(&self) -> Range<Nanos> {
        let asked = self.query.filter.times();
        let end = asked.end.min(self.profile.progress.duration);
        asked.start.min(end)..end
    }

    /// The stacks that have a cost.
    pub(crate) fn costly_stacks(&self) -> impl Iterator<Item = (StackId, Cost)> + '_ {
        self.costs.iter().filter(|(_, cost)| !cost.is_zero()).map(|(stack, &cost)| (stack, cost))
    }

    pub(crate) fn ownership(&self) -> &Ownership {
        self.ownership.get_or_init(|| Ownership::new(self.profile, &self.names, self.query.own.as_ref()))
    }

    pub(crate) fn waiting(&self) -> &Waiting<'a> {
        self.waiting.get_or_init(|| Waiting::new(self.profile, &self.names, self.ownership()))
    }

    pub(crate) fn sample_index(&self) -> &SampleIndex {
        self.sample_index.get_or_init(|| SampleIndex::new(self.profile))
    }

    pub(crate) fn evidence(&self) -> &Evidence<'a> {
        self.evidence.get_or_init(|| self.evidence_from(0.0))
    }

    /// The same for only the functions that have this share of the samples.
    pub(crate) fn evidence_from(&self, least_share: f64) -> Evidence<'a> {
        Evidence::new(self.profile, self.samples().filter(|it| it.event == self.event), least_share)
    }

    pub(crate) fn share(&self, weight: u64) -> f64 {
        weight as f64 / self.total.weight.max(1) as f64
    }

    pub(crate) fn figures(&self, own: Cost, total: Cost) -> Figures {
        let nanos = |cost: Cost| (self.unit == Unit::Nanoseconds).then_some(cost.weight);
        Figures {
            samples: own.samples,
            self_ns: nanos(own),
            total_ns: nanos(total),
            self_share: self.share(own.weight),
            total_share: self.share(total.weight),
            own: own.weight,
            total: total.weight,
            unit: self.unit,
            inferred_self_share: self.share(own.inferred),
            inferred_total_share: self.share(total.inferred),
        }
    }

    pub(crate) fn place(&self, site: SiteId) -> Place {
        let (name, site) = (self.names.name(site), self.names.sites[site]);
        Place {
            function: name.function.to_string(),
            module: name.module.map(|module| self.profile.modules[module].name()),
            file: site.file.map(str::to_owned),
            line: site.line,
        }
    }

    /// The text of a line, if it was saved.
    pub(crate) fn source(&self, site: SiteId) -> Option<String> {
        let site = self.names.sites[site];
        self.source_at(site.file, site.line)
    }

    pub(crate) fn source_at(&self, file: Option<&str>, line: Option<u32>) -> Option<String> {
        Some(self.profile.source_line(file?, line?)?.trim().to_owned())
    }
}
