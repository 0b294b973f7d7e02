//! A command's runs, summed up.

use serde::Serialize;
use whyslow_lab::bench::{Job, LEAST_RUNS, Run, Series, needs_shell};
use whyslow_stats::{quantile, sorted};

use super::counted::Counted;

/// Below this, the start of a shell is a noticeable part of a command's time.
const SHELL_MATTERS_NS: u64 = 20_000_000;

#[derive(Default, Serialize)]
pub struct Row {
    pub command: String,
    pub runs: usize,
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
    pub min_ns: u64,
    pub mean_ns: u64,
    /// Half of the range between the quartiles, over the median.
    pub spread: f64,
    pub runs_per_second: f64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub peak_rss_bytes: Option<u64>,
    pub ratio: Option<f64>,
    pub ratio_low: Option<f64>,
    pub ratio_high: Option<f64>,
    pub verdict: Option<&'static str>,
    #[serde(flatten)]
    pub counted: Counted,
    /// Sorted.
    #[serde(skip)]
    pub times_ns: Vec<f64>,
}

/// `None` if no run was finished.
pub fn row(job: &Job, Series { runs, peak_rss_bytes, figures, comparison }: &Series) -> Option<Row> {
    let times = sorted(runs.iter().map(|run| run.wall_ns));
    let mean = |of: fn(&Run) -> f64| runs.iter().map(of).sum::<f64>() / runs.len() as f64;
    let at = |share| quantile(&times, share);
    let interval = comparison.map(|it| it.ratio).filter(|ratio| ratio.high.is_finite());
    Some(Row {
        command: job.command.clone(),
        runs: runs.len(),
        median_ns: at(0.5)? as u64,
        p99_ns: at(0.99)? as u64,
        max_ns: at(1.0)? as u64,
        min_ns: at(0.0)? as u64,
        mean_ns: mean(|run| run.wall_ns) as u64,
        spread: (at(0.75)? - at(0.25)?) / 2.0 / at(0.5)?,
        runs_per_second: 1e9 / mean(|run| run.wall_ns),
        user_ns: mean(|run| run.user_ns) as u64,
        system_ns: mean(|run| run.system_ns) as u64,
        peak_rss_bytes: *peak_rss_bytes,
        ratio: comparison.map(|it| it.ratio.estimate),
        ratio_low: interval.map(|it| it.low),
        ratio_high: interval.map(|it| it.high),
        verdict: comparison.map(|it| it.verdict.word()),
        counted: Counted(figures.clone()),
        times_ns: times,
    })
}

/// `limit` is the flag that ended the runs.
pub fn warnings(rows: &[Row], limit: &str) -> Vec<String> {
    let mut warnings = Vec::new();
    let shelled = Vec::from_iter(rows.iter().filter(|row| needs_shell(&row.command)));
    if let Some(row) = shelled.iter().find(|row| shelled.len() < rows.len() && row.median_ns < SHELL_MATTERS_NS) {
        warnings.push(format!(
            "`{}` needs a shell, whose start is in its time and not in that of the others.",
            row.command
        ));
    }
    if rows.iter().any(|row| row.verdict.is_some() && row.ratio_low.is_none()) {
        warnings.push(format!(
            "There are too few runs for an interval. Two commands need {LEAST_RUNS}, and more need more."
        ));
    } else if rows.iter().any(|row| row.verdict == Some(whyslow_stats::Verdict::Undecided.word())) {
        warnings.push(format!("More runs would narrow what is undecided: raise {limit}."));
    }
    warnings
}
