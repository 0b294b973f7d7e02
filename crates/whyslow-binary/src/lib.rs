//! What can be learnt from an ELF file: how to unwind its frames, the names and lines of its addresses, and what its
//! instructions do.
//!
//! Nothing here touches a live process. What depends on the instruction set is in [`x86_64`] and [`aarch64`], both of
//! which work on either host. [`arch`] is the one whose instructions are decoded, and [`host`] the one that runs here.

pub mod aarch64;
mod bytes;
mod debug_files;
pub mod go;
mod image;
pub mod instruction;
mod instruction_set;
pub mod patch;
mod reader;
pub mod symbols;
pub mod unwind;
pub mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64 as host;
pub use bytes::open_regular;
pub use image::{Image, OpenError};
pub use instruction_set::InstructionSet;
pub use reader::Bytes;
pub use x86_64 as arch;
#[cfg(target_arch = "x86_64")]
pub use x86_64 as host;

#[cfg(not(all(target_os = "linux", target_endian = "little", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("whyslow runs on x86-64 and AArch64 Linux");
