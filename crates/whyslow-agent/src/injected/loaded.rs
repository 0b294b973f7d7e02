//! The dynamic linker's list of modules.

use core::ffi::c_int;
use core::ops::Range;

pub const LOAD: u32 = 1;

#[repr(C)]
pub struct ProgramHeader {
    pub kind: u32,
    flags: u32,
    _offset: usize,
    address: usize,
    _physical_and_file_size: [usize; 2],
    size: usize,
    _alignment: usize,
}

#[repr(C)]
pub struct Loaded {
    pub bias: usize,
    _name: usize,
    headers: *const ProgramHeader,
    count: u16,
}

unsafe extern "C" {
    pub safe fn dl_iterate_phdr(
        visit: extern "C" fn(&Loaded, usize, &mut [usize; 2]) -> c_int,
        data: &mut [usize; 2],
    ) -> c_int;
}

impl Loaded {
    /// Each header of this kind, with its addresses.
    pub fn segments(&self, kind: u32) -> impl Iterator<Item = (&ProgramHeader, Range<usize>)> {
        // SAFETY: the loader passes this many headers.
        let headers = unsafe { core::slice::from_raw_parts(self.headers, self.count.into()) };
        headers.iter().filter(move |header| header.kind == kind).map(|header| {
            let start = self.bias.wrapping_add(header.address);
            (header, start..start.wrapping_add(header.size))
        })
    }

    /// The segments that can be read and run, but not written.
    pub fn code(&self) -> impl Iterator<Item = Range<usize>> {
        const READ_EXECUTE: u32 = 5;
        self.segments(LOAD).filter(|(header, _)| header.flags == READ_EXECUTE).map(|(_, addresses)| addresses)
    }

    pub fn extent(&self) -> Range<usize> {
        self.segments(LOAD)
            .map(|it| it.1)
            .reduce(|all, it| all.start.min(it.start)..all.end.max(it.end))
            .unwrap_or_default()
    }
}
