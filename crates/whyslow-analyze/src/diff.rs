//! What changed between two sets of recordings, in absolute self cost.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use whyslow_profile::{HeapMode, Unit};
use whyslow_stats::{Measurements, difference};

use crate::views::{hotspots, lines, modules, own};
use crate::{Analysis, Place, Weight};

/// The chance that sampling noise alone makes any row significant.
const ERROR: f64 = 0.05;
/// With fewer recordings than this on a side, they cannot show how much its runs vary.
pub const ENOUGH_RECORDINGS: usize = 3;
/// The standard deviation between runs that is assumed then, for work and for waiting.
const WORK_SCATTER: f64 = 0.07;
const WAIT_SCATTER: f64 = 0.2;
/// The time that one sample stands for, in a recording that does not say.
const USUAL_PERIOD_NS: f64 = 1e6;

/// What a row stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// A function, known by its name.
    Function,
    /// A line, known by its function and its text, so that it is still found when it has moved.
    Line,
    /// A line of the user's own, with the library and kernel code that it calls.
    Own,
    /// An executable or a library, known by its name.
    Module,
}

struct Entry {
    place: Place,
    source: Option<String>,
    own: f64,
}

/// What a comparison needs of one recording.
pub struct Tally {
    functions: Vec<Entry>,
    lines: Vec<Entry>,
    own: Vec<Entry>,
    modules: Vec<Entry>,
    unit: Unit,
    /// The amount that one sample stands for.
    grain: f64,
    scatter: f64,
}

impl Tally {
    /// Sums what `analysis` keeps.
    pub fn new(analysis: &Analysis<'_>) -> Self {
        let function = |row: hotspots::Row| Entry { place: row.place, source: None, own: row.figures.own as f64 };
        let line = |row: lines::Row| Entry { place: row.place, source: row.source, own: row.figures.own as f64 };
        let own = |row: own::Row| Entry { place: row.place, source: row.source, own: row.figures.own as f64 };
        let module = |row: modules::Row| {
            let place = Place {
                function: row.module.clone().unwrap_or("[none]".into()),
                module: row.module,
                ..Place::default()
            };
            Entry { place, source: None, own: row.figures.own as f64 }
        };
        let grain = match (analysis.weight(), analysis.profile.meta.heap) {
            (Weight::Bytes, Some(HeapMode::Sampled)) => HeapMode::SAMPLED_BYTES as f64,
            (Weight::Bytes, _) => 1.0,
            (Weight::Cpu, _) => analysis.total.weight as f64 / analysis.total.samples.max(1) as f64,
            _ => analysis.summary().rate_hz.map_or(USUAL_PERIOD_NS, |rate| 1e9 / rate),
        };
        Self {
            functions: hotspots::rows(analysis).into_iter().map(function).filter(|it| it.own > 0.0).collect(),
            lines: lines::rows(analysis).into_iter().map(line).filter(|it| it.own > 0.0).collect(),
            own: own::rows(analysis).into_iter().map(own).filter(|it| it.own > 0.0).collect(),
            modules: modules::rows(analysis).into_iter().map(module).filter(|it| it.own > 0.0).collect(),
            unit: analysis.unit,
            grain,
            scatter: if matches!(analysis.weight(), Weight::Cpu | Weight::Bytes) { WORK_SCATTER } else { WAIT_SCATTER },
        }
    }

    /// The cost of everything.
    pub fn total(&self) -> f64 {
        self.functions.iter().map(|entry| entry.own).sum()
    }

    /// What it is in.
    pub fn unit(&self) -> Unit {
        self.unit
    }

    fn entries(&self, level: Level) -> &[Entry] {
        match level {
            Level::Function => &self.functions,
            Level::Line => &self.lines,
            Level::Own => &self.own,
            Level::Module => &self.modules,
        }
    }
}

/// The change in one function or line. Amounts are means over a side's recordings.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "DiffRow"))]
pub struct Row {
    /// Where it is afterwards, or where it was if it has gone.
    #[serde(flatten)]
    pub place: Place,
    /// `before`, if the unit is time.
    pub before_ns: Option<i64>,
    /// `after`, likewise.
    pub after_ns: Option<i64>,
    /// `change_low`, likewise.
    pub change_low_ns: Option<i64>,
    /// `change_high`, likewise.
    pub change_high_ns: Option<i64>,
    /// Whether the interval excludes 0.
    pub significant: bool,
    /// Its self cost before.
    pub before: i64,
    /// Its self cost after.
    pub after: i64,
    /// The lower end of the change's interval.
    pub change_low: i64,
    /// The upper end.
    pub change_high: i64,
    /// The unit of those four.
    #[cfg_attr(test, ts(type = "string"))]
    pub unit: Unit,
    /// A line's text.
    pub source: Option<String>,
}

/// The rows: significant ones first, and then by the size of the change. Neither side is empty, and all have one unit.
pub fn rows(before: &[Tally], after: &[Tally], level: Level) -> Vec<Row> {
    let all = || before.iter().chain(after);
    // Text can stand for a line only if every recording has it.
    let lacks_text = |entry: &&Entry| entry.source.is_none() && entry.place.line.is_some();
    let by_number: IndexSet<_> =
        all().flat_map(|it| it.entries(level)).filter(lacks_text).map(|it| &it.place.function).collect();
    let mut table: IndexMap<_, (&Entry, Vec<f64>)> = IndexMap::new();
    for (nth, entry) in all().enumerate().flat_map(|(nth, it)| it.entries(level).iter().map(move |entry| (nth, entry)))
    {
        let line = match level {
            Level::Function | Level::Module => (None, None),
            _ if by_number.contains(&entry.place.function) => (entry.place.line, None),
            _ => (None, entry.source.as_deref().map(str::trim)),
        };
        let (shown, amounts) =
            table.entry((&entry.place.function, line)).or_insert_with(|| (entry, vec![0.0; all().count()]));
        // Entries come costliest first, and the last recording's is shown.
        if amounts[nth] == 0.0 {
            *shown = entry;
        }
        amounts[nth] += entry.own;
    }
    let (error, unit) = (ERROR / table.len() as f64, before[0].unit);
    let grain = all().map(|it| it.grain).fold(1.0, f64::max);
    let side = |values| {
        let mean = Measurements { values, least_variance: 0.0 }.mean();
        let scatter = if values.len() < ENOUGH_RECORDINGS { before[0].scatter } else { 0.0 };
        Measurements { values, least_variance: grain * (mean + grain) + (scatter * mean).powi(2) }
    };
    let mut rows = Vec::new();
    for (entry, amounts) in table.values() {
        let (old, new) = (side(&amounts[..before.len()]), side(&amounts[before.len()..]));
        let change = difference(old, new, error);
        let amounts = [old.mean(), new.mean(), change.low, change.high].map(|amount| amount.round() as i64);
        let [before, after, change_low, change_high] = amounts;
        let [before_ns, after_ns, change_low_ns, change_high_ns] =
            amounts.map(|amount| (unit == Unit::Nanoseconds).then_some(amount));
        let (place, source, significant) = (entry.place.clone(), entry.source.clone(), !change.contains(0.0));
        rows.push(Row {
            place,
            before_ns,
            after_ns,
            change_low_ns,
            change_high_ns,
            significant,
            before,
            after,
            change_low,
            change_high,
            unit,
            source,
        });
    }
    rows.sort_by_key(|row| std::cmp::Reverse((row.significant, row.after.abs_diff(row.before))));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each entry is a function, a line, its text and its milliseconds.
    fn tally(entries: &[(&str, u32, &str, f64)]) -> Tally {
        let entry = |&(function, line, text, ms): &(&str, u32, &str, f64)| Entry {
            place: Place { function: function.into(), line: Some(line), ..Place::default() },
            source: (!text.is_empty()).then(|| text.into()),
            own: ms * 1e6,
        };
        let entries = || entries.iter().map(entry).collect();
        Tally {
            functions: entries(),
            lines: entries(),
            own: entries(),
            modules: entries(),
            unit: Unit::Nanoseconds,
            grain: 1e6,
            scatter: WORK_SCATTER,
        }
    }

    fn changes(before: Tally, after: Tally) -> Vec<(u32, i64, bool)> {
        let brief = |row: Row| (row.place.line.unwrap(), (row.after - row.before) / 1_000_000, row.significant);
        rows(&[before], &[after], Level::Line).into_iter().map(brief).collect()
    }

    #[test]
    fn a_line_that_moved_is_matched_by_its_text_or_else_by_its_number() {
        let before = || tally(&[("f", 10, "a();", 500.0), ("f", 11, "b();", 100.0)]);
        let moved = tally(&[("f", 20, "  a();", 520.0), ("f", 21, "  b();", 400.0)]);
        assert_eq!(changes(before(), moved), [(21, 300, true), (20, 20, false)]);
        let textless = tally(&[("f", 10, "", 520.0), ("f", 11, "", 400.0)]);
        assert_eq!(changes(before(), textless), [(11, 300, true), (10, 20, false)]);
    }

    #[test]
    fn repeated_recordings_show_a_change_that_one_pair_cannot() {
        let side = |times: &[f64]| Vec::from_iter(times.iter().map(|&ms| tally(&[("f", 1, "", ms)])));
        let is_seen = |before, after| rows(&side(before), &side(after), Level::Function)[0].significant;
        assert!(!is_seen(&[1000.0], &[1100.0]));
        assert!(is_seen(&[990.0, 1000.0, 1010.0], &[1090.0, 1100.0, 1110.0]));
        assert!(!is_seen(&[700.0, 1000.0, 1300.0], &[800.0, 1100.0, 1400.0]));
    }

    #[test]
    fn sampling_noise_in_many_functions_is_seldom_reported() {
        let (mut random, names) = (fastrand::Rng::with_seed(4), Vec::from_iter((0..100).map(|nth| format!("f{nth}"))));
        let mut run = || {
            let (mut samples, speed) = ([0.0; 100], 0.95 + 0.1 * random.f64());
            (0..(2000.0 * speed) as u32).for_each(|_| samples[(100.0 * random.f64().powi(3)) as usize] += 1.0);
            [tally(&Vec::from_iter(names.iter().zip(samples).map(|(name, ms)| (name.as_str(), 1, "", ms))))]
        };
        let alarms = (0..200).filter(|_| rows(&run(), &run(), Level::Function)[0].significant).count();
        assert!(alarms <= 10, "{alarms}");
    }
}
