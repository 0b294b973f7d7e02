//! The stretches in which a parallel program leaves cores idle, and whether what runs then is the team's own work.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use whyslow_profile::{NameId, StackId, ThreadId};

use super::case::{Case, Claim};

/// The program's width is the number of threads that want to run for at least this share of the time.
const WIDE_FOR: f64 = 0.03;
/// Up to this many threads count as one: the others only wake up now and then.
const ALONE: f64 = 1.3;
/// Lone work is the team's if this much of the team's time is in code that it also runs.
const SAME_WORK: f64 = 0.3;

/// What ran in the narrow stretches.
#[derive(Default)]
pub(super) struct Narrow {
    /// Each stack's CPU time.
    pub(super) stacks: BTreeMap<StackId, u64>,
    pub(super) threads: BTreeSet<ThreadId>,
    /// The share of the run that they take, and the share that using every core would save.
    pub(super) share: f64,
    pub(super) saving: f64,
}

pub(super) struct Phases {
    /// How many cores the program can keep busy.
    pub(super) width: f64,
    /// Work that other threads do too, at other times.
    pub(super) stragglers: Narrow,
    /// Work that none does.
    pub(super) serial: Narrow,
}

/// A stack's compiled functions of the user's own: the outermost, and the innermost two.
#[derive(Clone)]
struct Job {
    all: Vec<NameId>,
    inner: (NameId, Option<NameId>),
}

fn job(case: &Case<'_, '_>, stack: StackId) -> Option<Job> {
    let (analysis, mut all) = (case.analysis, Vec::new());
    for frame in analysis.profile.stacks.frames(stack) {
        let own = analysis.names.of(frame).iter().find(|&&site| analysis.ownership().is_own(site));
        all.extend(own.map(|&site| case.function(site)).filter(|function| all.last() != Some(function)));
    }
    Some(Job { inner: (*all.first()?, all.get(1).copied()), all })
}

/// Whether a thread that runs alone has more work than its team, and did not just start later. In a pool that lasts,
/// the threads can take turns at having too much.
fn is_overloaded(case: &Case<'_, '_>, thread: ThreadId, teams: &[BTreeSet<ThreadId>]) -> bool {
    const MORE: f64 = 1.25;
    let spans = |thread| case.analysis.waiting().spans(thread, case.analysis.times());
    let cpu = |thread| spans(thread).map(|(span, _)| span.running).sum::<u64>() as f64;
    let is_lasting =
        |thread| 4 * spans(thread).map(|(span, _)| span.duration()).sum::<u64>() >= 3 * case.timeline.length;
    let team = teams.iter().filter(|team| team.contains(&thread)).max_by_key(|team| team.len());
    let mates: Vec<ThreadId> = team.into_iter().flatten().copied().filter(|&mate| mate != thread).take(64).collect();
    cpu(thread) * mates.len() as f64 >= MORE * mates.iter().map(|&mate| cpu(mate)).sum::<f64>()
        || is_lasting(thread) && mates.iter().all(|&mate| is_lasting(mate))
}

impl Phases {
    pub(super) fn new(case: &Case<'_, '_>) -> Option<Self> {
        let (analysis, timeline) = (case.analysis, &case.timeline);
        let mut levels = timeline.demand.clone();
        let rank = (levels.len() as f64 * WIDE_FOR) as usize;
        let width = levels.select_nth_unstable_by(rank, |a, b| b.total_cmp(a)).1.round().min(timeline.cores);
        let is_narrow = |bin: usize| timeline.demand[bin] <= ALONE.max(width / 2.0);
        if width < 1.75 || timeline.mean(|bin| f64::from(u8::from(is_narrow(bin) && timeline.demand[bin] > 0.5))) < 0.1
        {
            return None;
        }

        let jobs: FxHashMap<StackId, Job> =
            case.stacks(Claim::Explained).filter_map(|it| Some((it, job(case, it)?))).collect();
        let open: BTreeSet<StackId> = case.stacks(Claim::Involved).collect();
        // For each function that threads start in: the time of each job in the wide stretches, by thread.
        let mut teams: BTreeMap<NameId, FxHashMap<_, u64>> = BTreeMap::new();
        let mut lone: BTreeMap<(ThreadId, StackId), (u64, f64, f64)> = BTreeMap::new();
        for sample in analysis.samples().filter(|sample| sample.event == analysis.event) {
            let (bin, Some(job)) = (timeline.bin(sample.time), jobs.get(&sample.stack)) else { continue };
            if !is_narrow(bin) {
                *teams.entry(*job.all.last()?).or_default().entry((sample.thread, job.inner)).or_default() +=
                    sample.weight;
            } else if open.contains(&sample.stack) && !case.is_in_kernel(sample.stack) {
                let (sums, share) = (
                    lone.entry((sample.thread, sample.stack)).or_default(),
                    sample.weight as f64 * timeline.worth(bin),
                );
                *sums = (
                    sums.0 + sample.weight,
                    sums.1 + share,
                    sums.2 + share * (1.0 - timeline.demand[bin].max(1.0) / width),
                );
            }
        }

        let mut lone_jobs: BTreeMap<ThreadId, BTreeSet<_>> = BTreeMap::new();
        for (thread, stack) in lone.keys() {
            lone_jobs.entry(*thread).or_default().insert(jobs[stack].inner);
        }
        let mut is_member: FxHashMap<(ThreadId, NameId), bool> = FxHashMap::default();
        let members: Vec<BTreeSet<ThreadId>> =
            teams.values().map(|team| team.keys().map(|key| key.0).collect()).collect();
        let mut is_late: FxHashMap<ThreadId, bool> = FxHashMap::default();
        let mut phases = Self { width, stragglers: Narrow::default(), serial: Narrow::default() };
        for ((thread, stack), (weight, share, saving)) in lone {
            let shares_work = |start: NameId| {
                let others = || teams.get(&start).into_iter().flatten().filter(|((other, _), _)| *other != thread);
                let same: u64 = others().filter(|((_, job), _)| lone_jobs[&thread].contains(job)).map(|it| it.1).sum();
                same > 0 && same as f64 >= SAME_WORK * others().map(|it| it.1).sum::<u64>() as f64
            };
            let in_team = jobs[&stack]
                .all
                .iter()
                .any(|&start| *is_member.entry((thread, start)).or_insert_with(|| shares_work(start)));
            if in_team && !*is_late.entry(thread).or_insert_with(|| is_overloaded(case, thread, &members)) {
                continue;
            }
            let narrow = if in_team { &mut phases.stragglers } else { &mut phases.serial };
            *narrow.stacks.entry(stack).or_default() += weight;
            narrow.threads.insert(thread);
            (narrow.share, narrow.saving) = (narrow.share + share, narrow.saving + saving);
        }
        Some(phases)
    }
}
