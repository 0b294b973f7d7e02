//! pprof's `profile.proto`. Strings are positions in one table, and the other tables refer to each other by ids.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use rustc_hash::FxHashMap;
use whyslow_profile::{FrameId, ThreadId, Unit};

use crate::Export;
use crate::sketch::{self, Outcome, Sketch};

#[derive(Clone, PartialEq, Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(bytes = "vec", repeated, tag = "6")]
    strings: Vec<Vec<u8>>,
    #[prost(int64, tag = "9")]
    time: i64,
    #[prost(int64, tag = "10")]
    duration: i64,
    #[prost(uint64, tag = "14")]
    default_type: u64,
}

#[derive(Clone, PartialEq, Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    name: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
    #[prost(uint64, tag = "3")]
    number: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "4")]
    offset: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(bool, tag = "7")]
    has_functions: bool,
}

#[derive(Clone, PartialEq, Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping: u64,
    #[prost(uint64, tag = "3")]
    address: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

/// A location can have many inlined frames, and a sample many locations. No real stack has more than this.
const DEEPEST: usize = 1 << 17;

impl Profile {
    fn text(&self, position: u64) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.strings.get(position as usize).map_or(&[], Vec::as_slice))
    }

    /// Each location's frames, outermost first.
    fn frames(&self, sketch: &mut Sketch) -> FxHashMap<u64, Vec<FrameId>> {
        let functions: FxHashMap<u64, &Function> = self.functions.iter().map(|it| (it.id, it)).collect();
        let mappings: FxHashMap<u64, &Mapping> = self.mappings.iter().map(|it| (it.id, it)).collect();
        let frames =
            |location: &Location| {
                let mapping = mappings.get(&location.mapping);
                let path = mapping.map(|it| self.text(it.path)).unwrap_or_default();
                let (module, lines) = (sketch.module(&path), location.lines.iter().rev());
                let named = lines.filter_map(|line| Some((functions.get(&line.function)?, line.line)));
                let mut frames = Vec::from_iter(
                    named.map(|(it, line)| sketch.frame(&self.text(it.name), module, &self.text(it.file), line)),
                );
                if frames.is_empty() {
                    frames.push(sketch.nameless(
                        &path,
                        mapping.map_or(location.address, |it| {
                            location.address.wrapping_sub(it.start).wrapping_add(it.offset)
                        }),
                    ));
                }
                (location.id, frames)
            };
        self.locations.iter().map(frames).collect()
    }

    fn thread(&self, sample: &Sample, sketch: &mut Sketch, names: &mut IndexSet<String>) -> ThreadId {
        let label = |keys: &[&str]| sample.labels.iter().find(|label| keys.contains(&&*self.text(label.key)));
        let number = |keys| label(keys).map(|it| self.text(it.text).parse().unwrap_or(it.number));
        let name = label(&["thread", "thread name", "thread_name", "comm"])
            .map_or("all".into(), |label| self.text(label.text));
        let tid =
            number(&["tid", "thread id", "thread_id"]).unwrap_or_else(|| names.insert_full(name.to_string()).0 as u64);
        sketch.thread(number(&["pid"]).unwrap_or(0) as u32, tid, &name)
    }

    /// The columns to keep, the default first, each with its period. A count of samples beside what they measure is that period.
    fn columns(&self) -> Vec<(usize, Option<f64>)> {
        let total = |nth: usize| {
            self.samples.iter().filter_map(|it| it.values.get(nth)).map(|&value| value.max(0) as f64).sum::<f64>()
        };
        let counts = self.types.first().is_some_and(|first| self.text(first.name) == "samples");
        match self.types.len() {
            1 if counts => vec![(0, Some(1.0))],
            2 if counts => vec![(1, Some(total(1) / total(0).max(1.0)))],
            count => {
                let default = self.types.iter().position(|it| it.name == self.default_type).unwrap_or(count - 1);
                [default].into_iter().chain((0..count).filter(|&nth| nth != default)).map(|nth| (nth, None)).collect()
            }
        }
    }

    fn into_model(self, mut sketch: Sketch) -> Outcome {
        let (frames, mut names, mut columns) = (self.frames(&mut sketch), IndexSet::new(), Vec::new());
        for (nth, period) in self.columns() {
            let (unit, scale) = sketch::unit(&self.text(self.types[nth].unit));
            let event = sketch.event(
                &self.text(self.types[nth].name),
                unit,
                period.map(|period| (period * scale).round() as u64),
            )?;
            columns.push((nth, event, scale as u64));
        }
        for (number, sample) in (1..).zip(&self.samples) {
            let path = Vec::from_iter(
                sample.locations.iter().rev().filter_map(|id| frames.get(id)).flatten().copied().take(DEEPEST + 1),
            );
            if path.len() > DEEPEST {
                return Err(format!("sample {number} has over {DEEPEST} frames"));
            }
            let (stack, thread) = (sketch.stack(path), self.thread(sample, &mut sketch, &mut names));
            for &(nth, event, scale) in &columns {
                match sample.values.get(nth) {
                    Some(&value @ 1..) => sketch.sample(event, thread, 0, stack, (value as u64).saturating_mul(scale)),
                    Some(..=-1) => sketch.note("Negative values, as in the difference of two profiles, are left out."),
                    Some(0) | None => {}
                }
            }
        }
        (sketch.duration, sketch.meta.started_unix_ms) =
            (self.duration.max(0) as u64, self.time.max(0) as u64 / 1_000_000);
        sketch.finish_timeless("times")
    }
}

/// `None` if it is not one. The format has no mark.
pub(crate) fn read(bytes: &[u8]) -> Option<Outcome> {
    let (mut profile, mut rest, mut sketch) = (Profile::default(), bytes, Sketch::default());
    let merged = profile.merge(&mut rest);
    if profile.types.is_empty()
        || profile.strings.first().is_some_and(|first| !first.is_empty())
        || profile.strings.is_empty() && profile.samples.is_empty()
    {
        return None;
    }
    let at = bytes.len() - rest.len();
    Some(match merged {
        Err(error) if !error.to_string().contains("underflow") && !rest.is_empty() => {
            Err(format!("{error}, at byte {at}"))
        }
        _ if profile.strings.is_empty() => Err(format!("it ends at byte {}, before its names", bytes.len())),
        merged => {
            merged.err().into_iter().for_each(|_| sketch.cut_short(format_args!("byte {at}")));
            profile.into_model(sketch)
        }
    })
}

/// Writes it gzipped, with each thread's name and numbers as labels.
pub fn write(export: &Export<'_>, out: impl Write) -> io::Result<()> {
    let mut strings = IndexSet::from([String::new()]);
    let mut text = |text: &str| strings.get_index_of(text).unwrap_or_else(|| strings.insert_full(text.into()).0) as u64;
    let unit = match export.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Bytes => "bytes",
        Unit::Count => "count",
    };
    let mut profile = Profile {
        types: [("samples", "count"), (&export.measure, unit)]
            .map(|(name, unit)| ValueType { name: text(name), unit: text(unit) })
            .into(),
        time: (export.profile.meta.started_unix_ms as i64).saturating_mul(1_000_000),
        duration: export.profile.progress.duration as i64,
        ..Profile::default()
    };
    let (mut places, mut functions, mut modules) = (IndexSet::new(), IndexMap::new(), IndexSet::new());
    for ((thread, stack), (weight, samples)) in export.sums(|entry| (entry.thread, entry.stack)) {
        let (pid, tid) = export.task(thread);
        let labels = [("thread", text(&export.profile.threads[thread].name), 0), ("tid", 0, tid), ("pid", 0, pid)];
        profile.samples.push(Sample {
            locations: export
                .path(stack)
                .into_iter()
                .rev()
                .map(|place| places.insert_full(place).0 as u64 + 1)
                .collect(),
            values: vec![samples as i64, weight as i64],
            labels: labels
                .map(|(key, name, number)| Label { key: text(key), text: name, number: number.into() })
                .into(),
        });
    }
    for (id, place) in (1..).zip(places.into_iter().map(|place| export.place(place))) {
        let new = Function {
            id: functions.len() as u64 + 1,
            name: text(place.function),
            file: text(place.file.unwrap_or("")),
        };
        let function = functions.entry((place.function_number, place.file)).or_insert(new).id;
        let mapping = place.module.map_or(0, |module| modules.insert_full(module).0 as u64 + 1);
        profile.locations.push(Location {
            id,
            mapping,
            address: 0,
            lines: vec![Line { function, line: place.line.unwrap_or(0).into() }],
        });
    }
    let mapping =
        |(id, module)| Mapping { id, path: text(&export.module(module)), has_functions: true, ..Mapping::default() };
    (profile.mappings, profile.functions) =
        ((1..).zip(modules).map(mapping).collect(), functions.into_values().collect());
    profile.strings = strings.into_iter().map(String::into_bytes).collect();
    let mut packer = GzEncoder::new(out, Compression::default());
    packer.write_all(&profile.encode_to_vec())?;
    packer.finish().map(drop)
}
