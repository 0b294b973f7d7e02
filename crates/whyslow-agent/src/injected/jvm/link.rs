//! Connections to the recorder. Every wait has a limit, so a recorder that is stopped cannot hang the VM.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::super::arch::{self, system_call};
use super::super::process::call;
use crate::jvm::SOCKET_PREFIX;

const INTERRUPTED: isize = -4;
const TIMED_OUT: isize = -11;
const CLOSE_ON_EXEC: usize = 0o2000000;

/// A `sockaddr_un`, and its length.
static ADDRESS: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];
static ADDRESS_BYTES: AtomicUsize = AtomicUsize::new(0);

pub enum Failure {
    /// The recorder did not take the packet in time.
    Late,
    Gone,
}

pub fn remember(key: &[u8]) -> Option<()> {
    // The family is 1, and an abstract name starts with a zero.
    let bytes = || [1, 0, 0].iter().chain(SOCKET_PREFIX).chain(key);
    ADDRESS.get(..bytes().count())?.iter().zip(bytes()).for_each(|(ours, &byte)| ours.store(byte, Relaxed));
    ADDRESS_BYTES.store(bytes().count(), Relaxed);
    Some(())
}

/// # Safety
/// The arguments must be valid for the call.
unsafe fn persist(number: usize, arguments: [usize; 6]) -> Result<usize, Failure> {
    loop {
        // SAFETY: the caller vouches for it.
        match unsafe { system_call(number, arguments) } {
            INTERRUPTED => {}
            TIMED_OUT => return Err(Failure::Late),
            result => return usize::try_from(result).map_err(|_| Failure::Gone),
        }
    }
}

pub fn as_bytes<T: Copy + Into<u64>>(words: &[T]) -> &[u8] {
    // SAFETY: such a type is an integer, so all its bytes are set.
    unsafe { core::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words)) }
}

/// Sends the parts as one packet.
pub fn send<const N: usize>(socket: usize, parts: [&[u8]; N], may_wait: bool) -> Result<(), Failure> {
    const NO_SIGNAL: usize = 0x4000;
    const NO_WAIT: usize = 0x40;
    let vectors = parts.map(|part| [part.as_ptr().expose_provenance(), part.len()]);
    let header = [0, 0, vectors.as_ptr().expose_provenance(), N, 0, 0, 0];
    let flags = NO_SIGNAL | if may_wait { 0 } else { NO_WAIT };
    // SAFETY: the header is a `msghdr` of live slices.
    unsafe { persist(arch::SENDMSG, [socket, header.as_ptr().expose_provenance(), flags, 0, 0, 0]) }.map(drop)
}

pub struct Connection(usize);

impl Connection {
    /// No call on it waits for longer than `milliseconds`.
    pub fn open(greeting: [u64; 2], milliseconds: i64) -> Option<Self> {
        const PACKETS: usize = 5;
        const TIME_LIMITS: [usize; 2] = [20, 21];
        let limit = [milliseconds / 1000, milliseconds % 1000 * 1000];
        // SAFETY: the calls touch only the new socket, and read live values of the lengths given.
        let connection = unsafe {
            let connection = Self(call(arch::SOCKET, [1, PACKETS | CLOSE_ON_EXEC, 0, 0, 0, 0])?);
            for option in TIME_LIMITS {
                call(
                    arch::SETSOCKOPT,
                    [connection.0, 1, option, limit.as_ptr().expose_provenance(), size_of_val(&limit), 0],
                )?;
            }
            persist(
                arch::CONNECT,
                [connection.0, ADDRESS.as_ptr().expose_provenance(), ADDRESS_BYTES.load(Relaxed), 0, 0, 0],
            )
            .ok()?;
            connection
        };
        connection.send([as_bytes(&greeting)]).map(|()| connection)
    }

    pub fn send<const N: usize>(&self, parts: [&[u8]; N]) -> Option<()> {
        send(self.0, parts, true).ok()
    }

    /// Takes packets until `bytes` is full.
    pub fn receive(&self, mut bytes: &mut [u8]) -> Option<()> {
        while !bytes.is_empty() {
            // SAFETY: the kernel writes no more than the slice's length.
            let length =
                unsafe { persist(arch::READ, [self.0, bytes.as_mut_ptr().expose_provenance(), bytes.len(), 0, 0, 0]) };
            bytes = bytes.get_mut(length.ok().filter(|&length| length > 0)?..)?;
        }
        Some(())
    }

    pub fn receive_word(&self) -> Option<u64> {
        let mut word = [0; 8];
        self.receive(&mut word).map(|()| u64::from_ne_bytes(word))
    }

    /// Keeps it open under the descriptor in `kept`, or a new one if that is 0. Other threads may be sending on that, so it
    /// is never closed: its number could go to one of the program's files.
    pub fn keep(self, kept: &AtomicUsize) -> Option<()> {
        const COPY: usize = 1030;
        // SAFETY: the first call makes a descriptor above the standard three, and the second replaces only our own.
        let socket = unsafe {
            match kept.load(Relaxed) {
                0 => call(arch::FCNTL, [self.0, COPY, 3, 0, 0, 0]),
                old => call(arch::DUP3, [self.0, old, CLOSE_ON_EXEC, 0, 0, 0]),
            }
        };
        socket.map(|socket| kept.store(socket, Relaxed))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { call(arch::CLOSE, [self.0, 0, 0, 0, 0, 0]) };
    }
}
