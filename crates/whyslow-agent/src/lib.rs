//! The library that is injected into a target to see its allocations and calls, and what the recorder must know of it.
//!
//! The crate is compiled twice. With `cfg(injected)` it is the shared library: it has no dependencies, never allocates,
//! takes no lock of its own and leaves `errno` alone. Without, it is that library's bytes, the heap's [`protocol`], that of [`calls`] and that of a [`jvm`].
#![no_std]

pub mod calls;
#[cfg(injected)]
mod injected;
pub mod jvm;
pub mod protocol;

/// The shared library. It exists only for x86-64, and is empty elsewhere.
#[cfg(not(injected))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
