//! Profiles the commands in turn, and compares each with the first.

use std::ffi::OsString;
use std::path::Path;

use anyhow::Context;
use serde::Serialize;
use whyslow_analyze::diff::{self, ENOUGH_RECORDINGS, Level, Tally};
use whyslow_analyze::{Analysis, Query, Weight};
use whyslow_lab::bench::{self, Job, Plan};

use super::Ticker;
use super::results::Row;
use crate::views::changes::significant;

const MOST_RECORDINGS: usize = 20;
/// Commands that end within this get a higher rate than the default.
const SHORT_NS: u64 = 500_000_000;

/// How one command differs from the first. Only significant rows are kept.
#[derive(Serialize)]
pub struct Explanation {
    pub command: String,
    pub weight: Weight,
    pub recordings: usize,
    pub functions: Vec<diff::Row>,
    pub lines: Vec<diff::Row>,
}

/// Waiting, if the CPU time accounts for under half of the largest difference.
fn weight(rows: &[Row]) -> Weight {
    let change = |row: &Row, of: fn(&Row) -> u64| of(row).abs_diff(of(&rows[0]));
    let furthest = rows.iter().max_by_key(|row| change(row, |it| it.mean_ns)).unwrap_or(&rows[0]);
    let is_waiting = 2 * change(furthest, |it| it.user_ns + it.system_ns) < change(furthest, |it| it.mean_ns);
    if is_waiting { Weight::Wait } else { Weight::Cpu }
}

fn recording(job: &Job, file: &Path, is_short: bool) -> anyhow::Result<Job> {
    let rate: &[&str] = if is_short { &["--rate", "5000"] } else { &[] };
    let mut words: Vec<OsString> = vec![std::env::current_exe()?.into(), "record".into(), "-o".into(), file.into()];
    words.extend(rate.iter().chain(&["--"]).map(Into::into));
    words.extend(bench::words(&job.command).into_iter().map(Into::into));
    let words: Option<Vec<&str>> = words.iter().map(|word| word.to_str()).collect();
    let command = shlex::try_join(words.context("the path of whyslow, or of TMPDIR, is not UTF-8")?)?;
    Ok(Job { command, ..job.clone() })
}

/// `rows` are the timings of `jobs`.
pub fn explain(jobs: &[Job], plan: &Plan, rows: &[Row]) -> anyhow::Result<Vec<Explanation>> {
    let (directory, query) = (tempfile::tempdir()?, Query { weight: weight(rows), ..Query::default() });
    let files = Vec::from_iter((0..jobs.len()).map(|nth| directory.path().join(format!("{nth}.whyslow"))));
    let is_short = rows.iter().all(|row| row.median_ns < SHORT_NS);
    let recordings = jobs.iter().zip(&files).map(|(job, file)| recording(job, file, is_short));
    let recordings: Vec<Job> = recordings.collect::<Result<_, _>>()?;
    let plan = Plan { warmup: 0, least_runs: ENOUGH_RECORDINGS, most_runs: MOST_RECORDINGS, ..plan.clone() };
    let (mut sides, mut ticker) = (Vec::from_iter(jobs.iter().map(|_| [Vec::new(), Vec::new()])), Ticker::new(&plan));
    let outcome = bench::run(&recordings, &plan, &mut |runs, elapsed| {
        ticker.show("profiling", runs, elapsed);
        for (side, file) in sides.iter_mut().zip(&files) {
            let profile = crate::commands::load(file)?;
            let analysis = Analysis::new(&profile, &query)?;
            for (tallies, level) in side.iter_mut().zip([Level::Function, Level::Line]) {
                tallies.push(Tally::new(&analysis, level)?);
            }
        }
        Ok(())
    });
    outcome.failure.map_or(Ok(()), Err)?;
    let explanation = |(job, side): (&Job, &[Vec<Tally>; 2])| {
        let [functions, lines] = [0, 1].map(|level| significant(&diff::rows(&sides[0][level], &side[level])).to_vec());
        Explanation { command: job.command.clone(), weight: query.weight, recordings: side[0].len(), functions, lines }
    };
    Ok(jobs.iter().zip(&sides).skip(1).map(explanation).collect())
}
