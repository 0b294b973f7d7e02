//! The Firefox Profiler's files. Gecko's have tables of rows with a schema, and processed ones tables of columns.

use std::io::{self, Write};

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use whyslow_profile::{FrameId, StackId, Unit};

use crate::sketch::{Outcome, Sketch};
use crate::{Entry, Export};

fn length(table: &Value) -> usize {
    let longest = || table.as_object()?.values().filter_map(|column| Some(column.as_array()?.len())).max();
    table["data"].as_array().filter(|_| table["schema"].is_object()).map(Vec::len).or_else(longest).unwrap_or(0)
}

fn cell<'a>(table: &'a Value, column: &str, row: usize) -> &'a Value {
    table["schema"][column].as_u64().map_or(&table[column][row], |nth| &table["data"][row][nth as usize])
}

fn position(value: &Value) -> Option<usize> {
    value.as_u64().map(|position| position as usize)
}

/// Later versions have the tables once, for all threads.
struct Tables<'a> {
    profile: &'a Value,
    owner: &'a Value,
}

impl Tables<'_> {
    fn text(&self, at: &Value) -> &str {
        let strings = [&self.owner["stringArray"], &self.owner["stringTable"], &self.profile["shared"]["stringArray"]];
        position(at).and_then(|at| strings.iter().find_map(|strings| strings[at].as_str())).unwrap_or("")
    }

    fn frame(&self, row: usize, sketch: &mut Sketch) -> FrameId {
        let (frames, functions) = (&self.owner["frameTable"], &self.owner["funcTable"]);
        let line = cell(frames, "line", row).as_i64();
        let Some(function) = position(cell(frames, "func", row)) else {
            // `name (url:line:column)`
            let location = self.text(cell(frames, "location", row));
            let (name, place) = location
                .strip_suffix(')')
                .and_then(|it| it.rsplit_once(" ("))
                .filter(|it| it.1.contains(':'))
                .unwrap_or((location, ""));
            let file = place.trim_end_matches(|it: char| it == ':' || it.is_ascii_digit());
            return sketch.frame(
                name,
                None,
                file,
                line.or(place[file.len()..].split(':').nth(1).and_then(|it| it.parse().ok())).unwrap_or(0),
            );
        };
        let library = position(cell(functions, "resource", function))
            .and_then(|it| position(cell(&self.owner["resourceTable"], "lib", it)));
        let path = library.and_then(|library| self.profile["libs"][library]["path"].as_str()).unwrap_or("");
        let name = self.text(cell(functions, "name", function));
        if let Some(address) = name.strip_prefix("0x").and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
            return sketch.nameless(path, address);
        }
        let source = position(cell(functions, "source", function))
            .map(|it| cell(&self.profile["shared"]["sources"], "filename", it));
        let (module, file) = (sketch.module(path), self.text(source.unwrap_or(cell(functions, "fileName", function))));
        sketch.frame(name, module, file, line.or(cell(functions, "lineNumber", function).as_i64()).unwrap_or(0))
    }

    fn stacks(&self, sketch: &mut Sketch) -> Result<Vec<StackId>, String> {
        let frames = Vec::from_iter((0..length(&self.owner["frameTable"])).map(|row| self.frame(row, sketch)));
        let (table, mut stacks) = (&self.owner["stackTable"], Vec::new());
        for row in 0..length(table) {
            let back =
                position(cell(table, "prefixOffset", row)).filter(|&back| back > 0).map(|back| row.wrapping_sub(back));
            let caller = position(cell(table, "prefix", row)).or(back).map(|prefix| stacks.get(prefix).copied());
            match (caller, position(cell(table, "frame", row)).and_then(|frame| frames.get(frame))) {
                (Some(None), _) | (_, None) => return Err(format!("stack {row} has an unknown frame or prefix")),
                (caller, Some(&frame)) => stacks.push(sketch.call(caller.flatten(), frame)),
            }
        }
        Ok(stacks)
    }
}

/// Each process counts time from its own start. `origin` is that of the first.
fn add(profile: &Value, origin: Option<f64>, sketch: &mut Sketch) -> Result<(), String> {
    let start = profile["meta"]["startTime"].as_f64();
    let delay = start.zip(origin).map_or(0.0, |(start, origin)| start - origin);
    let (shared, interval) = (
        Tables { profile, owner: &profile["shared"] }.stacks(sketch)?,
        profile["meta"]["interval"].as_f64().unwrap_or(1.0),
    );
    for (nth, owner) in (0..).zip(profile["threads"].as_array().into_iter().flatten()) {
        let (own, samples) = (Tables { profile, owner }.stacks(sketch)?, &owner["samples"]);
        let number = |key: &str| owner[key].as_u64().or_else(|| owner[key].as_str()?.parse().ok());
        let pid = number("pid").unwrap_or(0) as u32;
        sketch.process(pid, owner["processName"].as_str().unwrap_or(""));
        let thread = sketch.thread(pid, number("tid").unwrap_or(nth), owner["name"].as_str().unwrap_or(""));
        let (name, unit, scale) = match samples["weightType"].as_str() {
            Some("bytes") => ("bytes", Unit::Bytes, 1.0),
            Some("tracing-ms") => ("time", Unit::Nanoseconds, 1e6),
            _ if profile["meta"]["usesOnlyCounts"] == true => ("samples", Unit::Count, 1.0),
            _ => ("time", Unit::Nanoseconds, interval * 1e6),
        };
        let (event, mut now) = (sketch.event(name, unit, None)?, 0.0);
        for row in 0..length(samples) {
            now = cell(samples, "time", row)
                .as_f64()
                .unwrap_or(now + cell(samples, "timeDeltas", row).as_f64().unwrap_or(0.0));
            let stack = position(cell(samples, "stack", row))
                .and_then(|stack| if own.is_empty() { &shared } else { &own }.get(stack).copied());
            let (stack, weight) =
                (stack.unwrap_or_else(|| sketch.stack([])), cell(samples, "weight", row).as_f64().unwrap_or(1.0));
            sketch.sample(event, thread, ((delay + now) * 1e6) as u64, stack, (weight * scale).round() as u64);
        }
    }
    profile["processes"].as_array().into_iter().flatten().try_for_each(|process| add(process, origin.or(start), sketch))
}

pub(crate) fn read(file: Value, mut sketch: Sketch) -> Outcome {
    let profile = if file["threads"].is_array() { &file } else { &file["profile"] };
    profile["threads"].as_array().ok_or("it has no `threads`")?;
    add(profile, None, &mut sketch)?;
    sketch.meta.command = Vec::from_iter(profile["meta"]["product"].as_str().map(String::from));
    sketch.note("Markers are left out. Firefox samples waiting threads too, so its times may not all be CPU time.");
    sketch.finish()
}

fn thread(export: &Export<'_>, entries: &[Entry]) -> Value {
    let (mut strings, mut functions, mut frames, mut stacks) =
        (IndexSet::new(), IndexMap::new(), IndexSet::new(), IndexSet::new());
    let mut known = IndexMap::new();
    let samples = Vec::from_iter(entries.iter().map(|entry| {
        *known.entry(entry.stack).or_insert_with(|| {
            let path = export.path(entry.stack).into_iter();
            path.fold(None, |prefix, place| Some(stacks.insert_full((prefix, frames.insert_full(place).0)).0))
        })
    }));
    let places = Vec::from_iter(frames.into_iter().map(|place| export.place(place)));
    let numbers = Vec::from_iter(places.iter().map(|place| {
        let entry = functions.entry(place.function_number);
        let number = entry.index();
        entry.or_insert_with(|| {
            (strings.insert_full(place.function).0, place.file.map(|file| strings.insert_full(file).0))
        });
        number
    }));
    let (id, same) = (entries[0].thread, |value: Value, count: usize| vec![value; count]);
    let (about, (pid, tid)) = (&export.profile.threads[id], export.task(id));
    let (kind, scale) = [("tracing-ms", 1e6), ("bytes", 1.0), ("samples", 1.0)][export.unit as usize];
    let (in_frames, in_functions) = (|value| same(value, places.len()), |value| same(value, functions.len()));
    json!({
        "name": about.name, "isMainThread": pid == tid, "pid": pid.to_string(), "tid": tid, "processType": "default",
        "processName": export.profile.processes[about.process].name, "processStartupTime": 0, "processShutdownTime": null,
        "registerTime": about.start as f64 / 1e6, "unregisterTime": about.end.map(|end| end as f64 / 1e6), "pausedRanges": [],
        "samples": {
            "length": entries.len(), "stack": samples, "weightType": kind,
            "time": Vec::from_iter(entries.iter().map(|entry| entry.time as f64 / 1e6)),
            "weight": Vec::from_iter(entries.iter().map(|entry| entry.weight as f64 / scale)),
        },
        "stackTable": {
            "length": stacks.len(), "category": same(0.into(), stacks.len()), "subcategory": same(0.into(), stacks.len()),
            "prefix": Vec::from_iter(stacks.iter().map(|it| it.0)), "frame": Vec::from_iter(stacks.iter().map(|it| it.1)),
        },
        "frameTable": {
            "length": places.len(), "func": numbers, "line": Vec::from_iter(places.iter().map(|place| place.line)),
            "address": in_frames(json!(-1)), "inlineDepth": in_frames(0.into()), "category": in_frames(0.into()),
            "subcategory": in_frames(0.into()), "innerWindowID": in_frames(0.into()), "nativeSymbol": in_frames(Value::Null),
            "implementation": in_frames(Value::Null), "column": in_frames(Value::Null),
        },
        "funcTable": {
            "length": functions.len(), "name": Vec::from_iter(functions.values().map(|it| it.0)),
            "fileName": Vec::from_iter(functions.values().map(|it| it.1)), "isJS": in_functions(false.into()),
            "relevantForJS": in_functions(false.into()), "resource": in_functions(json!(-1)),
            "lineNumber": in_functions(Value::Null), "columnNumber": in_functions(Value::Null),
        },
        "markers": {"length": 0, "category": [], "data": [], "endTime": [], "name": [], "phase": [], "startTime": []},
        "resourceTable": {"length": 0, "lib": [], "name": [], "host": [], "type": []},
        "nativeSymbols": {"length": 0, "address": [], "functionSize": [], "libIndex": [], "name": []},
        "stringArray": Vec::from_iter(strings),
    })
}

/// Writes a processed profile of version 49, which the viewer upgrades.
pub fn write(export: &Export<'_>, out: impl Write) -> io::Result<()> {
    let meta = json!({
        "version": 24, "preprocessedProfileVersion": 49, "product": export.title(), "processType": 0, "symbolicated": true,
        "interval": 1.0, "startTime": export.profile.meta.started_unix_ms, "usesOnlyCounts": export.unit == Unit::Count,
        "categories": [{"name": "Other", "color": "grey", "subcategories": ["Other"]}], "markerSchema": [], "stackwalk": 1,
    });
    let threads = Vec::from_iter(export.by_thread().values().map(|entries| thread(export, entries)));
    Ok(serde_json::to_writer(out, &json!({"meta": meta, "libs": [], "pages": [], "threads": threads}))?)
}
