//! speedscope's file: shared frames, and for each thread either weighted stacks or the opening and closing of frames.

use std::io::{self, Write};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use whyslow_profile::{FrameId, StackId, Unit};

use crate::Export;
use crate::sketch::{self, Outcome, Sketch};

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Frame {
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<i64>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct Shared {
    frames: Vec<Frame>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type")]
    kind: char,
    frame: usize,
    at: f64,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Thread {
    #[serde(rename = "type")]
    kind: String,
    name: String,
    unit: String,
    start_value: f64,
    end_value: f64,
    samples: Vec<Vec<usize>>,
    weights: Vec<f64>,
    #[serde(skip_serializing)]
    events: Vec<Event>,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct File {
    #[serde(rename = "$schema")]
    schema: String,
    name: String,
    shared: Shared,
    profiles: Vec<Thread>,
}

impl Thread {
    /// Each stack with its weight, in order.
    fn stacks(&self, frames: &[FrameId], sketch: &mut Sketch) -> Option<Vec<(Option<StackId>, f64)>> {
        let mut all = Vec::new();
        for (path, &weight) in self.samples.iter().zip(&self.weights) {
            all.push((
                Some(sketch.stack(path.iter().map(|&nth| frames.get(nth).copied()).collect::<Option<Vec<_>>>()?)),
                weight,
            ));
        }
        let (mut open, mut last) = (Vec::new(), self.start_value);
        for event in &self.events {
            all.push((open.last().copied(), event.at - std::mem::replace(&mut last, event.at)));
            match event.kind {
                'O' => open.push(sketch.call(open.last().copied(), *frames.get(event.frame)?)),
                _ => drop(open.pop()),
            }
        }
        Some(all)
    }
}

pub(crate) fn read(file: File, mut sketch: Sketch) -> Outcome {
    let frame = |it: &Frame| sketch.frame(&it.name, None, it.file.as_deref().unwrap_or(""), it.line.unwrap_or(0));
    let frames = Vec::from_iter(file.shared.frames.iter().map(frame));
    for (nth, profile) in (1..).zip(&file.profiles) {
        let (unit, scale) = sketch::unit(&profile.unit);
        let event = sketch.event(["time", "bytes", "samples"][unit as usize], unit, None)?;
        let (thread, mut now) = (sketch.thread(0, nth, &profile.name), profile.start_value);
        let stacks = profile
            .stacks(&frames, &mut sketch)
            .ok_or_else(|| format!("profile {nth} has a frame that is not in `shared`"))?;
        for (stack, weight) in stacks.into_iter().filter(|&(_, weight)| weight > 0.0) {
            let time = if unit == Unit::Nanoseconds { (now * scale) as u64 } else { 0 };
            stack
                .into_iter()
                .for_each(|stack| sketch.sample(event, thread, time, stack, (weight * scale).round() as u64));
            now += weight;
        }
    }
    sketch.meta.command = Vec::from_iter(Some(file.name).filter(|name| !name.is_empty()));
    sketch.note("speedscope's files have no waits, and each thread's times leave its idle stretches out.");
    sketch.finish()
}

/// Writes a profile for each thread, the busiest first.
pub fn write(export: &Export<'_>, out: impl Write) -> io::Result<()> {
    let (mut frames, unit) = (IndexMap::new(), ["nanoseconds", "bytes", "none"][export.unit as usize]);
    let mut number = |place| {
        let place = export.place(place);
        let entry = frames.entry(place.function_number);
        let number = entry.index();
        entry.or_insert_with(|| Frame { name: place.function.into(), file: place.file.map(String::from), line: None });
        number
    };
    let mut profiles = Vec::new();
    for (thread, entries) in export.by_thread() {
        let runs = || entries.chunk_by(|a, b| a.stack == b.stack);
        let weights = Vec::from_iter(runs().map(|run| run.iter().map(|entry| entry.weight as f64).sum()));
        profiles.push(Thread {
            kind: "sampled".into(),
            name: format!("{} {}", export.profile.threads[thread].name, export.task(thread).1),
            unit: unit.into(),
            end_value: weights.iter().sum(),
            samples: runs().map(|run| export.path(run[0].stack).into_iter().map(&mut number).collect()).collect(),
            weights,
            ..Thread::default()
        });
    }
    profiles.sort_by(|a, b| b.end_value.total_cmp(&a.end_value));
    let (schema, shared) = (
        "https://www.speedscope.app/file-format-schema.json".into(),
        Shared { frames: frames.into_values().collect() },
    );
    Ok(serde_json::to_writer(out, &File { schema, name: export.title(), shared, profiles })?)
}
