//! A session that keeps its last seconds, and writes no file.

use std::path::PathBuf;
use std::time::Duration;

use whyslow_replay::Window;

use super::{Session, setup};
use crate::error::failed;
use crate::sink::Sink;
use crate::{Error, Options, Target, clock};

/// Samples a running target for a display in the terminal.
pub struct Watch(Session);

impl Watch {
    /// Attaches, and has `show` called once a second, on another thread, with the last `length` of time.
    ///
    /// Call it before starting any thread: it forks, and carries on in the child. If that is killed, the parent calls
    /// `rescue`. `SIGTSTP` and `SIGCONT` are left blocked for the caller to read; see [`crate::suspend_shield`].
    pub fn start(
        target: Target,
        rate: Option<u32>,
        length: Duration,
        show: impl FnMut(Window) + Send + 'static,
        rescue: &dyn Fn(),
    ) -> Result<Self, Error> {
        let options = Options {
            events: Vec::new(),
            target,
            output: PathBuf::new(),
            delay: Duration::ZERO,
            duration: None,
            rate,
            deep_stacks: false,
            heap: None,
            trace: Vec::new(),
            recompile: false,
            source: false,
            known_costs: |_| Vec::new(),
        };
        let mut batch = Vec::new();
        let prepared = setup::prepare(&options, Some(rescue), &mut batch)?;
        let start_sink = |meta, settings| {
            Sink::start_live(meta, settings, clock::nanos(length), Box::new(show)).map_err(failed("start a thread"))
        };
        Session::begin(options, prepared, batch, start_sink).map(Self)
    }

    /// Samples until a signal comes or the target ends, and says whether it was the target that ended.
    ///
    /// However this ends, the target is left as it was found.
    pub fn run(self) -> Result<bool, Error> {
        let Self(mut session) = self;
        let collected = session.collect(&mut |_| {});
        session.sampler.stop(&mut session.batch);
        session.let_go(clock::now());
        collected.map_err(failed("go on sampling"))?;
        Ok(!session.interrupts.any() && session.interrupts.insisted.is_none())
    }
}
