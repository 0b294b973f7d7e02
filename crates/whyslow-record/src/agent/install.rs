//! Puts the agent where the target's dynamic linker can load it.
//!
//! The file stays: a child that starts after we are gone would otherwise print the linker's complaint. It is readable by
//! all for the same reason, since a target may change its user.

use std::env;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;
use whyslow_agent::LIBRARY;
use whyslow_replay::AGENT_FILE_PREFIX;

fn install_in(parent: &Path) -> io::Result<PathBuf> {
    let directory = parent.canonicalize()?.join(format!("whyslow-{}", geteuid()));
    // `LD_PRELOAD` is split at these, and expands `$`.
    if directory.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte))
        || statvfs(parent)?.flags().contains(FsFlags::ST_NOEXEC)
    {
        return Err(io::Error::other("libraries cannot be loaded from there"));
    }
    if fs::create_dir(&directory).is_ok() {
        fs::set_permissions(&directory, Permissions::from_mode(0o755))?;
    }
    let found = directory.symlink_metadata()?;
    if !found.is_dir() || found.uid() != geteuid().as_raw() || found.mode() & 0o022 != 0 {
        return Err(io::Error::other(format!("others can write to {}", directory.display())));
    }
    let mut hasher = DefaultHasher::new();
    LIBRARY.hash(&mut hasher);
    let path = directory.join(format!("{AGENT_FILE_PREFIX}{:016x}.so", hasher.finish()));
    if !fs::read(&path).is_ok_and(|bytes| bytes == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        file.write_all(LIBRARY)?;
        file.as_file().set_permissions(Permissions::from_mode(0o644))?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// The agent's file.
pub(super) fn library() -> io::Result<PathBuf> {
    let others = [PathBuf::from("/var/tmp"), "/dev/shm".into()].into_iter().chain(env::home_dir());
    others.fold(install_in(&env::temp_dir()), |found, parent| found.or_else(|first| install_in(&parent).or(Err(first))))
}

/// The variables that make a program load the agent.
pub(super) fn environment(agent: &Path) -> Vec<(OsString, OsString)> {
    // Ours goes first in each list: the user's own preloads stay behind it, and their own options override ours.
    let before = |name: &str, ours: OsString| {
        let theirs = env::var_os(name).filter(|value| !value.is_empty());
        (name.into(), Vec::from_iter([ours].into_iter().chain(theirs)).join(":".as_ref()))
    };
    vec![
        before("LD_PRELOAD", agent.into()),
        // AddressSanitizer would refuse to start behind another library.
        before("ASAN_OPTIONS", "verify_asan_link_order=0".into()),
    ]
}
