//! Starts a replay's tables afresh, so that they hold only what is still in use.

use rustc_hash::FxHashSet;
use whyslow_profile::{Chunk, Frame, ModuleId, Nanos, Profile};

use super::{Replay, fresh_builder};
use crate::live::Mover;
use crate::operands::Operands;
use crate::stacks::Walker;
use crate::symbolise::{self, Counts, Job, Origin};

/// A JIT compiler makes new addresses for ever. The hot ones of any program are far fewer than this.
const MAX_STUDIED_PLACES: usize = 100_000;

impl Replay {
    /// Given `whole`, which has everything up to a flush just made, gives the chunks of a profile that starts at `start`.
    /// Later flushes continue that one. Not for a replay that follows the heap.
    pub(crate) fn renew(&mut self, whole: &Profile, start: Nanos) -> Vec<Chunk> {
        let mut mover = Mover::new(whole, fresh_builder());
        mover.events_from(start);
        self.tasks.move_with(&mut mover);
        self.builder = mover.finish();
        (self.walker, self.counts) = (Walker::default(), Counts::default());
        if self.operands.places() > MAX_STUDIED_PLACES {
            self.operands = Operands::default();
        }
        let needed: FxHashSet<ModuleId> = self.builder.frames().filter_map(Frame::module).collect();
        self.images.close_unused(|module| needed.contains(&module));
        self.catalogs.iter().for_each(|(_, catalog)| catalog.lock().rewind());
        self.builder.take().into_iter().chain(self.generated_symbols()).collect()
    }

    /// What it would take to name the frames of a profile that came from this replay.
    pub(crate) fn naming_jobs(&self, profile: &Profile) -> Vec<Job> {
        let mut counts = Counts::default();
        profile.samples.iter().for_each(|sample| counts.add(sample.stack));
        let mut jobs =
            symbolise::jobs(profile.frames.values(), profile.waits.values(), &profile.stacks, &counts, |module| {
                Origin::of(&profile.modules[module], || Some(self.images.table(module)?.image().clone()))
            });
        jobs.retain(|job| !self.is_generated(job.module));
        jobs
    }
}
