//! What the targets share. Files are told apart by how they start, so each target gives its format's start.

/// Reads `start` followed by `rest`. Any result is fine, but not a panic, a hang or a flood of memory.
pub fn read(start: &[u8], rest: &[u8]) {
    let _ = whyslow_formats::read(std::io::Cursor::new([start, rest].concat()), std::time::UNIX_EPOCH);
}
