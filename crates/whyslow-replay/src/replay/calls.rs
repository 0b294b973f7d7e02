//! What the agent reports of traced calls.

use whyslow_perf::Task;
use whyslow_profile::{Calls, Frame, Module, Nanos};

use super::Replay;
use crate::Traced;

/// The traced functions, by their numbers less one.
pub(super) type Functions = Vec<(Module, String)>;

/// The agent's windows begin by another clock, which can differ from ours by about this much over a long run.
const GRAIN: Nanos = 1_000_000;

impl Replay {
    pub(super) fn traced(&mut self, task: Task, traced: Traced, time: Nanos) {
        let origin = self.settings.origin;
        match traced {
            Traced::Functions(functions) => self.traced.extend(functions),
            Traced::Stubs(stubs) => self.walker.stubs.extend(stubs),
            Traced::State(tracing) => self.builder.tracing(tracing),
            Traced::Window(began, all) => {
                let thread = self.tasks.get(&mut self.builder, task, time).0.id;
                let began = ((began.saturating_sub(origin) + GRAIN / 2) / GRAIN * GRAIN).min(time.max(GRAIN) - 1);
                for (number, mut sums) in all {
                    let Some((module, name)) = self.traced.get((number as usize).wrapping_sub(1)) else { continue };
                    let module = self.builder.module(module.clone());
                    let function = self.builder.frame(Frame::named(name, Some(module)));
                    sums.slowest.iter_mut().for_each(|call| call.start = call.start.saturating_sub(origin));
                    self.builder.calls(Calls { time: began, thread, function, sums });
                }
            }
        }
    }
}
