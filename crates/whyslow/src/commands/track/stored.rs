//! Compares results that another tool made with those that are stored for the base.

use anyhow::{bail, ensure};
use indexmap::IndexMap;
use whyslow_lab::track::{Measured, PER_SECOND, store};
use whyslow_stats::{Comparison, Interval, Measurements, Verdict, difference};

use super::gate::Check;
use super::{History, amount};
use crate::text::markdown;

/// With fewer values than this on a side, nothing shows how much they vary.
const LEAST_VALUES: usize = 3;

type Merged<'a> = IndexMap<&'a str, IndexMap<&'a str, Vec<f64>>>;

fn merge<'a>(results: impl Iterator<Item = &'a Measured>) -> Merged<'a> {
    let mut merged = Merged::new();
    results.for_each(|it| merged.entry(&it.name).or_default().entry(&it.unit).or_default().extend(&it.values));
    merged
}

fn comparison(before: &[f64], after: &[f64], unit: &str, error: f64) -> Option<Comparison> {
    let sign = if unit == PER_SECOND || unit.ends_with("/s") { -1.0 } else { 1.0 };
    let logs = [before, after].map(|values| Vec::from_iter(values.iter().map(|value| sign * value.ln())));
    let [before, after] = logs.each_ref().map(|values| Measurements { values, least_variance: 0.0 });
    let Interval { low, estimate, high } =
        Some(difference(before, after, error)).filter(|it| it.estimate.is_finite())?;
    let has_spread = logs.iter().all(|values| values.len() >= LEAST_VALUES);
    let (low, high) = if has_spread { (low, high) } else { (f64::NEG_INFINITY, f64::INFINITY) };
    Some(Comparison::from_logs(Interval { low, estimate, high }))
}

pub fn compare(
    history: &History,
    base: &str,
    results: &[Measured],
    warnings: &mut Vec<String>,
) -> anyhow::Result<Vec<Check>> {
    let ((entries, unread), machine) = (store::read(&history.directory()?)?, history.machine());
    warnings.extend(unread);
    let entries = entries.iter().filter(|it| it.commit == base && !it.modified && it.machine == machine);
    let (before, after) = (merge(entries.flat_map(|entry| &entry.results)), merge(results.iter()));
    let mut checks = Vec::new();
    for (name, unit, new) in
        after.iter().flat_map(|(name, units)| units.iter().map(move |(unit, new)| (name, unit, new)))
    {
        let Some(units) = before.get(name) else {
            warnings.push(format!("The base has no result for {name}."));
            continue;
        };
        let Some(old) = units.get(unit) else {
            bail!(
                "{name} is in {unit}, and the base's result in {}: they cannot be compared",
                Vec::from_iter(units.keys().copied()).join(" and ")
            )
        };
        let (figures, error) = (
            [old, new].map(|values| markdown::literal(&amount(whyslow_stats::median(values.iter().copied()), unit))),
            0.05 / after.len() as f64,
        );
        checks.push(Check {
            name: (*name).into(),
            figures,
            comparison: comparison(old, new, unit, error),
            explanation: None,
        });
    }
    ensure!(
        !checks.is_empty(),
        "none of these benchmarks is stored for {base:.10} on {machine}: see `whyslow track add`"
    );
    if checks
        .iter()
        .filter_map(|it| it.comparison)
        .any(|it| it.verdict == Verdict::Undecided && it.ratio.high.is_infinite())
    {
        warnings.push(format!("A verdict needs {LEAST_VALUES} or more values on each side: repeat the benchmark."));
    }
    warnings.push("These results were not interleaved, so a machine that drifts can look like a change.".into());
    Ok(checks)
}
