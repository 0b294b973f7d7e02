//! A history as one series for each benchmark, machine and unit, with its steps.

use indexmap::IndexMap;
use serde::Serialize;

use super::store::Entry;

/// One benchmark, on one machine, at one commit.
#[derive(Default, Serialize)]
#[allow(missing_docs, reason = "as in `Entry` and `Measured`")]
pub struct Point {
    pub name: String,
    pub machine: String,
    pub unit: String,
    pub commit: String,
    pub commit_time: i64,
    pub modified: bool,
    pub median: f64,
    /// How many there are.
    pub values: usize,
    /// If a new level starts here, its ratio to the one before.
    pub step: Option<f64>,
}

/// The points of each series that `is_wanted` by its machine and name, and a warning for each benchmark that has several units.
pub fn series(
    entries: &[Entry],
    is_wanted: impl Fn(&str, &str) -> bool,
    warnings: &mut Vec<String>,
) -> Vec<Vec<Point>> {
    let mut table: IndexMap<_, IndexMap<_, IndexMap<_, Vec<f64>>>> = IndexMap::new();
    for entry in entries {
        for it in entry.results.iter().filter(|it| is_wanted(&entry.machine, &it.name)) {
            let points = table.entry((&it.name, &entry.machine)).or_default().entry(&it.unit).or_default();
            points.entry((&entry.commit, entry.commit_time, entry.modified)).or_default().extend(&it.values);
        }
    }
    let mut all = Vec::new();
    for ((name, machine), by_unit) in table {
        if by_unit.len() > 1 {
            let units = Vec::from_iter(by_unit.keys().map(|unit| unit.as_str())).join(" and ");
            warnings.push(format!("{name} has results in {units}. They are kept apart, and not compared."));
        }
        for (unit, points) in by_unit {
            let mut rows = Vec::new();
            for ((commit, commit_time, modified), values) in points {
                let [name, machine, unit, commit] = [name, machine, unit, commit].map(String::clone);
                rows.push(Point {
                    name,
                    machine,
                    unit,
                    commit,
                    commit_time,
                    modified,
                    median: whyslow_stats::median(values.iter().copied()),
                    values: values.len(),
                    step: None,
                });
            }
            let mut levels = Vec::from_iter(rows.iter_mut().filter(|row| row.median > 0.0));
            for (at, ratio) in whyslow_stats::change_points(&Vec::from_iter(levels.iter().map(|row| row.median))) {
                levels[at].step = Some(ratio);
            }
            all.push(rows);
        }
    }
    all
}
