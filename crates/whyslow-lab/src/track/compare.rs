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

fn logs(values: &[f64]) -> Vec<f64> {
    values.iter().map(|value| value.ln()).collect()
}

/// How strictly a suite's benchmarks are judged.
#[derive(Clone, Copy)]
struct Standard {
    /// Each one's chance of a false alarm.
    error: f64,
    /// The mean variance of their logarithms, if they are many.
    usual_variance: Option<f64>,
}

impl Standard {
    fn new(before: &Merged<'_>, after: &Merged<'_>) -> Self {
        const MANY: usize = 6;
        let count = after.values().map(IndexMap::len).sum::<usize>();
        let all =
            before.values().chain(after.values()).flat_map(IndexMap::values).filter(|it| it.len() >= LEAST_VALUES);
        let variance = |values: &Vec<f64>| Measurements { values: &logs(values), least_variance: 0.0 }.variance();
        let variances = Vec::from_iter(all.map(variance).filter(|it| it.is_finite()));
        let usual = variances.iter().sum::<f64>() / variances.len() as f64;
        Self { error: ERROR / count as f64, usual_variance: (count >= MANY && usual > 0.0).then_some(usual) }
    }

    /// A few values alone cannot pass a strict test, however far apart. The others' spread then vouches for theirs.
    fn difference(self, before: &[f64], after: &[f64]) -> Interval {
        let with = |least_variance, error| {
            let [before, after] = [before, after].map(|values| Measurements { values, least_variance });
            difference(before, after, error)
        };
        let Some(usual) = self.usual_variance else { return with(0.0, self.error) };
        let [alone, vouched] = [0.0, usual].map(|variance| with(variance, self.error / 2.0));
        if alone.high < vouched.high { alone } else { vouched }
    }
}

/// The logarithm of the ratio of the means.
fn growth(before: &[f64], after: &[f64], standard: Standard) -> Option<Interval> {
    let exactly = |log| Some(Interval { low: log, estimate: log, high: log });
    let is_zero = |values: &[f64]| values.iter().all(|&it| it == 0.0);
    let is_positive = |values: &[f64]| values.iter().all(|&it| it > 0.0);
    match [before, after].map(|values| (is_zero(values), is_positive(values))) {
        [(true, _), (true, _)] => exactly(0.0),
        [(true, _), (_, true)] => exactly(f64::INFINITY),
        [(_, true), (true, _)] => exactly(f64::NEG_INFINITY),
        [(_, true), (_, true)] => Some(standard.difference(&logs(before), &logs(after))),
        _ => None,
    }
}

fn comparison(before: &[f64], after: &[f64], unit: &str, standard: Standard) -> Option<Comparison> {
    let is_rate = unit == PER_SECOND || unit.ends_with("/s");
    let mut logs = if is_rate { growth(after, before, standard) } else { growth(before, after, standard) }?;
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
    let (standard, mut are_few) = (Standard::new(&before, &after), false);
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
        let comparison = comparison(old, new, unit, standard);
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
        let verdict = |before, after, unit| {
            comparison(&[before; 3], &[after; 3], unit, Standard { error: ERROR, usual_variance: None })
                .map(|it| it.verdict)
        };
        assert_eq!(verdict(0.0, 7.0, "allocs/op"), Some(Verdict::Slower));
        assert_eq!(verdict(7.0, 0.0, "allocs/op"), Some(Verdict::Faster));
        assert_eq!(verdict(0.0, 0.0, "allocs/op"), Some(Verdict::Same));
        assert_eq!(verdict(7.0, 0.0, "MB/s"), Some(Verdict::Slower));
        assert_eq!(verdict(-1.0, 7.0, "ns"), None);
    }

    #[test]
    fn three_values_show_a_doubling_in_a_large_suite() {
        let suite = |first: [f64; 3]| {
            let values = |nth| if nth == 0 { first } else { [100.0, 102.0, 104.0] }.into();
            Vec::from_iter((0..50).map(|nth| Measured {
                name: nth.to_string(),
                unit: "ns".into(),
                values: values(nth),
            }))
        };
        let (before, after) = (suite([100.0, 100.5, 101.0]), suite([190.0, 200.0, 210.0]));
        assert_eq!(
            compare(before.iter(), &after, &mut Vec::new()).unwrap()[0].comparison.unwrap().verdict,
            Verdict::Slower
        );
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
