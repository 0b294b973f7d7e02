//! Chrome's trace events, which Perfetto and many compilers use too. Times are in microseconds.

mod write;

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use whyslow_profile::{FrameId, Nanos, StackId, ThreadId, Unit};
pub use write::write;

use crate::cpuprofile::CpuProfile;
use crate::sketch::{FIRST_MADE_UP, Outcome, Sketch};

/// The category of what our own exports show beside the stacks.
const BESIDE: &str = "whyslow.timeline";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Event {
    ph: String,
    name: String,
    cat: String,
    pid: Value,
    tid: Value,
    id: Value,
    ts: f64,
    dur: f64,
    args: Option<Arguments>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    name: Value,
    data: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Trace {
    trace_events: Vec<Event>,
    /// Only Clang writes this, and it adds events that are sums of the others.
    beginning_of_time: Option<f64>,
}

struct Slice {
    start: Nanos,
    end: Nanos,
    frame: FrameId,
}

fn nanos(micros: f64) -> Nanos {
    (micros * 1e3).round() as Nanos
}

/// Each stretch in which one slice is the innermost becomes a sample.
fn add_slices(sketch: &mut Sketch, thread: ThreadId, mut slices: Vec<Slice>) -> Result<(), String> {
    let (event, mut open, mut now) =
        (sketch.event("trace", Unit::Nanoseconds, None)?, Vec::<(Nanos, StackId)>::new(), 0);
    slices.sort_by_key(|slice| (slice.start, std::cmp::Reverse(slice.end)));
    for slice in slices.into_iter().map(Some).chain([None]) {
        let next = slice.as_ref().map_or(Nanos::MAX, |slice| slice.start);
        while let Some(&(end, stack)) = open.last() {
            if end.min(next) > now {
                sketch.sample(event, thread, now, stack, end.min(next) - now);
                now = end.min(next);
            }
            if open.pop_if(|_| end <= next).is_none() {
                break;
            }
        }
        if let Some(Slice { start, end, frame }) = slice {
            let outer = open.last().copied();
            open.push((outer.map_or(end, |outer| end.min(outer.0)), sketch.call(outer.map(|outer| outer.1), frame)));
            now = start;
        }
    }
    Ok(())
}

pub(crate) fn read(Trace { mut trace_events, beginning_of_time }: Trace, sketch: Sketch) -> Outcome {
    trace_events.retain(|event| beginning_of_time.is_none() || !event.name.starts_with("Total "));
    read_events(trace_events, sketch)
}

pub(crate) fn read_events(mut events: Vec<Event>, mut sketch: Sketch) -> Outcome {
    if events.iter().all(|event| event.ph.is_empty()) && !events.is_empty() {
        return Err("its first element has no `ph`, so it is no trace event".into());
    }
    events.retain(|event| event.cat != BESIDE);
    events.sort_by(|a, b| a.ts.total_cmp(&b.ts));
    let last =
        events.iter().filter(|event| event.ph != "M").map(|event| nanos(event.ts + event.dur)).max().unwrap_or(0);
    let mut names = indexmap::IndexSet::new();
    let mut number = |id: &Value| {
        id.as_u64()
            .or_else(|| id.as_str()?.parse().ok())
            .unwrap_or_else(|| (FIRST_MADE_UP + names.insert_full(id.to_string()).0) as u64)
    };
    let mut threads: BTreeMap<ThreadId, (Vec<Slice>, Vec<usize>)> = BTreeMap::new();
    let mut profiles: BTreeMap<(u32, String), (ThreadId, CpuProfile)> = BTreeMap::new();
    for event in events {
        let (pid, tid, Arguments { name, mut data }) =
            (number(&event.pid) as u32, number(&event.tid), event.args.unwrap_or_default());
        match (event.ph.as_str(), event.name.as_str()) {
            ("M", "process_name") => drop(sketch.process(pid, name.as_str().unwrap_or(""))),
            ("M", "thread_name") => drop(sketch.thread(pid, tid, name.as_str().unwrap_or(""))),
            ("X" | "B", name) => {
                let ((slices, open), is_open) =
                    (threads.entry(sketch.thread(pid, tid, "")).or_default(), event.ph == "B");
                open.extend(is_open.then_some(slices.len()));
                slices.push(Slice {
                    start: nanos(event.ts),
                    end: if is_open { last } else { nanos(event.ts + event.dur) },
                    frame: sketch.name(name),
                });
            }
            ("E", _) => {
                let (slices, open) = threads.entry(sketch.thread(pid, tid, "")).or_default();
                open.pop().into_iter().for_each(|nth| slices[nth].end = nanos(event.ts));
            }
            (_, "Profile" | "ProfileChunk" | "CpuProfile") if data.is_object() => {
                let (_, profile) = profiles
                    .entry((pid, event.id.to_string()))
                    .or_insert_with(|| (sketch.thread(pid, tid, ""), CpuProfile::default()));
                let piece: Option<CpuProfile> = serde_json::from_value(data["cpuProfile"].take())
                    .map_err(|error| format!("{error}, at time {}", event.ts))?;
                let (piece, steps) = (piece.unwrap_or_default(), data["timeDeltas"].as_array().into_iter().flatten());
                profile.start_time = data["startTime"].as_f64().unwrap_or(profile.start_time.max(piece.start_time));
                profile.nodes.extend(piece.nodes);
                profile.samples.extend(piece.samples);
                profile.time_deltas.extend(steps.filter_map(Value::as_f64).chain(piece.time_deltas));
            }
            _ => {}
        }
    }
    profiles
        .into_values()
        .filter(|(_, it)| !it.samples.is_empty())
        .try_for_each(|(thread, profile)| profile.add_to(&mut sketch, thread))?;
    threads.into_iter().try_for_each(|(thread, (slices, _))| add_slices(&mut sketch, thread, slices))?;
    sketch.note("Of a trace, only nested slices and V8's samples are read. A slice's time is wall time.");
    sketch.finish()
}
