//! Java's flight recordings, by the JDK or by async-profiler: samples, allocations, collections and locks.

mod chunk;

use chunk::{Chunk, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{FrameId, Pause, Shape, StackEnd, StackId, ThreadId, Unit};
use whyslow_runtimes::jvm::{MODULE, names};

use crate::sketch::{Outcome, Sketch};

pub(crate) const MAGIC: &[u8] = b"FLR\0";

const WANTED: [&str; 10] = [
    "ExecutionSample",
    "CPUTimeSample",
    "ObjectAllocationSample",
    "ObjectAllocationInNewTLAB",
    "ObjectAllocationOutsideTLAB",
    "JavaMonitorEnter",
    "ThreadPark",
    "GarbageCollection",
    "GCPhasePause",
    "GCHeapSummary",
];

struct Reader {
    sketch: Sketch,
    /// By their keys in the chunk being read.
    stacks: FxHashMap<u64, StackId>,
    /// The threads that have had a sample of allocation. The first one's weight covers the time before the recording.
    allocators: FxHashSet<ThreadId>,
    /// What is known of each collection, and its pauses.
    collections: FxHashMap<u64, (Pause, Vec<(u64, u64)>)>,
}

impl Reader {
    fn frame(&mut self, chunk: &Chunk<'_>, frame: &Value) -> FrameId {
        let [class, method] =
            [&["method", "type", "name"][..], &["method", "name"]].map(|path| chunk.text(frame, path).unwrap_or(""));
        let line = chunk.number(frame, &["lineNumber"]).map_or(0, |line| i64::from(line as i32));
        // async-profiler gives a native frame its library for a class.
        if class.is_empty()
            || class.contains(".so")
            || class.starts_with(['/', '['])
            || chunk.text(frame, &["type"]).is_some_and(|it| ["C++", "Kernel"].contains(&it))
        {
            let module = self.sketch.module(if class.is_empty() { "/usr/lib/[native]" } else { class });
            return self.sketch.frame(method, module, "", 0);
        }
        let file = class.split(['$', '+']).next().unwrap_or(class).replace('.', "/") + ".java";
        self.sketch.frame(&names::method(class, method), None, &file, line)
    }

    fn stack(&mut self, chunk: &Chunk<'_>, event: &Value) -> StackId {
        let Some(trace @ &Value::Constant(_, key)) = chunk.get(event, &["stackTrace"]) else {
            return StackEnd::Cut.root();
        };
        if !self.stacks.contains_key(&key) {
            let frames = if let Some(Value::List(frames)) = chunk.get(trace, &["frames"]) { &frames[..] } else { &[] };
            let frames = Vec::from_iter(frames.iter().rev().map(|frame| self.frame(chunk, frame)));
            let end = if chunk.number(trace, &["truncated"]) == Some(0) { StackEnd::Complete } else { StackEnd::Cut };
            self.stacks.insert(key, self.sketch.builder.stack(end, frames));
        }
        self.stacks[&key]
    }

    fn thread(&mut self, chunk: &Chunk<'_>, event: &Value, field: &str) -> Option<ThreadId> {
        let name = chunk
            .text(event, &[field, "javaName"])
            .filter(|name| !name.is_empty())
            .or(chunk.text(event, &[field, "osName"]));
        Some(self.sketch.thread(0, chunk.number(event, &[field, "osThreadId"])?, name.unwrap_or("")))
    }

    fn collection(&mut self, chunk: &Chunk<'_>, kind: &str, event: &Value, times: (u64, u64)) -> Option<()> {
        let (about, pauses) = self.collections.entry(chunk.number(event, &["gcId"])?).or_default();
        match (kind, chunk.text(event, &["when"])) {
            ("GCPhasePause", _) => pauses.push(times),
            ("GCHeapSummary", Some("Before GC")) => about.before = chunk.number(event, &["heapUsed"]),
            ("GCHeapSummary", _) => about.after = chunk.number(event, &["heapUsed"]),
            _ => {
                (about.start, about.length) = (times.0, chunk.nanos(chunk.number(event, &["sumOfPauses"])?));
                (about.generation, about.cause) =
                    (chunk.text(event, &["name"])?.into(), chunk.text(event, &["cause"]).map(String::from));
            }
        }
        Some(())
    }

    fn event(&mut self, chunk: &Chunk<'_>, kind: &str, event: &Value, has_samples: bool) -> Option<()> {
        let (number, class) = (|name| chunk.number(event, &[name]), |field| chunk.text(event, &[field, "name"]));
        let (time, length) = (chunk.time(number("startTime")?), chunk.nanos(number("duration").unwrap_or(0)));
        if kind.starts_with('G') {
            return self.collection(chunk, kind, event, (time, length));
        }
        let thread = ["sampledThread", "eventThread"].into_iter().find_map(|field| self.thread(chunk, event, field));
        let (thread, stack) = (thread.unwrap_or_else(|| self.sketch.thread(0, 0, "unknown")), self.stack(chunk, event));
        match kind {
            "ExecutionSample" | "CPUTimeSample" => {
                let id = self
                    .sketch
                    .event(if kind == "CPUTimeSample" { "cpu-time-samples" } else { "samples" }, Unit::Count, Some(1))
                    .ok()?;
                self.sketch.sample(id, thread, time, stack, 1);
            }
            "JavaMonitorEnter" | "ThreadPark" => {
                let name = class("monitorClass").or(class("parkedClass")).map(names::of_class);
                let is_lock = kind == "JavaMonitorEnter"
                    || name.as_ref().is_some_and(|name| name.contains("Lock$") || name.ends_with("Lock"));
                let about = (number("address").unwrap_or(0), name, self.thread(chunk, event, "previousOwner"));
                self.sketch.sleep(
                    thread,
                    (time, length),
                    stack,
                    if is_lock { Shape::Lock } else { Shape::Signal },
                    about,
                );
            }
            // The two kinds of event about allocation would count each byte twice.
            _ if has_samples != (kind == "ObjectAllocationSample") || has_samples && self.allocators.insert(thread) => {
            }
            _ => {
                let (size, name) = (number("allocationSize"), names::of_class(class("objectClass")?));
                self.sketch.objects(
                    thread,
                    time,
                    stack,
                    &name,
                    (number("weight").or(number("tlabSize")).or(size)?, size.unwrap_or(0)),
                );
            }
        }
        Some(())
    }

    fn chunk(&mut self, chunk: &Chunk<'_>) -> Result<(), usize> {
        self.stacks.clear();
        let has_samples = chunk.events(|name| name == "jdk.ObjectAllocationSample").next().is_some();
        for event in chunk.events(|name| name.strip_prefix("jdk.").is_some_and(|kind| WANTED.contains(&kind))) {
            let (name, event) = event?;
            self.event(chunk, &name["jdk.".len()..], &event, has_samples);
        }
        Ok(())
    }
}

pub(crate) fn read(bytes: &[u8]) -> Outcome {
    let (sketch, (stacks, allocators, collections)) = (Sketch::of_runtime(MODULE, names::LIBRARY), Default::default());
    let (mut reader, mut start) = (Reader { sketch, stacks, allocators, collections }, 0);
    while start < bytes.len() {
        let rest = &bytes[start..];
        let is_cut = whyslow_binary::Bytes::at(rest, 8).big_u64().is_none_or(|length| length > rest.len() as u64);
        match Chunk::parse(rest) {
            Ok(chunk) => {
                reader.chunk(&chunk).map_err(|at| format!("an event is damaged, at byte {}", start + at))?;
                start = start.saturating_add(chunk.length);
            }
            Err(_) if is_cut && start > 0 => start = bytes.len(),
            Err((at, fault)) => return Err(format!("{fault}, at byte {}", start + at)),
        }
        is_cut.then(|| reader.sketch.cut_short(format_args!("byte {}", bytes.len())));
    }
    let Reader { mut sketch, collections, .. } = reader;
    for (about, mut pauses) in collections.into_values().filter(|(about, _)| !about.generation.is_empty()) {
        pauses.extend(pauses.is_empty().then_some((about.start, about.length)));
        let (before, after) = if pauses.len() == 1 { (about.before, about.after) } else { (None, None) };
        pauses.into_iter().for_each(|(start, length)| {
            sketch.pause(0, Pause { start, length, count: 1, before, after, ..about.clone() })
        });
    }
    sketch.note("JFR samples only some threads in each turn, so its samples are counts and not time. It has only waits that were long.");
    sketch.finish()
}
