//! The code that a thread has mapped, for a reader that follows a processor trace through it.

use whyslow_perf::Task;
use whyslow_profile::{FrameId, ModuleId, StackEnd, StackId, ThreadId};

use super::Replay;

impl Replay {
    /// The thread, and the module and the bytes that it has from `address` on, as of the last observation. If the bytes
    /// cannot be had, the error is the module, where there is one.
    pub fn code_at(&mut self, task: Task, address: u64) -> Result<(ThreadId, ModuleId, &[u8]), Option<ModuleId>> {
        let (thread, process) = self.tasks.get(&mut self.builder, task, 0);
        let region = process.space.region(address).ok_or(None)?;
        let bytes = region.table.as_ref().ok_or(Some(region.module))?.image().bytes_from(region.relative(address));
        Ok((thread.id, region.module, &bytes[..bytes.len().min((region.addresses.end - address) as usize)]))
    }

    /// The frame for one of the thread's addresses.
    pub fn frame_at(&mut self, task: Task, address: u64) -> FrameId {
        let space = &self.tasks.get(&mut self.builder, task, 0).1.space;
        self.walker.anywhere(&mut self.builder, space, address)
    }

    /// The stack of a frame whose callers are not known.
    pub fn stack_of(&mut self, frame: FrameId) -> StackId {
        self.builder.stack(StackEnd::Cut, [frame])
    }

    /// The name of a module.
    pub fn module_name(&self, module: ModuleId) -> String {
        self.builder.module_at(module).name()
    }
}
