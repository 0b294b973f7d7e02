//! What a session needs from a source of samples.

use std::os::fd::BorrowedFd;

use whyslow_perf::Task;
use whyslow_profile::Source;
use whyslow_replay::{Observation, Ticks, What};

use crate::launch::WaitStatus;

/// How a sampler works.
#[derive(Clone, Copy)]
pub(crate) struct Method {
    pub(crate) source: Source,
    pub(crate) period: u64,
    pub(crate) ticks: Ticks,
    pub(crate) kernel_frames: bool,
}

pub(crate) trait Sampler {
    fn method(&self) -> Method;

    /// Descriptors that become readable when a look is due early.
    fn alarms(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// Starts sampling. Until then, a sampler only keeps track of the target.
    fn start(&mut self, out: &mut Vec<Observation>);

    /// Collects everything up to now, and says when to look again.
    fn look(&mut self, out: &mut Vec<Observation>) -> u64;

    /// A child or a traced thread has changed. This is still called after [`Sampler::stop`].
    fn waited(&mut self, _tid: u32, _status: WaitStatus, _out: &mut Vec<Observation>) {}

    /// Whether any thread of the target is left.
    fn has_threads(&mut self) -> bool;

    /// Stops sampling, after a last look.
    fn stop(&mut self, out: &mut Vec<Observation>);

    /// After [`Sampler::stop`]: lets go of what it can, and says whether the target is now as we found it.
    fn let_go(&mut self) -> bool {
        true
    }
}

/// A note for the reader of the report.
pub(crate) fn note(text: String) -> Observation {
    Observation { time: 0, task: Task::default(), what: What::Note(text) }
}
