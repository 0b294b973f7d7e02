//! Experiments on this machine. Nothing here prints.

pub mod asm;
pub mod bench;
pub mod counters;
mod cpus;
pub mod machine;
#[cfg(not(target_arch = "x86_64"))]
mod portable;
mod samples;
pub mod track;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(not(target_arch = "x86_64"))]
use portable as arch;
#[cfg(target_arch = "x86_64")]
use x86_64 as arch;
