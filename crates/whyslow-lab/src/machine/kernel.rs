//! The cost of entering the kernel.

use std::hint::black_box;

use memmap2::{Advice, MmapMut};

use super::{Outcome, timing};

pub fn syscall() -> Outcome {
    // No C library caches this one, and the kernel has next to nothing to do for it.
    timing::row("getppid, which does almost nothing", || {
        timing::repeat(200, || {
            black_box(nix::unistd::getppid());
            Ok(())
        })
    })
}

pub fn page_fault() -> Outcome {
    const PAGES: usize = 64;
    let page = procfs::page_size() as usize;
    timing::row(format!("the first write to a new {} KiB page", page >> 10), || {
        let mut map = MmapMut::map_anon(PAGES * page)?;
        // One fault would bring in many pages. A kernel that refuses this has no huge pages.
        let _ = map.advise(Advice::NoHugePage);
        timing::each(PAGES, || {
            map.iter_mut().step_by(page).for_each(|byte| *byte = 1);
            black_box(&mut map);
            Ok(())
        })
    })
}
