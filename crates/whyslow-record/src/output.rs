//! Creates the recording's file without endangering the previous one.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use tempfile::TempPath;

use crate::Error;

/// A file that takes its name only once the target has started, so that a mistyped command costs no recording.
pub(crate) struct Output {
    path: PathBuf,
    temporary: Option<TempPath>,
}

/// Under `sudo`, gives the file to the user who ran it.
fn give_to_invoker(file: &File) {
    let id = |name| std::env::var(name).ok()?.parse().ok();
    if geteuid().is_root() && id("SUDO_UID").is_some() {
        // Some file systems have no owners to change.
        let _ = fchown(file, id("SUDO_UID"), id("SUDO_GID"));
    }
}

impl Output {
    pub(crate) fn create(path: &Path) -> Result<(Self, File), Error> {
        Self::try_create(path).map_err(|cause| Error::Create { path: path.to_owned(), cause })
    }

    fn try_create(path: &Path) -> io::Result<(Self, File)> {
        if path.metadata().is_ok_and(|existing| !existing.is_file()) {
            return Ok((Self { path: path.to_owned(), temporary: None }, File::options().write(true).open(path)?));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let create = |name: &Path| File::options().write(true).create_new(true).open(name);
        let file = tempfile::Builder::new().prefix(".whyslow").make_in(path.parent().unwrap_or(&path), create)?;
        let (file, temporary) = file.into_parts();
        give_to_invoker(&file);
        Ok((Self { path, temporary: Some(temporary) }, file))
    }

    /// Gives the file its name, keeping the one that had it as `.old`.
    pub(crate) fn publish(self) -> Result<(), Error> {
        let Some(temporary) = self.temporary else { return Ok(()) };
        let kept = match fs::rename(&self.path, self.path.with_added_extension("old")) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        };
        kept.and_then(|()| Ok(temporary.persist(&self.path)?)).map_err(|cause| Error::Create { path: self.path, cause })
    }
}
