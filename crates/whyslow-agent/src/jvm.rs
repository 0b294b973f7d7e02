//! How the agent talks to the recorder from inside a JVM: in packets, on connections to an abstract Unix socket.
//!
//! The agent's options are `JOBS,KEY,MEMORY`: a letter for each job, four hexadecimal digits and more that name the
//! socket, and the path of the memory for [`calls`](crate::calls). A packet is 64-bit words, and then text. The first on
//! each connection says what the connection is for.

/// Sample allocations.
pub const HEAP: u8 = b'h';
/// Have probes put into the methods that the recorder picks.
pub const TRACE: u8 = b't';
/// Load the classes that the recorder picks again. That discards their compiled code, and any probes unless tracing.
pub const RELOAD: u8 = b'r';

/// How the socket's name starts. The key follows.
pub const SOCKET_PREFIX: &[u8] = b"whyslow-";
/// The class whose static methods `enter(int)` and `leave(int)` are the probes. Every module and loader can see it.
pub const PROBE_CLASS: &core::ffi::CStr = c"java/lang/WhyslowProbe";

/// No packet is longer.
pub const PACKET_BYTES: usize = 32 << 10;
/// The most frames of an allocation's stack.
pub const FRAMES: usize = 1024;
/// The mean distance between sampled allocations. A sample costs a JVM more than it does a native program.
pub const SAMPLED_BYTES: u32 = 256 << 10;

/// A connection that stays open, for [`ALLOCATED`] and [`FREED`].
pub const EVENTS: u64 = 1;
/// One class file: this word and its length, and then its bytes. The answer has the same form, with no bytes for no change.
pub const CLASS: u64 = 2;
/// Questions whether to load a class again: the number of its methods, their ids, and its signature. The answer is 0 or 1.
pub const LOADED: u64 = 3;

/// Then the tid, a tag, the size, the packets lost so far, the number of frames, each frame's method id and position,
/// and the type's signature.
pub const ALLOCATED: u64 = 4;
/// Then the tag.
pub const FREED: u64 = 5;

/// The part of a key that marks a recording's probes. A probe's argument has it above the function's number.
pub fn mark(key: &[u8]) -> Option<u16> {
    u16::from_str_radix(core::str::from_utf8(key.get(..4)?).ok()?, 16).ok()
}
