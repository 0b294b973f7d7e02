//! Reads and syncs that really reach the device.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, UsageWho, getrlimit, getrusage};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::{Outcome, Reason, Row, timing};

const BLOCK: usize = 4096;
const CHUNK: usize = 2 << 20;
/// 32 MiB: more blocks than there are samples, so that few are read twice.
const MOST_CHUNKS: usize = 16;
/// A slow disk gets a smaller file.
const WRITING_TIME: Duration = Duration::from_millis(500);
/// No device confirms a write sooner.
const FASTEST_SYNC_NS: f64 = 4000.0;

/// A file without a name, so that nothing is left behind however we end.
pub struct Scratch {
    file: File,
    blocks: usize,
    directory: PathBuf,
}

impl Scratch {
    pub fn new(directory: &Path) -> Outcome<Self> {
        let unwritable = |error: std::io::Error| Reason(format!("cannot write a file there ({})", error.kind()));
        let mut file = tempfile::tempfile_in(directory).map_err(unwritable)?;
        if fstatfs(&file)?.filesystem_type() == TMPFS_MAGIC {
            return Err(Reason("it is in memory (tmpfs), not on a disk".into()));
        }
        // Passing the limit would kill us with a signal.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < (MOST_CHUNKS * CHUNK) as u64 {
            return Err(Reason("the limit on a file's size (ulimit -f) is too low".into()));
        }
        let (mut chunk, mut blocks, start) = (vec![0; CHUNK], 0, Instant::now());
        while blocks == 0 || blocks * BLOCK < MOST_CHUNKS * CHUNK && start.elapsed() < WRITING_TIME {
            // Random, so that it can be neither compressed nor shared.
            fastrand::fill(&mut chunk);
            file.write_all(&chunk).and_then(|()| file.sync_data()).map_err(unwritable)?;
            blocks += CHUNK / BLOCK;
        }
        Ok(Self { file, blocks, directory: std::path::absolute(directory)? })
    }

    fn random_offset(&self) -> u64 {
        (fastrand::usize(..self.blocks) * BLOCK) as u64
    }

    pub fn read(&self) -> Outcome {
        fcntl(&self.file, FcntlArg::F_SETFL(OFlag::O_DIRECT))
            .map_err(|_| Reason("this file system cannot bypass the page cache".into()))?;
        // Direct reads need an aligned buffer.
        let mut buffer = MmapMut::map_anon(BLOCK)?;
        let sectors_read = || getrusage(UsageWho::RUSAGE_THREAD).map(|usage| usage.block_reads() as usize);
        let (before, mut reads) = (sectors_read()?, 0);
        let row = timing::row(format!("a random 4 KiB read in {}", self.directory.display()), || {
            reads += 1;
            timing::repeat(1, || Ok(self.file.read_exact_at(&mut buffer, self.random_offset())?))
        })?;
        // Some file systems accept O_DIRECT and serve from a cache all the same. The kernel counts 512-byte sectors.
        if (sectors_read()? - before) * 512 < reads * BLOCK {
            return Err(Reason("the kernel did not count the reads as reaching a disk".into()));
        }
        Ok(Row { cycles: None, ..row })
    }

    pub fn sync(&self) -> Outcome {
        fcntl(&self.file, FcntlArg::F_SETFL(OFlag::empty()))?;
        let mut block = [0; BLOCK];
        let row = timing::row(format!("fdatasync after a 4 KiB overwrite in {}", self.directory.display()), || {
            fastrand::fill(&mut block);
            self.file.write_all_at(&block, self.random_offset())?;
            timing::repeat(1, || Ok(self.file.sync_data()?))
        })?;
        if row.latency_ns.is_some_and(|nanos| nanos < FASTEST_SYNC_NS) {
            return Err(Reason("this file system returns from a sync without waiting for a disk".into()));
        }
        Ok(Row { cycles: None, ..row })
    }
}
