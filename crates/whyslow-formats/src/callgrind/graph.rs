//! From a graph of calls to stacks.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use whyslow_profile::{EventId, FrameId, StackId};

use crate::sketch::Sketch;

/// A cost is split among callers while each part is at least one in this many of all. The rest follows the largest.
const FINEST: f64 = 20_000.0;
const DEEPEST: usize = 64;

/// A file and a line.
type Place<'a> = (&'a str, u64);

#[derive(Default)]
struct Function<'a> {
    costs: BTreeMap<Place<'a>, Vec<u64>>,
    /// The first event's cost in it, by the caller and the place there.
    callers: BTreeMap<(usize, Place<'a>), u64>,
}

/// By object, file and name.
#[derive(Default)]
pub(super) struct Graph<'a>(IndexMap<[&'a str; 3], Function<'a>>);

/// The calls of one function, the largest first, each with its share.
type Callers = Vec<(usize, FrameId, f64)>;

/// The stacks that lead to a function, each with its share, the largest first.
fn paths(function: usize, callers: &[Callers], least: f64, sketch: &mut Sketch) -> Vec<(Option<StackId>, f64)> {
    let (mut found, mut waiting) = (Vec::new(), vec![(vec![function], Vec::new(), 1.0)]);
    while let Some((mut functions, mut frames, mut share)) = waiting.pop() {
        while frames.len() < DEEPEST {
            let open = callers[functions[functions.len() - 1]].iter().filter(|call| !functions.contains(&call.0));
            let open = Vec::from_iter(open.take(DEEPEST));
            let (Some((largest, others)), all) = (open.split_first(), open.iter().map(|call| call.2).sum::<f64>())
            else {
                break;
            };
            let whole = share;
            for call in others.iter().take_while(|call| whole * call.2 / all >= least) {
                waiting.push((
                    [&functions[..], &[call.0]].concat(),
                    [&frames[..], &[call.1]].concat(),
                    whole * call.2 / all,
                ));
                share -= whole * call.2 / all;
            }
            functions.push(largest.0);
            frames.push(largest.1);
        }
        found.push(((!frames.is_empty()).then(|| sketch.stack(frames.into_iter().rev())), share));
    }
    found.sort_by(|a, b| b.1.total_cmp(&a.1));
    found
}

impl<'a> Graph<'a> {
    pub(super) fn function(&mut self, object: &'a str, file: &'a str, name: &'a str) -> usize {
        let entry = self.0.entry([object, file, name]);
        let number = entry.index();
        entry.or_default();
        number
    }

    pub(super) fn spend(&mut self, function: usize, place: Place<'a>, costs: &[u64]) {
        super::add(self.0[function].costs.entry(place).or_default(), costs);
    }

    pub(super) fn call(&mut self, caller: usize, place: Place<'a>, callee: usize, cost: u64) {
        let sum = self.0[callee].callers.entry((caller, place)).or_default();
        *sum = sum.saturating_add(cost);
    }

    /// A line of another file, from inlining, goes by the function's own file and has no number.
    fn frame(&self, function: usize, (file, line): Place<'_>, sketch: &mut Sketch) -> FrameId {
        let [object, home, name] = self.0.keys()[function];
        let module = sketch.module(object);
        sketch.frame(name, module, home, if file == home { line as i64 } else { 0 })
    }

    pub(super) fn add_to(&self, sketch: &mut Sketch, events: &[EventId]) {
        let own = |function: &Function<'_>| {
            function.costs.values().filter_map(|costs| costs.first()).map(|&cost| cost as f64).sum::<f64>()
        };
        let (thread, least) = (sketch.thread(0, 0, "all"), self.0.values().map(own).sum::<f64>().max(1.0) / FINEST);
        let callers =
            Vec::from_iter(self.0.values().map(|function| {
                let mut calls =
                    Callers::from_iter(function.callers.iter().map(|(&(caller, place), &cost)| {
                        (caller, self.frame(caller, place, sketch), cost.max(1) as f64)
                    }));
                calls.sort_by(|a, b| b.2.total_cmp(&a.2));
                calls
            }));
        for (number, function) in self.0.values().enumerate().filter(|(_, function)| !function.costs.is_empty()) {
            let paths = paths(number, &callers, least / own(function), sketch);
            for (&place, costs) in &function.costs {
                let (frame, mut left) = (self.frame(number, place, sketch), costs.clone());
                let worthy = paths
                    .partition_point(|path| path.1 * costs.first().copied().unwrap_or(0) as f64 >= least / 16.0)
                    .max(1);
                for (nth, &(caller, share)) in paths[..worthy].iter().enumerate().rev() {
                    let stack = sketch.call(caller, frame);
                    for ((&event, &cost), left) in events.iter().zip(costs).zip(&mut left) {
                        let part = if nth == 0 { *left } else { ((cost as f64 * share) as u64).min(*left) };
                        *left -= part;
                        (part > 0).then(|| sketch.sample(event, thread, 0, stack, part));
                    }
                }
            }
        }
    }
}
