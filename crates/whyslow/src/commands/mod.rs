//! One module for each command.

pub mod annotate;
pub mod asm;
pub mod bench;
pub mod describe;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod machine;
pub mod record;
pub mod report;
mod self_test;
pub mod stat;
pub mod top;
pub mod track;
pub mod view;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, bail};
use whyslow_profile::Profile;

/// Reads a recording or another tool's profile, from standard input if `path` is `-`.
pub fn load(path: &Path) -> anyhow::Result<Profile> {
    let opened = if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    };
    if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        bail!("{}: no such file. To make a recording: whyslow ./your-program", path.display())
    }
    let read = |file: File| {
        let written = file.metadata().ok().filter(|it| it.is_file()).and_then(|it| it.modified().ok());
        whyslow_formats::read(file, written.unwrap_or_else(SystemTime::now))
    };
    let mut profile = opened.map_err(Into::into).and_then(read).with_context(|| path.display().to_string())?;
    whyslow_replay::symbolise_unfinished(&mut profile)?;
    whyslow_analyze::correct_skid(&mut profile);
    Ok(profile)
}
