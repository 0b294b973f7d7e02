//! What managed runtimes report.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use rustc_hash::FxHashMap;
use whyslow_binary::symbols;
use whyslow_perf::Task;
use whyslow_profile::{
    Chunk, Collection, Frame, HeapEntry, HeapSite, MemoryLevel, Module, ModuleId, ModuleKind, Nanos, Pause, Role,
    StackEnd, ThreadId,
};
use whyslow_runtimes::{Allocated, News, SharedCatalog, Started};

use super::Replay;

/// A process's runtime.
pub(crate) struct Managed {
    pub(crate) started: Started,
    /// The module of its generated code.
    pub(crate) module: ModuleId,
    /// The threads that have allocated. The fate of an object can be known long after its thread has ended.
    allocators: FxHashMap<u32, ThreadId>,
}

pub(super) type Catalogs = Vec<(ModuleId, SharedCatalog)>;

impl Replay {
    fn start_runtime(&mut self, task: Task, started: Started, time: Nanos) {
        let (name, library) = {
            let catalog = started.catalog.lock();
            (catalog.module(), catalog.library())
        };
        let module = self.builder.module(Module::without_file(ModuleKind::Anonymous, name.as_bytes()));
        self.builder.role(Role::Library(module, library.iter().map(|&start| start.into()).collect()));
        if !self.catalogs.iter().any(|(_, known)| Arc::ptr_eq(known, &started.catalog)) {
            self.catalogs.push((module, started.catalog.clone()));
        }
        let process = self.tasks.get(&mut self.builder, task, time).1;
        process.managed = Some(Managed { started, module, allocators: FxHashMap::default() });
        for module in process.space.modules() {
            self.check_owner(task, module);
        }
    }

    /// Marks a module that a process has mapped, if it is its runtime's.
    pub(super) fn check_owner(&mut self, task: Task, module: ModuleId) {
        let Some(managed) = self.tasks.managed(task.pid) else { return };
        if managed.started.homes.iter().any(|home| self.builder.module_at(module).path.starts_with(home)) {
            self.builder.role(Role::Module(module));
        }
    }

    pub(super) fn paused(&mut self, thread: ThreadId, mut pause: Pause) {
        let (process, origin) = (self.builder.threads()[thread].process, self.settings.origin);
        if let Some(end) = pause.times().end.checked_sub(origin) {
            pause.start = pause.start.saturating_sub(origin);
            pause.length = end - pause.start;
            if let Some(live) = pause.after {
                let highest = pause.before.unwrap_or(0).max(live);
                self.builder.memory_level(MemoryLevel { time: end, process, live, highest, resident: None });
            }
            self.builder.collection(Collection { process, pause });
        }
    }

    fn allocated(&mut self, task: Task, it: Allocated) -> Option<()> {
        let (time, living) = (it.time.checked_sub(self.settings.origin)?, self.tasks.known(task));
        let (managed, builder) = (self.tasks.managed(task.pid)?, &mut self.builder);
        managed.allocators.extend(living.map(|thread| (task.tid, thread)));
        let code = it.stack.iter().rev().map(|&address| Frame::Code { module: managed.module, address });
        let frames = code.chain([Frame::named(&format!("{}{}]", Frame::NEW, it.name), None)]);
        let frames: Vec<_> = frames.map(|frame| builder.frame(frame)).collect();
        let stack = builder.stack(if it.is_complete { StackEnd::Complete } else { StackEnd::Cut }, frames);
        let site = HeapSite {
            thread: *managed.allocators.get(&task.tid)?,
            stack,
            size_class: it.size_class,
            is_mapping: false,
        };
        builder.heap_entry(HeapEntry { time, site, fact: it.fact });
        Some(())
    }

    pub(super) fn runtime(&mut self, task: Task, news: News, time: Nanos) {
        match (news, self.tasks.known(task)) {
            (News::Note(note), _) => self.builder.note(note),
            (News::Allocated(allocated), _) => drop(self.allocated(task, allocated)),
            (_, None) => {}
            (News::Registered(_), _) if self.tasks.managed(task.pid).is_some() => {}
            (News::Started(started) | News::Registered(started), _) => self.start_runtime(task, started, time),
            (News::Library(path, starts), _) => {
                for module in self.tasks.get(&mut self.builder, task, time).1.space.modules() {
                    if self.builder.module_at(module).path == path {
                        self.builder.role(Role::Library(module, starts.iter().map(|&start| start.into()).collect()));
                    }
                }
            }
            (News::Paused(pause), Some(thread)) => self.paused(thread, pause),
            (News::Duty(duty), Some(thread)) => self.builder.role(Role::Thread(thread, duty)),
            (News::Awaits(awaited), _) => self.tasks.get(&mut self.builder, task, time).0.awaits = awaited,
            (News::Name(name), Some(thread)) => {
                self.builder.edit_thread(thread).name = name;
                self.tasks.get(&mut self.builder, task, time).0.has_full_name = true;
            }
        }
    }

    /// Lets each runtime name the frames that it could not before.
    pub(super) fn settle_runtimes(&mut self) {
        for managed in self.tasks.all_managed() {
            managed.started.frames.lock().settle().into_iter().for_each(|note| self.builder.note(note));
        }
    }

    /// What the catalogs have gained.
    pub(super) fn generated_symbols(&self) -> impl Iterator<Item = Chunk> + '_ {
        let more = |(module, catalog): &(ModuleId, SharedCatalog)| {
            Some(Chunk::MoreSymbols(*module, Box::new(catalog.lock().take()?)))
        };
        self.catalogs.iter().filter_map(more)
    }

    /// The source lines of generated code, from files that have not changed since the recording began.
    pub(super) fn generated_source(&self) -> impl Iterator<Item = Chunk> + '_ {
        let began = UNIX_EPOCH + Duration::from_nanos(self.settings.origin_unix as u64);
        let open = move |path: &Path| {
            let is_unchanged =
                |file: &File| file.metadata().and_then(|it| it.modified()).is_ok_and(|time| time < began);
            whyslow_binary::open_regular(path).ok().filter(is_unchanged)
        };
        self.catalogs.iter().for_each(|(_, catalog)| catalog.lock().rewind());
        self.catalogs
            .iter()
            .filter_map(move |(_, catalog)| Some(Chunk::Source(symbols::excerpts(&catalog.lock().take()?, open))))
    }

    /// Whether a module is named by a catalog, and not from a file.
    pub(super) fn is_generated(&self, module: ModuleId) -> bool {
        self.catalogs.iter().any(|&(generated, _)| generated == module)
    }
}
