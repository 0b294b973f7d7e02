//! A thread naps between checks for something, and the run stands still for the rest of each nap.
//!
//! A loop that sleeps to keep a rhythm is no problem. It shows itself by a period that is steadier than its naps, is a
//! usual frame rate, or is a round time. And there must be something to wait for: another thread works during the naps, or
//! most checks find nothing and lead straight to the next nap.

use whyslow_profile::Nanos;

use crate::Certainty;
use crate::findings::case::Case;
use crate::findings::idle::{Awaited, Holdup};
use crate::findings::work::Work;
use crate::findings::{Finding, Kind};
use crate::waiting::Sleep;

const LEAST_SHARE: f64 = 0.2;
const LEAST_NAPS: u64 = 8;
const FRAME_RATES: [f64; 6] = [24.0, 30.0, 60.0, 90.0, 120.0, 144.0];
/// A check that finds nothing takes less than this.
const FRUITLESS: Nanos = 150_000;
/// A round period is a multiple of the first, to within the second. A nap of a fixed length overruns by much more.
const ROUND: (Nanos, Nanos) = (1_000_000, 3_000);

/// The median, and the distance between the quartiles.
fn middle_and_spread(mut values: Vec<Nanos>) -> Option<(Nanos, Nanos)> {
    values.sort_unstable();
    Some((*values.get(values.len() / 2)?, values[values.len() * 3 / 4] - values[values.len() / 4]))
}

/// Whether a thread wakes on a grid of round times. Over half of its naps, the lateness of single ones hardly counts.
fn has_round_period(sleeps: &[Sleep]) -> bool {
    let naps = sleeps.iter().scan(0, |naps, sleep| {
        *naps += u64::from(sleep.count);
        Some((*naps, sleep.times.end))
    });
    let wakes: Vec<(u64, Nanos)> = naps.collect();
    let period = |(from, to): (&(u64, Nanos), &(u64, Nanos))| to.1.checked_sub(from.1)?.checked_div(to.0 - from.0);
    let periods = wakes.iter().zip(&wakes[wakes.len() / 2..]).filter_map(period).collect();
    let (step, tolerance) = ROUND;
    middle_and_spread(periods).is_some_and(|(period, _)| (period + tolerance) % step <= 2 * tolerance)
}

fn keeps_rhythm(case: &Case<'_, '_>, holdup: &Holdup) -> Option<bool> {
    let pairs = holdup.sleeps.windows(2).filter(|pair| pair[0].thread == pair[1].thread && pair[1].count == 1);
    let (period, period_spread) =
        middle_and_spread(pairs.clone().map(|pair| pair[1].times.end - pair[0].times.end).collect())?;
    let (_, nap_spread) = middle_and_spread(pairs.map(|pair| pair[1].blocked).collect())?;
    let stack = case.analysis.profile.waits[holdup.usual()?].stack;
    let names = &case.analysis.names;
    let has_deadline = names.outward(stack).any(|site| names.name(site).function.contains("sleep_until"));
    let is_frame_rate = FRAME_RATES.iter().any(|rate| (period as f64 * rate / 1e9 - 1.0).abs() < 0.015);
    let is_round = holdup.sleeps.chunk_by(|a, b| a.thread == b.thread).all(has_round_period);
    Some(has_deadline || is_frame_rate || is_round || 2 * period_spread < nap_spread)
}

fn finding(case: &Case<'_, '_>, holdup: &Holdup) -> Option<Finding> {
    let (timeline, count) = (&case.timeline, holdup.count());
    let during = |sleep: &Sleep| {
        let inner = timeline.bin(sleep.times.start) + 1..timeline.bin(sleep.times.end);
        inner.map(|bin| timeline.running[bin].min(1.0)).sum::<f64>() * timeline.width as f64
    };
    let others =
        holdup.sleeps.iter().filter(|sleep| sleep.count <= 1).map(during).sum::<f64>() / timeline.length as f64;
    let gaps = holdup.sleeps.windows(2).filter(|pair| pair[0].thread == pair[1].thread);
    let quick = gaps.filter(|pair| pair[1].times.start.saturating_sub(pair[0].times.end) < FRUITLESS).count() as u64;
    let merged = count.saturating_sub(holdup.sleeps.len() as u64);
    let has_work = 1.0 - timeline.idle_share() >= 0.02;
    let sign = if others >= 0.02 {
        format!("Another thread worked for only {} of that, and then everything stood still.", case.time(others))
    } else if 3 * (quick + merged) >= count && has_work {
        "It often slept again at once, as if it had found nothing, and no other thread was at work.".into()
    } else {
        return None;
    };
    if count < LEAST_NAPS || keeps_rhythm(case, holdup) == Some(true) {
        return None;
    }
    let evidence = format!("It slept here {}. {sign}", holdup.rhythm());
    let advice = case
        .language(holdup.site)
        .advise("have the other side wake it, instead of checking", Work::Spinning.advice().1);
    Some(Finding::new(Kind::SleepPolling, holdup.site, holdup.share, Certainty::Inferred, evidence, &advice))
}

pub(super) fn find(case: &mut Case<'_, '_>) -> Vec<Finding> {
    let counts = |it: &&Holdup| it.awaited == Awaited::Time && it.share >= LEAST_SHARE && !case.is_reported(it.site);
    case.holdups().iter().filter(counts).filter_map(|it| finding(case, it)).collect()
}
