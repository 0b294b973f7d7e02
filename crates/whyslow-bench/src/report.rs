//! Results, and their line of text.

use serde::Serialize;
use whyslow_stats::{quantile, sorted};

use crate::options::Format;
use crate::rounds::Series;
use crate::timing::EMPTY_NS;

/// A call that takes less than this many times an empty one has no room for work.
const EMPTY_MARGIN: f64 = 1.5;

/// One benchmark's result.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measured {
    /// Its group's name and its own, with `/` between.
    pub name: String,
    /// How often it was called.
    pub calls: u64,
    /// The time of a call, in the median batch.
    pub median_ns: f64,
    /// Half of the range between the batches' quartiles, over the median.
    pub spread: f64,
    /// Its throughput, if the group gave a size.
    pub per_second: Option<f64>,
    /// `items` or `bytes`.
    pub throughput_unit: Option<&'static str>,
    /// Its time over that of the group's first.
    pub ratio: Option<f64>,
    /// The lower end of the ratio's 95% interval.
    pub ratio_low: Option<f64>,
    /// The upper end.
    pub ratio_high: Option<f64>,
    /// `faster`, `slower`, `same` or `undecided`.
    pub verdict: Option<&'static str>,
    /// Whether it is about as quick as doing nothing.
    pub optimised_away: bool,
}

/// Such as `1.23 µs`. Each of `prefixes` is a thousand times the last.
fn scaled(value: f64, prefixes: [&str; 4], unit: &str) -> String {
    let step = (value.log10() / 3.0).clamp(0.0, 3.0) as usize;
    format!("{:.2} {}{unit}", value / 1e3f64.powi(step as i32), prefixes[step])
}

impl Measured {
    pub(crate) fn new(name: String, series: &Series, throughput: Option<(u64, &'static str)>) -> Self {
        let times = sorted(series.times_ns.iter().copied());
        let [low, median_ns, high] = [0.25, 0.5, 0.75].map(|share| quantile(&times, share).unwrap_or(f64::NAN));
        let interval = series.comparison.map(|it| it.ratio).filter(|ratio| ratio.high.is_finite());
        Self {
            name,
            calls: series.calls * times.len() as u64,
            median_ns,
            spread: (high - low) / 2.0 / median_ns,
            per_second: throughput.map(|(count, _)| count as f64 * 1e9 / median_ns),
            throughput_unit: throughput.map(|(_, unit)| unit),
            ratio: series.comparison.map(|it| it.ratio.estimate),
            ratio_low: interval.map(|it| it.low),
            ratio_high: interval.map(|it| it.high),
            verdict: series.comparison.map(|it| it.verdict.word()),
            optimised_away: quantile(&times, 0.0) < Some(EMPTY_MARGIN * *EMPTY_NS),
        }
    }

    fn line(&self) -> String {
        let (name, time) = (self.name.escape_debug().to_string(), scaled(self.median_ns, ["n", "µ", "m", ""], "s"));
        let mut parts = vec![format!("{name:<28} {time:>10} ±{:>4.1}%", 100.0 * self.spread)];
        let rate = |(rate, unit)| format!("{:>16}", scaled(rate, ["", "k ", "M ", "G "], &format!("{unit}/s")));
        parts.extend(self.per_second.zip(self.throughput_unit).map(rate));
        parts.extend(self.verdict.zip(self.ratio).map(|(verdict, ratio)| format!("{verdict}: {ratio:.3}×")));
        parts.extend(self.ratio_low.zip(self.ratio_high).map(|(low, high)| format!("({low:.3} to {high:.3})")));
        if self.optimised_away {
            parts
                .push("warning: probably optimised away. Return the result, and pass inputs through black_box.".into());
        }
        parts.join("  ")
    }
}

pub(crate) fn print(rows: &[Measured], format: Format) {
    match format {
        Format::Text => rows.iter().for_each(|row| println!("{}", row.line())),
        Format::Json => println!("{}", serde_json::json!({"schema": 1, "rows": rows})),
    }
}
