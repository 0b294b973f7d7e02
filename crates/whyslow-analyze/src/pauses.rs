//! When each process was stopped for garbage collection, and which threads are a runtime's own.

use std::collections::BTreeSet;
use std::ops::Range;

use whyslow_profile::{
    Collection, Duty, ModuleId, ModuleKind, Nanos, Pause, ProcessId, Profile, Role, Span, StackId, Table, ThreadId,
};

use crate::Analysis;

/// Whether a stack has a frame of a runtime's native code, and whether it has one of generated code.
type Mixture = (bool, bool);

/// The threads that were seen in a runtime, and never in any code that it runs.
fn helpers(profile: &Profile) -> Table<ThreadId, Option<Duty>> {
    let modules = profile
        .modules
        .iter()
        .map(|(id, module)| (profile.roles.contains(&Role::Module(id)), module.kind == ModuleKind::Anonymous));
    let modules: Table<ModuleId, Mixture> = modules.collect();
    let join = |a: Mixture, b: Mixture| (a.0 || b.0, a.1 || b.1);
    let mut stacks: Table<StackId, Mixture> = Table::filled(profile.stacks.count(), (false, false));
    for (stack, caller, frame) in profile.stacks.iter() {
        stacks[stack] =
            profile.frames[frame].module().map_or(stacks[caller], |module| join(stacks[caller], modules[module]));
    }
    let waits = |spans: &Vec<Span>| {
        spans.iter().filter_map(|span| Some(stacks[profile.waits[span.wait?].stack])).fold((false, false), join)
    };
    let mut threads = profile.spans.map(waits);
    profile
        .samples
        .iter()
        .for_each(|sample| threads[sample.thread] = join(threads[sample.thread], stacks[sample.stack]));
    // A process's first thread may not have got that far.
    threads
        .iter()
        .map(|(id, &seen)| (seen == (true, false) && !profile.is_first(id)).then_some(Duty::Serving))
        .collect()
}

pub(crate) fn duties(profile: &Profile) -> Table<ThreadId, Option<Duty>> {
    let mut duties = if profile.roles.is_empty() { profile.threads.map(|_| None) } else { helpers(profile) };
    for role in &profile.roles {
        if let &Role::Thread(thread, duty) = role {
            duties[thread] = Some(duty);
        }
    }
    duties
}

/// Each process's pauses, in order.
pub(crate) struct Pauses<'a>(Table<ProcessId, Vec<&'a Pause>>);

fn overlap(pause: &Pause, times: &Range<Nanos>) -> Nanos {
    pause.times().end.min(times.end).saturating_sub(pause.start.max(times.start))
}

impl<'a> Pauses<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let mut all: Table<ProcessId, Vec<&Pause>> = profile.processes.map(|_| Vec::new());
        profile.collections.iter().for_each(|it| all[it.process].push(&it.pause));
        profile.processes.iter().for_each(|(process, _)| all[process].sort_by_key(|pause| pause.times().end));
        Self(all)
    }

    /// Those that overlap `times`, each with by how much.
    pub(crate) fn within(
        &self,
        process: ProcessId,
        times: Range<Nanos>,
    ) -> impl Iterator<Item = (&'a Pause, Nanos)> + '_ {
        let later = &self.0[process][self.0[process].partition_point(|pause| pause.times().end <= times.start)..];
        later.iter().take_while(move |pause| pause.start < times.end).map(move |&pause| (pause, overlap(pause, &times)))
    }

    pub(crate) fn is_paused(&self, process: ProcessId, time: Nanos) -> bool {
        self.within(process, time..time.saturating_add(1)).next().is_some()
    }
}

impl<'a> Analysis<'a> {
    /// The pauses that began in the kept time, in processes that have a kept thread.
    pub(crate) fn collections(&self) -> Vec<&'a Collection> {
        let (profile, times) = (self.profile, self.times());
        let threads = self.threads().take_while(|_| !profile.collections.is_empty());
        let kept: BTreeSet<ProcessId> = threads.map(|thread| profile.threads[thread].process).collect();
        profile.collections.iter().filter(|it| kept.contains(&it.process) && times.contains(&it.pause.start)).collect()
    }

    /// The kept threads, without a runtime's own unless the user has picked those.
    pub(crate) fn program_threads(&self) -> impl Iterator<Item = ThreadId> + '_ {
        self.threads().filter(|&thread| self.is_programs(thread))
    }

    pub(crate) fn is_programs(&self, thread: ThreadId) -> bool {
        self.duties[thread].is_none() || !self.query.filter.threads.is_empty()
    }
}
