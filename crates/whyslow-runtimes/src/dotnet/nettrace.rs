//! The stream in which .NET writes events: `.nettrace`, in versions 4 and 5.
//!
//! It is a row of tagged objects. The first describes the trace, and the rest are blocks: of the kinds of event, of stacks,
//! of events, and of each thread's count of events so far.

use std::io::{self, Read};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use whyslow_binary::Bytes;

/// How every such stream starts.
pub const MAGIC: &[u8] = b"Nettrace";
const SERIALISER: &[u8] = b"\x14\0\0\0!FastSerialization.1";
const END_OF_STREAM: u8 = 1;
const BEGIN: u8 = 5;
const END: u8 = 6;
/// The runtime writes blocks of 100 kB.
const LARGEST_BLOCK: u32 = 64 << 20;

/// A kind of event.
#[derive(Debug)]
pub struct Kind {
    /// Who sends it.
    pub provider: String,
    /// Its number there.
    pub id: u32,
}

/// An event.
pub struct Event<'a> {
    /// Its kind.
    pub kind: &'a Kind,
    /// When, in nanoseconds. On Linux that is `CLOCK_MONOTONIC`.
    pub time: u64,
    /// The thread that it is about.
    pub tid: u64,
    /// Return addresses, innermost first.
    pub stack: Option<&'a Arc<[u64]>>,
    /// Its fields.
    pub payload: &'a [u8],
}

/// What the stream says of itself.
#[derive(Clone, Copy, Default)]
pub struct Header {
    /// When it began, in nanoseconds.
    pub start: u64,
    /// The process.
    pub pid: u32,
    /// The size of its pointers.
    pub pointer_bytes: u32,
    /// The nanoseconds between two samples of the runtime's own profiler.
    pub period: u32,
    ticks_per_second: u64,
}

/// What an event's header leaves out is the same as in the one before.
#[derive(Default)]
struct Head {
    kind: u64,
    sequence: u32,
    writer: u64,
    tid: u64,
    stack: u64,
    ticks: u64,
    length: u64,
}

/// Reads one stream.
pub struct Reader<R> {
    input: R,
    position: u64,
    /// See [`Header`].
    pub header: Header,
    /// How many events the runtime has dropped so far.
    pub lost: u64,
    kinds: FxHashMap<u64, Kind>,
    stacks: FxHashMap<u64, Arc<[u64]>>,
    sequences: FxHashMap<u64, u32>,
}

impl Head {
    fn advance(&mut self, bytes: &mut Bytes<'_>) -> Option<()> {
        let flags = bytes.u8()?;
        let mut update = |flag: u8, old: u64| if flags & flag != 0 { bytes.varint() } else { Some(old) };
        self.kind = update(1, self.kind)?;
        let skipped = update(2, 0)? as u32;
        self.sequence = self.sequence.wrapping_add(skipped).wrapping_add((flags & 2 != 0 || self.kind != 0).into());
        (self.writer, _, self.tid, self.stack) =
            (update(2, self.writer)?, update(2, 0)?, update(4, self.tid)?, update(8, self.stack)?);
        self.ticks = self.ticks.wrapping_add(bytes.varint()?);
        // Two ids of activities.
        bytes.take(16 * (flags & 0x30).count_ones() as usize)?;
        self.length = if flags & 0x80 != 0 { bytes.varint()? } else { self.length };
        Some(())
    }
}

impl Header {
    fn nanos(&self, ticks: u64) -> u64 {
        (u128::from(ticks) * 1_000_000_000 / u128::from(self.ticks_per_second.max(1))) as u64
    }

    fn parse(mut bytes: Bytes<'_>) -> Option<Self> {
        let (_date, start, ticks_per_second) = (bytes.take(16)?, bytes.u64()?, bytes.u64()?);
        let (pointer_bytes, pid, _cpus, period) = (bytes.u32()?, bytes.u32()?, bytes.u32()?, bytes.u32()?);
        let header = Self { start, pid, pointer_bytes, period, ticks_per_second };
        [4, 8].contains(&pointer_bytes).then(|| Self { start: header.nanos(start), ..header })
    }
}

impl<R: Read> Reader<R> {
    fn invalid(&self, what: &str) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("{what}, before byte {}", self.position))
    }

    fn take(&mut self, length: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position += (&mut self.input).take(length).read_to_end(&mut bytes)? as u64;
        if bytes.len() as u64 == length { Ok(bytes) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
    }

    fn expect(&mut self, wanted: &[u8], otherwise: &str) -> io::Result<()> {
        if self.take(wanted.len() as u64)? == wanted { Ok(()) } else { Err(self.invalid(otherwise)) }
    }

    fn length(&mut self) -> io::Result<u64> {
        let length = Bytes(&self.take(4)?).u32().filter(|&length| length <= LARGEST_BLOCK);
        length.map(u64::from).ok_or_else(|| self.invalid("a block has over 64 MiB"))
    }

    /// The name of the next object's type, or `None` at the end.
    fn object(&mut self) -> io::Result<Option<Vec<u8>>> {
        match self.take(1)?[0] {
            END_OF_STREAM => return Ok(None),
            BEGIN => self.expect(&[BEGIN, 1], "an object has no type")?,
            _ => return Err(self.invalid("an object does not start where it should")),
        }
        let (_versions, length) = (self.take(8)?, self.length()?);
        let name = self.take(length)?;
        self.expect(&[END], "a type does not end where it should").map(|()| Some(name))
    }

    /// Reads the start of a stream.
    pub fn new(input: R) -> io::Result<Self> {
        let (header, kinds, stacks, sequences) = Default::default();
        let mut reader = Self { input, position: 0, header, lost: 0, kinds, stacks, sequences };
        reader.expect(&[MAGIC, SERIALISER].concat(), "it is not of version 4 or 5")?;
        reader.object()?;
        reader.header =
            Header::parse(Bytes(&reader.take(48)?)).ok_or_else(|| reader.invalid("the header is damaged"))?;
        reader.expect(&[END], "the header is too long").map(|()| reader)
    }

    /// A thread has written this many events. A thread's number can be used again, and then starts afresh.
    fn count(&mut self, writer: u64, sequence: u32, arrived: u32) {
        let missing = sequence.wrapping_sub(self.sequences.insert(writer, sequence).unwrap_or(0)).wrapping_sub(arrived);
        self.lost += (missing as i32).max(0) as u64;
    }

    fn events(&mut self, block: &[u8], are_kinds: bool, visit: &mut dyn FnMut(&Header, Event<'_>)) -> Option<()> {
        const IS_PACKED: u16 = 1;
        let (mut head, mut bytes) = (Head::default(), Bytes(block));
        let (start, _) = (bytes.u16()?, bytes.u16().filter(|flags| flags & IS_PACKED != 0)?);
        bytes = Bytes::at(block, start.into());
        while !bytes.0.is_empty() {
            head.advance(&mut bytes)?;
            let mut payload = Bytes(bytes.take(head.length as usize)?);
            if are_kinds {
                self.kinds.insert(payload.u32()?.into(), Kind { provider: payload.wide_text()?, id: payload.u32()? });
                continue;
            }
            self.count(head.writer, head.sequence, 1);
            let (time, stack) = (self.header.nanos(head.ticks), self.stacks.get(&head.stack));
            visit(
                &self.header,
                Event { kind: self.kinds.get(&head.kind)?, time, tid: head.tid, stack, payload: payload.0 },
            );
        }
        Some(())
    }

    fn stack_block(&mut self, mut bytes: Bytes<'_>) -> Option<()> {
        let (first, width) = (u64::from(bytes.u32()?), self.header.pointer_bytes as usize);
        for id in first..first + u64::from(bytes.u32()?) {
            let addresses = bytes.u32().and_then(|length| bytes.take(length as usize))?.chunks_exact(width);
            self.stacks.insert(id, addresses.filter_map(|address| Bytes(address).pointer(width)).collect());
        }
        Some(())
    }

    fn sequence_point(&mut self, mut bytes: Bytes<'_>) -> Option<()> {
        self.stacks.clear();
        for _ in 0..bytes.u64().and(bytes.u32())? {
            self.count(bytes.u64()?, bytes.u32()?, 0);
        }
        Some(())
    }

    /// Visits the events of the next block, and says whether there was one. Each thread's events come in order.
    pub fn next_block(&mut self, visit: &mut dyn FnMut(&Header, Event<'_>)) -> io::Result<bool> {
        let Some(name) = self.object()? else { return Ok(false) };
        let length = self.length()?;
        self.take(self.position.next_multiple_of(4) - self.position)?;
        let block = self.take(length)?;
        let read = match &name[..] {
            b"MetadataBlock" => self.events(&block, true, visit),
            b"EventBlock" => self.events(&block, false, visit),
            b"StackBlock" => self.stack_block(Bytes(&block)),
            b"SPBlock" => self.sequence_point(Bytes(&block)),
            _ => Some(()),
        };
        read.ok_or_else(|| self.invalid("a block is damaged"))?;
        self.expect(&[END], "a block does not end where it should").map(|()| true)
    }
}
