//! Reports the allocations that the VM samples, and when each of those objects is collected.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::super::{arch, process};
use super::api::{Event, FREES, Jni, Object, SAMPLES, TAGS, Tools};
use super::link::{self, Connection, Failure, as_bytes};
use crate::jvm::{ALLOCATED, EVENTS, FRAMES, FREED, PACKET_BYTES, SAMPLED_BYTES};

/// How many milliseconds a thread waits for room. Once one has waited in vain, none does until there is room again.
const PATIENCE: i64 = 50;

static SOCKET: AtomicUsize = AtomicUsize::new(0);
static IS_BEHIND: AtomicBool = AtomicBool::new(false);
static LOST: AtomicU64 = AtomicU64::new(0);
static NEXT_TAG: AtomicU64 = AtomicU64::new(1);

pub fn start(tools: Tools) -> Option<()> {
    tools.acquire(TAGS | FREES | SAMPLES)?;
    LOST.store(0, Relaxed);
    tools.sample_every(SAMPLED_BYTES)?;
    Connection::open([EVENTS, 0], PATIENCE)?.keep(&SOCKET)?;
    tools.listen(Event::Freed, true)?;
    tools.listen(Event::Allocated, true)
}

/// Says whether the recorder is still there.
fn report<const N: usize>(parts: [&[u8]; N]) -> bool {
    let outcome = link::send(SOCKET.load(Relaxed), parts, !IS_BEHIND.load(Relaxed));
    let is_late = matches!(outcome, Err(Failure::Late));
    IS_BEHIND.store(is_late, Relaxed);
    LOST.fetch_add(is_late.into(), Relaxed);
    is_late || outcome.is_ok()
}

pub extern "C" fn allocated(tools: Tools, _: Jni, _thread: Object, object: Object, class: Object, size: u64) {
    let mut frames = [[0; 2]; FRAMES];
    let (depth, tag) = (tools.stack(&mut frames).min(FRAMES), NEXT_TAG.fetch_add(1, Relaxed));
    tools.tag(object, tag);
    let head = [ALLOCATED, process::id(arch::GETTID).into(), tag, size, LOST.load(Relaxed), depth as u64];
    let is_heard = tools.with_signature(class, |name| {
        Some(report([
            as_bytes(&head),
            as_bytes(frames[..depth].as_flattened()),
            &name[..name.len().min(PACKET_BYTES / 4)],
        ]))
    });
    if is_heard == Some(false) {
        tools.listen(Event::Allocated, false);
        tools.listen(Event::Freed, false);
        // Only one agent can sample at a time.
        tools.relinquish(SAMPLES);
    }
}

pub extern "C" fn freed(_: Tools, tag: u64) {
    report([as_bytes(&[FREED, tag])]);
}
