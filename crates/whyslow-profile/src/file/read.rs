//! Reads a recording, as far as it is sound.

use std::collections::BTreeSet;
use std::io::{self, Read};

use zstd::bulk::Decompressor;

use super::{Header, MAGIC, MAX_CHUNK_BYTES, VERSION, codec};
use crate::{Chunk, Profile};

/// Why nothing could be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The file could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file has no bytes.
    #[error("the file is empty")]
    Empty,
    /// The file is something else.
    #[error("not a whyslow recording: it does not start with the bytes `WHYSLOW`")]
    Foreign,
    /// The file has another format version.
    #[error("the recording has format version {0}, and this whyslow reads version {VERSION}: upgrade whyslow")]
    Version(u32),
    /// The file cannot be understood without a chunk type from a later release.
    #[error("the recording needs a newer whyslow (essential chunk of type {0}): upgrade whyslow")]
    Essential(u16),
    /// Not even the recording's description survives.
    #[error("the recording is damaged at byte {offset}, before any data: {cause}")]
    Damaged {
        /// Where the first unsound chunk starts.
        offset: u64,
        /// What is wrong with it.
        cause: String,
    },
}

const CUT_SHORT: &str = "the file ends in the middle of a chunk";

enum Next {
    Chunk(Chunk),
    Unknown(Header),
    Unsound(String),
    Nothing,
}

struct Chunks<R> {
    input: R,
    decompressor: Decompressor<'static>,
    offset: u64,
}

/// Up to `count` bytes. The buffer grows only as bytes arrive, so a false length costs nothing.
fn take(input: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl<R: Read> Chunks<R> {
    fn next(&mut self) -> io::Result<Next> {
        let header = match take(&mut self.input, Header::BYTES)?.try_into() {
            Ok(bytes) => Header::from_bytes(bytes),
            Err(bytes) => return Ok(if bytes.is_empty() { Next::Nothing } else { Next::Unsound(CUT_SHORT.into()) }),
        };
        if header.packed_bytes.max(header.unpacked_bytes) as usize > MAX_CHUNK_BYTES {
            return Ok(Next::Unsound(format!("a chunk claims more than {} MiB", MAX_CHUNK_BYTES >> 20)));
        }
        let packed = take(&mut self.input, header.packed_bytes as usize)?;
        if packed.len() < header.packed_bytes as usize {
            return Ok(Next::Unsound(CUT_SHORT.into()));
        }
        if header.checksum != header.checksum_with(&packed) {
            return Ok(Next::Unsound("a chunk's checksum is wrong".into()));
        }
        self.offset += (Header::BYTES + packed.len()) as u64;
        let bytes = self.decompressor.decompress(&packed, header.unpacked_bytes as usize);
        Ok(match bytes.map_err(Into::into).and_then(|bytes| codec::decode(header.kind, &bytes)) {
            Ok(Some(chunk)) => Next::Chunk(chunk),
            Ok(None) => Next::Unknown(header),
            Err(error) => Next::Unsound(format!("a chunk of type {} cannot be decoded: {error}", header.kind)),
        })
    }
}

/// Reads a recording. Damage costs what follows it, and is described in the profile's notes.
pub fn read(mut input: impl Read) -> Result<Profile, ReadError> {
    match take(&mut input, MAGIC.len())? {
        magic if magic.is_empty() => return Err(ReadError::Empty),
        magic if !MAGIC.starts_with(&magic) => return Err(ReadError::Foreign),
        _ => {}
    }
    match take(&mut input, 4)?.try_into().map(u32::from_le_bytes) {
        Ok(VERSION) => {}
        Ok(other) => return Err(ReadError::Version(other)),
        Err(_) => return Err(ReadError::Damaged { offset: 0, cause: "the file ends inside its header".into() }),
    }

    let mut chunks = Chunks { input, decompressor: Decompressor::new()?, offset: MAGIC.len() as u64 + 4 };
    let mut profile = Profile::default();
    let mut unknown = BTreeSet::new();
    let mut described = false;
    let (offset, damage) = loop {
        let offset = chunks.offset;
        match chunks.next()? {
            Next::Chunk(chunk) => match profile.apply(chunk) {
                Ok(()) => described = true,
                Err(invalid) => break (offset, Some(invalid.to_string())),
            },
            Next::Unknown(header) if header.flags & Header::ESSENTIAL != 0 => {
                return Err(ReadError::Essential(header.kind));
            }
            Next::Unknown(header) => drop(unknown.insert(header.kind)),
            Next::Unsound(cause) => break (offset, Some(cause)),
            Next::Nothing => break (offset, None),
        }
    };
    if !described {
        return Err(ReadError::Damaged { offset, cause: damage.unwrap_or_else(|| "the file ends there".into()) });
    }

    let seconds = profile.progress.duration as f64 / 1e9;
    if let Some(cause) = damage {
        profile.notes.push(format!(
            "The recording is damaged at byte {offset}: {cause}. This is what came before, about {seconds:.1} s."
        ));
    } else if !profile.finished {
        profile.notes.push(format!(
            "The recording is unfinished: whyslow was stopped, or is still writing it. It covers {seconds:.1} s."
        ));
    }
    if !unknown.is_empty() {
        profile.notes.push(format!("Skipped data from a newer whyslow (chunk types {unknown:?}): upgrade to see it."));
    }
    Ok(profile)
}
