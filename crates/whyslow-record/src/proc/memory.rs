//! Reads a target's memory, which disturbs nothing in it.

use std::io::IoSliceMut;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use whyslow_binary::unwind::StackCopy;

/// Up to `length` bytes from `start`, stopping at the first page that cannot be read.
pub(crate) fn copy_memory(tid: u32, start: u64, length: usize) -> StackCopy {
    let mut bytes = vec![0; length];
    let remote = [RemoteIoVec { base: start as usize, len: length }];
    let copied = process_vm_readv(Pid::from_raw(tid as i32), &mut [IoSliceMut::new(&mut bytes)], &remote).unwrap_or(0);
    bytes.truncate(copied);
    StackCopy { start, bytes }
}
