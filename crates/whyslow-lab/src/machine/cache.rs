//! Keeps the table between runs, for this machine and kernel alone.
//!
//! The file is a checksum on one line, and then JSON. The checksum covers the machine's identity too, so a file that
//! was damaged, or copied from elsewhere, is ignored.

use std::fs::{self, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use whyslow_profile::{Machine, MachineCost};

use super::{Row, Table};

/// Changes when the file's form does, or the meaning of a figure.
const VERSION: u32 = 1;
/// A table takes about 3 kB.
const MOST_BYTES: u64 = 64 << 10;

fn directory() -> Option<PathBuf> {
    // The XDG specification says to ignore relative paths.
    let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")))?.join("whyslow"))
}

/// Clones of one image share a machine id, and many machines share a host name, so both count.
fn identity(machine: &Machine) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in ["/etc/machine-id", "/proc/sys/kernel/hostname", "/proc/sys/kernel/version"] {
        fs::read(path).ok().hash(&mut hasher);
    }
    (VERSION, &machine.architecture, &machine.kernel, &machine.cpu, machine.online_cpus).hash(&mut hasher);
    machine.caches.iter().for_each(|cache| (cache.level, cache.bytes).hash(&mut hasher));
    hasher.finish()
}

struct Entry {
    directory: PathBuf,
    identity: u64,
}

impl Entry {
    fn new(directory: &Path, machine: &Machine) -> Self {
        Self { directory: directory.into(), identity: identity(machine) }
    }

    fn path(&self) -> PathBuf {
        self.directory.join(format!("machine-{:016x}", self.identity))
    }

    fn checksum(&self, json: &str) -> String {
        format!("{:08x}", crc32fast::hash(&[&self.identity.to_le_bytes(), json.as_bytes()].concat()))
    }

    fn load(&self) -> Option<Table> {
        // Whatever has taken the file's place, a recording must not wait for it.
        let file = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(self.path()).ok()?;
        let text = io::read_to_string(file.take(MOST_BYTES)).ok()?;
        let (_, json) = text.split_once('\n').filter(|(checksum, json)| *checksum == self.checksum(json))?;
        serde_json::from_str(json).ok()
    }

    fn store(&self, table: &Table) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let json = serde_json::to_string(table)?;
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(format!("{}\n{json}", self.checksum(&json)).as_bytes())?;
        file.persist(self.path())?;
        Ok(())
    }
}

/// The table that was last measured on this machine.
pub fn load(machine: &Machine) -> Option<Table> {
    Entry::new(&directory()?, machine).load()
}

/// Replaces this machine's table.
pub fn store(machine: &Machine, table: &Table) -> io::Result<()> {
    let directory = directory().ok_or_else(|| io::Error::other("neither XDG_CACHE_HOME nor HOME is set"))?;
    Entry::new(&directory, machine).store(table)
}

/// What a recording carries: the figures that are known, without the paths that the table mentions.
pub fn costs(machine: &Machine) -> Vec<MachineCost> {
    let cost = |Row { name, latency_ns, cycles, bytes_per_second, .. }| MachineCost {
        name,
        latency_ns,
        cycles,
        bytes_per_second,
    };
    load(machine).into_iter().flat_map(|table| table.rows).filter(|row| row.latency_ns.is_some()).map(cost).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_is_given_only_undamaged_and_to_its_own_machine() {
        let directory = tempfile::tempdir().unwrap();
        let entry =
            |kernel: &str| Entry::new(directory.path(), &Machine { kernel: kernel.into(), ..Machine::default() });
        let (own, other) = (entry("6.1"), entry("6.2"));
        let table = Table { measured_unix: 7, rows: vec![Row { latency_ns: Some(1.25), ..Row::default() }] };
        own.store(&table).unwrap();
        assert_eq!((own.load(), other.load()), (Some(table), None));
        fs::copy(own.path(), other.path()).unwrap();
        assert_eq!(other.load(), None);
        fs::write(own.path(), fs::read_to_string(own.path()).unwrap().replace("1.25", "7.25")).unwrap();
        assert_eq!(own.load(), None);
    }
}
