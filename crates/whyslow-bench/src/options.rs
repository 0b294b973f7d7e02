//! The flags after `cargo bench --`.

use std::sync::LazyLock;
use std::time::Duration;

use clap::Parser;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    /// One document for each group, a line each
    Json,
}

/// Runs the benchmarks.
#[derive(Parser)]
pub(crate) struct Options {
    /// Only the benchmarks whose names contain one of these
    filters: Vec<String>,
    /// The most seconds to spend on a group
    #[arg(long, value_name = "S", value_parser = seconds, default_value = "1")]
    pub budget: Duration,
    #[arg(long, value_enum, ignore_case = true, default_value = "text")]
    pub format: Format,
    /// Show each one's hottest loop, by the `whyslow` in PATH
    #[arg(long)]
    pub annotate: bool,
    /// Only print the names
    #[arg(long)]
    pub list: bool,
    /// Only run this one, for a profiler
    #[arg(long, value_name = "NAME")]
    pub repeat: Option<String>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    text.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).ok_or("expected a number of seconds")
}

impl Options {
    pub(crate) fn get() -> &'static Self {
        static OPTIONS: LazyLock<Options> = LazyLock::new(Options::parse);
        &OPTIONS
    }

    pub(crate) fn selects(&self, name: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| name.contains(filter))
    }
}
