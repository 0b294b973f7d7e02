//! What changed between two sets of recordings, in absolute amounts.

mod entries;
mod level;
mod tally;

use entries::Entry;
use indexmap::{IndexMap, IndexSet};
pub use level::Level;
use serde::Serialize;
pub use tally::{Lack, Tally};
use whyslow_profile::Unit;
use whyslow_stats::{Interval, Measurements, difference};

use crate::Place;

/// The chance that sampling noise alone makes any row significant.
const ERROR: f64 = 0.05;
/// With fewer recordings than this on a side, they cannot show how much its runs vary.
pub const ENOUGH_RECORDINGS: usize = 3;

/// The change in one row of a view. Amounts are means over a side's recordings.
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
    /// Its amount before.
    pub before: i64,
    /// Its amount after.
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
    /// What tells apart the rows of one place, such as a thread's state. In a tree, the function above.
    pub item: Option<String>,
    /// The number of calls, waits, pauses or the like before, in a view that counts them.
    pub before_count: Option<u64>,
    /// That number after.
    pub after_count: Option<u64>,
}

/// The interval of a change. Costs vary in proportion to their size, so that a few runs can be sure that one has shrunk
/// to a tenth while unsure by how many milliseconds. Their ratio then bounds the change too.
fn interval(old: Measurements<'_>, new: Measurements<'_>, grain: f64, error: f64) -> Interval {
    let mut change = difference(old, new, error);
    if old.values.len().min(new.values.len()) >= ENOUGH_RECORDINGS {
        let logs = [old, new].map(|side| Vec::from_iter(side.values.iter().map(|value| (value + grain).ln())));
        let [a, b] = [(old, &logs[0]), (new, &logs[1])].map(|(side, values)| Measurements {
            values,
            least_variance: side.least_variance / (side.mean() + grain).powi(2),
        });
        let ratio = difference(a, b, error);
        if ratio.low > 0.0 {
            change.low = change.low.max(((old.mean() + grain) * ratio.low.exp_m1()).min(change.estimate));
        } else if ratio.high < 0.0 {
            change.high = change.high.min((-(new.mean() + grain) * (-ratio.high).exp_m1()).max(change.estimate));
        }
    }
    change
}

/// The rows: significant ones first, and then by the size of the change. Neither side is empty, and all have one level
/// and one unit.
pub fn rows(before: &[Tally], after: &[Tally]) -> Vec<Row> {
    let (all, first) = (|| before.iter().chain(after), &before[0]);
    // Text can stand for a line only if every recording has it.
    let lacks_text = |entry: &&Entry| entry.source.is_none() && entry.place.line.is_some();
    let by_number: IndexSet<_> =
        all().flat_map(|it| &it.entries).filter(lacks_text).map(|it| &it.place.function).collect();
    let mut table: IndexMap<_, (&Entry, Vec<f64>, [u64; 2])> = IndexMap::new();
    for (nth, entry) in all().enumerate().flat_map(|(nth, it)| it.entries.iter().map(move |entry| (nth, entry))) {
        let line = match first.level.is_by_line() {
            false => (None, None),
            true if by_number.contains(&entry.place.function) => (entry.place.line, None),
            true => (None, entry.source.as_deref().map(str::trim)),
        };
        let key = (&entry.place.function, line, &entry.item, entry.path);
        let (shown, amounts, counts) = table.entry(key).or_insert_with(|| (entry, vec![0.0; all().count()], [0; 2]));
        // Entries come costliest first, and the last recording's is shown.
        if amounts[nth] == 0.0 {
            *shown = entry;
        }
        amounts[nth] += entry.amount;
        counts[usize::from(nth >= before.len())] += entry.count.unwrap_or(0);
    }
    let (error, unit) = (ERROR / table.len() as f64, first.unit);
    let grain = all().map(|it| it.grain).fold(1.0, f64::max);
    let side = |values| {
        let mean = Measurements { values, least_variance: 0.0 }.mean();
        let scatter = if values.len() < ENOUGH_RECORDINGS { first.scatter } else { 0.0 };
        Measurements { values, least_variance: grain * (mean + grain) + (scatter * mean).powi(2) }
    };
    let unseen = |side: &[Tally], amounts: &[f64], function: &String| {
        let absent = side.iter().zip(amounts).filter(|it| *it.1 == 0.0);
        absent.map(|(it, _)| it.threshold + it.ceilings.get(function).unwrap_or(&0.0)).sum::<f64>() / side.len() as f64
    };
    let mut rows = Vec::new();
    for (entry, amounts, counts) in table.values() {
        let (old, new) = (side(&amounts[..before.len()]), side(&amounts[before.len()..]));
        let change = interval(old, new, grain, error);
        let (low, high) = (
            change.low - unseen(before, old.values, &entry.place.function),
            change.high + unseen(after, new.values, &entry.place.function),
        );
        let [before_count, after_count] = [(counts[0], before), (counts[1], after)]
            .map(|(sum, side)| entry.count.map(|_| (sum as f64 / side.len() as f64).round() as u64));
        let amounts = [old.mean(), new.mean(), low, high].map(|amount| amount.round() as i64);
        let [before, after, change_low, change_high] = amounts;
        let [before_ns, after_ns, change_low_ns, change_high_ns] =
            amounts.map(|amount| (unit == Unit::Nanoseconds).then_some(amount));
        rows.push(Row {
            place: entry.place.clone(),
            before_ns,
            after_ns,
            change_low_ns,
            change_high_ns,
            significant: low > 0.0 || high < 0.0,
            before,
            after,
            change_low,
            change_high,
            unit,
            source: entry.source.clone(),
            item: entry.item.clone(),
            before_count,
            after_count,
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
            amount: ms * 1e6,
            ..Entry::default()
        };
        Tally {
            level: Level::Line,
            entries: entries.iter().map(entry).collect(),
            total: None,
            unit: Unit::Nanoseconds,
            grain: 1e6,
            scatter: tally::WORK_SCATTER,
            threshold: 0.0,
            ceilings: Default::default(),
        }
    }

    fn changes(before: Tally, after: Tally) -> Vec<(u32, i64, bool)> {
        let brief = |row: Row| (row.place.line.unwrap(), (row.after - row.before) / 1_000_000, row.significant);
        rows(&[before], &[after]).into_iter().map(brief).collect()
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
    fn what_a_view_leaves_out_may_be_just_under_its_threshold() {
        let cut = |entries| Tally { threshold: 100e6, ..tally(entries) };
        assert_eq!(changes(cut(&[("f", 1, "", 105.0)]), cut(&[])), [(1, -105, false)]);
        assert_eq!(changes(cut(&[]), cut(&[("f", 1, "", 105.0)])), [(1, 105, false)]);
        assert_eq!(changes(cut(&[("f", 1, "", 300.0)]), cut(&[])), [(1, -300, true)]);
        let still = |ms: f64| Tally { ceilings: [("f".into(), ms * 1e6)].into_iter().collect(), ..tally(&[]) };
        assert_eq!(changes(tally(&[("f", 1, "", 300.0)]), still(290.0)), [(1, -300, false)]);
        assert_eq!(changes(tally(&[("f", 1, "", 300.0)]), still(20.0)), [(1, -300, true)]);
    }

    #[test]
    fn repeated_recordings_show_a_change_that_one_pair_cannot() {
        let side = |times: &[f64]| Vec::from_iter(times.iter().map(|&ms| tally(&[("f", 1, "", ms)])));
        let is_seen = |before, after| rows(&side(before), &side(after))[0].significant;
        assert!(!is_seen(&[1000.0], &[1100.0]));
        assert!(is_seen(&[990.0, 1000.0, 1010.0], &[1090.0, 1100.0, 1110.0]));
        assert!(is_seen(&[163.0, 282.0, 162.0], &[0.0, 1.0, 0.0]) && is_seen(&[0.0; 3], &[120.0, 400.0, 210.0]));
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
        let alarms = (0..200).filter(|_| rows(&run(), &run())[0].significant).count();
        assert!(alarms <= 10, "{alarms}");
        let mut three = || [(); 3].map(|()| run().into_iter().next().unwrap());
        let alarms = (0..100).filter(|_| rows(&three(), &three())[0].significant).count();
        assert!(alarms <= 5, "{alarms}");
    }
}
