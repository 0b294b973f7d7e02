//! Each CPU's two rings, as large as the user's allowance of locked memory permits.

use std::io;

use whyslow_perf::Ring;

use crate::capabilities::{self, Obstacle};
use crate::machine;

/// The sizes to try: of the ring of samples, and of the ring of mappings, tasks and switches. The first pair just fits
/// two CPUs into the default allowance. The last three fit any number of CPUs, even if nothing more may be locked.
const SIZES: [(usize, usize); 7] = [
    (4 << 20, 256 << 10),
    (2 << 20, 256 << 10),
    (1 << 20, 256 << 10),
    (512 << 10, 128 << 10),
    (256 << 10, 128 << 10),
    (128 << 10, 64 << 10),
    (64 << 10, 16 << 10),
];

/// Even for root, all rings together stay below this.
const TOTAL_BYTES: usize = 256 << 20;

/// The most that the kernel copies of a stack.
const MAX_STACK_BYTES: usize = 65_528;

pub(super) struct CpuRings {
    pub(super) cpu: u16,
    pub(super) samples: Ring,
    /// Separate, so that a burst of large samples cannot push out a mapping that later ones need.
    pub(super) tracking: Ring,
}

pub(crate) struct Rings {
    pub(super) cpus: Vec<CpuRings>,
    pub(crate) sample_bytes: usize,
}

impl Rings {
    pub(crate) fn map() -> Result<Self, Obstacle> {
        let cpus = machine::online_cpus();
        for (sample_bytes, tracking_bytes) in SIZES.into_iter().filter(|(bytes, _)| bytes * cpus.len() <= TOTAL_BYTES) {
            let ring = |cpu, bytes| Ring::new(cpu, bytes, bytes as u32 / 4);
            let both =
                |&cpu| Ok(CpuRings { cpu, samples: ring(cpu, sample_bytes)?, tracking: ring(cpu, tracking_bytes)? });
            let is_online =
                |rings: &io::Result<_>| !rings.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV));
            match cpus.iter().map(both).filter(is_online).collect::<io::Result<_>>() {
                Ok(cpus) => return Ok(Self { cpus, sample_bytes }),
                Err(error) if matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {}
                Err(error) => return Err(capabilities::perf_refused(&error, 2)),
            }
        }
        Err(capabilities::locked_memory())
    }

    /// How much stack a sample may copy, so that a ring holds at least eight.
    pub(super) fn stack_bytes(&self) -> usize {
        (self.sample_bytes / 8).min(MAX_STACK_BYTES)
    }
}
