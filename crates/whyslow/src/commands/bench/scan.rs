//! Parameters: a command with `{NAME}` in it stands for one command with each value.

use anyhow::{Context, ensure};
use whyslow_lab::bench::Job;

/// Every round runs every command, so more would never finish.
const MOST_COMMANDS: usize = 1000;

#[derive(clap::Args)]
#[group(id = "scan")]
pub struct Args {
    /// Put each of the values, which commas separate, in place of {NAME}. Repeat for every combination
    #[arg(short = 'L', long, num_args = 2, value_names = ["NAME", "VALUES"], allow_hyphen_values = true)]
    parameter_list: Vec<String>,
    /// Put each number from MIN to MAX in place of {NAME}
    #[arg(short = 'P', long, num_args = 3, value_names = ["NAME", "MIN", "MAX"], allow_negative_numbers = true)]
    parameter_scan: Vec<String>,
    /// The step of --parameter-scan
    #[arg(short = 'D', long, value_name = "STEP", default_value = "1", requires = "parameter_scan")]
    parameter_step_size: String,
}

fn steps(texts: [&str; 3]) -> anyhow::Result<Vec<String>> {
    let number = |text: &str| {
        text.trim().parse::<f64>().ok().filter(|it| it.is_finite()).with_context(|| format!("`{text}` is not a number"))
    };
    let (least, most, step) = (number(texts[0])?, number(texts[1])?, number(texts[2])?);
    ensure!(least <= most && step > 0.0, "a scan needs MIN at most MAX, and a step above 0");
    let decimals = [least, step].map(|it| it.to_string().split_once('.').map_or(0, |(_, digits)| digits.len()));
    let (last, decimals) = (((most - least) / step + 1e-9) as usize, decimals[0].max(decimals[1]));
    Ok((0..=last.min(MOST_COMMANDS)).map(|nth| format!("{:.decimals$}", least + nth as f64 * step)).collect())
}

fn substitute(jobs: &[Job], name: &str, values: &[String]) -> anyhow::Result<Vec<Job>> {
    let mark = format!("{{{name}}}");
    let has_mark = |job: &Job| job.command.contains(&mark) || job.prepare.as_ref().is_some_and(|it| it.contains(&mark));
    // Runs are interleaved, so a later value's --setup would undo an earlier one's.
    ensure!(jobs.iter().any(has_mark), "{mark} must be in a command, or in --prepare");
    ensure!(jobs.len() * values.len() <= MOST_COMMANDS, "that makes more than {MOST_COMMANDS} commands");
    let with = |job: &Job, value: &str| {
        let [setup, prepare, cleanup] =
            [&job.setup, &job.prepare, &job.cleanup].map(|it| it.as_ref().map(|text| text.replace(&mark, value)));
        Job { command: job.command.replace(&mark, value), setup, prepare, cleanup, ..job.clone() }
    };
    Ok(values.iter().flat_map(|value| jobs.iter().map(|job| with(job, value))).collect())
}

impl Args {
    pub fn expand(&self, mut jobs: Vec<Job>) -> anyhow::Result<Vec<Job>> {
        for [name, least, most] in self.parameter_scan.as_chunks().0 {
            jobs = substitute(&jobs, name, &steps([least, most, &self.parameter_step_size])?)?;
        }
        for [name, values] in self.parameter_list.as_chunks().0 {
            jobs = substitute(&jobs, name, &Vec::from_iter(values.split(',').map(String::from)))?;
        }
        Ok(jobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_reach_their_end_and_keep_their_decimals() {
        assert_eq!(steps(["0.1", "0.3", "0.1"]).unwrap(), ["0.1", "0.2", "0.3"]);
        assert_eq!(steps(["-1", "4", "2"]).unwrap(), ["-1", "1", "3"]);
        assert!(
            steps(["2", "1", "1"]).is_err() && steps(["1", "2", "0"]).is_err() && steps(["1", "inf", "1"]).is_err()
        );
        let job = Job { command: "{n}".into(), ..Job::default() };
        assert!(substitute(&[job], "n", &steps(["1", "1e18", "1"]).unwrap()).is_err());
    }
}
