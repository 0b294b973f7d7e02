//! Chooses the best sampler that the system allows, and points it at the target.

use std::io;

use whyslow_profile::{Event, Meta, Scope, Unit};
use whyslow_replay::Observation;
use whyslow_runtimes::Wishes;

use crate::agent::Agent;
use crate::capabilities::{self, Obstacle};
use crate::launch::{Held, Inherited};
use crate::marks::Marks;
use crate::perf::{PerfSampler, Rings};
use crate::proc::{self, Status};
use crate::runtimes::Runtimes;
use crate::sampler::{Method, Sampler, note};
use crate::shield::{raise_shield, raise_terminal_shield};
use crate::signals::Signals;
use crate::stops::StopSampler;
use crate::{Error, Options, Target, machine, unported};

pub(super) struct Prepared {
    pub(super) signals: Signals,
    pub(super) sampler: Box<dyn Sampler>,
    pub(super) held: Option<Held>,
    pub(super) agent: Option<Agent>,
    pub(super) runtimes: Runtimes,
    pub(super) marks: Option<Marks>,
}

/// Tries perf events on a target. `Err(None)` is for when they are not wanted.
fn try_perf<T>(options: &Options, open: impl FnOnce(Rings) -> io::Result<T>) -> Result<T, Option<Obstacle>> {
    if options.deep_stacks {
        return Err(None);
    }
    capabilities::perf_events()?;
    open(Rings::map()?).map_err(|error| Some(capabilities::perf_refused(&error, 2)))
}

fn fall_back(
    options: &Options,
    obstacle: Option<Obstacle>,
    pid: u32,
    out: &mut Vec<Observation>,
) -> Result<Box<dyn Sampler>, Error> {
    if let Some(obstacle) = obstacle.as_ref().filter(|_| !options.events.is_empty()) {
        return Err(Error::Denied(format!("--event needs perf events, and {obstacle}")));
    }
    out.clear();
    out.extend(obstacle.iter().map(|obstacle| {
        note(format!("Sampled by ptrace, which is slower and less precise than perf events, because {obstacle}"))
    }));
    out.extend(unported::about_stops().map(note));
    match (StopSampler::new(options, pid, matches!(options.target, Target::Launch(_)), out), obstacle) {
        (Ok(sampler), _) => Ok(Box::new(sampler)),
        (Err(error), Some(obstacle)) => {
            Err(Error::Denied(format!("cannot sample by perf events: {obstacle}\nand {error}")))
        }
        (Err(error), None) => Err(error),
    }
}

/// The process that has this pid or tid, if we may profile it at all.
pub(crate) fn process_of(pid: u32) -> Result<u32, Error> {
    let pid = Status::read(pid).ok_or(Error::NoProcess(pid))?.pid;
    let is_running = |task: &whyslow_perf::Task| Status::read(task.tid).is_some_and(|status| !status.has_ended());
    let task = proc::threads(pid).into_iter().find(is_running).ok_or(Error::NoProcess(pid))?;
    match std::fs::File::open(format!("/proc/{}/maps", task.tid)) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Err(Error::Denied(format!(
            "cannot attach to process {pid}: it belongs to another user, or is not dumpable. Run whyslow with sudo"
        ))),
        _ => Ok(pid),
    }
}

/// With `rescue`, the recorder is to own the terminal, and has a shield whichever sampler it gets.
pub(super) fn prepare(
    options: &Options,
    rescue: Option<&dyn Fn()>,
    out: &mut Vec<Observation>,
) -> Result<Prepared, Error> {
    unported::check(options)?;
    crate::perf::check_chosen(options)?;
    let inherited = Inherited::take()?;
    let signals = Signals::take()?;
    rescue.map_or(Ok(()), |rescue| raise_terminal_shield(&signals, rescue))?;
    let shield = || if rescue.is_some() { Ok(()) } else { raise_shield(&signals) };
    let is_wanted = options.heap.is_some() || !options.trace.is_empty() || options.recompile;
    let helpers = |sees_mappings| {
        let is_passive = matches!(options.target, Target::System(_));
        let agent = (is_wanted && !is_passive).then(|| Agent::new(options, sees_mappings));
        let is_launch = matches!(options.target, Target::Launch(_));
        let wishes =
            Wishes { is_launch, is_passive, heap: options.heap, recompile: options.recompile, ..Wishes::default() };
        let runtimes = Runtimes::new(&agent.iter().flatten().fold(wishes, |wishes, agent| agent.offer(wishes)));
        (agent, runtimes)
    };
    let marks = matches!(options.target, Target::Launch(_)).then(Marks::new).and_then(Result::ok);
    let mut launched = None;
    let (sampler, held): (Box<dyn Sampler>, _) = match &options.target {
        Target::Launch(command) => {
            let mut fork = |sees_mappings| {
                let (agent, runtimes) = launched.insert(helpers(sees_mappings));
                let variables = agent.iter().flatten().flat_map(|agent| agent.environment.clone());
                Held::fork(command, &Vec::from_iter(variables.chain(runtimes.all.environment())), &inherited)
            };
            let held = fork(true)?;
            match try_perf(options, |rings| PerfSampler::launch(rings, options, held.pid, out)) {
                Ok(sampler) => (Box::new(sampler), Some(held)),
                Err(obstacle) => {
                    // The target must be the tracer's own child, and the tracer is about to be another process.
                    drop(held);
                    shield()?;
                    let held = fork(false)?;
                    (fall_back(options, obstacle, held.pid, out)?, Some(held))
                }
            }
        }
        Target::Attach(pid) => {
            let pid = process_of(*pid)?;
            match try_perf(options, |rings| PerfSampler::attach(rings, options, pid, out)) {
                Ok(sampler) => (Box::new(sampler), None),
                Err(obstacle) => {
                    shield()?;
                    (fall_back(options, obstacle, pid, out)?, None)
                }
            }
        }
        Target::System(cgroup) => {
            let rings = capabilities::system_wide().and_then(|()| Rings::map());
            let rings =
                rings.map_err(|obstacle| Error::Denied(format!("cannot sample the whole system: {obstacle}")))?;
            (Box::new(PerfSampler::system(rings, options, cgroup.as_deref(), out)?), None)
        }
    };
    let (agent, runtimes) = launched.unwrap_or_else(|| helpers(true));
    if let Some(Err(error)) = &agent {
        out.push(note(format!(
            "--heap, --trace and --recompile do nothing: the agent could not be set up ({error}). Set TMPDIR to a directory that programs can run from."
        )));
    } else if is_wanted && agent.is_none() {
        out.push(note("--heap, --trace and --recompile do nothing with --system: no process is changed.".into()));
    }
    Ok(Prepared { signals, sampler, held, agent: agent.and_then(Result::ok), runtimes, marks })
}

pub(super) fn describe(options: &Options, method: Method, started_unix: i64) -> Meta {
    let (scope, command, pid) = match &options.target {
        Target::Launch(words) => {
            (Scope::Launch, words.iter().map(|word| word.to_string_lossy().into()).collect(), None)
        }
        Target::Attach(pid) => (Scope::Attach, proc::command_line(*pid), Some(*pid)),
        Target::System(cgroup) => (Scope::System, cgroup.iter().map(|path| path.display().to_string()).collect(), None),
    };
    let mut machine = machine::describe(pid.unwrap_or_else(std::process::id));
    machine.costs = (options.known_costs)(&machine);
    if scope == Scope::System {
        machine.usable_cores = Some(machine.online_cpus.into());
    }
    let timer =
        Event { name: "cpu-clock".into(), unit: Unit::Nanoseconds, period: Some(method.period), ..Event::default() };
    let chosen = options.named_events().map(|event| Event {
        name: event.name.clone(),
        unit: if event.code.is_clock() { Unit::Nanoseconds } else { Unit::Count },
        period: Some(event.period),
        slots: if let whyslow_perf::Detail::Slots(slots) = event.detail { Some(slots) } else { None },
        is_summed: false,
    });
    Meta {
        version: env!("CARGO_PKG_VERSION").into(),
        imported: None,
        command,
        scope,
        source: method.source,
        kernel_frames: method.kernel_frames,
        deep_stacks: options.deep_stacks,
        heap: options.heap,
        started_unix_ms: started_unix as u64 / 1_000_000,
        delay: crate::clock::nanos(options.delay),
        events: [timer].into_iter().chain(chosen).collect(),
        machine,
    }
}
