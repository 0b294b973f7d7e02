//! The code that runs inside the target.
#![allow(unsafe_code)]
#![warn(clippy::undocumented_unsafe_blocks)]

mod cfi;
mod hooks;
mod jvm;
mod loaded;
mod next;
mod process;
mod sampling;
mod thread;
mod trace;
mod unwind;
mod x86_64;

#[cfg(target_arch = "x86_64")]
use x86_64 as arch;

#[link(name = "c")]
#[link(name = "dl")]
unsafe extern "C" {
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    abort()
}
