//! Times commands against each other, in rounds that run each once in a random order.

mod process;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use process::Launcher;
pub use process::{Failure, Run, needs_shell, words};
use whyslow_stats::{Comparison, Paired};

use crate::counters::Figure;
use crate::counters::turns::Sum;

/// Fewer pairs can never give a verdict.
pub const LEAST_RUNS: usize = 7;
/// Beyond this, more runs only cost memory.
pub const MOST_RUNS: usize = 200_000;
/// A command that is timed alone is done when its median is known this well, from this many runs on.
const ENOUGH_ALONE: (f64, usize) = (0.005, 30);

/// A command to time. Each is run by a shell only if it needs one.
#[derive(Clone, Debug, Default)]
pub struct Job {
    /// The command.
    pub command: String,
    /// Where to run it and the others here. By default, the current directory.
    pub directory: Option<PathBuf>,
    /// What to run once, before any run.
    pub setup: Option<String>,
    /// What to run before each run, untimed.
    pub prepare: Option<String>,
    /// What to run once, after the last run.
    pub cleanup: Option<String>,
}

/// How long to go on.
#[derive(Clone, Debug)]
pub struct Plan {
    /// No round starts that would end after this, once there have been `least_runs`.
    pub budget: Duration,
    /// Rounds that come first, and do not count.
    pub warmup: usize,
    /// The fewest rounds that count.
    pub least_runs: usize,
    /// The most.
    pub most_runs: usize,
    /// Whether a command may exit with a status other than 0.
    pub ignores_failure: bool,
    /// Whether the commands' output is shown, instead of dropped.
    pub shows_output: bool,
}

impl Default for Plan {
    fn default() -> Self {
        let budget = Duration::from_secs(10);
        Self {
            budget,
            warmup: 1,
            least_runs: LEAST_RUNS,
            most_runs: MOST_RUNS,
            ignores_failure: false,
            shows_output: false,
        }
    }
}

/// Is told the runs and the time so far after each round.
pub type Observer<'a> = dyn FnMut(usize, Duration) -> Result<(), Box<dyn std::error::Error + Send + Sync>> + 'a;

/// One job's results.
#[derive(Clone, Debug, Default)]
pub struct Series {
    /// Its runs, in order.
    pub runs: Vec<Run>,
    /// The most resident memory that any one process of any run had.
    pub peak_rss_bytes: Option<u64>,
    /// What `stat` would show for a mean run, with the CPU's events in user mode only.
    pub figures: Vec<Figure>,
    /// Its wall time against the first job's. `None` for that one.
    pub comparison: Option<Comparison>,
}

/// What came of it.
#[derive(Debug)]
pub struct Outcome {
    /// The results so far, in the order of the jobs.
    pub series: Vec<Series>,
    /// What a reader of the figures should know.
    pub notes: Vec<String>,
    /// What ended it early, if anything did.
    pub failure: Option<Failure>,
}

fn is_known_alone(runs: &[Run]) -> bool {
    let logs = || Vec::from_iter(runs.iter().map(|run| run.wall_ns.ln()));
    runs.len() >= ENOUGH_ALONE.1
        && runs.len().is_power_of_two()
        && whyslow_stats::centre(&logs(), 0.05).is_some_and(|it| it.high - it.low <= 2.0 * ENOUGH_ALONE.0)
}

struct Trial<'a> {
    jobs: &'a [Job],
    plan: &'a Plan,
    series: Vec<Series>,
    pairs: Vec<Paired>,
    notes: Vec<String>,
}

impl Trial<'_> {
    fn run(&mut self, progress: &mut Observer<'_>) -> Result<(), Failure> {
        let mut launcher = Launcher::new(self.plan)?;
        let mut sums = vec![launcher.turns.nothing(); self.jobs.len()];
        let ending = self.rounds(&mut launcher, &mut sums, progress);
        self.series.iter_mut().zip(&sums).for_each(|(series, sum)| series.figures = launcher.turns.figures(sum));
        self.notes = launcher.turns.notes().into();
        ending
    }

    fn rounds(
        &mut self,
        launcher: &mut Launcher<'_>,
        sums: &mut [Sum],
        progress: &mut Observer<'_>,
    ) -> Result<(), Failure> {
        let (jobs, plan) = (self.jobs, self.plan);
        jobs.iter().try_for_each(|job| launcher.aside(job, &job.setup))?;
        let (start, mut order) = (Instant::now(), Vec::from_iter(0..jobs.len()));
        for round in 0.. {
            fastrand::shuffle(&mut order);
            let mut runs = vec![Run::default(); jobs.len()];
            for &which in &order {
                launcher.aside(&jobs[which], &jobs[which].prepare)?;
                let (timed, series) = (launcher.time(&jobs[which], round == 0, round + 1)?, &mut self.series[which]);
                (runs[which], series.peak_rss_bytes) = (timed.run, series.peak_rss_bytes.max(timed.peak_rss_bytes));
                timed.counted.into_iter().for_each(|counted| sums[which].add(counted));
            }
            if round >= plan.warmup {
                self.pairs.iter_mut().zip(&runs[1..]).for_each(|(pairs, run)| pairs.push(runs[0].wall_ns, run.wall_ns));
                self.series.iter_mut().zip(runs).for_each(|(series, run)| series.runs.push(run));
            }
            let (count, elapsed) = (self.series[0].runs.len(), start.elapsed());
            let is_known = if jobs.len() == 1 {
                is_known_alone(&self.series[0].runs)
            } else {
                self.pairs.iter().all(Paired::is_settled)
            };
            let is_late = elapsed + elapsed / (round as u32 + 1) > plan.budget;
            progress(count, elapsed).map_err(Failure::Observer)?;
            if count >= plan.most_runs || count >= plan.least_runs && (is_known || is_late) {
                break;
            }
        }
        Ok(())
    }
}

/// Times `jobs`, of which there is at least one.
pub fn run(jobs: &[Job], plan: &Plan, progress: &mut Observer<'_>) -> Outcome {
    let (series, pairs) = (vec![Series::default(); jobs.len()], vec![Paired::new(jobs.len() - 1); jobs.len() - 1]);
    let mut trial = Trial { jobs, plan, series, pairs, notes: Vec::new() };
    let timed = trial.run(progress);
    let cleaned =
        Launcher::new(plan).and_then(|mut launcher| jobs.iter().try_for_each(|job| launcher.aside(job, &job.cleanup)));
    trial.series[1..].iter_mut().zip(&trial.pairs).for_each(|(series, pairs)| series.comparison = pairs.finish());
    Outcome { series: trial.series, notes: trial.notes, failure: timed.and(cleaned).err() }
}
