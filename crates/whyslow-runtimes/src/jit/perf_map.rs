//! A perf map has a line for each piece of code: its start and length in hexadecimal, and its name.

use super::Piece;

fn piece(line: &str) -> Option<Piece> {
    let hexadecimal = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(char::is_whitespace)?;
    let (length, name) = rest.trim_start().split_once(char::is_whitespace)?;
    Some(Piece {
        start: hexadecimal(start)?,
        length: hexadecimal(length)?,
        name: name.trim().into(),
        ..Piece::default()
    })
}

/// Adds the whole lines, and says how many bytes they have.
pub(super) fn parse(bytes: &[u8], found: &mut Vec<Piece>) -> usize {
    let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
    found.extend(String::from_utf8_lossy(&bytes[..whole]).lines().filter_map(piece));
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_is_still_being_written_waits() {
        let mut found = Vec::new();
        assert_eq!(parse(b"0x7f00 1A  a b\r\n\nnonsense\n7f20 8 unfinis", &mut found), 26);
        assert_eq!(found, [Piece { start: 0x7f00, length: 26, name: "a b".into(), ..Piece::default() }]);
    }
}
