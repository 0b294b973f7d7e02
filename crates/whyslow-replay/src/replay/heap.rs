//! What the agent reports: its stacks become the model's, and its sums get their sites.

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_binary::Image;
use whyslow_perf::{Mapping, Task};
use whyslow_profile::{HeapEntry, HeapSite, MemoryLevel, ModuleId, ModuleKind, Nanos, ProcessId, StackId, ThreadId};

use super::Replay;
use crate::{AGENT_OBSTACLES, Heap};

/// Functions whose presence in a program shows that it has an allocator of its own, which no library can stand before.
const BUILT_IN_ALLOCATORS: [(&str, &str); 7] = [
    ("_rjem_malloc", "jemalloc"),
    ("_rjem_mallocx", "jemalloc"),
    ("je_malloc", "jemalloc"),
    ("mi_malloc", "mimalloc"),
    ("mi_malloc_aligned", "mimalloc"),
    ("tc_malloc", "tcmalloc"),
    ("malloc", "an allocator"),
];
const ALLOCATOR_LIBRARIES: [&str; 3] = ["libjemalloc", "libmimalloc", "libtcmalloc"];

/// One heap's stacks, by the agent's numbers.
struct Stacks {
    process: ProcessId,
    known: FxHashMap<u64, (ThreadId, StackId)>,
}

#[derive(Default)]
pub(super) struct HeapState {
    heaps: FxHashMap<u32, Stacks>,
    /// The processes that have not greeted us since they last started a program.
    pub(super) silent: FxHashSet<u32>,
    checked: FxHashSet<ModuleId>,
}

fn what_is_unseen(image: &Image) -> Option<String> {
    let name = image.module().name();
    if ALLOCATOR_LIBRARIES.iter().any(|library| name.starts_with(library)) {
        return Some(format!(
            "With {name}, the malloc family is seen, but not C++ new nor the library's own functions, which bypass it."
        ));
    }
    let defined = (image.module().kind == ModuleKind::Executable)
        .then(|| image.defines(&BUILT_IN_ALLOCATORS.map(|(function, _)| function)));
    let (_, allocator) = BUILT_IN_ALLOCATORS[defined??];
    Some(format!(
        "{name} has {allocator} linked in, and calls to that cannot be seen: the heap shows at most the memory that it maps. \
         Build with the system's allocator to see them."
    ))
}

impl Replay {
    /// Warns of an allocator in a module that was just mapped.
    pub(super) fn check_allocator(&mut self, module: ModuleId) {
        if self.settings.heap && self.heap.checked.insert(module) {
            let note = self.images.table(module).and_then(|table| what_is_unseen(table.image()));
            note.into_iter().for_each(|note| self.builder.note(note));
        }
    }

    /// Where `exec` is not seen in time, a program without a dynamic linker is known not to have the agent.
    pub(super) fn check_for_linker(&mut self, task: Task, mappings: &[Mapping]) {
        let is_linker = |mapping: &Mapping| {
            mapping.path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.starts_with(b"ld"))
        };
        if mappings.iter().any(is_linker) {
            self.heap.silent.remove(&task.pid);
        } else if self.settings.heap && mappings.iter().any(|mapping| mapping.path == b"[vdso]") {
            self.heap.silent.insert(task.pid);
        }
    }

    /// Warns if a process that is ending never loaded the agent.
    pub(super) fn check_greeting(&mut self, task: Task) {
        if task.tid == task.pid && self.heap.silent.remove(&task.pid) {
            let name = self.tasks.name_of(&self.builder, task);
            self.builder.note(format!(
                "The heap of {name} is not recorded: the agent could not be loaded. The program {AGENT_OBSTACLES}."
            ));
        }
    }

    pub(super) fn heap(&mut self, task: Task, heap: Heap, time: Nanos) {
        match heap {
            Heap::Hello => drop(self.heap.silent.remove(&task.pid)),
            Heap::Stack { number, addresses, is_complete } => {
                let (thread, process) = self.tasks.get(&mut self.builder, task, time);
                let stack = self.walker.heap_stack(&mut self.builder, &process.space, &addresses, is_complete);
                let process = self.builder.threads()[thread.id].process;
                let stacks =
                    self.heap.heaps.entry(task.pid).or_insert_with(|| Stacks { process, known: FxHashMap::default() });
                stacks.known.insert(number, (thread.id, stack));
            }
            Heap::Stretch { news, live, highest, resident, has_ended } => {
                let Some(Stacks { process, known }) = self.heap.heaps.get(&task.pid) else { return };
                for (news, &(thread, stack)) in
                    news.iter().filter_map(|news| Some((news, known.get(&news.origin.stack)?)))
                {
                    let site = HeapSite {
                        thread,
                        stack,
                        size_class: news.origin.size_class,
                        is_mapping: news.origin.is_mapping,
                    };
                    self.builder.heap_entry(HeapEntry {
                        time: news.time.saturating_sub(self.settings.origin),
                        site,
                        fact: news.fact,
                    });
                }
                // Where a collector reports the heap, that is the one that counts.
                if self.tasks.managed(task.pid).is_none_or(|it| !it.started.reports_heap) {
                    self.builder.memory_level(MemoryLevel { time, process: *process, live, highest, resident });
                }
                if has_ended {
                    self.heap.heaps.remove(&task.pid);
                }
            }
        }
    }
}
