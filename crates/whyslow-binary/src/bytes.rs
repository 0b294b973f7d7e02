//! Getting at bytes cheaply: a file's are mapped, so that only the parts in use are read.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use memmap2::Mmap;

pub(crate) enum Contents {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

/// Opens a regular file. Paths come from the target, and one that names a pipe or a device must not stall us.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

/// Starts to load a byte's cache line, where the CPU can be told to.
pub(crate) fn prefetch(_byte: &u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch changes nothing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::from_ref(_byte).cast());
    }
}

impl Contents {
    pub(crate) fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the map is read-only and every parser treats it as untrusted. A file that is rewritten in place would
        // change under us; linkers and package managers replace files instead, and `Image::is_intact` is checked before
        // each use of a map that has been kept.
        unsafe { Mmap::map(file) }.map(Self::Mapped)
    }

    pub(crate) fn open(path: &Path) -> Option<Self> {
        Self::map(&open_regular(path).ok()?).ok()
    }
}

impl Deref for Contents {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}
