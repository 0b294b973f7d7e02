//! The stretches in which a parallel program leaves cores idle, and whether what runs then is the team's own work.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_profile::{NameId, Source, StackId, ThreadId};

use super::case::{Case, Claim};
use super::teams::{Job, Teams, job};

/// The program's width is the number of threads that want to run for at least this share of the time.
const WIDE_FOR: f64 = 0.03;
/// Up to this many threads count as one: the others only wake up now and then.
const ALONE: f64 = 1.3;
/// Code that no other thread was seen in is still the team's if this many of its samples follow code that one was.
const INTERLEAVED: f64 = 0.04;
/// Fewer could be just the start of each serial phase.
const LEAST_TURNS: f64 = 12.0;
/// Threads with equal work that run together for less of the run are a relay, and no team.
const LEAST_OVERLAP: f64 = 0.1;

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
    /// The share of the run that is not narrow.
    pub(super) wide_share: f64,
    /// Work that other threads do too, at other times.
    pub(super) stragglers: Narrow,
    /// Work that none does.
    pub(super) serial: Narrow,
}

/// A stack's compiled functions of the user's own, innermost first.
fn functions(case: &Case<'_, '_>, stack: StackId) -> Vec<NameId> {
    let (analysis, frames) = (case.analysis, case.analysis.profile.stacks.frames(stack));
    let own =
        frames.filter_map(|frame| analysis.names.of(frame).iter().find(|&&site| analysis.ownership().is_own(site)));
    let mut functions: Vec<NameId> = own.map(|&site| case.function(site)).collect();
    functions.dedup();
    // Compilers add these above the function that a thread really starts in.
    let name = |function: NameId| &*analysis.names.functions[function].function;
    if let [.., start, shim] = functions[..]
        && (name(shim).contains("$$Lambda") || name(shim) == "main" && name(start).ends_with("::main"))
    {
        functions.pop();
    }
    functions
}

/// One thread's samples of one stack in the narrow stretches.
#[derive(Default)]
struct Lone {
    weight: u64,
    share: f64,
    saving: f64,
    /// The stack of the sample before each, or its own if another thread has run since this one was last at the job.
    after: Vec<StackId>,
}

/// Whether a thread that runs alone has more work than its team, and did not just start later. In a pool that lasts,
/// the threads can take turns at having too much, if they are known to `overlap` at all.
fn is_overloaded(case: &Case<'_, '_>, thread: ThreadId, teams: &[BTreeSet<ThreadId>], overlap: bool) -> bool {
    const MORE: f64 = 1.25;
    let spans = |thread| case.analysis.waiting().spans(thread, case.analysis.times());
    let running = |thread| spans(thread).map(|(span, _)| span.running).sum::<u64>();
    let cpu = |thread| running(thread).saturating_sub(case.timeline.barriers.time_of(thread)) as f64;
    let is_lasting =
        |thread| 4 * spans(thread).map(|(span, _)| span.duration()).sum::<u64>() >= 3 * case.timeline.length;
    let team = teams.iter().filter(|team| team.contains(&thread)).max_by_key(|team| team.len());
    let mates: Vec<ThreadId> = team.into_iter().flatten().copied().filter(|&mate| mate != thread).take(64).collect();
    mates.is_empty()
        || cpu(thread) * mates.len() as f64 >= MORE * mates.iter().map(|&mate| cpu(mate)).sum::<f64>()
        || overlap && is_lasting(thread) && mates.iter().all(|&mate| is_lasting(mate))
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

        let paths =
            case.stacks(Claim::Involved).filter(|&it| !case.is_in_kernel(it)).map(|it| (it, functions(case, it)));
        let paths: FxHashMap<StackId, Vec<NameId>> = paths.filter(|(_, path)| !path.is_empty()).collect();
        let job = |stack: StackId| job(&paths[&stack]);
        let mut seen: FxHashSet<(ThreadId, StackId)> = FxHashSet::default();
        let (mut lone, mut last) = (BTreeMap::<(ThreadId, StackId), Lone>::new(), None);
        let mut solo_jobs: BTreeSet<Job> = BTreeSet::new();
        for sample in analysis.samples().filter(|sample| sample.event == analysis.event) {
            if !paths.contains_key(&sample.stack) || timeline.barriers.has(sample) {
                continue;
            }
            seen.insert((sample.thread, sample.stack));
            let bin = timeline.bin(sample.time);
            // A serial phase follows the team's work too, but other threads have run since the last one.
            let before = last.replace(sample).filter(|it| it.thread == sample.thread).map(|it| it.stack);
            if before.is_none() {
                solo_jobs.clear();
            }
            let is_return = !solo_jobs.insert(job(sample.stack));
            let before = before.filter(|_| is_return).unwrap_or(sample.stack);
            if is_narrow(bin) {
                let (sums, share) = (
                    lone.entry((sample.thread, sample.stack)).or_default(),
                    sample.weight as f64 * timeline.worth(bin),
                );
                (sums.weight, sums.share) = (sums.weight + sample.weight, sums.share + share);
                sums.saving += share * (1.0 - timeline.demand[bin].max(1.0) / width);
                sums.after.push(before);
            }
        }

        let teams = Teams::new(&seen, &paths);
        let is_shared = |thread: ThreadId, stack: StackId| teams.is_shared(thread, &paths[&stack]);
        // For each job of each thread: its samples, and those that follow shared work.
        let mut follows: FxHashMap<(ThreadId, Job), (usize, usize)> = FxHashMap::default();
        for (&(thread, stack), sums) in &lone {
            let counts = follows.entry((thread, job(stack))).or_default();
            counts.0 += sums.after.len();
            counts.1 += sums.after.iter().filter(|&&before| is_shared(thread, before)).count();
        }
        let members = teams.members();
        let mut is_late: FxHashMap<ThreadId, bool> = FxHashMap::default();
        let wide_share = timeline.mean(|bin| f64::from(u8::from(!is_narrow(bin))));
        // By ptrace, threads that only hand work to each other seem to run at once.
        let overlap = wide_share >= LEAST_OVERLAP && analysis.profile.meta.source != Source::Ptrace;
        let mut phases = Self { width, wide_share, stragglers: Narrow::default(), serial: Narrow::default() };
        for ((thread, stack), Lone { weight, share, saving, .. }) in lone {
            let (samples, interleaved) = follows[&(thread, job(stack))];
            let narrow = match is_shared(thread, stack)
                || interleaved as f64 >= (INTERLEAVED * samples as f64).max(LEAST_TURNS)
                    && teams.is_inside(thread, &paths[&stack])
            {
                true if *is_late.entry(thread).or_insert_with(|| is_overloaded(case, thread, &members, overlap)) => {
                    &mut phases.stragglers
                }
                true => continue,
                false => &mut phases.serial,
            };
            *narrow.stacks.entry(stack).or_default() += weight;
            narrow.threads.insert(thread);
            (narrow.share, narrow.saving) = (narrow.share + share, narrow.saving + saving);
        }
        Some(phases)
    }
}
