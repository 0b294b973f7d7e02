//! Microbenchmarks for `cargo bench` on stable Rust. Those in a [`Group`] take turns in a random order, and each is
//! compared with the first.
//!
//! ```no_run
//! use std::hint::black_box;
//!
//! whyslow_bench::Group::new("digits")
//!     .add("to_string", || black_box(12345).to_string())
//!     .add("format", || format!("{}", black_box(12345)))
//!     .run();
//! ```
//!
//! `cargo bench -- --help` lists the flags.

mod annotate;
mod options;
mod report;
mod rounds;
mod timing;

use std::fmt::Display;
use std::hint::black_box;
use std::time::Duration;

use options::Options;
pub use report::Measured;
use timing::Batch;

struct Benchmark<'a> {
    /// With the group's.
    name: String,
    batch: Batch<'a>,
}

/// Benchmarks that do the same job.
#[must_use = "nothing is measured until `run` is called"]
pub struct Group<'a> {
    name: String,
    benchmarks: Vec<Benchmark<'a>>,
    throughput: Option<(u64, &'static str)>,
}

impl<'a> Group<'a> {
    /// An empty group.
    pub fn new(name: impl Display) -> Self {
        Self { name: name.to_string(), benchmarks: Vec::new(), throughput: None }
    }

    /// Runs a group for each parameter, called `name/parameter`, which `fill` adds to.
    pub fn each<P: Display>(
        name: &str,
        parameters: impl IntoIterator<Item = P>,
        mut fill: impl FnMut(Self, P) -> Self,
    ) {
        for parameter in parameters {
            fill(Self::new(format!("{name}/{parameter}")), parameter).run();
        }
    }

    /// Says how many items one call handles, to show a throughput.
    pub fn items(self, count: u64) -> Self {
        Self { throughput: Some((count, "items")), ..self }
    }

    /// The same for bytes.
    pub fn bytes(self, count: u64) -> Self {
        Self { throughput: Some((count, "bytes")), ..self }
    }

    fn push(mut self, name: &str, batch: Batch<'a>) -> Self {
        self.benchmarks.push(Benchmark { name: format!("{}/{name}", self.name), batch });
        self
    }

    /// Adds a benchmark. What `work` returns is kept from the optimiser, and dropping it is timed.
    #[allow(clippy::should_implement_trait, reason = "this is no sum")]
    pub fn add<R>(self, name: &str, mut work: impl FnMut() -> R + 'a) -> Self {
        self.push(name, Box::new(move |calls| timing::time(|| (0..calls).for_each(|_| drop(black_box(work()))))))
    }

    /// Adds one whose every call gets a new input. Making and dropping inputs is not timed.
    pub fn add_with<I, R>(
        self,
        name: &str,
        mut input: impl FnMut() -> I + 'a,
        mut work: impl FnMut(&mut I) -> R + 'a,
    ) -> Self {
        let batch = move |calls| {
            let mut inputs = black_box(Vec::from_iter((0..calls).map(|_| input())));
            let taken = timing::time(|| inputs.iter_mut().for_each(|input| drop(black_box(work(input)))));
            black_box(&inputs);
            taken
        };
        self.push(name, Box::new(batch))
    }

    /// Measures until the verdicts are known or `budget` is spent. It reads no flags, and prints nothing.
    pub fn measure(mut self, budget: Duration) -> Vec<Measured> {
        let series = rounds::measure(&mut self.benchmarks, budget);
        self.benchmarks
            .into_iter()
            .zip(series)
            .map(|(it, series)| Measured::new(it.name, &series, self.throughput))
            .collect()
    }

    /// Does what the command line asks: by default, measures and prints a line for each benchmark.
    pub fn run(mut self) {
        let options = Options::get();
        if let Some(name) = &options.repeat {
            return self.benchmarks.iter_mut().filter(|it| it.name == *name).for_each(annotate::repeat);
        }
        self.benchmarks.retain(|benchmark| options.selects(&benchmark.name));
        if options.list {
            self.benchmarks.iter().for_each(|benchmark| println!("{}: benchmark", benchmark.name));
        } else if options.annotate {
            self.benchmarks.iter().for_each(|benchmark| annotate::show(&benchmark.name));
        } else if !self.benchmarks.is_empty() {
            report::print(&self.measure(options.budget), options.format);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spin(steps: u64) -> u64 {
        (0..steps).fold(1, |state: u64, _| black_box(state.wrapping_mul(31)))
    }

    #[test]
    fn inputs_are_not_timed_and_missing_work_is_flagged() {
        let group = Group::new("spin").items(10).add("short", || spin(2000)).add("long", || spin(40_000));
        let group = group.add_with("prepared", || spin(400_000), |_| spin(100)).add("nothing", || ());
        let rows = group.measure(Duration::from_millis(300));
        assert_eq!(
            Vec::from_iter(rows.iter().map(|row| row.verdict)),
            [None, Some("slower"), Some("faster"), Some("faster")]
        );
        assert!(!rows[0].optimised_away && !rows[2].optimised_away && rows[3].optimised_away, "{rows:?}");
        assert_eq!((rows[1].name.as_str(), rows[1].per_second), ("spin/long", Some(10.0 * 1e9 / rows[1].median_ns)));
    }
}
