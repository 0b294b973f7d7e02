//! Looks at a blocked thread from outside: its call from `/proc`, and its stack from its memory. The thread notices nothing.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod calls;
mod futex;
mod objects;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use std::io::Read;

#[cfg(target_arch = "aarch64")]
use aarch64 as arch;
use whyslow_binary::unwind::{Registers, StackCopy};
use whyslow_profile::{Blocker, Shape};
use whyslow_replay::{Blocked, Capture};
#[cfg(target_arch = "x86_64")]
use x86_64 as arch;

use crate::clock::{MILLISECOND, SECOND};
use crate::proc::{self, Sleeper};
use calls::Kind;
use objects::Objects;

#[derive(Default)]
pub(crate) struct Inspector {
    objects: Objects,
}

fn path_at(tid: u32, address: u64) -> Option<String> {
    let bytes = proc::copy_memory(tid, address, libc::PATH_MAX as usize).bytes;
    Some(std::ffi::CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy().into_owned())
        .filter(|path| !path.is_empty())
}

/// Such a program numbers its system calls differently.
fn is_32_bit(tid: u32) -> bool {
    let (file, mut start) = (std::fs::File::open(format!("/proc/{tid}/exe")), [0; 5]);
    file.and_then(|mut file| file.read_exact(&mut start)).is_ok() && &start == b"\x7fELF\x01"
}

impl Inspector {
    /// Describes a thread that was found blocked at `since`, given a copy of its stack.
    pub(crate) fn describe(&mut self, tid: u32, sleeper: Sleeper, memory: Vec<StackCopy>, since: u64) -> Blocked {
        let capture = Capture { registers: Some(Registers::new(sleeper.pc, sleeper.sp)), memory, ..Capture::default() };
        let mut blocked = Blocked { since, capture, blocker: Blocker::Page, owner: None, call: "", object: None };
        let Some((number, arguments)) = sleeper.call else {
            let is_stopped = proc::Status::read(tid).is_some_and(|status| status.state.eq_ignore_ascii_case(&b'T'));
            (blocked.blocker, blocked.call) =
                if is_stopped { (Blocker::Other, "stopped") } else { (Blocker::Page, "page fault") };
            return blocked;
        };
        let kind;
        let is_foreign = (sleeper.pc | sleeper.sp) >> 32 == 0 && is_32_bit(tid);
        (blocked.call, kind) = if is_foreign { ("system call", Kind::Other) } else { calls::describe(number) };
        (blocked.blocker, blocked.object) = match kind {
            Kind::Futex => {
                let word;
                (word, blocked.owner) = futex::describe(tid, arguments);
                (Blocker::Word(word), None)
            }
            Kind::Sleep => (Blocker::Sleep, None),
            Kind::Polls { count } if arguments[count] as u32 == 0 => (Blocker::Sleep, None),
            Kind::Polls { count: 1 } if arguments[1] == 1 => {
                let fd = proc::copy_memory(tid, arguments[0], 4).bytes.try_into().ok().map(u32::from_ne_bytes);
                (Blocker::Events, fd.and_then(|fd| self.objects.name(tid, fd)))
            }
            Kind::Polls { .. } | Kind::Events => (Blocker::Events, None),
            Kind::Input => (Blocker::Input, self.objects.name(tid, arguments[0] as u32)),
            Kind::Output => (Blocker::Output, self.objects.name(tid, arguments[0] as u32)),
            Kind::Path(argument) => (Blocker::Output, path_at(tid, arguments[argument])),
            Kind::Child => (Blocker::Child, None),
            Kind::Other => (Blocker::Other, None),
        };
        blocked
    }
}

/// When to look again at a wait that is `age` old: a lock can change hands while a thread sleeps on it.
pub(crate) fn look_again_after(blocked: &Blocked, age: u64) -> Option<u64> {
    let can_have_owner =
        matches!(blocked.blocker, Blocker::Word(word) if matches!(word.shape, Shape::Mutex | Shape::ReadWrite));
    can_have_owner.then(|| age.clamp(10 * MILLISECOND, SECOND / 2))
}
