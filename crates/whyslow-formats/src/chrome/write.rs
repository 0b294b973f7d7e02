//! Writes each thread's stacks as nested slices, with its states, its calls and the collections on tracks beside them.

use std::io::{self, Write};
use std::ops::Range;

use indexmap::IndexMap;
use serde_json::{Value, json};
use whyslow_profile::{Nanos, Unit};

use super::BESIDE;
use crate::{Entry, Export};

fn slice((pid, tid): (u32, u32), category: &str, name: &str, times: Range<Nanos>) -> Value {
    let (start, length) = (times.start as f64 / 1e3, (times.end - times.start) as f64 / 1e3);
    json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": length})
}

fn title((pid, tid): (u32, u32), category: &str, kind: &str, name: &str) -> Value {
    json!({"ph": "M", "cat": category, "name": kind, "pid": pid, "tid": tid, "args": {"name": name}})
}

/// A function's slice goes on while entry after entry is in it. They are in order of their starts, the outer first.
fn slices<'a>(export: &Export<'a>, entries: &[Entry]) -> Vec<(&'a str, Range<Nanos>)> {
    let (mut all, mut open, mut now) = (Vec::<(&str, Range<Nanos>)>::new(), Vec::<(usize, usize)>::new(), 0);
    for entry in entries {
        // Samples come a little early or late.
        if entry.time > now + entry.weight / 2 {
            (open, now) = (Vec::new(), entry.time);
        }
        let path = Vec::from_iter(export.path(entry.stack).into_iter().map(|place| export.place(place)));
        open.truncate(open.iter().zip(&path).take_while(|(open, place)| open.0 == place.function_number).count());
        for place in &path[open.len()..] {
            open.push((place.function_number, all.len()));
            all.push((place.function, now..now));
        }
        now = now.saturating_add(entry.weight);
        open.iter().for_each(|&(_, nth)| all[nth].1.end = now);
    }
    all
}

/// See the module.
pub fn write(export: &Export<'_>, mut out: impl Write) -> io::Result<()> {
    if export.unit != Unit::Nanoseconds {
        return Err(io::Error::other(format!(
            "a trace shows time, and `{}` is not time: choose another format",
            export.measure
        )));
    }
    let mut separator = "{\"traceEvents\":[\n";
    let mut put = |event: Value| write!(out, "{}{event}", std::mem::replace(&mut separator, ",\n"));
    for process in export.profile.processes.values() {
        put(title((process.pid, process.pid), "", "process_name", &process.name))?;
    }
    for (thread, entries) in export.by_thread() {
        put(title(export.task(thread), "", "thread_name", &export.profile.threads[thread].name))?;
        slices(export, &entries)
            .into_iter()
            .try_for_each(|(name, times)| put(slice(export.task(thread), &export.measure, name, times)))?;
    }
    let mut tracks = IndexMap::new();
    for stretch in &export.stretches {
        let (key, task) = (
            (stretch.pid, stretch.tid, stretch.track),
            (stretch.pid, (crate::sketch::FIRST_MADE_UP + tracks.len()) as u32),
        );
        if !tracks.contains_key(&key) {
            put(title(
                task,
                BESIDE,
                "thread_name",
                &stretch.tid.map_or(stretch.track.into(), |tid| format!("{tid} {}", stretch.track)),
            ))?;
        }
        put(slice(*tracks.entry(key).or_insert(task), BESIDE, &stretch.name, stretch.times.clone()))?;
    }
    put(json!({"ph": "M", "name": "command", "pid": 0, "args": {"name": export.title()}}))?;
    writeln!(out, "\n]}}")
}
