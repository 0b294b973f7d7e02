//! What can be learnt from an ELF file: how to unwind its frames, the names and lines of its addresses, and what its
//! instructions do.
//!
//! Nothing here touches a live process. What depends on the instruction set is in [`arch`].

mod bytes;
mod debug_files;
pub mod go;
mod image;
pub mod instruction;
pub mod patch;
mod reader;
pub mod symbols;
pub mod unwind;
pub mod x86_64;

pub use bytes::open_regular;
pub use image::{Image, OpenError};
pub use reader::Bytes;
#[cfg(target_arch = "x86_64")]
pub use x86_64 as arch;

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("whyslow runs on x86-64 Linux");
