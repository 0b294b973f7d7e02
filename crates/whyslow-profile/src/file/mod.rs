//! The recording file: a header, then append-only chunks. `docs/file-format.md` gives the layout and its rules.

mod codec;
mod read;
mod write;

pub use read::{ReadError, read};
pub use write::Writer;

/// How every recording starts.
pub const MAGIC: [u8; 8] = *b"WHYSLOW\0";
const VERSION: u32 = 1;

/// The most that one chunk may hold, packed or unpacked. Real chunks stay below a few megabytes.
const MAX_CHUNK_BYTES: usize = 256 << 20;

/// What precedes each chunk's packed bytes.
#[derive(Clone, Copy)]
struct Header {
    kind: u16,
    flags: u16,
    packed_bytes: u32,
    unpacked_bytes: u32,
    /// CRC-32 of the fields above and of the packed bytes.
    checksum: u32,
}

impl Header {
    const BYTES: usize = 16;
    /// A reader that does not know the chunk's type must refuse the file.
    const ESSENTIAL: u16 = 1;

    fn to_bytes(self) -> [u8; Self::BYTES] {
        let wide = u128::from(self.kind)
            | u128::from(self.flags) << 16
            | u128::from(self.packed_bytes) << 32
            | u128::from(self.unpacked_bytes) << 64
            | u128::from(self.checksum) << 96;
        wide.to_le_bytes()
    }

    fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        let wide = u128::from_le_bytes(bytes);
        Self {
            kind: wide as u16,
            flags: (wide >> 16) as u16,
            packed_bytes: (wide >> 32) as u32,
            unpacked_bytes: (wide >> 64) as u32,
            checksum: (wide >> 96) as u32,
        }
    }

    fn checksum_with(self, packed: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.to_bytes()[..Self::BYTES - 4]);
        hasher.update(packed);
        hasher.finalize()
    }
}

#[cfg(test)]
mod tests;
