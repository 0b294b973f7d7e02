//! Puts Python's frames where the interpreter's loop is in a native stack.
//!
//! Python's frames are on the heap, and can be read only after the sample, when the thread has moved on. But the sample has
//! the loop's pointer to its next instruction, in a register or on the stack, and that gives the function and the line
//! exactly. Only its callers come from a reading: the nearest in time that agrees with the sample.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::host;
use whyslow_binary::unwind::Cursor;

use super::code::{Code, Objects};
use super::layout::Build;
use super::pointer::{Finder, PLACES, Spot};
use super::threads::{Frame, Reading};
use crate::pauses::SampledPauses;
use crate::programs::Program;
use crate::{Catalog, Finish, Frames, InFile, Moment, Occasion, Part, SharedCatalog, Step};

/// Stands for callers that no reading has seen.
const UNSEEN: &str = "[unseen callers]";
const COLLECTING: &str = "[garbage collection]";
/// Each thread's readings are kept up to this many, and for this long after its last.
const HISTORY: (usize, u64) = (512, 5_000_000_000);

pub(super) struct PythonFrames {
    program: Arc<Program<Build>>,
    catalog: SharedCatalog,
    finder: Finder,
    readings: FxHashMap<u32, VecDeque<Arc<Reading>>>,
    /// For each frame of the loop in the stack that is being walked, innermost first: what may be its pointer.
    loops: Vec<[u64; PLACES]>,
    is_collecting: bool,
    pauses: SampledPauses,
}

fn is_same(one: &Code, other: &Code) -> bool {
    one.address == other.address && one.name == other.name
}

/// For how many of the loop's frames, from the outermost, a reading has the callers of what the sample says they ran.
fn agreement(runs: &[Vec<Frame>], spots: &[Option<Spot>]) -> usize {
    for (depth, spot) in spots.iter().enumerate() {
        let Some(run) = runs.get(depth) else { return depth };
        let Some((code, instruction)) = spot else { continue };
        // `throw` links the generators that it passes through after their caller, without running them.
        let is_there = |frame: &Frame| instruction.is_some_and(|it| code.line(it) == code.line(frame.instruction));
        match run.iter().rposition(|frame| is_same(&frame.code, code)) {
            None => return depth,
            Some(nth) if nth + 1 < run.len() && !is_there(&run[nth]) => return depth + 1,
            Some(_) => {}
        }
    }
    spots.len()
}

fn address(catalog: &mut Catalog, code: &Code, instruction: u64) -> u64 {
    let function = catalog.function(code.name.clone(), Some(code.file.clone()));
    catalog.line(function, Some(code.line(instruction)))
}

impl PythonFrames {
    pub(super) fn new(program: Arc<Program<Build>>, objects: Arc<Objects>, catalog: SharedCatalog) -> Self {
        let (readings, loops, pauses) = Default::default();
        Self { program, catalog, finder: Finder::new(objects), readings, loops, is_collecting: false, pauses }
    }

    /// `tid` is ours for the thread.
    pub(super) fn add(&mut self, tid: u32, reading: Arc<Reading>) {
        reading.runs.iter().flatten().for_each(|frame| self.finder.saw(frame, reading.time));
        let readings = self.readings.entry(tid).or_default();
        if readings.len() == HISTORY.0 {
            readings.pop_front();
        }
        readings.push_back(reading);
    }

    /// For each frame of the loop, outermost first, its addresses in the catalog, outermost first.
    fn runs(&self, spots: &[Option<Spot>], Moment { task, time, occasion }: Moment, is_whole: bool) -> Vec<Vec<u64>> {
        let mut readings = Vec::from_iter(self.readings.get(&task.tid).into_iter().flatten());
        readings.sort_by_key(|reading| reading.time.abs_diff(time));
        // A sleeper has no spots to check another reading against. One of another depth is of another interpreter.
        if occasion == Occasion::Wait {
            readings.truncate(1);
            readings.retain(|it| !is_whole || it.runs.len() == spots.len());
        }
        // A stack that is cut lacks its outer frames of the loop.
        let aligned = |reading: &'_ Reading| if is_whole { 0 } else { reading.runs.len().saturating_sub(spots.len()) };
        let agreeing = readings.iter().map(|it| &it.runs[aligned(it)..]).map(|runs| (agreement(runs, spots), runs));
        let (mut agreed, mut runs) = (0, &[][..]);
        for (depth, candidate) in agreeing {
            // Without a spot, only the depth can agree.
            let is_exact = depth == spots.len() && (candidate.len() == depth || matches!(spots.last(), Some(Some(_))));
            if depth > agreed || is_exact {
                (agreed, runs) = (depth, candidate);
            }
            if is_exact {
                break;
            }
        }
        // The calls that were open both just before the sample and just after were almost surely open during it.
        let around = [true, false].map(|is_before| {
            let reading = readings.iter().find(|it| (it.time <= time) == is_before)?;
            let runs = &reading.runs[aligned(reading)..];
            runs.get(agreed).filter(|_| agreement(runs, spots) == agreed)
        });
        let open = around[0].zip(around[1]).into_iter().flat_map(|(before, after)| before.iter().zip(after));
        let open = Vec::from_iter(open.take_while(|(before, after)| before.is_same_call(after)).map(|it| it.0));

        // In 3.10 each call has a frame of the loop to itself.
        let (catalog, has_inner_calls) = (&mut *self.catalog.lock(), self.program.facts.layout.minor > 10);
        let run = |(depth, spot): (usize, &Option<Spot>)| {
            let frames = match depth.cmp(&agreed) {
                Ordering::Less => Vec::from_iter(&runs[depth]),
                Ordering::Equal if has_inner_calls => open.clone(),
                _ => Vec::new(),
            };
            let is_running = |frame: &&Frame| spot.as_ref().is_some_and(|spot| is_same(&frame.code, &spot.0));
            let (callers, running) = frames.split_at(frames.iter().rposition(is_running).unwrap_or(frames.len()));
            let mut run = Vec::from_iter(callers.iter().map(|frame| address(catalog, &frame.code, frame.instruction)));
            let is_unseen = depth >= agreed && running.is_empty() && (has_inner_calls || spot.is_none());
            run.extend(is_unseen.then(|| catalog.label(UNSEEN)));
            let read = running.first().map_or(0, |frame| frame.instruction);
            run.extend(spot.iter().map(|(code, instruction)| address(catalog, code, instruction.unwrap_or(read))));
            run
        };
        spots.iter().enumerate().map(run).collect()
    }
}

impl Frames for PythonFrames {
    fn step(&mut self, _: &Cursor<'_>, _: usize, _: u64) -> Option<Step> {
        None
    }

    fn part(&mut self, cursor: &Cursor<'_>, frame: &InFile<'_>, _: u64) -> Part {
        let is_in = |ranges: &[std::ops::Range<u64>]| ranges.iter().any(|range| range.contains(&frame.address));
        if !self.program.is(frame.image) {
            return Part::Native;
        }
        let parts = self.program.facts.parts(&self.program.image);
        if !is_in(&parts.interpreting) {
            self.is_collecting |= self.loops.is_empty() && is_in(&parts.collecting);
            return Part::Machinery;
        }
        let value = |place: usize| match place.checked_sub(host::REGISTERS) {
            // Any other register still has what an inner frame left in it.
            None if cursor.is_in_call() && !host::PRESERVED.contains(&(place as u16)) => None,
            None => cursor.registers().get(place as u16),
            Some(slot) => cursor.word(cursor.registers().sp().wrapping_add(8 * slot as u64)),
        };
        self.loops.push(std::array::from_fn(|place| value(place).filter(crate::remote::is_pointer).unwrap_or(0)));
        Part::Interpreting
    }

    fn finish(&mut self, moment: Moment, is_whole: bool) -> Finish {
        let (loops, is_collecting) = (std::mem::take(&mut self.loops), std::mem::take(&mut self.is_collecting));
        let pause = self.pauses.see(moment, is_collecting.then_some("cycles"));
        // A sleeping thread was read as it is.
        let is_running = moment.occasion != Occasion::Wait;
        let spot = |(nth, values)| is_running.then(|| self.finder.spot(values, moment.time, nth == 0)).flatten();
        let spots = Vec::from_iter(loops.iter().enumerate().rev().map(spot));
        let mut runs = if spots.is_empty() { Vec::new() } else { self.runs(&spots, moment, is_whole) };
        runs.last_mut()
            .into_iter()
            .for_each(|run| run.extend(is_collecting.then(|| self.catalog.lock().label(COLLECTING))));
        runs.iter_mut().for_each(|run| run.reverse());
        runs.reverse();
        Finish { runs, is_guess: is_running && matches!(spots.last(), Some(None)), pause }
    }

    fn settle(&mut self) -> Vec<String> {
        let now = crate::remote::now();
        self.readings.retain(|_, readings| readings.back().is_some_and(|last| last.time + HISTORY.1 > now));
        Vec::new()
    }
}
