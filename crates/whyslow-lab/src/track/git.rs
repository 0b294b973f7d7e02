//! Reads a repository. Nothing here writes to its work tree, index or references.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use super::Error;

/// A commit.
#[derive(Clone, Debug)]
pub struct Commit {
    /// Its full id.
    pub id: String,
    /// When it was committed, in seconds since 1970.
    pub time: i64,
    /// Its number of ancestors.
    pub depth: u64,
}

fn git(directory: impl AsRef<Path>) -> Command {
    let mut command = Command::new("git");
    command.current_dir(directory).env("GIT_OPTIONAL_LOCKS", "0");
    command
}

fn output(command: &mut Command) -> Result<Vec<u8>, Error> {
    let output = command.output().map_err(|error| Error::Git(format!("cannot run it: {error}")))?;
    let failure = || Error::Git(String::from_utf8_lossy(&output.stderr).trim().into());
    if output.status.success() { Ok(output.stdout) } else { Err(failure()) }
}

fn text(arguments: &[&str]) -> Result<String, Error> {
    Ok(String::from_utf8_lossy(&output(git(".").args(arguments))?).trim().into())
}

fn path(question: &str) -> Result<PathBuf, Error> {
    let answer = output(git(".").args(["rev-parse", question]))?;
    Ok(OsStr::from_bytes(answer.strip_suffix(b"\n").unwrap_or(&answer)).into())
}

/// Where the history is kept by default: with the repository's own data.
pub fn default_store() -> Result<PathBuf, Error> {
    Ok(path("--git-common-dir")?.join("whyslow-history"))
}

/// The top of the work tree, and the way from there to the current directory.
pub fn position() -> Result<(PathBuf, PathBuf), Error> {
    Ok((path("--show-toplevel")?, path("--show-prefix")?))
}

/// Looks a revision up.
pub fn commit(revision: &str) -> Result<Commit, Error> {
    path("--git-dir")?;
    let id = text(&["rev-parse", "--verify", "--end-of-options", &format!("{revision}^{{commit}}")]);
    let id =
        id.map_err(|_| Error::Git(format!("`{revision}` is no commit here. In a shallow clone, fetch it first")))?;
    let number = |arguments: &[&str]| text(arguments)?.parse::<i64>().map_err(|error| Error::Git(error.to_string()));
    let time = number(&["show", "--no-show-signature", "--no-patch", "--format=%ct", &id, "--"])?;
    Ok(Commit { time, depth: number(&["rev-list", "--count", &id, "--"])?.unsigned_abs(), id })
}

/// Whether tracked files differ from `HEAD`.
pub fn is_modified() -> Result<bool, Error> {
    Ok(!text(&["status", "--porcelain", "--untracked-files=no"])?.is_empty())
}

fn names(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == 0).filter(|name| !name.is_empty())
}

/// Writes the files of `commit` to the directory `to`, with those of the submodules that `root` has checked out.
pub fn export(root: &Path, commit: &str, to: &Path) -> Result<(), Error> {
    let scratch =
        fs::create_dir_all(to).and_then(|()| tempfile::tempdir()).map_err(|error| Error::File(to.into(), error))?;
    let apart = |arguments: &[&str]| {
        let mut command = git(root);
        command.env("GIT_INDEX_FILE", scratch.path().join("index")).arg("--work-tree").arg(to);
        output(command.args(["-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"]).args(arguments))
    };
    apart(&["read-tree", commit])?;
    apart(&["checkout-index", "--all"])?;
    for line in names(&apart(&["ls-files", "--stage", "-z"])?).filter_map(|line| line.strip_prefix(b"160000 ")) {
        let mut fields = line.splitn(2, |&byte| byte == b' ');
        let (id, name) = (fields.next().unwrap_or_default(), fields.next().and_then(|it| it.strip_prefix(b"0\t")));
        if let Some(name) = name.map(OsStr::from_bytes).filter(|name| root.join(name).join(".git").exists()) {
            export(&root.join(name), &String::from_utf8_lossy(id), &to.join(name))?;
        }
    }
    Ok(())
}

/// Copies the work tree as it is, without what git ignores.
pub fn copy_work_tree(root: &Path, to: &Path) -> Result<(), Error> {
    let list = output(git(root).args(["ls-files", "-z", "--cached", "--others", "--exclude-standard"]))?;
    fs::create_dir_all(to).map_err(|error| Error::File(to.into(), error))?;
    for name in names(&list).map(OsStr::from_bytes) {
        let (from, to) = (root.join(name), to.join(name));
        let copy = || -> io::Result<()> {
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
            if from.is_symlink() {
                std::os::unix::fs::symlink(fs::read_link(&from)?, &to)
            } else {
                fs::copy(&from, &to).map(drop)
            }
        };
        if from.is_symlink() || from.is_file() {
            copy().map_err(|error| Error::File(from.clone(), error))?;
        } else if from.join(".git").exists() {
            copy_work_tree(&from, &to)?;
        }
    }
    Ok(())
}
