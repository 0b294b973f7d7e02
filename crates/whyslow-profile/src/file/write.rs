//! Appends chunks to a recording.

use std::io::{self, Write};

use zstd::bulk::Compressor;

use super::{Header, MAGIC, MAX_CHUNK_BYTES, VERSION, codec};
use crate::Chunk;

/// zstd's default: on events, higher levels gain a few percent and cost the recorder several times the CPU.
const LEVEL: i32 = 3;
/// Names and source are written once, are most of a short recording, and repay the effort unless they are huge.
const TEXT_LEVEL: i32 = 13;
const HUGE_TEXT_BYTES: usize = 1 << 20;

/// Writes a recording. It buffers nothing: what [`Writer::write`] accepted survives the writer's death.
pub struct Writer<W> {
    out: W,
    compressor: Compressor<'static>,
    written: u64,
}

impl<W: Write> Writer<W> {
    /// Starts a recording in `out`.
    pub fn new(mut out: W) -> io::Result<Self> {
        let header = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        out.write_all(&header)?;
        Ok(Self { out, compressor: Compressor::new(LEVEL)?, written: header.len() as u64 })
    }

    /// Appends a chunk.
    pub fn write(&mut self, chunk: &Chunk) -> io::Result<()> {
        let (kind, bytes) = codec::encode(chunk).map_err(io::Error::other)?;
        let is_text = matches!(chunk, Chunk::Symbols(..) | Chunk::Source(_)) && bytes.len() < HUGE_TEXT_BYTES;
        self.compressor.set_compression_level(if is_text { TEXT_LEVEL } else { LEVEL })?;
        self.write_raw(kind, 0, &bytes)
    }

    pub(super) fn write_raw(&mut self, kind: u16, flags: u16, bytes: &[u8]) -> io::Result<()> {
        let packed = self.compressor.compress(bytes)?;
        if bytes.len().max(packed.len()) > MAX_CHUNK_BYTES {
            return Err(io::Error::other(format!("a chunk of {} bytes is too large", bytes.len())));
        }
        let mut header =
            Header { kind, flags, packed_bytes: packed.len() as u32, unpacked_bytes: bytes.len() as u32, checksum: 0 };
        header.checksum = header.checksum_with(&packed);
        self.out.write_all(&[&header.to_bytes()[..], &packed].concat())?;
        self.written += (Header::BYTES + packed.len()) as u64;
        Ok(())
    }

    /// The length of the recording so far.
    pub fn written(&self) -> u64 {
        self.written
    }
}
