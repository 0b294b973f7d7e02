//! Puts Python's frames where the interpreter's loop is in a native stack.
//!
//! Python's frames are on the heap, and can be read only after the sample, when the thread has moved on. But the sample has
//! the loop's pointer to its next instruction, in a register or on the stack, and that gives the function and the line
//! exactly. Only its callers come from a reading: the nearest in time that agrees with the sample.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::arch;
use whyslow_binary::unwind::Cursor;

use super::code::{Code, Objects};
use super::layout::Build;
use super::threads::{Frame, Reading};
use crate::pauses::SampledPauses;
use crate::programs::Program;
use crate::{Catalog, Finish, Frames, InFile, Moment, Occasion, Part, SharedCatalog, Step};

/// Stands for callers that no reading has seen.
const UNSEEN: &str = "[unseen callers]";
const COLLECTING: &str = "[garbage collection]";
/// The pointer is looked for in the registers, and in this many words of the stack.
const SLOTS: usize = 48;
const PLACES: usize = arch::REGISTERS + SLOTS;
/// Each thread's readings are kept up to this many, and for this long after its last.
const HISTORY: (usize, u64) = (512, 5_000_000_000);
/// Code that was seen to be there this near to a sample is not looked at again.
const FRESH: u64 = 30_000_000;

/// A function, and the address of an instruction in it.
type Spot = (Arc<Code>, u64);

/// Where this build keeps the pointer: the place whose value is most often a new address in bytecode.
struct Places {
    changes: [u32; PLACES],
    last: [u64; PLACES],
}

pub(super) struct PythonFrames {
    program: Arc<Program<Build>>,
    objects: Arc<Objects>,
    catalog: SharedCatalog,
    /// By the start of its bytecode, with when it was last known to be there.
    codes: BTreeMap<u64, (Arc<Code>, u64)>,
    readings: FxHashMap<u32, VecDeque<Arc<Reading>>>,
    places: Places,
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
        let Some((code, _)) = spot else { continue };
        match run.iter().rposition(|frame| is_same(&frame.code, code)) {
            None => return depth,
            Some(nth) if nth + 1 < run.len() => return depth + 1,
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
        let (codes, readings, loops, pauses) = Default::default();
        let places = Places { changes: [0; PLACES], last: [0; PLACES] };
        Self { program, objects, catalog, codes, readings, places, loops, is_collecting: false, pauses }
    }

    fn learn(&mut self, code: &Arc<Code>, time: u64) {
        let start = code.bytecode.start;
        if self.codes.insert(start, (code.clone(), time)).is_none() {
            // What began inside it has been freed.
            let freed = Vec::from_iter(self.codes.range(start + 1..=code.bytecode.end.max(start + 1)).map(|it| *it.0));
            freed.iter().for_each(|start| drop(self.codes.remove(start)));
        }
    }

    /// `tid` is ours for the thread.
    pub(super) fn add(&mut self, tid: u32, reading: Arc<Reading>) {
        reading.runs.iter().flatten().for_each(|frame| self.learn(&frame.code, reading.time));
        let readings = self.readings.entry(tid).or_default();
        if readings.len() == HISTORY.0 {
            readings.pop_front();
        }
        readings.push_back(reading);
    }

    fn known_code(&mut self, next: u64, time: u64) -> Option<Arc<Code>> {
        let (&start, (code, seen)) = self.codes.range_mut(..=next).next_back().filter(|it| it.1.0.holds(next))?;
        if time > *seen + FRESH {
            if self.objects.still_has(code) == Some(false) {
                self.codes.remove(&start);
                return None;
            }
            *seen = time;
        }
        Some(code.clone())
    }

    /// What one frame of the loop was running, if its values show that.
    fn spot(&mut self, values: &[u64; PLACES], time: u64, learns: bool) -> Option<Spot> {
        /// A place has shown itself once it has changed this often, and others are then trusted from this part of that.
        const SURE: u32 = 4;
        let most = self.places.changes.iter().copied().max().unwrap_or(0);
        let mut best: Option<(u32, Spot)> = None;
        for (place, &next) in values.iter().enumerate().filter(|&(_, &next)| next != 0) {
            // The stack holds the pointers of outer frames, too.
            let is_trusted = self.places.changes[place] >= most / SURE && (place < arch::REGISTERS || most >= SURE);
            let Some(code) = (learns || is_trusted).then(|| self.known_code(next, time)).flatten() else { continue };
            let is_new =
                learns && next != code.bytecode.start && std::mem::replace(&mut self.places.last[place], next) != next;
            self.places.changes[place] += u32::from(is_new);
            if is_trusted && best.as_ref().is_none_or(|best| self.places.changes[place] > best.0) {
                best = Some((self.places.changes[place], (code, next)));
            }
        }
        let usual = self.places.changes.iter().position(|&changes| changes >= most && most >= SURE);
        // The usual place comes first, even if no reading has yet seen the code that it points into.
        if let Some(place) = usual.filter(|_| best.as_ref().is_none_or(|best| best.0 < most))
            && let Some(code) = self.objects.code_around(values[place], values.iter().copied()).map(Arc::new)
        {
            self.learn(&code, time);
            best = Some((most, (code, values[place])));
        }
        best.map(|(_, (code, next))| (code, next - 2))
    }

    /// For each frame of the loop, outermost first, its addresses in the catalog, outermost first.
    fn runs(&self, spots: &[Option<Spot>], Moment { task, time, .. }: Moment, is_whole: bool) -> Vec<Vec<u64>> {
        let mut readings = Vec::from_iter(self.readings.get(&task.tid).into_iter().flatten());
        readings.sort_by_key(|reading| reading.time.abs_diff(time));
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

        let catalog = &mut *self.catalog.lock();
        let run = |(depth, spot): (usize, &Option<Spot>)| {
            let frames = if depth < agreed {
                Vec::from_iter(&runs[depth])
            } else if depth == agreed {
                open.clone()
            } else {
                Vec::new()
            };
            let is_running = |frame: &&Frame| spot.as_ref().is_some_and(|spot| is_same(&frame.code, &spot.0));
            let callers = &frames[..frames.iter().rposition(is_running).unwrap_or(frames.len())];
            let mut run = Vec::from_iter(callers.iter().map(|frame| address(catalog, &frame.code, frame.instruction)));
            // In 3.10 each call has a frame of the loop to itself.
            run.extend(
                (depth >= agreed && (self.objects.layout.minor > 10 || spot.is_none())).then(|| catalog.label(UNSEEN)),
            );
            run.extend(spot.iter().map(|(code, instruction)| address(catalog, code, *instruction)));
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
        } else if !is_in(&self.program.facts.interpreting) {
            self.is_collecting |= self.loops.is_empty() && is_in(&self.program.facts.collecting);
            return Part::Machinery;
        }
        let value = |place: usize| match place.checked_sub(arch::REGISTERS) {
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
        let spot = |(nth, values)| is_running.then(|| self.spot(values, moment.time, nth == 0)).flatten();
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
