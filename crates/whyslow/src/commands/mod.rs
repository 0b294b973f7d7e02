//! One module for each command.

pub mod annotate;
pub mod asm;
pub mod bench;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod machine;
pub mod record;
pub mod report;
pub mod top;
pub mod track;
pub mod view;

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use anyhow::{Context, bail};
use whyslow_profile::{Profile, file};

/// Reads a recording, from standard input if `path` is `-`.
pub fn load(path: &Path) -> anyhow::Result<Profile> {
    let read = match File::open(path) {
        _ if path == Path::new("-") => file::read(io::stdin().lock()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("{}: no such file. To make a recording: whyslow ./your-program", path.display())
        }
        opened => opened.map_err(Into::into).and_then(|opened| file::read(BufReader::new(opened))),
    };
    let mut profile = read.with_context(|| path.display().to_string())?;
    whyslow_replay::symbolise_unfinished(&mut profile)?;
    whyslow_analyze::correct_skid(&mut profile);
    Ok(profile)
}
