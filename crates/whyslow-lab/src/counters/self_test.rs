//! Loops whose counts are known, counted as `stat` counts a program.

use std::hint::black_box;
use std::time::Duration;

use memmap2::{Advice, MmapMut};
use nix::unistd::gettid;
use serde::Serialize;
use whyslow_perf::Start;

use super::{Plan, System, Watched, figures};
use crate::arch;
use crate::machine::chase::Chase;

/// A disturbed loop is tried again, up to this many times in all.
const ATTEMPTS: usize = 3;
const LINE_BYTES: usize = 64;

/// How a check came out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The count is within its range.
    Pass,
    /// It is outside, in every attempt.
    Fail,
    /// There is no count to judge.
    #[default]
    Unmeasured,
}

/// One loop's count, against what it should be.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Check {
    /// Its name.
    pub check: &'static str,
    /// What the loop does.
    pub what: &'static str,
    /// Whether it needs the CPU's counters.
    pub hardware: bool,
    /// The count that the loop is made to have.
    pub expected: u64,
    /// The least that passes.
    pub low: u64,
    /// The most.
    pub high: u64,
    /// What was counted.
    pub measured: Option<u64>,
    /// How it came out.
    pub verdict: Verdict,
    /// Why nothing was.
    pub cause: Option<String>,
    /// What would change that.
    pub remedy: Option<String>,
}

/// A cause and its remedy.
type Obstacle = (String, &'static str);
type Count = Result<u64, Obstacle>;

fn no_loop() -> Obstacle {
    ("whyslow has this loop only for x86-64".into(), "compare `whyslow stat` with `perf stat` on a program of your own")
}

fn no_memory(error: std::io::Error) -> Obstacle {
    (format!("the loop's memory cannot be had: {error}"), "raise the limit on memory")
}

/// Counts the last of a group's `events` in user mode while `work` runs. That gives nothing if it has no loop to run.
fn count(system: &System, events: &[&str], work: impl FnOnce() -> Option<()>) -> Count {
    const ABSENT: &str =
        "use a machine that is not virtual, or a VM that is given the CPU's counters and debug registers";
    const SHARED: &str = "end other profilers, or free a counter with `sudo sysctl kernel.nmi_watchdog=0`";
    let plan = Plan::new(system, &[format!("{{{}}}", events.join(","))], false).map_err(|why| (why, ABSENT))?;
    let mut watched = Watched::open(&plan, gettid().as_raw() as u32, String::new(), Start::Now, None);
    let mut take =
        || watched.as_mut().map(Watched::take).ok_or(("the kernel does not know this thread".into(), ABSENT));
    if take()?.iter().any(Result::is_ok) {
        work().ok_or_else(no_loop)?;
    }
    let readings = take()?;
    let was_idle = readings.iter().flatten().any(|tally| tally.running == 0) && !system.is_hybrid();
    let figure = figures::of(&plan, &readings, None, Duration::ZERO).swap_remove(events.len());
    match figure.value {
        Some(value) if !figure.scaled && !was_idle => Ok(value as u64),
        None if !was_idle => Err((figure.missing.unwrap_or_default(), ABSENT)),
        _ => Err(("the counters are shared, so part of the loop was not counted".into(), SHARED)),
    }
}

const PAGES: u64 = 2000;

fn page_faults(system: &System) -> Count {
    let page = procfs::page_size() as usize;
    let mut map = MmapMut::map_anon(PAGES as usize * page).map_err(no_memory)?;
    let _ = map.advise(Advice::NoHugePage);
    count(system, &["page-faults"], || {
        map.iter_mut().step_by(page).for_each(|byte| *byte = 1);
        black_box(&mut map);
        Some(())
    })
}

const WRITES: u64 = 1000;

fn breakpoint(system: &System) -> Count {
    let mut word = Box::new(0u64);
    count(system, &[&format!("mem:{:p}/8:w", word)], || {
        (0..WRITES).for_each(|nth| *black_box(&mut *word) = nth);
        black_box(&mut word);
        Some(())
    })
}

const ROUNDS: u64 = 500_000;

fn additions(system: &System, events: &[&str]) -> Count {
    count(system, events, || arch::add_in_chain(ROUNDS))
}

const BITS: u64 = 1 << 21;

fn mispredicts(system: &System, word: impl FnMut() -> u64) -> Count {
    let words = Vec::from_iter(std::iter::repeat_with(word).take(BITS as usize / 64));
    count(system, &["branches", "branch-misses"], || arch::branch_on_bits(&words).map(drop))
}

const LOADS: u64 = 1_000_000;

fn first_level_misses(system: &System, bytes: usize) -> Count {
    let mut chase = Chase::new(bytes, LINE_BYTES).map_err(no_memory)?;
    count(system, &["L1-dcache-loads", "L1-dcache-load-misses"], || {
        chase.follow(LOADS as usize);
        Some(())
    })
}

const FLUSHED: u64 = 8192;

/// Flushing makes every load miss, whatever the size of the caches. With a line to a page, none is fetched ahead.
fn last_level_misses(system: &System) -> Count {
    const STRIDE: usize = 4096 + LINE_BYTES;
    let mut chase = Chase::new(FLUSHED as usize * STRIDE, STRIDE).map_err(no_memory)?;
    let flushed = arch::flush(chase.words().iter().step_by(STRIDE / size_of::<usize>()));
    count(system, &["cache-references", "cache-misses"], || flushed.map(|()| chase.follow(FLUSHED as usize)))
}

struct Known {
    name: &'static str,
    what: &'static str,
    hardware: bool,
    /// The least count that passes, the true one, and the most.
    counts: [u64; 3],
    run: fn(&System) -> Count,
}

const fn within(low_percent: u64, expected: u64, high_percent: u64) -> [u64; 3] {
    [expected * low_percent / 100, expected, expected * high_percent / 100]
}

/// The ranges of misses are wide, because CPUs differ in whether they count prefetches and walks of the page tables.
const LOOPS: [Known; 10] = [
    Known {
        name: "page-faults",
        what: "a write to each of 2,000 new pages",
        hardware: false,
        counts: within(100, PAGES, 102),
        run: page_faults,
    },
    Known {
        name: "breakpoint",
        what: "writes to a watched variable",
        hardware: false,
        counts: within(100, WRITES, 100),
        run: breakpoint,
    },
    Known {
        name: "instructions",
        what: "a loop of 100 instructions",
        hardware: true,
        counts: within(99, 100 * ROUNDS, 101),
        run: |system| additions(system, &["cycles", "instructions"]),
    },
    Known {
        name: "cycles",
        what: "additions that each wait for the last",
        hardware: true,
        counts: within(95, 98 * ROUNDS, 150),
        run: |system| additions(system, &["instructions", "cycles"]),
    },
    Known {
        name: "branches",
        what: "a loop with one branch",
        hardware: true,
        counts: within(99, ROUNDS, 102),
        run: |system| additions(system, &["branches"]),
    },
    Known {
        name: "branch-misses",
        what: "branches on random bits",
        hardware: true,
        counts: within(80, BITS / 2, 125),
        run: |system| mispredicts(system, || fastrand::u64(..)),
    },
    Known {
        name: "no-branch-misses",
        what: "the same branches, never taken",
        hardware: true,
        counts: [0, 0, BITS / 100],
        run: |system| mispredicts(system, || 0),
    },
    Known {
        name: "L1-misses",
        what: "loads at random from 1 MB",
        hardware: true,
        counts: within(70, LOADS, 400),
        run: |system| first_level_misses(system, 1 << 20),
    },
    Known {
        name: "no-L1-misses",
        what: "the same loads from 4 kB",
        hardware: true,
        counts: [0, 0, LOADS / 20],
        run: |system| first_level_misses(system, 4 << 10),
    },
    Known {
        name: "cache-misses",
        what: "loads of lines that were flushed",
        hardware: true,
        counts: within(70, FLUSHED, 400),
        run: last_level_misses,
    },
];

fn judge(known: &Known, mut attempt: impl FnMut() -> Count) -> Check {
    let [low, expected, high] = known.counts;
    let Known { name, what, hardware, .. } = *known;
    let check = Check { check: name, what, hardware, expected, low, high, ..Check::default() };
    let (mut wrong, mut obstacle) = (None, None);
    for _ in 0..ATTEMPTS {
        match attempt() {
            Ok(count) if (low..=high).contains(&count) => {
                return Check { measured: Some(count), verdict: Verdict::Pass, ..check };
            }
            Ok(count) => wrong = Some(count),
            Err(why) => obstacle = Some(why),
        }
    }
    match obstacle {
        Some((cause, remedy)) => Check { cause: Some(cause), remedy: Some(remedy.into()), ..check },
        None => Check { measured: wrong, verdict: Verdict::Fail, ..check },
    }
}

/// Runs every loop on this thread.
pub fn self_test(system: &System) -> Vec<Check> {
    LOOPS.iter().map(|known| judge(known, || (known.run)(system))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_fails_only_if_every_attempt_was_counted_and_wrong() {
        let outcome = |counts: [Option<u64>; ATTEMPTS]| {
            let mut counts = counts.into_iter();
            let check = judge(&LOOPS[0], || counts.next().flatten().ok_or_else(no_loop));
            (check.verdict, check.measured, check.remedy.is_some())
        };
        assert_eq!(outcome([Some(9000), None, Some(2001)]), (Verdict::Pass, Some(2001), false));
        assert_eq!(outcome([Some(0), Some(2041), Some(1999)]), (Verdict::Fail, Some(1999), false));
        assert_eq!(outcome([Some(9000), None, Some(9000)]), (Verdict::Unmeasured, None, true));
    }
}
