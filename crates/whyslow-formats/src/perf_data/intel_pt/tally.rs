//! The blocks that a trace has reached, and the sums of their runs.

use rustc_hash::FxHashMap;
use whyslow_binary::arch::{self, Block};
use whyslow_perf::Task;
use whyslow_profile::{FrameId, Lap, ModuleId, Runs, ThreadId};
use whyslow_replay::Replay;

use super::faults::Lost;

struct Entry {
    block: Block,
    runs: Runs,
    /// How many other blocks had run before it first did.
    order: usize,
    times: FxHashMap<u32, u64>,
    targets: FxHashMap<u64, (FrameId, u64)>,
}

/// A block as one thread has it.
#[derive(Clone, Copy)]
pub(super) struct Key(usize);

#[derive(Default)]
pub(super) struct Tally {
    keys: FxHashMap<(ThreadId, ModuleId, u64), Key>,
    entries: Vec<Entry>,
    have_run: usize,
}

impl Tally {
    /// The block that starts at `start`.
    pub(super) fn find(&mut self, replay: &mut Replay, task: Task, start: u64) -> Result<(Key, Block), Lost> {
        let unmapped = if (start as i64) < 0 { Lost::Kernel } else { Lost::Unmapped };
        let (thread, module, code) = replay.code_at(task, start).map_err(|it| it.map_or(unmapped, Lost::Module))?;
        if let Some(&key) = self.keys.get(&(thread, module, start)) {
            return Ok((key, self.entries[key.0].block));
        }
        let (key, block) = (Key(self.entries.len()), arch::block(code, start).ok_or(Lost::Mismatch)?);
        self.keys.insert((thread, module, start), key);
        let [start, end] = [start, block.last].map(|address| (address, replay.frame_at(task, address)));
        let (count, cycles, times, shared, shared_laps, first, targets) = Default::default();
        let stack = replay.stack_of(start.1);
        let runs = Runs { thread, stack, start, end, count, cycles, times, shared, shared_laps, first, targets };
        let (times, targets) = Default::default();
        self.entries.push(Entry { block, runs, order: usize::MAX, times, targets });
        Ok((key, block))
    }

    /// Counts a run, and says whether it is the first.
    pub(super) fn run(&mut self, key: Key) -> bool {
        let entry = &mut self.entries[key.0];
        entry.runs.count += 1;
        if entry.runs.count == 1 {
            entry.order = self.have_run;
            self.have_run += 1;
        }
        entry.runs.count == 1
    }

    pub(super) fn branch(&mut self, replay: &mut Replay, task: Task, key: Key, target: u64) {
        self.entries[key.0].targets.entry(target).or_insert_with(|| (replay.frame_at(task, target), 0)).1 += 1;
    }

    /// Adds a lap that ended with `last`, and had the first runs of `firsts`.
    pub(super) fn lap(&mut self, lap: Lap, last: Key, firsts: &[Key]) {
        firsts.iter().for_each(|key| self.entries[key.0].runs.first = Some(lap));
        let Entry { runs, times, .. } = &mut self.entries[last.0];
        if lap.blocks == 1 {
            runs.cycles = runs.cycles.saturating_add(lap.cycles);
            *times.entry(lap.cycles.min(Runs::LONG.into()) as u32).or_default() += 1;
        } else {
            runs.shared.cycles = runs.shared.cycles.saturating_add(lap.cycles);
            runs.shared.blocks += lap.blocks;
            runs.shared_laps += 1;
        }
    }

    pub(super) fn finish(mut self) -> Vec<Runs> {
        self.entries.retain(|entry| entry.runs.count > 0 || !entry.targets.is_empty());
        self.entries.sort_by_key(|entry| entry.order);
        let runs = |Entry { mut runs, times, targets, .. }| {
            runs.times.extend(times);
            runs.times.sort_unstable();
            runs.targets.extend(targets.into_iter().map(|(address, (frame, count))| ((address, frame), count)));
            runs.targets.sort_unstable_by_key(|target| target.0.0);
            runs
        };
        self.entries.into_iter().map(runs).collect()
    }
}
