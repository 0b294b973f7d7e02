//! The history: a directory with one file for each addition, which appears whole or not at all and is never changed.
//!
//! Writers need no lock, and two copies merge by putting their files together.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Error, Measured};

/// The version of an entry's format.
pub const FORMAT: u32 = 1;

/// One addition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// [`FORMAT`].
    pub format: u32,
    /// The commit's full id.
    pub commit: String,
    /// When it was committed, in seconds since 1970.
    pub commit_time: i64,
    /// Its number of ancestors, which orders commits of the same second.
    pub commit_depth: u64,
    /// Whether tracked files differed from it.
    pub modified: bool,
    /// The kind of machine.
    pub machine: String,
    /// The results.
    pub results: Vec<Measured>,
}

/// Adds an entry, and makes the directory if need be.
pub fn add(directory: &Path, entry: &Entry) -> Result<(), Error> {
    let write = || {
        fs::create_dir_all(directory)?;
        let mut file =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o666)).tempfile_in(directory)?;
        file.write_all(&serde_json::to_vec(entry)?)?;
        file.as_file().sync_all()?;
        file.persist(directory.join(format!("{:.12}-{:016x}.json", entry.commit, fastrand::u64(..))))?;
        io::Result::Ok(())
    };
    write().map_err(|error| Error::File(directory.into(), error))
}

fn entry(path: &Path) -> Result<Entry, String> {
    let text = fs::read(path).map_err(|error| error.to_string())?;
    let value: serde_json::Value = serde_json::from_slice(&text).map_err(|error| error.to_string())?;
    if value["format"].as_u64() > Some(FORMAT.into()) {
        return Err("a later whyslow wrote it".into());
    }
    serde_json::from_value(value).map_err(|error| error.to_string())
}

/// The entries, oldest commit first, and a warning for each file that could not be read.
pub fn read(directory: &Path) -> Result<(Vec<Entry>, Vec<String>), Error> {
    let (mut entries, mut warnings) = (Vec::new(), Vec::new());
    let paths =
        match fs::read_dir(directory).and_then(|all| all.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| Error::File(directory.into(), error))?,
        };
    for path in paths.iter().filter(|path| path.extension().is_some_and(|it| it == "json")) {
        match entry(path) {
            Ok(entry) => entries.push(entry),
            Err(why) => warnings.push(format!("{} is left out: {why}.", path.display())),
        }
    }
    entries.sort_by_key(|it| (it.commit_time, it.commit_depth, it.commit.clone(), it.modified));
    Ok((entries, warnings))
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = include_str!("../../tests/history-1.json");

    #[test]
    fn concurrent_writers_and_debris_lose_nothing() {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in [("old.json", VERSION_1), (".tmpKILLED", &VERSION_1[..40]), ("new.json", "{\"format\":2}")]
        {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let old = read(directory.path()).unwrap().0.remove(0);
        assert_eq!(old.results, [Measured { name: "parse".into(), unit: "ns".into(), values: vec![1500.0, 1520.5] }]);
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| add(directory.path(), &old).unwrap()))));
        let (entries, warnings) = read(directory.path()).unwrap();
        assert_eq!(entries, vec![old; 9]);
        assert!(warnings.len() == 1 && warnings[0].contains("a later whyslow"), "{warnings:?}");
    }
}
