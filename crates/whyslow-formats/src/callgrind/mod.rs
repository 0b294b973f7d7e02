//! Valgrind's callgrind format: costs by line, and for each call the cost of all that it did. It has no stacks.

mod graph;
mod write;

use graph::Graph;
use rustc_hash::FxHashMap;
use whyslow_profile::Unit;
pub use write::write;

use crate::sketch::{self, Outcome, Sketch, content, is_unfinished, lines};

pub(crate) fn is_one(text: &str) -> bool {
    lines(text).take(64).any(|(_, line)| line.starts_with("events:") || line.starts_with("# callgrind format"))
}

/// A name can be given a number when it first comes, and then go by that.
#[derive(Default)]
struct Abbreviations<'a>(FxHashMap<(u8, &'a str), &'a str>);

impl<'a> Abbreviations<'a> {
    fn expand(&mut self, kind: u8, text: &'a str) -> Option<&'a str> {
        let numbered = text.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        match numbered.filter(|(number, _)| number.parse::<u64>().is_ok()).map(|(number, name)| (number, name.trim())) {
            Some((number, "")) => self.0.get(&(kind, number)).copied(),
            Some((number, name)) => Some(*self.0.entry((kind, number)).insert_entry(name).get()),
            None => Some(text),
        }
    }
}

fn number(word: &str) -> Option<u64> {
    word.strip_prefix("0x").map_or_else(|| word.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

fn add(sums: &mut Vec<u64>, costs: &[u64]) {
    sums.resize(sums.len().max(costs.len()), 0);
    sums.iter_mut().zip(costs).for_each(|(sum, cost)| *sum = sum.saturating_add(*cost));
}

#[derive(Default)]
struct Reader<'a> {
    graph: Graph<'a>,
    names: Abbreviations<'a>,
    events: Vec<&'a str>,
    command: Option<&'a str>,
    /// For each event, what the `summary:` lines state for the whole run, and the sum of the lines' own costs.
    stated: Vec<u64>,
    spent: Vec<u64>,
    /// Whether each of the leading columns is the line.
    positions: Vec<bool>,
    line: u64,
    object: &'a str,
    file: &'a str,
    /// The file of inlined code, and the function.
    inner_file: &'a str,
    function: Option<usize>,
    called_object: Option<&'a str>,
    called_file: Option<&'a str>,
    callee: Option<usize>,
    /// Whether the next costs are those of a call.
    is_call: bool,
}

impl<'a> Reader<'a> {
    fn costs(&mut self, line: &str) -> Option<()> {
        let mut words = line.split_whitespace();
        for (&is_line, word) in self.positions.iter().zip(&mut words).collect::<Vec<_>>() {
            let value = match word.split_at_checked(1)? {
                ("*", _) => self.line,
                ("+", step) => self.line.wrapping_add(number(step)?),
                ("-", step) => self.line.wrapping_sub(number(step)?),
                _ => number(word)?,
            };
            self.line = if is_line { value } else { self.line };
        }
        let (costs, function) =
            (words.take(self.events.len()).map(number).collect::<Option<Vec<u64>>>()?, self.function?);
        if std::mem::take(&mut self.is_call) {
            self.graph.call(function, (self.inner_file, self.line), self.callee?, costs.first().copied().unwrap_or(0));
        } else {
            self.graph.spend(function, (self.inner_file, self.line), &costs);
            add(&mut self.spent, &costs);
        }
        Some(())
    }

    fn read(&mut self, line: &'a str) -> Option<()> {
        if line.starts_with(|it: char| it.is_ascii_digit() || "+-*".contains(it)) {
            return self.costs(line);
        }
        let (key, rest) = line.split_at(line.find(['=', ':'])?);
        let value = rest[1..].trim();
        match key {
            "events" if self.events.is_empty() => self.events = value.split_whitespace().collect(),
            "positions" => self.positions = value.split_whitespace().map(|it| it == "line").collect(),
            "summary" => add(&mut self.stated, &value.split_whitespace().map(number).collect::<Option<Vec<_>>>()?),
            "cmd" => self.command = Some(value),
            "ob" => self.object = self.names.expand(b'o', value)?,
            "fl" => (self.file, self.inner_file) = self.names.expand(b'l', value).map(|file| (file, file))?,
            "fi" | "fe" => self.inner_file = self.names.expand(b'l', value)?,
            "fn" => {
                (self.function, self.inner_file) =
                    (Some(self.graph.function(self.object, self.file, self.names.expand(b'n', value)?)), self.file)
            }
            "cob" => self.called_object = Some(self.names.expand(b'o', value)?),
            "cfi" | "cfl" => self.called_file = Some(self.names.expand(b'l', value)?),
            "jfi" => drop(self.names.expand(b'l', value)?),
            "jfn" => drop(self.names.expand(b'n', value)?),
            "cfn" => {
                let (object, file) = (
                    self.called_object.take().unwrap_or(self.object),
                    self.called_file.take().unwrap_or(self.inner_file),
                );
                self.callee = Some(self.graph.function(object, file, self.names.expand(b'n', value)?));
            }
            "calls" => self.is_call = true,
            _ => {}
        }
        Some(())
    }
}

pub(crate) fn read(text: &str) -> Outcome {
    let (mut sketch, mut reader) = (Sketch::default(), Reader { positions: vec![true], ..Reader::default() });
    for (number, whole) in content(text) {
        match reader.read(whole.trim()) {
            None if is_unfinished(text, whole) => sketch.cut_short(format_args!("line {number}")),
            None if !reader.events.is_empty() => {
                return Err(format!("line {number} is not understood, or refers to what was not named"));
            }
            _ => {}
        }
    }
    let event = |name: &&str| {
        let (unit, scale) = sketch::unit(name);
        sketch.event(name, if scale == 1.0 { unit } else { Unit::Count }, None)
    };
    let events = reader.events.iter().map(event).collect::<Result<Vec<_>, String>>()?;
    sketch.meta.command = reader.command.into_iter().flat_map(str::split_whitespace).map(String::from).collect();
    let sums = reader.stated.iter().zip(&reader.spent).take(events.len());
    let rest = Vec::from_iter(sums.map(|(stated, spent)| stated.saturating_sub(*spent)));
    if rest.iter().any(|&cost| cost > 0) {
        let nowhere = reader.graph.function("", "", "[in no function]");
        reader.graph.spend(nowhere, ("", 0), &rest);
    }
    reader.graph.add_to(&mut sketch, &events);
    sketch.note("Self costs are exact. The file has calls but no stacks, so a function's cost is shared among its callers by theirs, and totals are estimates.");
    sketch.finish_timeless("times")
}
