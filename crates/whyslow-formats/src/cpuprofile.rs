//! V8's CPU profile: a tree of calls, and the node and time of each sample. Chrome's traces hold the same in pieces.

use rustc_hash::FxHashMap;
use serde::Deserialize;
use whyslow_profile::{FrameId, StackId, ThreadId, Unit};

use crate::sketch::{Outcome, Sketch};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CallFrame {
    function_name: String,
    url: String,
    line_number: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Node {
    id: u64,
    call_frame: CallFrame,
    parent: Option<u64>,
    children: Vec<u64>,
}

/// The older form, whose nodes hold each other and whose lines count from 1.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Nested {
    id: u64,
    function_name: String,
    url: String,
    line_number: i64,
    children: Vec<Nested>,
}

/// Times are in microseconds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct CpuProfile {
    pub(crate) nodes: Vec<Node>,
    head: Option<Nested>,
    pub(crate) start_time: f64,
    pub(crate) samples: Vec<u64>,
    pub(crate) time_deltas: Vec<f64>,
    timestamps: Vec<f64>,
}

fn frame(sketch: &mut Sketch, CallFrame { function_name, url, line_number }: &CallFrame) -> Option<FrameId> {
    let name = match function_name.as_str() {
        "(root)" => return None,
        "" => "(anonymous)".to_owned(),
        "(program)" | "(idle)" | "(garbage collector)" => format!("[{}]", function_name.trim_matches(['(', ')'])),
        name => name.to_owned(),
    };
    Some(sketch.frame(
        &name,
        None,
        url.trim_start_matches("file://"),
        line_number.map_or(0, |line| line.saturating_add(1)),
    ))
}

impl CpuProfile {
    fn flatten(&mut self) {
        let mut waiting = Vec::from_iter(self.head.take().map(|head| (head, None)));
        while let Some((Nested { id, function_name, url, line_number, children }, parent)) = waiting.pop() {
            let call_frame = CallFrame { function_name, url, line_number: Some(line_number.saturating_sub(1)) };
            self.nodes.push(Node { id, call_frame, parent, children: Vec::new() });
            waiting.extend(children.into_iter().map(|child| (child, Some(id))));
        }
    }

    /// Each node's stack. Nodes on a cycle have none.
    fn stacks(&self, sketch: &mut Sketch) -> FxHashMap<u64, Option<StackId>> {
        let mut parents: FxHashMap<u64, u64> =
            self.nodes.iter().flat_map(|node| node.children.iter().map(|&child| (child, node.id))).collect();
        parents.extend(self.nodes.iter().filter_map(|node| Some((node.id, node.parent?))));
        let mut children: FxHashMap<Option<u64>, Vec<&Node>> = FxHashMap::default();
        self.nodes.iter().for_each(|node| children.entry(parents.get(&node.id).copied()).or_default().push(node));
        let (mut stacks, mut waiting) = (FxHashMap::default(), vec![(None, None)]);
        while let Some((parent, caller)) = waiting.pop() {
            for node in children.remove(&parent).unwrap_or_default() {
                let stack = frame(sketch, &node.call_frame).map(|frame| sketch.call(caller, frame)).or(caller);
                stacks.insert(node.id, stack);
                waiting.push((Some(node.id), stack));
            }
        }
        stacks
    }

    /// A sample stands for the time until the next.
    pub(crate) fn add_to(mut self, sketch: &mut Sketch, thread: ThreadId) -> Result<(), String> {
        self.flatten();
        let (stacks, event, mut now) =
            (self.stacks(sketch), sketch.event("cpu", Unit::Nanoseconds, None)?, self.start_time);
        let stepped = self.time_deltas.iter().map(|step| {
            now += step;
            now
        });
        let times = if self.timestamps.is_empty() { stepped.collect() } else { self.timestamps };
        if times.is_empty() && !self.samples.is_empty() {
            return Err("its samples have no times".into());
        }
        let mut samples = Vec::from_iter(times.into_iter().map(|time| (time * 1e3) as u64).zip(self.samples));
        samples.sort_by_key(|sample| sample.0);
        let usual = samples
            .first()
            .zip(samples.last())
            .map_or(0, |(first, last)| (last.0 - first.0) / (samples.len() as u64 - 1).max(1));
        for (nth, &(time, node)) in samples.iter().enumerate() {
            let stack = stacks.get(&node).copied().flatten().unwrap_or_else(|| sketch.stack([]));
            sketch.sample(event, thread, time, stack, samples.get(nth + 1).map_or(usual, |next| next.0 - time));
        }
        Ok(())
    }
}

pub(crate) fn read(profile: CpuProfile, mut sketch: Sketch) -> Outcome {
    let thread = sketch.thread(0, 0, "main");
    profile.add_to(&mut sketch, thread)?;
    sketch.note("V8's profiles have no native frames, and each function's line is the one where it starts.");
    sketch.finish()
}
