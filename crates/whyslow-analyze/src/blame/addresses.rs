//! What the sampled addresses of one instruction say: how much memory it ranges over, how fast, and who else is there.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use serde::Serialize;
use whyslow_profile::{ModuleId, Nanos, Operand, ProcessId, Profile, ThreadId};

pub(crate) const LINE_BYTES: u64 = 64;
/// Fewer addresses say nothing about a footprint.
const LEAST_ADDRESSES: usize = 8;
/// Two threads use a line at once if their samples of it take turns this many times, within this many periods each.
const NEAR_PERIODS: u64 = 50;
const LEAST_MEETINGS: usize = 3;

/// How other threads use the cache lines that an instruction does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "kebab-case")]
pub enum Sharing {
    /// They use the same bytes, and someone writes them.
    SameBytes,
    /// They use other bytes of the line, and someone writes it.
    SameLine,
}

pub(crate) struct Spread {
    pub(crate) footprint: u64,
    /// Known where the addresses advance steadily from sample to sample.
    pub(crate) bytes_per_second: Option<f64>,
}

/// The memory that addresses were drawn from.
fn footprint(operands: &[&Operand]) -> u64 {
    /// A gap that is this many times a usual one lies between two separate regions.
    const SEPARATE: u64 = 10;
    let mut lines: Vec<u64> = operands.iter().map(|operand| operand.address / LINE_BYTES).collect();
    lines.sort_unstable();
    let seen = |times| lines.chunk_by(|a, b| a == b).filter(|same| same.len() == times).count() as u64;
    let (once, twice) = (seen(1), seen(2));
    lines.dedup();
    let mut gaps: Vec<u64> = lines.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let widest = gaps.get(gaps.len() * 3 / 4).map_or(0, |usual| usual.saturating_mul(SEPARATE));
    let span = gaps.iter().map(|&gap| gap.min(widest)).sum::<u64>() + 1;
    // Lines that come up again show how many there are, however far apart (Chao's estimate).
    let counted = lines.len() as u64 + once * once.saturating_sub(1) / (2 * (twice + 1));
    let has_repeats = twice >= 3 || 2 * once < lines.len() as u64 || 2 * lines.len() < operands.len();
    (if has_repeats { span.min(counted) } else { span }).saturating_mul(LINE_BYTES)
}

/// The speed of a sweep that takes several samples. A shorter one looks random.
fn speed(operands: &[&Operand], period: Nanos) -> Option<f64> {
    let steps = operands.windows(2).filter_map(|pair| {
        let time = pair[1].time.checked_sub(pair[0].time).filter(|time| (period / 2..4 * period).contains(time))?;
        let distance = pair[1].address.wrapping_sub(pair[0].address) as i64 as f64;
        (pair[0].thread == pair[1].thread).then(|| distance * 1e9 / time as f64)
    });
    let mut speeds: Vec<f64> = steps.collect();
    speeds.sort_by(f64::total_cmp);
    let median = *speeds.get(speeds.len() / 2).filter(|&&median| median != 0.0 && speeds.len() >= LEAST_ADDRESSES)?;
    let steady = speeds.iter().filter(|&&speed| (0.67..1.5).contains(&(speed / median))).count();
    (4 * steady >= 3 * speeds.len()).then_some(median.abs())
}

fn overlap(a: &Operand, b: &Operand) -> bool {
    a.address < b.address.saturating_add(b.bytes.into()) && b.address < a.address.saturating_add(a.bytes.into())
}

pub(crate) struct Addresses<'a> {
    profile: &'a Profile,
    by_instruction: OnceCell<FxHashMap<(ModuleId, u64), Vec<usize>>>,
    shared_lines: OnceCell<FxHashMap<(ProcessId, u64), Sharing>>,
}

impl<'a> Addresses<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        Self { profile, by_instruction: OnceCell::new(), shared_lines: OnceCell::new() }
    }

    fn period(&self) -> Nanos {
        self.profile.meta.events.values().next().and_then(|event| event.period).unwrap_or(0).clamp(1000, 1 << 40)
    }

    /// An instruction's operands, by thread and then by time.
    fn of(&self, instruction: (ModuleId, u64)) -> Vec<&'a Operand> {
        let all = &self.profile.operands;
        let index = self.by_instruction.get_or_init(|| {
            let mut index: FxHashMap<_, Vec<usize>> = FxHashMap::default();
            all.iter().enumerate().for_each(|(nth, operand)| index.entry(operand.instruction).or_default().push(nth));
            index
        });
        let mut operands: Vec<&Operand> = index.get(&instruction).into_iter().flatten().map(|&nth| &all[nth]).collect();
        operands.sort();
        operands
    }

    fn line(&self, operand: &Operand) -> (ProcessId, u64) {
        (self.profile.threads[operand.thread].process, operand.address / LINE_BYTES)
    }

    /// For one thread, since each core has its own caches. Threads too short for that count together.
    pub(crate) fn spread(&self, instruction: (ModuleId, u64)) -> Option<Spread> {
        let all = &self.of(instruction);
        let busiest = all.chunk_by(|a, b| a.thread == b.thread).max_by_key(|thread| thread.len())?;
        let process = self.line(busiest[0]).0;
        let is_enough = busiest.len() >= 2 * LEAST_ADDRESSES;
        let kept: Vec<&Operand> = if is_enough {
            busiest.to_vec()
        } else {
            all.iter().copied().filter(|it| self.line(it).0 == process).collect()
        };
        (kept.len() >= LEAST_ADDRESSES)
            .then(|| Spread { footprint: footprint(&kept), bytes_per_second: speed(&kept, self.period()) })
    }

    /// The same for several instructions together, each of which has too few addresses of its own.
    pub(crate) fn joint_footprint(&self, instructions: impl Iterator<Item = (ModuleId, u64)>) -> Option<u64> {
        let all: Vec<&Operand> = instructions.flat_map(|instruction| self.of(instruction)).collect();
        (all.len() >= 2 * LEAST_ADDRESSES).then(|| footprint(&all))
    }

    /// Whether a thread is known to have been off its core at a time, or for most of the time around it.
    fn was_off_core(&self, thread: ThreadId, time: Nanos) -> bool {
        let spans = &self.profile.spans[thread];
        let span = spans.get(spans.partition_point(|span| span.end() <= time));
        span.is_some_and(|span| match span.is_mixed() {
            true => 4 * span.running < span.duration(),
            false => !span.running_times().contains(&time),
        })
    }

    fn find_shared_lines(&self) -> FxHashMap<(ProcessId, u64), Sharing> {
        let cores = self.profile.usable_cores();
        if self.profile.threads.len() < 2 || cores.is_some_and(|cores| cores <= 1.0) {
            return FxHashMap::default();
        }
        let mut operands: Vec<&Operand> = self.profile.operands.iter().collect();
        operands.sort_unstable_by_key(|operand| (self.line(operand), operand.time));
        let judge = |uses: &[&Operand]| {
            let near =
                |a: &Operand, b: &Operand| a.thread != b.thread && b.time - a.time <= NEAR_PERIODS * self.period();
            let turns = || uses.windows(2).filter(|pair| near(pair[0], pair[1]));
            // Threads that hand a job or a lock to each other take turns too, but one sleeps while the other runs.
            let meetings = turns().filter(|pair| !self.was_off_core(pair[0].thread, pair[1].time)).count();
            if meetings < LEAST_MEETINGS.max(turns().count() / 2) || !uses.iter().any(|operand| operand.stores) {
                return None;
            }
            let mut places: BTreeMap<(u64, ThreadId), (&Operand, usize)> = BTreeMap::new();
            uses.iter().for_each(|&it| places.entry((it.address, it.thread)).or_insert((it, 0)).1 += 1);
            let mut users: BTreeMap<u64, Vec<&Operand>> = BTreeMap::new();
            places.values().for_each(|&(it, _)| users.entry(it.address).or_default().push(it));
            // Two users of a place are enough to tell whether one is not a given thread.
            let is_common = |it: &Operand| {
                users
                    .values()
                    .flat_map(|users| users.iter().take(2))
                    .any(|other| other.thread != it.thread && overlap(it, other))
            };
            let common: usize = places.values().filter(|place| is_common(place.0)).map(|place| place.1).sum();
            // Threads keep to their own bytes only if they are seen to come back to them.
            let repeated: usize = places.values().map(|place| place.1).filter(|&count| count > 1).sum();
            let is_apart = 10 * common < uses.len() && 2 * repeated >= uses.len();
            let sharing = if is_apart {
                Some(Sharing::SameLine)
            } else {
                (4 * common >= uses.len()).then_some(Sharing::SameBytes)
            };
            Some((self.line(uses[0]), sharing?))
        };
        operands.chunk_by(|a, b| self.line(a) == self.line(b)).filter_map(judge).collect()
    }

    /// How most of an instruction's addresses are shared, if they are.
    pub(crate) fn sharing(&self, instruction: (ModuleId, u64)) -> Option<Sharing> {
        let (all, shared) = (self.of(instruction), self.shared_lines.get_or_init(|| self.find_shared_lines()));
        let count = |sharing| all.iter().filter(|operand| shared.get(&self.line(operand)) == Some(&sharing)).count();
        let (bytes, line) = (count(Sharing::SameBytes), count(Sharing::SameLine));
        (2 * (bytes + line) > all.len()).then_some(if line > bytes { Sharing::SameLine } else { Sharing::SameBytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sampled(mut address: impl FnMut(u64) -> u64) -> Vec<Operand> {
        let (instruction, thread) = ((ModuleId(0), 0), ThreadId(0));
        let operand = |nth| Operand {
            instruction,
            thread,
            time: nth * 1_000_000,
            address: address(nth),
            bytes: 8,
            stores: false,
        };
        (0..128).map(operand).collect()
    }

    fn measure(operands: &[Operand]) -> (u64, Option<f64>) {
        let operands: Vec<&Operand> = operands.iter().collect();
        (footprint(&operands), speed(&operands, 1_000_000))
    }

    #[test]
    fn a_footprint_leaves_out_the_space_between_regions_and_between_few_lines() {
        let mut random = fastrand::Rng::with_seed(1);
        let (bytes, speed) = measure(&sampled(|nth| (nth % 2) << 40 | random.u64(..32 << 20)));
        assert!((48 << 20..96 << 20).contains(&bytes) && speed.is_none(), "{bytes} {speed:?}");
        assert_eq!(measure(&sampled(|_| random.u64(..10) << 30)).0, 10 * LINE_BYTES);
    }

    #[test]
    fn a_sweep_has_a_speed() {
        assert_eq!(measure(&sampled(|nth| nth % 20 * 5_000_000)).1, Some(5e9));
    }
}
