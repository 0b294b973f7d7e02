//! The agent as a JVMTI agent. It never fails the VM's start, and goes idle when the recorder goes.

mod api;
pub mod archive;
mod classes;
mod heap;
mod link;

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use api::{Event, Jni, Machine, Object, RETRANSFORMS, Tools};

use super::trace;
use crate::jvm::{self, HEAP, RELOAD, TRACE};

/// One environment serves every recording. The VM calls the entry points from one thread at a time.
static TOOLS: AtomicPtr<*const usize> = AtomicPtr::new(null_mut());
static TRACES: AtomicBool = AtomicBool::new(false);

extern "C" fn started(tools: Tools, jni: Jni, _thread: Object) {
    if TRACES.load(Relaxed) {
        classes::start_tracing(tools, jni).and_then(|()| classes::reload(tools));
    }
}

fn tools(machine: Machine) -> Option<Tools> {
    if TOOLS.load(Relaxed).is_null() {
        let tools = machine.tools()?;
        let callbacks = [
            (Event::Started, started as *const ()),
            (Event::ClassFile, classes::class_file as *const ()),
            (Event::Freed, heap::freed as *const ()),
            (Event::Allocated, heap::allocated as *const ()),
        ];
        // SAFETY: each has the signature that the specification gives its event.
        unsafe { tools.set_callbacks(&callbacks) }?;
        // An environment that has listened for class files can no longer get this. It costs nothing until it is used.
        tools.acquire(RETRANSFORMS);
        TOOLS.store(tools.0.cast_mut(), Relaxed);
    }
    Some(Tools(TOOLS.load(Relaxed)))
}

fn run(machine: Machine, options: &CStr, is_running: bool) -> Option<()> {
    let mut parts = options.to_bytes_with_nul().splitn(3, |&byte| byte == b',');
    let (jobs, key, memory) = (parts.next()?, parts.next()?, CStr::from_bytes_with_nul(parts.next()?).ok()?);
    link::remember(key)?;
    let tools = tools(machine)?;
    let sampling = if jobs.contains(&HEAP) { heap::start(tools) } else { Some(()) };
    let traces = jobs.contains(&TRACE) && trace::managed::join(memory, is_running).is_some();
    TRACES.store(traces, Relaxed);
    classes::MARK.store(jvm::mark(key)?, Relaxed);
    if !is_running {
        return tools.listen(Event::Started, traces);
    }
    if traces { classes::start_tracing(tools, machine.jni()?) } else { tools.listen(Event::ClassFile, false) }?;
    if traces || jobs.contains(&RELOAD) {
        classes::reload(tools)?;
    }
    sampling
}

/// # Safety
/// Only a JVM may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Agent_OnLoad(machine: Machine, options: *const c_char, _: *mut c_void) -> c_int {
    // SAFETY: the options are null or a C string.
    (!options.is_null()).then(|| run(machine, unsafe { CStr::from_ptr(options) }, false));
    0
}

/// # Safety
/// Only a JVM may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn Agent_OnAttach(machine: Machine, options: *const c_char, _: *mut c_void) -> c_int {
    // SAFETY: the options are null or a C string.
    (!options.is_null()).then(|| run(machine, unsafe { CStr::from_ptr(options) }, true));
    0
}
