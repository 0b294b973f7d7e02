//! What the bytes from the keyboard ask for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    /// Move the cursor down by this many rows.
    Move(isize),
    Open,
    Back,
    OtherPane,
    AllThreads,
    Sort,
    Weight,
    Pause,
    Help,
    Quit,
}

const ESCAPE: u8 = 0x1b;
/// The rows that Page Up and Page Down move by.
const PAGE: isize = 10;

fn sequence(parameters: &[u8], last: u8) -> Option<Key> {
    Some(match (parameters, last) {
        (_, b'A') => Key::Move(-1),
        (_, b'B') => Key::Move(1),
        (_, b'C') => Key::Open,
        (_, b'D') => Key::Back,
        (_, b'Z') => Key::OtherPane,
        (_, b'H') | (b"1" | b"7", b'~') => Key::Move(isize::MIN),
        (_, b'F') | (b"4" | b"8", b'~') => Key::Move(isize::MAX),
        (b"5", b'~') => Key::Move(-PAGE),
        (b"6", b'~') => Key::Move(PAGE),
        _ => return None,
    })
}

fn single(byte: u8) -> Option<Key> {
    Some(match byte {
        b'k' => Key::Move(-1),
        b'j' => Key::Move(1),
        b'\n' | b'\r' | b'l' => Key::Open,
        ESCAPE | 0x7f | 0x08 | b'h' => Key::Back,
        b'\t' | b't' => Key::OtherPane,
        b'a' => Key::AllThreads,
        b's' => Key::Sort,
        b'w' => Key::Weight,
        b' ' | b'p' => Key::Pause,
        b'?' => Key::Help,
        b'q' => Key::Quit,
        _ => return None,
    })
}

/// The keys in one read. An unknown sequence is skipped whole, so that its letters are not taken for keys.
pub fn parse(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    loop {
        match bytes {
            [] => return keys,
            [ESCAPE, b'[' | b'O', rest @ ..] => {
                let Some(last) = rest.iter().position(|byte| (0x40..=0x7e).contains(byte)) else { return keys };
                keys.extend(sequence(&rest[..last], rest[last]));
                bytes = &rest[last + 1..];
            }
            [byte, rest @ ..] => {
                keys.extend(single(*byte));
                bytes = rest;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_are_read_whole() {
        assert_eq!(parse(b"\x1b[A\x1bOB\x1b[1;5q\xffw\x1b"), [Key::Move(-1), Key::Move(1), Key::Weight, Key::Back]);
        assert_eq!(parse(b"\x1b[12"), []);
    }
}
