//! The jitdump format of Linux's `tools/perf`: a header, and then records of code that was made or moved, and of its lines.

use rustc_hash::FxHashMap;

use super::Piece;
use whyslow_binary::Bytes;

const MAGIC: u32 = 0x4a69_5444;
/// The header's flag for times that are the CPU's counter, and not `CLOCK_MONOTONIC`.
const IN_TICKS: u64 = 1;
const RECORD_HEADER: usize = 16;
const LOAD: u32 = 0;
const MOVE: u32 = 1;
const LINES: u32 = 2;

#[derive(Default)]
pub(super) struct Reader {
    /// The header's flags, once it has been read.
    flags: Option<u64>,
    is_broken: bool,
    /// The lines of the code that is announced next.
    lines: Vec<(u64, String, u32)>,
    /// Each piece's name, by its number, in case it moves.
    names: FxHashMap<u64, String>,
}

fn line(record: &mut Bytes<'_>) -> Option<(u64, String, u32)> {
    let (address, number, _column) = (record.u64()?, record.u32()?, record.u32()?);
    Some((address, record.text()?, number))
}

impl Reader {
    fn record(&mut self, kind: u32, time: Option<u64>, mut record: Bytes<'_>) -> Option<Piece> {
        if kind == LINES {
            let (_code, count) = (record.u64()?, record.u64()?);
            self.lines = (0..count).map_while(|_| line(&mut record)).collect();
            self.lines.sort_by_key(|line| line.0);
            return None;
        }
        let (_pid_and_tid, _mapped, address) = (record.u64()?, record.u64()?, record.u64()?);
        match kind {
            LOAD => {
                let (length, number, name) = (record.u64()?, record.u64()?, record.text()?);
                self.names.insert(number, name.clone());
                let (code, mut lines) =
                    (record.take(length as usize).unwrap_or_default(), std::mem::take(&mut self.lines));
                // LLVM and V8 add the size of the header that `perf inject` puts before the code. Others start at the code.
                const ELF_HEADER: u64 = 0x40;
                if lines.first().is_some_and(|line| line.0 >= address.saturating_add(ELF_HEADER)) {
                    lines.iter_mut().for_each(|line| line.0 = line.0.saturating_sub(ELF_HEADER));
                }
                Some(Piece { start: address, length, name, time, code: code.to_vec(), lines })
            }
            MOVE => {
                let (start, length, number) = (record.u64()?, record.u64()?, record.u64()?);
                Some(Piece { start, length, name: self.names.get(&number)?.clone(), time, ..Piece::default() })
            }
            _ => None,
        }
    }

    /// Takes the header or one record, if all of it is there.
    fn next(&mut self, bytes: &mut Bytes<'_>, found: &mut Vec<Piece>) -> Option<()> {
        let mut head = *bytes;
        let Some(flags) = self.flags else {
            let (magic, _version, length) = (head.u32()?, head.u32()?, head.u32()?);
            let flags = Bytes::at(bytes.0, 32).u64()?;
            bytes.take(length as usize)?;
            (self.flags, self.is_broken) = (Some(flags), magic != MAGIC);
            return Some(());
        };
        let (kind, length, time) = (head.u32()?, head.u32()? as usize, head.u64()?);
        self.is_broken = length < RECORD_HEADER;
        let record = bytes.take(length)?.get(RECORD_HEADER..)?;
        found.extend(self.record(kind, (flags & IN_TICKS == 0).then_some(time), Bytes(record)));
        Some(())
    }

    /// Adds the whole records, and says how many bytes they have.
    pub(super) fn parse(&mut self, bytes: &[u8], found: &mut Vec<Piece>) -> usize {
        let mut rest = Bytes(bytes);
        while !self.is_broken && self.next(&mut rest, found).is_some() {}
        bytes.len() - if self.is_broken { 0 } else { rest.0.len() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(kind: u32, time: u64, words: &[u64], tail: &[u8]) -> Vec<u8> {
        let length = (RECORD_HEADER + 8 * words.len() + tail.len()) as u64;
        let head = [u64::from(kind) | length << 32, time];
        head.iter().chain(words).flat_map(|word| word.to_le_bytes()).chain(tail.iter().copied()).collect()
    }

    #[test]
    fn lines_start_at_the_code_with_or_without_room_for_a_header() {
        let header = [u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0].map(u64::to_le_bytes).concat();
        for first in [0x5000, 0x5040] {
            let lines = record(LINES, 1, &[0x5000, 1, first, 7], b"a.js\0");
            let load = record(LOAD, 2, &[0, 0x5000, 0x5000, 2, 9], b"f\0\x90\xc3");
            let mut found = Vec::new();
            Reader::default().parse(&[&header[..], &lines, &load].concat(), &mut found);
            assert_eq!(found[0].lines, [(0x5000, "a.js".into(), 7)]);
        }
    }

    #[test]
    fn code_keeps_its_name_when_it_moves_however_the_file_is_cut() {
        let header = [u64::from(MAGIC) | 1 << 32, 40, 0, 0, 0].map(u64::to_le_bytes).concat();
        let lines = record(LINES, 1, &[0x5000, 1, 0x5000, 7], b"a.js\0");
        let load = record(LOAD, 2, &[0, 0x5000, 0x5000, 2, 9], b"f\0\x90\xc3");
        let file = [header, lines, load, record(MOVE, 3, &[0, 0x6000, 0x5000, 0x6000, 2, 9], b"")].concat();
        for cut in 0..file.len() {
            let (mut reader, mut found) = (Reader::default(), Vec::new());
            let used = reader.parse(&file[..cut], &mut found);
            reader.parse(&file[used..], &mut found);
            let seen = Vec::from_iter(
                found.iter().map(|it| (it.start, it.name.as_str(), it.time, it.lines.len(), it.code.len())),
            );
            assert_eq!(seen, [(0x5000, "f", Some(2), 1, 2), (0x6000, "f", Some(3), 0, 0)]);
        }
    }
}
