//! Compares results that another tool made with stored ones.

use indexmap::IndexMap;
use whyslow_stats::{Comparison, Interval, Measurements, difference, median};

use super::{Error, Measured, PER_SECOND};

/// With fewer values than this on a side, nothing shows how much they vary.
const LEAST_VALUES: usize = 3;
/// The chance that noise alone makes any result differ.
const ERROR: f64 = 0.05;

/// One benchmark in one unit, on both sides.
pub struct Pair<'a> {
    /// The benchmark.
    pub name: &'a str,
    /// The unit of the medians.
    pub unit: &'a str,
    /// Before, and after.
    pub medians: [f64; 2],
    /// Above 1 is worse. A rise from nothing is infinite.
    pub comparison: Option<Comparison>,
}

type Merged<'a> = IndexMap<&'a str, IndexMap<&'a str, Vec<f64>>>;

fn merge<'a>(results: impl Iterator<Item = &'a Measured>) -> Merged<'a> {
    let mut merged = Merged::new();
    results.for_each(|it| merged.entry(&it.name).or_default().entry(&it.unit).or_default().extend(&it.values));
    merged
}

/// The logarithm of the ratio of the means.
fn growth(before: &[f64], after: &[f64], error: f64) -> Option<Interval> {
    let exactly = |log| Some(Interval { low: log, estimate: log, high: log });
    let is_zero = |values: &[f64]| values.iter().all(|&it| it == 0.0);
    let is_positive = |values: &[f64]| values.iter().all(|&it| it > 0.0);
    match [before, after].map(|values| (is_zero(values), is_positive(values))) {
        [(true, _), (true, _)] => exactly(0.0),
        [(true, _), (_, true)] => exactly(f64::INFINITY),
        [(_, true), (true, _)] => exactly(f64::NEG_INFINITY),
        [(_, true), (_, true)] => {
            let logs = [before, after].map(|values| Vec::from_iter(values.iter().map(|value| value.ln())));
            let [before, after] = logs.each_ref().map(|values| Measurements { values, least_variance: 0.0 });
            Some(difference(before, after, error))
        }
        _ => None,
    }
}

fn comparison(before: &[f64], after: &[f64], unit: &str, error: f64) -> Option<Comparison> {
    let is_rate = unit == PER_SECOND || unit.ends_with("/s");
    let mut logs = if is_rate { growth(after, before, error) } else { growth(before, after, error) }?;
    if before.len().min(after.len()) < LEAST_VALUES {
        (logs.low, logs.high) = (f64::NEG_INFINITY, f64::INFINITY);
    }
    Some(Comparison::from_logs(logs))
}

/// The benchmarks that both sides have.
pub fn compare<'a>(
    before: impl Iterator<Item = &'a Measured>,
    after: &'a [Measured],
    warnings: &mut Vec<String>,
) -> Result<Vec<Pair<'a>>, Error> {
    let (before, after, mut pairs) = (merge(before), merge(after.iter()), Vec::new());
    let (error, mut are_few) = (ERROR / after.values().map(IndexMap::len).sum::<usize>() as f64, false);
    for (name, unit, new) in after.iter().flat_map(|(&name, all)| all.iter().map(move |(&unit, new)| (name, unit, new)))
    {
        let Some(units) = before.get(name) else {
            warnings.push(format!("The base has no result for {name}."));
            continue;
        };
        let Some(old) = units.get(unit) else {
            let units = Vec::from_iter(units.keys().copied()).join(" and ");
            let why = format!("{name} is in {unit}, and the base's result in {units}: they cannot be compared");
            return Err(Error::Results(why));
        };
        let comparison = comparison(old, new, unit, error);
        if comparison.is_none() {
            warnings.push(format!("{name} has no ratio in {unit}: some of its values are 0 or less."));
        }
        are_few |= old.len().min(new.len()) < LEAST_VALUES;
        pairs.push(Pair { name, unit, medians: [old, new].map(|it| median(it.iter().copied())), comparison });
    }
    if are_few {
        warnings.push(format!("A verdict needs {LEAST_VALUES} or more values on each side: repeat the benchmark."));
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use whyslow_stats::Verdict;

    use super::*;

    #[test]
    fn a_rise_from_nothing_is_slower() {
        let verdict = |before, after, unit| comparison(&[before; 3], &[after; 3], unit, ERROR).map(|it| it.verdict);
        assert_eq!(verdict(0.0, 7.0, "allocs/op"), Some(Verdict::Slower));
        assert_eq!(verdict(7.0, 0.0, "allocs/op"), Some(Verdict::Faster));
        assert_eq!(verdict(0.0, 0.0, "allocs/op"), Some(Verdict::Same));
        assert_eq!(verdict(7.0, 0.0, "MB/s"), Some(Verdict::Slower));
        assert_eq!(verdict(-1.0, 7.0, "ns"), None);
    }

    #[test]
    fn many_unchanged_benchmarks_seldom_fail_together() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut side = || {
            let mut value = || 100.0 + (0..6).map(|_| 7.0 * random.f64()).sum::<f64>();
            let result = |nth: u32| Measured {
                name: nth.to_string(),
                unit: "ns".into(),
                values: [(); 5].map(|()| value()).into(),
            };
            Vec::from_iter((0..100).map(result))
        };
        let is_slower = |pair: &Pair<'_>| pair.comparison.unwrap().verdict == Verdict::Slower;
        let fails = |_: &u32| compare(side().iter(), &side(), &mut Vec::new()).unwrap().iter().any(is_slower);
        let failures = (0..100).filter(fails).count();
        assert!(failures <= 5, "{failures}");
    }
}
