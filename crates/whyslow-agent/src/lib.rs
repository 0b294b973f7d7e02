//! The library that is injected into a target to see its allocations, and what the recorder must know of it.
//!
//! The crate is compiled twice. With `cfg(injected)` it is the shared library: it has no dependencies, never allocates,
//! takes no lock of its own and leaves `errno` alone. Without, it is that library's bytes and the [`protocol`].
#![no_std]

#[cfg(injected)]
mod injected;
pub mod protocol;

/// The shared library.
#[cfg(not(injected))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/agent.so"));
