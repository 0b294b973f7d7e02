//! What the CPU itself said of an instruction: its mispredicts, and where its loads came from.
//!
//! It confirms or overrules what the timer's samples suggest, but only where there is enough of it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;
use whyslow_profile::{Access, Basis, Frame, FrameId, Level, ModuleId, Profile, Unit};

use super::addresses::{LINE_BYTES, Sharing};
use crate::units;

/// Fewer sampled loads or mispredicts than this could be chance.
const LEAST: usize = 20;
/// A branch that is missed less often than the first is predicted well, and from the second on badly.
const RATES: (f64, f64) = (0.01, 0.05);
/// About what a mispredict costs.
const PENALTY_CYCLES: f64 = 15.0;
const PENALTY_NS: f64 = 5.0;

type Key = (ModuleId, u64);

/// The loads of one instruction that the CPU sampled.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Loads {
    /// How many.
    pub samples: usize,
    /// The share that the nearest cache had.
    pub l1_share: f64,
    /// The share that the core's own caches did not have.
    pub far_share: f64,
    /// The share that came from RAM.
    pub ram_share: f64,
    /// The share that found the line changed by another core.
    pub contended_share: f64,
    /// Their mean latency.
    pub latency_cycles: Option<f64>,
}

impl Loads {
    /// A far load takes as long as ten near ones or more, so a tenth of them makes half of the wait.
    const MATTERS: f64 = 0.1;
    const NEGLIGIBLE: f64 = 0.02;

    /// Whether they miss the core's own caches, if that is clear.
    pub(crate) fn are_far(&self) -> Option<bool> {
        (!(Self::NEGLIGIBLE..Self::MATTERS).contains(&self.far_share)).then_some(self.far_share >= Self::MATTERS)
    }

    pub(crate) fn are_contended(&self) -> bool {
        self.contended_share >= Self::MATTERS
    }

    pub(crate) fn are_from_ram(&self) -> bool {
        self.are_far() == Some(true) && self.ram_share >= self.far_share / 2.0
    }

    pub(crate) fn sentence(&self) -> String {
        let (share, source) = match () {
            () if self.are_contended() => (self.contended_share, "found the cache line changed by another core"),
            () if self.are_from_ram() => (self.ram_share, "came from RAM"),
            () => (self.far_share, "missed this core's own caches"),
        };
        let latency = self.latency_cycles.map(|cycles| format!("; a load took {cycles:.0} cycles on average"));
        let (count, share) = (units::count(self.samples as u64), units::whole_percent(share));
        format!("Of {count} sampled loads, {share} {source}{}.", latency.unwrap_or_default())
    }
}

/// What the CPU said of a branch.
pub(crate) enum Prediction {
    /// It is often mispredicted, as the sentence says.
    Bad(String),
    /// It is not.
    Good,
    /// It is not when it is taken. Nothing is known of the other way.
    GoodWhenTaken,
}

#[derive(Default)]
struct Branch {
    taken: usize,
    missed: usize,
    /// The precise samples of mispredicts, and the mispredicts that they stand for.
    samples: usize,
    misses: u64,
}

#[derive(Default)]
pub(crate) struct Measured<'a> {
    branches: FxHashMap<Key, Branch>,
    loads: FxHashMap<Key, Vec<&'a Access>>,
    /// All the sampled accesses, by cache line.
    lines: FxHashMap<u64, Vec<&'a Access>>,
    /// Some CPUs record branches and never say which were missed.
    flags_misses: bool,
    /// The mispredicts that one precise sample stands for.
    miss_period: Option<f64>,
    /// The mispredicts that would take as long as one of the first event's samples.
    misses_per_sample: f64,
}

impl<'a> Measured<'a> {
    /// `period` is the mean weight of the samples that are being blamed.
    pub(super) fn new(profile: &'a Profile, period: f64) -> Self {
        let key = |frame: FrameId| match profile.frames[frame] {
            Frame::Code { module, address } => Some((module, address)),
            _ => None,
        };
        let leaf = |stack| key(profile.stacks.split(stack)?.1);
        let is_time = profile.meta.events.values().next().is_some_and(|event| event.unit == Unit::Nanoseconds);
        let mut it =
            Self { misses_per_sample: period / if is_time { PENALTY_NS } else { PENALTY_CYCLES }, ..Self::default() };
        for taken in profile.trails.iter().flat_map(|trail| &trail.branches) {
            it.flags_misses |= taken.is_missed;
            let Some(branch) = key(taken.from.1).map(|key| it.branches.entry(key).or_default()) else { continue };
            (branch.taken, branch.missed) = (branch.taken + 1, branch.missed + usize::from(taken.is_missed));
        }
        // As the first event, mispredicts would be weighed against themselves.
        let misses = profile.meta.events.iter().skip(1).filter(|(_, event)| event.bare_name() == "branch-misses");
        for (event, _) in misses {
            for sample in profile.samples.iter().filter(|it| it.event == event && it.basis == Basis::Precise) {
                let Some(branch) = leaf(sample.stack).map(|key| it.branches.entry(key).or_default()) else { continue };
                (branch.samples, branch.misses) = (branch.samples + 1, branch.misses.saturating_add(sample.weight));
            }
        }
        let (samples, misses) =
            it.branches.values().fold((0, 0.0), |(n, sum), b| (n + b.samples, sum + b.misses as f64));
        it.miss_period = (samples > 0).then(|| misses / samples as f64);
        for access in &profile.accesses {
            let touch = access.touch;
            touch
                .address
                .into_iter()
                .for_each(|address| it.lines.entry(address / LINE_BYTES).or_default().push(access));
            // Whether a line that was on its way came from near or far is not said.
            let is_placed = !touch.is_store && !matches!(touch.level, Level::Unknown | Level::FillBuffer);
            leaf(access.stack)
                .filter(|_| is_placed)
                .into_iter()
                .for_each(|key| it.loads.entry(key).or_default().push(access));
        }
        it
    }

    /// `samples` are those that the branch would have to explain.
    pub(super) fn prediction(&self, key: Key, samples: f64) -> Option<Prediction> {
        /// Events that took turns on the counters are undercounted, so only a far smaller count overrules.
        const EXPLAINS: (f64, f64) = (0.05, 0.25);
        let none = Branch::default();
        let (branch, needed) = (self.branches.get(&key).unwrap_or(&none), samples * self.misses_per_sample);
        let rate = branch.missed as f64 / branch.taken.max(1) as f64;
        if branch.missed >= LEAST && rate >= RATES.1 {
            let (share, taken) = (units::whole_percent(rate), units::count(branch.taken as u64));
            Some(Prediction::Bad(format!("mispredicted in {share} of the {taken} times that it was seen taken")))
        } else if branch.samples >= LEAST && branch.misses as f64 >= EXPLAINS.1 * needed {
            Some(Prediction::Bad(format!("mispredicted about {} times", units::count(branch.misses))))
        } else if self.miss_period.is_some_and(|period| needed >= LEAST as f64 * period)
            && (branch.misses as f64) < EXPLAINS.0 * needed
        {
            Some(Prediction::Good)
        } else {
            (self.flags_misses && branch.taken >= 5 * LEAST && rate < RATES.0).then_some(Prediction::GoodWhenTaken)
        }
    }

    pub(super) fn loads(&self, key: Key) -> Option<Loads> {
        let loads = self.loads.get(&key).filter(|loads| loads.len() >= LEAST)?;
        let share =
            |holds: fn(&Access) -> bool| loads.iter().filter(|it| holds(it)).count() as f64 / loads.len() as f64;
        let latencies = Vec::from_iter(loads.iter().filter_map(|it| it.touch.latency).map(f64::from));
        Some(Loads {
            samples: loads.len(),
            l1_share: share(|it| it.touch.level == Level::L1),
            far_share: share(|it| it.touch.level > Level::L2 || it.touch.is_contended),
            ram_share: share(|it| it.touch.level >= Level::Ram),
            contended_share: share(|it| it.touch.is_contended),
            latency_cycles: (!latencies.is_empty()).then(|| latencies.iter().sum::<f64>() / latencies.len() as f64),
        })
    }

    /// How the threads that were seen on an instruction's most contended line share it.
    pub(super) fn sharing(&self, profile: &Profile, key: Key) -> Option<Sharing> {
        let process = |access: &Access| profile.threads[access.thread].process;
        let contended = self.loads.get(&key)?.iter().filter(|it| it.touch.is_contended);
        let mut places = Vec::from_iter(contended.filter_map(|it| Some((process(it), it.touch.address? / LINE_BYTES))));
        places.sort_unstable();
        let (owner, line) = places.chunk_by(PartialEq::eq).max_by_key(|same| same.len())?[0];
        let users = self.lines[&line].iter().filter(|it| process(it) == owner).map(|it| (it.touch.address, it.thread));
        let users = FxHashSet::from_iter(users);
        let addresses = FxHashSet::from_iter(users.iter().map(|it| it.0)).len();
        let threads = FxHashSet::from_iter(users.iter().map(|it| it.1)).len();
        (threads > 1).then_some(if addresses < users.len() { Sharing::SameBytes } else { Sharing::SameLine })
    }
}

#[cfg(test)]
mod tests {
    use whyslow_profile::*;

    use super::super::tests::{DIAMOND, place, sampled};
    use crate::Certainty::{self, Inferred, Measured};
    use crate::findings::{Kind, diagnose};
    use crate::{Analysis, Query};

    /// The timer's samples say that the branch at 6 is mispredicted; and that it is not.
    const BOTH_WAIT: &[(u64, usize)] = &[(4, 80), (11, 60), (19, 60)];
    const ONE_WAITS: &[(u64, usize)] = &[(11, 70), (22, 10), (25, 120)];

    /// The first finding that is more than a hotspot, with its evidence.
    fn found(profile: &Profile) -> (Option<(Kind, Certainty)>, String) {
        let rows = diagnose(&Analysis::new(profile, &Query::default()).unwrap()).rows;
        let row = rows.into_iter().find(|row| row.kind != Kind::Hotspot);
        (row.as_ref().map(|row| (row.kind, row.basis)), row.map(|row| row.evidence).unwrap_or_default())
    }

    /// The branch at 6 was taken 200 times and `missed` this often. The loop's own was missed once.
    fn with_trail(basis: Basis, samples: &[(u64, usize)], missed: usize, is_flagged: bool) -> Profile {
        sampled(DIAMOND, basis, samples, |builder, thread| {
            let [(branch, stack), (to, _), (last, _)] = [6, 16, 25].map(|offset| place(builder, offset));
            let taken = |from, is_missed| Branch { from: (0, from), to: (0, to), cycles: 0, is_missed };
            let branches = (0..200).map(|nth| taken(branch, nth < missed)).chain([taken(last, is_flagged)]).collect();
            builder.trail(Trail { time: 0, thread, stack, branches });
        })
    }

    #[test]
    fn recorded_branches_confirm_overrule_and_reveal() {
        let (kind, evidence) = found(&with_trail(Basis::Interrupt, BOTH_WAIT, 90, true));
        assert_eq!(kind, Some((Kind::BranchMispredict, Measured)));
        assert!(evidence.contains("mispredicted in 45% of the 200 times"), "{evidence}");
        assert_eq!(found(&with_trail(Basis::Interrupt, BOTH_WAIT, 0, true)).0, None);
        // A CPU that flags no miss at all says nothing.
        assert_eq!(
            found(&with_trail(Basis::Interrupt, BOTH_WAIT, 0, false)).0,
            Some((Kind::BranchMispredict, Inferred))
        );
        assert_eq!(found(&with_trail(Basis::Interrupt, ONE_WAITS, 0, false)).0, None);
        assert_eq!(
            found(&with_trail(Basis::Interrupt, ONE_WAITS, 90, true)).0,
            Some((Kind::BranchMispredict, Measured))
        );
        let precise = with_trail(Basis::Precise, &[(8, 60), (16, 60), (22, 40)], 90, true);
        assert!(found(&precise).1.contains("the first after a branch that was mispredicted in 45%"));
    }

    #[test]
    fn precise_mispredicts_must_be_enough_to_explain_the_time() {
        // 120 samples of 1 µs are 24,000 mispredicts.
        let with_misses = |offset, basis| {
            let profile = sampled(DIAMOND, Basis::Interrupt, BOTH_WAIT, |builder, thread| {
                let stack = place(builder, offset).1;
                let sample = Sample { time: 0, weight: 500, thread, stack, event: EventId(1), cpu: None, basis };
                (0..40).for_each(|_| builder.sample(sample));
            });
            found(&profile).0
        };
        assert_eq!(with_misses(6, Basis::Precise), Some((Kind::BranchMispredict, Measured)));
        assert_eq!(with_misses(27, Basis::Precise), None);
        assert_eq!(with_misses(27, Basis::Interrupt), Some((Kind::BranchMispredict, Inferred)));
    }

    /// 0: mov rax, [rax]; 3: dec rdi; 6: jnz 0; ret
    const CHASE: &[u8] = b"\x48\x8b\x00\x48\xff\xcf\x75\xf8\xc3";

    /// Two threads take turns to load from these addresses.
    fn with_loads(touch: Touch, addresses: [u64; 2]) -> (Option<(Kind, Certainty)>, String) {
        found(&sampled(CHASE, Basis::Interrupt, &[(3, 200)], |builder, first| {
            let second = Thread { tid: 2, process: ProcessId(0), name: "app".into(), start: 0, end: None };
            let (threads, stack) = ([first, builder.thread(second)], place(builder, 0).1);
            for nth in 0..40 {
                let touch = Touch { address: Some(addresses[nth % 2]), ..touch };
                builder.access(Access { time: 0, thread: threads[nth % 2], stack, touch });
            }
        }))
    }

    #[test]
    fn sampled_loads_say_where_the_data_was() {
        let from = |level| Touch { level, latency: Some(250), ..Touch::default() };
        let (kind, evidence) = with_loads(from(Level::Ram), [0x1000, 0x9000]);
        assert_eq!(kind, Some((Kind::MemoryLatency, Measured)));
        assert!(evidence.contains("Of 40 sampled loads, 100% came from RAM; a load took 250 cycles"), "{evidence}");
        assert_eq!(with_loads(from(Level::Unknown), [0x1000, 0x9000]).0, Some((Kind::MemoryLatency, Inferred)));
        assert_ne!(with_loads(from(Level::L1), [0x1000, 0x9000]).0.map(|it| it.0), Some(Kind::MemoryLatency));

        let contended = Touch { is_contended: true, ..from(Level::L3) };
        assert_eq!(with_loads(contended, [0x1000, 0x1008]).0, Some((Kind::FalseSharing, Measured)));
        assert_eq!(with_loads(contended, [0x1000, 0x1000]).0, Some((Kind::LockContention, Measured)));
    }
}
