//! The layout of `perf.data`: a header, events' attributes, records, and features. In a pipe, all of those are records.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use rustc_hash::FxHashMap;
use whyslow_binary::Bytes;
use zstd::stream::raw::{Decoder, Operation};

const PIPE_HEADER: u64 = 16;
/// No table of attributes, and no feature that we read, comes near this.
const LARGEST_SECTION: u64 = 64 << 20;
/// perf packs one ring's worth at a time.
const LARGEST_UNPACKED: usize = 256 << 20;

/// perf's own kinds of record.
pub(super) const ATTRIBUTES: u32 = 64;
const TRACING_DATA: u32 = 66;
pub(super) const BUILD_ID: u32 = 67;
pub(super) const FINISHED_ROUND: u32 = 68;
pub(super) const TRACE_INFO: u32 = 70;
pub(super) const TRACE: u32 = 71;
pub(super) const EVENT_UPDATE: u32 = 78;
pub(super) const FEATURE: u32 = 80;
const PACKED: u32 = 81;
const PACKED_WITH_LENGTH: u32 = 83;

pub(super) struct Container<R> {
    input: BufReader<R>,
    pub(super) position: u64,
    end: u64,
    /// Where the file has what follows the last record, beyond its size.
    pub(super) payload: Range<u64>,
    /// Each event's attributes, and the ids of its copies.
    pub(super) attributes: Vec<(Vec<u8>, Vec<u8>)>,
    pub(super) features: FxHashMap<u64, Vec<u8>>,
    /// Whether it has less than its header says.
    pub(super) is_cut: bool,
    decoder: Decoder<'static>,
    unpacked: Vec<u8>,
    used: usize,
}

fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl<R: Read + Seek> Container<R> {
    fn section(&mut self, mut place: Bytes<'_>) -> io::Result<Vec<u8>> {
        let (start, length) = place.u64().zip(place.u64()).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.bytes(start, length)
    }

    fn bytes(&mut self, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position = self.input.seek(SeekFrom::Start(start.min(i64::MAX as u64)))?;
        (&mut self.input).take(length.min(LARGEST_SECTION)).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn read_header(&mut self, wanted: &[u64]) -> io::Result<u64> {
        let header = self.bytes(0, 104)?;
        let word = |at| Bytes::at(&header, at).u64().unwrap_or(0);
        let stride = Some(word(16) as usize)
            .filter(|&stride| stride >= 80)
            .ok_or_else(|| invalid("its attributes are too short"))?;
        for entry in self.section(Bytes::at(&header, 24))?.chunks_exact(stride).take(super::MOST_EVENTS) {
            let (attributes, ids) = entry.split_at(stride - 16);
            let ids = self.section(Bytes(ids))?;
            self.attributes.push((attributes.to_vec(), ids));
        }
        // perf writes the length of the records when it ends.
        let (start, end) = (word(40), word(40).saturating_add(word(48)));
        self.is_cut = word(48) == 0 || end > self.end;
        if !self.is_cut {
            let features = (0..256).filter(|bit| word(72 + bit / 64 * 8) >> (bit % 64) & 1 == 1);
            for (nth, feature) in (0..).zip(features).filter(|(_, feature)| wanted.contains(feature)) {
                let found = self.bytes(end + 16 * nth, 16).and_then(|place| self.section(Bytes(&place)));
                self.is_cut |= found.map(|bytes| self.features.insert(feature, bytes)).is_err();
            }
            self.end = end;
        }
        Ok(start)
    }

    /// Reads all but the records, and of the features only those that are `wanted`.
    pub(super) fn open(mut input: R, wanted: &[u64]) -> io::Result<Self> {
        let (end, (attributes, features, unpacked)) = (input.seek(SeekFrom::End(0))?, Default::default());
        let input = BufReader::with_capacity(256 << 10, input);
        let mut this = Self {
            input,
            position: 0,
            end,
            payload: 0..0,
            attributes,
            features,
            is_cut: false,
            decoder: Decoder::new()?,
            unpacked,
            used: 0,
        };
        let start =
            if this.bytes(8, 8)? == PIPE_HEADER.to_le_bytes() { PIPE_HEADER } else { this.read_header(wanted)? };
        this.bytes(start.min(this.end), 0).map(|_| this)
    }

    fn unpack(&mut self, mut packed: &[u8]) -> io::Result<()> {
        const STEP: usize = 128 << 10;
        self.unpacked.drain(..std::mem::take(&mut self.used));
        loop {
            let filled = self.unpacked.len();
            if filled > LARGEST_UNPACKED {
                return Err(invalid("a record unpacks to over 256 MiB"));
            }
            self.unpacked.resize(filled + STEP, 0);
            let status = self.decoder.run_on_buffers(packed, &mut self.unpacked[filled..])?;
            self.unpacked.truncate(filled + status.bytes_written);
            packed = &packed[status.bytes_read..];
            if packed.is_empty() && status.bytes_written < STEP {
                return Ok(());
            }
        }
    }

    /// Puts the next record in `record`, and gives its kind.
    pub(super) fn next(&mut self, record: &mut Vec<u8>) -> io::Result<Option<u32>> {
        let head = |bytes: &[u8]| Bytes(bytes).u32().zip(Bytes::at(bytes, 6).u16().map(usize::from));
        let too_short = || invalid("a record is shorter than its header");
        loop {
            let waiting = &self.unpacked[self.used..];
            if let Some((kind, length)) = head(waiting).filter(|&(_, length)| length <= waiting.len()) {
                waiting[..Some(length).filter(|&length| length >= 8).ok_or_else(too_short)?].clone_into(record);
                (self.used, self.payload) = (self.used + length, 0..0);
                return Ok(Some(kind));
            } else if self.position >= self.end {
                return Ok(None);
            }
            let mut start = [0; 8];
            self.input.read_exact(&mut start)?;
            let (kind, length) = head(&start).filter(|&(_, length)| length >= 8).ok_or_else(too_short)?;
            record.resize(length, 0);
            record[..8].copy_from_slice(&start);
            self.input.read_exact(&mut record[8..])?;
            let mut body = Bytes(&record[8..]);
            // These two have a payload beyond their size.
            let beyond = match kind {
                TRACE => body.u64(),
                TRACING_DATA => body.u32().map(u64::from),
                _ => None,
            };
            let beyond = beyond.unwrap_or(0).min(self.end);
            self.input.seek_relative(beyond as i64)?;
            self.position += length as u64 + beyond;
            self.payload = (self.position - beyond).min(self.end)..self.position.min(self.end);
            self.is_cut |= kind == TRACE && self.position > self.end;
            match kind {
                PACKED => self.unpack(body.0)?,
                PACKED_WITH_LENGTH => {
                    self.unpack(body.u64().and_then(|length| body.take(length as usize)).ok_or_else(too_short)?)?
                }
                _ => return Ok(Some(kind)),
            }
        }
    }
}
