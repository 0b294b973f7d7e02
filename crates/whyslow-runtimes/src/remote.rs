//! A running process's memory and files. Whatever is read may be changing, so nothing is trusted.

use std::ffi::OsStr;
use std::fmt::Display;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use procfs::FromBufRead;
use procfs::process::{MMapPath, MemoryMaps, Process, Status};
use whyslow_binary::{Bytes, Image};
use whyslow_perf::{FileKey, Mapping};

pub(crate) const MILLISECOND: u64 = 1_000_000;
/// No table of a runtime is longer, so a longer read comes from a stale pointer.
const LONGEST_READ: u64 = 16 << 20;

/// It stays bound to one program: after an `exec` or an exit, every read fails.
pub(crate) struct Remote(File);

/// Where we find the file that process `pid` knows as `path`.
pub(crate) fn seen_by(pid: u32, path: &[u8]) -> PathBuf {
    let path = Path::new(OsStr::from_bytes(path));
    let base = if path.is_absolute() { "root" } else { "cwd" };
    Path::new(&format!("/proc/{pid}/{base}")).join(path.strip_prefix("/").unwrap_or(path))
}

/// Where the file behind a mapping may be, even in a chroot. The first is the process's own view of its path.
pub fn mapping_sources(pid: u32, mapping: &Mapping) -> [PathBuf; 4] {
    let std::ops::Range { start, end } = mapping.addresses;
    [
        seen_by(pid, mapping.file()),
        OsStr::from_bytes(mapping.file()).into(),
        // These lead to a deleted file too. The second needs privilege.
        format!("/proc/{pid}/exe").into(),
        format!("/proc/{pid}/map_files/{start:x}-{end:x}").into(),
    ]
}

/// The file behind a mapping that a process has now.
pub fn mapped_image(pid: u32, mapping: &Mapping) -> Option<Image> {
    mapping_sources(pid, mapping).iter().enumerate().find_map(|(nth, source)| {
        Image::open(source, "/".as_ref(), mapping.file()).ok().filter(|image| match &mapping.key {
            FileKey::BuildId(id) => image.module().build_id == *id,
            // Overlay file systems can report the inode of the layer below.
            FileKey::Inode(inode) => nth == 0 && mapping.file() == mapping.path || image.inode() == Some(*inode),
        })
    })
}

/// Our own vDSO, which is the one that every 64-bit process on this kernel has.
pub fn vdso() -> Option<Image> {
    let maps: MemoryMaps = parsed("self", "maps")?;
    let (start, end) = maps.into_iter().find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut bytes, start).ok()?;
    Image::vdso(bytes).ok()
}

/// One of a process's files in `/proc`. Its names and paths need not be UTF-8.
pub(crate) fn parsed<T: FromBufRead>(pid: impl Display, name: &str) -> Option<T> {
    T::from_buf_read(String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{name}")).ok()?).as_bytes()).ok()
}

/// Why a process's memory could not be opened, and the remedy. None if the process has simply gone.
pub(crate) fn refusal(error: &io::Error) -> Option<String> {
    let remedy = "Launch it with whyslow, or: sudo sysctl kernel.yama.ptrace_scope=0";
    (error.kind() == io::ErrorKind::PermissionDenied).then(|| format!("its memory cannot be read ({error}). {remedy}"))
}

/// The pid that a process has in its own namespace.
pub(crate) fn inner_pid(pid: u32) -> u32 {
    parsed(pid, "status").and_then(|mut status: Status| status.nspid.as_mut()?.pop()).map_or(pid, |inner| inner as u32)
}

/// When a process started, or up to a second earlier.
pub(crate) fn started(pid: u32) -> Option<std::time::SystemTime> {
    let ticks = Process::new(pid as i32).ok()?.stat().ok()?.starttime;
    let seconds = procfs::boot_time_secs().ok()? + ticks / procfs::ticks_per_second();
    std::time::UNIX_EPOCH.checked_add(std::time::Duration::from_secs(seconds))
}

/// `CLOCK_MONOTONIC`, in nanoseconds.
pub(crate) fn now() -> u64 {
    nix::time::ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

/// What to add to a time since 1970 to get one of [`now`].
pub(crate) fn unix_offset() -> i64 {
    now() as i64 - std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as i64
}

impl Remote {
    pub(crate) fn open(pid: u32, writable: bool) -> io::Result<Self> {
        File::options().read(true).write(writable).open(format!("/proc/{pid}/mem")).map(Self)
    }

    pub(crate) fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        let mut bytes = vec![0; (length <= LONGEST_READ).then_some(length as usize)?];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    /// As much as is mapped of some bytes, since an object of unknown size can end where its mapping does.
    pub(crate) fn up_to(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let length = self.0.read_at(&mut bytes, address).ok().filter(|&length| length > 0)?;
        bytes.truncate(length);
        Some(bytes)
    }

    pub(crate) fn array<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, address).ok().map(|()| bytes)
    }

    pub(crate) fn u8(&self, address: u64) -> Option<u8> {
        self.array(address).map(u8::from_le_bytes)
    }

    pub(crate) fn u16(&self, address: u64) -> Option<u16> {
        self.array(address).map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_le_bytes)
    }

    /// The pointer at `address`, unless it is null or is none. Any offset of a field can be added to it.
    pub(crate) fn pointer(&self, address: u64) -> Option<u64> {
        self.u64(address).filter(is_pointer)
    }

    /// Text of up to 255 bytes that ends in a zero.
    pub(crate) fn text(&self, address: u64) -> Option<String> {
        let mut bytes = [0; 256];
        let length = self.0.read_at(&mut bytes, address).ok()?;
        Bytes(&bytes[..length]).text()
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        self.0.write_all_at(bytes, address).ok()
    }
}

/// Whether a process could have mapped this address.
pub(crate) fn is_pointer(address: &u64) -> bool {
    (4096..1 << 56).contains(address)
}
