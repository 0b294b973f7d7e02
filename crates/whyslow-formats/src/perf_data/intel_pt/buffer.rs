//! Reads one of the kernel's trace buffers from the file, from one PSB packet to the next.

use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Read};
use std::ops::Range;

use super::faults::Faults;
use super::packets::{self, Census, Packet};
use crate::perf_data::shared::Shared;

const PSB: [u8; 16] = *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";
const READ_BYTES: u64 = 32 << 10;
/// CPUs put a PSB at least every 64 KiB or so.
const LONGEST_STRETCH: usize = 1 << 20;

/// What one AUXTRACE record has.
pub(super) struct Piece {
    /// How many bytes of the buffer came before.
    pub(super) offset: u64,
    /// Where it is in the file.
    pub(super) bytes: Range<u64>,
}

#[derive(Default)]
pub(super) struct Buffer {
    /// What is left to read in the file, and whether the next part goes on from each without a gap.
    parts: VecDeque<(Range<u64>, bool)>,
    bytes: Vec<u8>,
    /// Whether nothing that is still in the file goes on from `bytes`.
    is_at_gap: bool,
    packets: Vec<Packet>,
    used: usize,
}

/// Where the first PSB starts. The packet before it may end in the same two bytes, and the one after cannot start so.
fn find_sync(bytes: &[u8], is_all: bool) -> Option<usize> {
    let follows = |at: usize| bytes.get(at + PSB.len()..at + PSB.len() + 2).map_or(!is_all, |next| next == &PSB[..2]);
    (0..bytes.len()).find(|&at| bytes[at] == PSB[0] && bytes[at..].starts_with(&PSB) && !follows(at))
}

impl Buffer {
    /// `losses` has the offsets at which the kernel stopped for lack of room.
    pub(super) fn new(pieces: &[Piece], losses: &BTreeSet<u64>, faults: &mut Faults) -> Self {
        let mut parts = VecDeque::new();
        for (nth, Piece { offset, bytes }) in pieces.iter().enumerate() {
            let (length, next) = (bytes.end - bytes.start, pieces.get(nth + 1));
            // perf pads each piece to eight bytes.
            let unpadded = next.and_then(|next| next.offset.checked_sub(*offset));
            let unpadded = unpadded.filter(|&it| length.checked_sub(it).is_some_and(|padding| padding < 8));
            let (length, mut start) = (unpadded.unwrap_or(length), bytes.start);
            for loss in losses.range(offset..=&offset.saturating_add(length)) {
                let end = bytes.start + (loss - offset);
                parts.push_back((std::mem::replace(&mut start, end)..end, false));
            }
            faults.losses += u64::from(next.is_some() && unpadded.is_none());
            parts.push_back((start..bytes.start + length, unpadded.is_some()));
        }
        Self { parts, ..Self::default() }
    }

    fn read_more(&mut self, input: Shared<'_>) -> io::Result<()> {
        let Some((part, goes_on)) = self.parts.front_mut() else { return Ok(()) };
        let length = READ_BYTES.min(part.end - part.start);
        input.at(part.start).take(length).read_to_end(&mut self.bytes)?;
        part.start += length;
        if part.is_empty() {
            self.is_at_gap = !*goes_on;
            self.parts.pop_front();
        }
        Ok(())
    }

    /// Decodes up to the next PSB or gap.
    fn refill(&mut self, input: Shared<'_>, census: &mut Census, faults: &mut Faults) -> io::Result<()> {
        let mut searched = 1;
        let end = loop {
            let is_all = self.is_at_gap || self.parts.is_empty() || self.bytes.len() > LONGEST_STRETCH;
            match find_sync(self.bytes.get(searched..).unwrap_or_default(), is_all) {
                Some(at) => break searched + at,
                None if is_all => break self.bytes.len(),
                None => searched = self.bytes.len().saturating_sub(PSB.len() + 2).max(1),
            }
            self.read_more(input)?;
        };
        let stretch = &self.bytes[..end];
        let is_whole = if stretch.starts_with(&PSB) {
            packets::decode(stretch, &mut self.packets, census)
        } else {
            stretch.iter().all(|&byte| byte == 0)
        };
        faults.unreadable += u64::from(!is_whole);
        self.bytes.drain(..end);
        if (self.bytes.is_empty() && std::mem::take(&mut self.is_at_gap)) || !is_whole {
            self.packets.push(Packet::Gap);
        }
        Ok(())
    }

    pub(super) fn next(
        &mut self,
        input: Shared<'_>,
        census: &mut Census,
        faults: &mut Faults,
    ) -> io::Result<Option<Packet>> {
        while self.used == self.packets.len() {
            if self.parts.is_empty() && self.bytes.is_empty() {
                *self = Self::default();
                return Ok(None);
            }
            self.packets.clear();
            self.used = 0;
            self.refill(input, census, faults)?;
        }
        self.used += 1;
        Ok(Some(self.packets[self.used - 1]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_ends_like_a_psb_is_not_part_of_it() {
        let bytes = [&[0x2d, 0x02, 0x82], &PSB[..], &[0x02, 0x23]].concat();
        assert_eq!(find_sync(&bytes, false), Some(3));
        assert_eq!(find_sync(&bytes[..17], false), None);
    }
}
