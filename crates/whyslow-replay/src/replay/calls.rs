//! What the agent reports of traced calls, and a program of its own spans and frames.

use whyslow_perf::Task;
use whyslow_profile::{CallSums, Calls, Frame, FrameId, Mark, MarkKind, Module, ModuleKind, Nanos, ThreadId};

use super::Replay;
use crate::{Marked, Traced};

/// The traced functions, by their numbers less one.
pub(super) type Functions = Vec<(Module, String)>;

/// The agent's windows begin by another clock, which can differ from ours by about this much over a long run.
const GRAIN: Nanos = 1_000_000;

impl Replay {
    /// Adds the calls of the window that `began` on the observations' clock.
    fn sums(&mut self, (thread, function): (ThreadId, FrameId), mut sums: CallSums, began: u64, time: Nanos) {
        let origin = self.settings.origin;
        let began = ((began.saturating_sub(origin) + GRAIN / 2) / GRAIN * GRAIN).min(time.max(GRAIN) - 1);
        sums.slowest.iter_mut().for_each(|call| call.start = call.start.saturating_sub(origin));
        self.builder.calls(Calls { time: began, thread, function, sums });
    }

    pub(super) fn traced(&mut self, task: Task, traced: Traced, time: Nanos) {
        match traced {
            Traced::Functions(functions) => self.traced.extend(functions),
            Traced::Stubs(stubs) => self.walker.stubs.extend(stubs),
            Traced::State(tracing) => self.builder.tracing(tracing),
            Traced::Window(began, all) => {
                let thread = self.tasks.get(&mut self.builder, task, time).0.id;
                for (number, sums) in all {
                    let Some((module, name)) = self.traced.get((number as usize).wrapping_sub(1)) else { continue };
                    let module = self.builder.module(module.clone());
                    let function = self.builder.frame(Frame::named(name, Some(module)));
                    self.sums((thread, function), sums, began, time);
                }
            }
            Traced::Marked(began, all) => {
                let thread = self.tasks.get(&mut self.builder, task, time).0.id;
                for Marked { name, is_frame, sums, longest } in all {
                    let module = MarkKind::MODULES[usize::from(!is_frame)].as_bytes();
                    let module = self.builder.module(Module::without_file(ModuleKind::Anonymous, module));
                    let name = self.builder.frame(Frame::named(&name, Some(module)));
                    self.sums((thread, name), sums, began, time);
                    for (kind, start, length) in longest {
                        let start = start.saturating_sub(self.settings.origin);
                        self.builder.mark(Mark { start, length, thread, name, kind });
                    }
                }
            }
        }
    }
}
