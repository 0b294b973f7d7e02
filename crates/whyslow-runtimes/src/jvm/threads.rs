//! Java threads: their names, and what a blocked one waits for.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_profile::{Duty, Shape};

use super::names;
use super::objects::Objects;
use super::structs::layout;
use super::vm::Vm;
use crate::{Awaited, News, Told};
use whyslow_binary::Bytes;

/// Names are read again this often, for this many threads at a time.
const RENAMING: u64 = 100_000_000;
const NAMES_AT_ONCE: usize = 16;

/// The VM's state of a thread that runs native code.
const IN_NATIVE: u32 = 4;
/// Bits of `Thread.threadStatus`, which are JVMTI's.
const TIMED: u32 = 0x20;
const SLEEPING: u32 = 0x40;
const IN_OBJECT_WAIT: u32 = 0x100;
const BLOCKED: u32 = 0x400;
const PARKED: u32 = 0x200;
/// A monitor's owner while that is known only to the owner itself.
const ANONYMOUS: u64 = 1;

/// How the VM's own threads' names start, as far as the kernel keeps them.
const DUTIES: [(Duty, &[&str]); 3] = [
    (
        Duty::Collecting,
        &[
            "GC Thread#",
            "G1 ",
            "ParGC Thread",
            "ZWorker",
            "ZDriver",
            "ZDirector",
            "XWorker",
            "XDriver",
            "XDirector",
            "Shenandoah ",
            "VM Thread",
        ],
    ),
    (Duty::Compiling, &["C1 CompilerThre", "C2 CompilerThre", "JVMCI", "Sweeper thread"]),
    (
        Duty::Serving,
        &[
            "Reference Handl",
            "Finalizer",
            "Signal Dispatch",
            "Service Thread",
            "Monitor Deflati",
            "Notification Th",
            "VM Periodic Tas",
            "Common-Cleaner",
            "Attach Listener",
            "StringDedup",
            "ZStat",
            "ZUn",
            "XStat",
            "XUn",
            "RuntimeWorker",
            "JFR ",
            "ArchiveWorker",
            "process reaper",
            "VirtualThread-u",
            "Cleaner-",
        ],
    ),
];

pub(super) fn duty(thread: &str) -> Option<Duty> {
    crate::duty_by_name(&DUTIES, thread)
}

/// Whether the VM has a second Java thread. By then its heap and its first classes are set up.
pub(super) fn have_begun(vm: &Vm) -> bool {
    let length = |layout: Layout| vm.remote.u32(vm.remote.pointer(layout.list)? + layout.length);
    Layout::read(&vm.structs).and_then(length).is_some_and(|length| length > 1)
}

layout! {
    Layout {
        list: "ThreadsSMRSupport::_java_thread_list",
        length: "ThreadsList::_length",
        items: "ThreadsList::_threads",
        system_thread: "JavaThread::_osthread|Thread::_osthread",
        tid: "OSThread::_thread_id",
        object: "JavaThread::_threadObj",
        state: "JavaThread::_thread_state",
        entering: "JavaThread::_current_pending_monitor",
        waiting: "JavaThread::_current_waiting_monitor",
        stack_top: "JavaThread::_stack_base",
        stack_size: "JavaThread::_stack_size",
        monitor_object: "ObjectMonitor::_object",
        monitor_owner: "ObjectMonitor::_owner",
    }
}

struct Thread {
    tid: u32,
    /// The addresses of its stack.
    stack: std::ops::Range<u64>,
    name: Option<String>,
}

pub(super) struct Threads {
    vm: Arc<Vm>,
    layout: Layout,
    objects: Objects,
    /// By the address of their `JavaThread`.
    all: indexmap::IndexMap<u64, Thread>,
    by_tid: FxHashMap<u32, u64>,
    list: (u64, u32),
    /// When to read names next, and whose.
    renaming: (u64, usize),
}

impl Threads {
    pub(super) fn new(vm: &Arc<Vm>) -> Option<Self> {
        let (layout, objects, (all, by_tid)) = (Layout::read(&vm.structs)?, Objects::new(vm)?, Default::default());
        Some(Self { vm: vm.clone(), layout, objects, all, by_tid, list: (0, 0), renaming: (0, 0) })
    }

    fn tid(&self, thread: u64) -> Option<u32> {
        self.vm.remote.u32(self.vm.remote.pointer(thread + self.layout.system_thread)? + self.layout.tid)
    }

    /// The VM makes a new list at each change, which can be where the last but one was. So `is_forced` reads it anyway.
    fn refresh(&mut self, is_forced: bool) -> Option<()> {
        let (vm, layout) = (self.vm.clone(), self.layout);
        let list = vm.remote.pointer(layout.list)?;
        let length = vm.remote.u32(list + layout.length)?;
        if std::mem::replace(&mut self.list, (list, length)) == (list, length) && !is_forced {
            return Some(());
        }
        let items = vm.remote.bytes(vm.remote.pointer(list + layout.items)?, 8 * u64::from(length))?;
        let mut before = std::mem::take(&mut self.all);
        for address in items.chunks(8).filter_map(|item| Bytes(item).u64().filter(crate::remote::is_pointer)) {
            let read = || {
                let top = vm.remote.pointer(address + layout.stack_top)?;
                let stack = top.checked_sub(vm.remote.u64(address + layout.stack_size)?)?..top;
                Some(Thread { tid: self.tid(address)?, stack, name: None })
            };
            let thread = before.swap_remove(&address).or_else(read);
            self.all.extend(thread.map(|thread| (address, thread)));
        }
        self.by_tid = self.all.iter().map(|(&address, thread)| (thread.tid, address)).collect();
        Some(())
    }

    /// The `JavaThread` of a tid. One that has ended may have left its address to another.
    fn find(&mut self, tid: u32) -> Option<u64> {
        if !self.by_tid.contains_key(&tid) {
            self.refresh(false);
        }
        self.by_tid.get(&tid).copied().filter(|&thread| self.tid(thread) == Some(tid))
    }

    fn name(&mut self, thread: u64) -> Option<String> {
        let object = self.objects.handle(thread + self.layout.object)?;
        let name = self.objects.reference(object, "name")?;
        // The thread of `main` comes back under that name, to wait for the others.
        self.objects.text(name).filter(|name| !name.is_empty() && name != "DestroyJavaVM")
    }

    /// Adds the names that are new.
    pub(super) fn poll(&mut self, now: u64, out: &mut Vec<Told>) {
        let is_due = now >= self.renaming.0;
        self.refresh(is_due);
        let unnamed = self.all.iter().filter(|(_, thread)| thread.name.is_none()).map(|(&address, _)| address);
        let mut wanted: Vec<u64> = unnamed.take(NAMES_AT_ONCE).collect();
        if is_due {
            let first = if self.renaming.1 < self.all.len() { self.renaming.1 } else { 0 };
            wanted.extend(self.all.keys().skip(first).take(NAMES_AT_ONCE));
            self.renaming = (now + RENAMING, first + NAMES_AT_ONCE);
        }
        for address in wanted {
            let (Some(tid), name) = (self.tid(address), self.name(address)) else { continue };
            let thread = &mut self.all[&address];
            if thread.tid != tid {
                self.all.swap_remove(&address);
                self.list = (0, 0);
            } else if name.is_some() && name != thread.name {
                out.extend(name.clone().map(|name| Told { time: now, tid, news: News::Name(name) }));
                thread.name = name;
            } else {
                thread.name.get_or_insert_default();
            }
        }
    }

    fn tid_of_object(&mut self, thread: u64) -> Option<u32> {
        let address = self.objects.long(thread, "eetop").filter(crate::remote::is_pointer)?;
        self.tid(address)
    }

    /// Whether a thread has locked `object` in the quick way of JDK 21 and later, which only the thread itself records.
    fn has_locked(&self, thread: u64, object: u64) -> Option<bool> {
        const MOST_HELD: u64 = 8;
        let get = |name| self.vm.structs.get(name);
        let stack = thread + get("JavaThread::_lock_stack")?;
        let (first, top) = (
            stack + get("LockStack::_base[0]")?,
            thread + u64::from(self.vm.remote.u32(stack + get("LockStack::_top")?)?),
        );
        Some((first..top.min(first + 8 * MOST_HELD)).step_by(8).any(|slot| self.vm.remote.u64(slot) == Some(object)))
    }

    /// A monitor names its owner by its `JavaThread`, by an address in its stack, by its number, or not at all.
    fn owner(&mut self, monitor: u64, object: Option<u64>) -> Option<u32> {
        self.refresh(false);
        let (remote, get) = (&self.vm.remote, |name| self.vm.structs.get(name));
        let named = remote.u64(monitor + self.layout.monitor_owner).filter(|&owner| owner != 0)?;
        let in_stack = get("ObjectMonitor::_stack_locker").and_then(|at| remote.pointer(monitor + at)).unwrap_or(named);
        let number = get("JavaThread::_monitor_owner_id");
        let owns = |&(&address, thread): &(&u64, &Thread)| match number {
            _ if thread.stack.contains(&in_stack) => true,
            _ if named == ANONYMOUS => object.and_then(|object| self.has_locked(address, object)) == Some(true),
            Some(number) => remote.u64(address + number) == Some(named),
            None => address == named,
        };
        self.tid(*self.all.iter().find(owns)?.0)
    }

    fn parked(&mut self, thread: u64, timed: bool) -> Option<Awaited> {
        let Some(blocker) = self.objects.reference(thread, "parkBlocker") else {
            return Some(if timed { Awaited::Sleep } else { Awaited::unnamed(Shape::Signal, timed) });
        };
        let class = self.objects.class_name(blocker)?;
        let owner = self.objects.reference(blocker, "exclusiveOwnerThread").and_then(|owner| self.tid_of_object(owner));
        let is_any = |parts: &[&str]| parts.iter().any(|part| class.contains(part));
        let is_lock = owner.is_some() || is_any(&["Lock$", "StampedLock"]);
        let shape = if is_lock {
            Shape::Lock
        } else if is_any(&["Semaphore$"]) {
            Shape::Semaphore
        } else {
            Shape::Signal
        };
        // A lock parks on an object of its inner class.
        let name =
            names::class(class.strip_suffix("Sync").and_then(|it| it.rsplit_once('$')).map_or(&class, |it| it.0));
        let address = if shape == Shape::Signal { 0 } else { blocker };
        Some(Awaited::Object { shape, address, name: Some(name), owner, timed })
    }

    fn monitor(&mut self, address: u64) -> Awaited {
        let object = self.objects.handle(address + self.layout.monitor_object);
        let name = object.and_then(|object| self.objects.class_name(object)).map(|name| names::of_class(&name));
        Awaited::Object { shape: Shape::Lock, address, name, owner: self.owner(address, object), timed: false }
    }

    pub(super) fn explain(&mut self, tid: u32) -> Option<Awaited> {
        let (thread, layout, vm) = (self.find(tid)?, self.layout, self.vm.clone());
        if vm.remote.u32(thread + layout.state)? == IN_NATIVE {
            return None;
        }
        if let Some(address) = vm.remote.pointer(thread + layout.entering) {
            return Some(self.monitor(address));
        }
        let object = self.objects.handle(thread + layout.object)?;
        let holder = self.objects.reference(object, "holder").unwrap_or(object);
        let status = self.objects.int(holder, "threadStatus")?;
        let timed = status & TIMED != 0;
        match status {
            _ if status & SLEEPING != 0 => Some(Awaited::Sleep),
            _ if status & PARKED != 0 => self.parked(object, timed),
            // It was notified, and has yet to get its monitor back.
            _ if status & BLOCKED != 0
                && let Some(address) = vm.remote.pointer(thread + layout.waiting) =>
            {
                Some(self.monitor(address))
            }
            _ if status & IN_OBJECT_WAIT != 0 => {
                let monitor = vm.remote.pointer(thread + layout.waiting);
                let awaited = monitor.and_then(|monitor| self.objects.handle(monitor + layout.monitor_object));
                let owner = awaited.and_then(|awaited| self.tid_of_object(awaited));
                let shape = if owner.is_some() { Shape::Join } else { Shape::Signal };
                Some(Awaited::Object { shape, address: 0, name: None, owner, timed })
            }
            _ => Some(Awaited::unnamed(Shape::Runtime, true)),
        }
    }
}
