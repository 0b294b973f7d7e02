//! Why recording failed.

use std::io;
use std::path::PathBuf;

/// Why recording failed. Each message names the cause, and the remedy where there is one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command could not be started.
    #[error("cannot run {program}: {cause}")]
    Exec {
        /// The command's first word.
        program: String,
        /// What `exec` said.
        cause: io::Error,
    },
    /// The recording could not be created.
    #[error("cannot create {path}: {cause}. Choose another place with -o FILE")]
    Create {
        /// The recording.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The recording could not be continued.
    #[error("cannot write {path}: {cause}. Recording has stopped; what was written can still be opened")]
    Write {
        /// The recording.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// There is no such process.
    #[error("no process has pid {0}")]
    NoProcess(u32),
    /// The system does not allow what was asked.
    #[error("{0}")]
    Denied(String),
    /// Something that should always work did not.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),
}

/// Wraps the error of a step that should always work.
pub(crate) fn failed<E: Into<io::Error>>(step: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::System(step, cause.into())
}
