//! Reads values from bytes that may be cut short or wrong.

/// What is left to read. Numbers are little-endian unless the name says otherwise.
#[derive(Clone, Copy)]
pub struct Bytes<'a>(pub &'a [u8]);

#[allow(missing_docs, reason = "the names say it")]
impl<'a> Bytes<'a> {
    /// Those from `offset` on.
    pub fn at(all: &'a [u8], offset: u64) -> Self {
        Self(all.get(offset as usize..).unwrap_or_default())
    }

    pub fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    pub fn u8(&mut self) -> Option<u8> {
        self.array().map(u8::from_le_bytes)
    }

    pub fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn big_u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn big_u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    pub fn big_u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// A number of 4 or 8 bytes.
    pub fn pointer(&mut self, width: usize) -> Option<u64> {
        if width == 4 { self.u32().map(u64::from) } else { self.u64() }
    }

    /// A number in LEB128.
    pub fn varint(&mut self) -> Option<u64> {
        leb128::read::unsigned(&mut self.0).ok()
    }

    /// UTF-16 that ends in a zero.
    pub fn wide_text(&mut self) -> Option<String> {
        let units = self.0.chunks_exact(2).position(|unit| unit == [0, 0])?;
        let text = self.take(2 * units + 2)?;
        Some(encoding_rs::UTF_16LE.decode_without_bom_handling(&text[..2 * units]).0.into_owned())
    }

    /// Text that ends in a zero.
    pub fn text(&mut self) -> Option<String> {
        let text = std::ffi::CStr::from_bytes_until_nul(self.0).ok()?;
        self.take(text.count_bytes() + 1).map(|_| text.to_string_lossy().into_owned())
    }
}
