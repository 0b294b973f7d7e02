//! An open event.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings as sys, ioctls, perf_event_open};

use crate::{Ring, Spec};

/// Whose activity an event sees.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// The calling thread.
    Caller,
    /// One thread.
    Thread(u32),
    /// The cgroup whose directory this is.
    Cgroup(BorrowedFd<'a>),
    /// Everything.
    Everything,
}

/// What an event's samples carry to say where they are from. Inherited copies use their original's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct EventId(pub u64);

/// An open event. Dropping it closes it, and every copy that was inherited from it.
#[derive(Debug)]
pub struct Event(OwnedFd);

fn check(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(status) }
}

impl Event {
    /// Opens an event.
    pub fn open(spec: &Spec, target: Target<'_>, cpu: u16) -> io::Result<Self> {
        Self::open_with(spec, target, cpu, None)
    }

    /// Opens one that counts only while its `leader` does.
    pub fn open_with(spec: &Spec, target: Target<'_>, cpu: u16, leader: Option<&Self>) -> io::Result<Self> {
        Self::open_raw(spec.attributes(), target, cpu.into(), leader)
    }

    pub(crate) fn open_raw(
        mut attributes: sys::perf_event_attr,
        target: Target<'_>,
        cpu: i32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let (pid, flags) = match target {
            Target::Caller => (0, 0),
            Target::Thread(tid) => (tid as i32, 0),
            Target::Cgroup(directory) => (directory.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP),
            Target::Everything => (-1, 0),
        };
        let flags = (flags | sys::PERF_FLAG_FD_CLOEXEC).into();
        let leader = leader.map_or(-1, |leader| leader.0.as_raw_fd());
        // SAFETY: the attributes are initialised, carry their own size, and hold no pointers.
        let fd = check(unsafe { perf_event_open(&mut attributes, pid, cpu, leader, flags) })?;
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Starts the event and its inherited copies.
    pub fn enable(&self) -> io::Result<()> {
        // SAFETY: the descriptor is an open event, and the request takes no pointer.
        check(unsafe { ioctls::ENABLE(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends the event's records to a ring on the same CPU.
    pub fn write_to(&self, ring: &Ring) -> io::Result<()> {
        // SAFETY: both descriptors are open events, and the request takes no pointer.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), ring.as_fd().as_raw_fd()) }).map(drop)
    }

    /// What it has counted, with its inherited copies.
    pub fn count(&self) -> io::Result<u64> {
        let mut bytes = [0; 8];
        nix::unistd::read(&self.0, &mut bytes)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    /// The id that its samples carry.
    pub fn id(&self) -> io::Result<EventId> {
        let mut id = 0;
        // SAFETY: the descriptor is an open event, and the request writes one u64 through the pointer.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) })?;
        Ok(EventId(id))
    }
}

/// Polling reports a hang-up once the event's task, and all that inherited from it, have exited.
impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
