//! Passes class files to the recorder, which puts probes in them, and has loaded classes loaded again.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU16};

use super::super::trace;
use super::api::{Event, Jni, Object, Tools};
use super::link::{Connection, as_bytes};
use crate::jvm::{CLASS, LOADED, PACKET_BYTES, PROBE_CLASS};

/// The milliseconds that an answer may take.
const PATIENCE: i64 = 3000;

/// `public final class WhyslowProbe { public static native void enter(int), leave(int); }`
const PROBES: &[u8] = b"\xca\xfe\xba\xbe\0\0\0\x34\0\x08\
    \x01\0\x16java/lang/WhyslowProbe\x07\0\x01\x01\0\x10java/lang/Object\x07\0\x03\
    \x01\0\x05enter\x01\0\x05leave\x01\0\x04(I)V\
    \0\x31\0\x02\0\x04\0\0\0\0\
    \0\x02\x01\x09\0\x05\0\x07\0\0\x01\x09\0\x06\0\x07\0\0\0\0";

static HAS_PROBES: AtomicBool = AtomicBool::new(false);
/// A recorder that was killed has left its probes behind, and those must not count for the next.
pub static MARK: AtomicU16 = AtomicU16::new(0);

// The VM looks for a native method in its agents, by a name like this.
#[unsafe(no_mangle)]
pub extern "C" fn Java_java_lang_WhyslowProbe_enter(_: Jni, _class: Object, argument: u32) {
    if (argument >> 16) as u16 == MARK.load(Relaxed) {
        trace::managed::enter(argument as u16);
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn Java_java_lang_WhyslowProbe_leave(_: Jni, _class: Object, argument: u32) {
    if (argument >> 16) as u16 == MARK.load(Relaxed) {
        trace::managed::leave(argument as u16);
    }
}

pub fn start_tracing(tools: Tools, jni: Jni) -> Option<()> {
    if !HAS_PROBES.load(Relaxed) {
        let class = jni.define(PROBE_CLASS, PROBES)?;
        // A first call links a probe by running Java code, which must not have probes yet. This mark counts for nobody.
        let idle = u32::from(!MARK.load(Relaxed)) << 16;
        [c"enter", c"leave"].into_iter().try_for_each(|probe| jni.call(class, probe, idle))?;
        HAS_PROBES.store(true, Relaxed);
    }
    tools.listen(Event::ClassFile, true)
}

pub fn reload(tools: Tools) -> Option<()> {
    let recorder = Connection::open([LOADED, 0], PATIENCE)?;
    let is_wanted = |class| {
        tools.with_signature(class, |name| {
            tools.with_methods(class, |methods| {
                // With no list, the recorder must assume that the class has any method.
                let methods = if size_of_val(methods) + name.len() + 8 > PACKET_BYTES { &[][..] } else { methods };
                recorder.send([
                    as_bytes(&[methods.len() as u64]),
                    as_bytes(methods),
                    &name[..name.len().min(PACKET_BYTES - 8)],
                ])?;
                Some(recorder.receive_word()? != 0)
            })
        })
    };
    tools.with_classes(|classes| {
        let mut wanted = 0;
        for nth in 0..classes.len() {
            if tools.is_modifiable(classes[nth]) && is_wanted(classes[nth])? {
                classes.swap(wanted, nth);
                wanted += 1;
            }
        }
        let classes = classes.get(..wanted)?;
        // One class that cannot be linked would spoil it for all.
        if !classes.is_empty() && tools.retransform(classes).is_none() {
            classes.chunks(1).for_each(|class| _ = tools.retransform(class));
        }
        Some(())
    })
}

/// The class file with probes, or nothing if it needs none.
fn exchange(tools: Tools, file: &[u8]) -> Option<Option<&'static mut [u8]>> {
    let recorder = Connection::open([CLASS, file.len() as u64], PATIENCE)?;
    file.chunks(PACKET_BYTES).try_for_each(|part| recorder.send([part]))?;
    let Some(changed) = tools.allocate(recorder.receive_word()? as usize) else { return Some(None) };
    if recorder.receive(changed).is_none() {
        // SAFETY: it was just allocated, and goes nowhere.
        unsafe { tools.free(changed.as_mut_ptr()) };
        return None;
    }
    Some(Some(changed))
}

/// # Safety
/// `file` must have `length` bytes.
pub unsafe extern "C" fn class_file(
    tools: Tools,
    _: Jni,
    _redefined: Object,
    _loader: Object,
    _name: *const c_char,
    _domain: Object,
    length: c_int,
    file: *const u8,
    new_length: &mut c_int,
    new_file: &mut *mut u8,
) {
    // SAFETY: the caller vouches for it.
    match exchange(tools, unsafe { core::slice::from_raw_parts(file, length as usize) }) {
        Some(Some(changed)) => (*new_length, *new_file) = (changed.len() as c_int, changed.as_mut_ptr()),
        Some(None) => {}
        None => _ = tools.listen(Event::ClassFile, false),
    }
}
