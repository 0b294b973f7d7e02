//! Wraps a trace in a `perf.data`, with the records that perf would write around it.

use super::encoder::{CRYSTAL, MTC_SHIFT};

/// In place of a CPU: the buffer is a thread's, and the records have no times.
pub const NO_CPU: u32 = u32::MAX;
/// What the records' clock is ahead of the TSC.
const ZERO: u64 = 1_000_000_000;
const PMU: u64 = 8;

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 7][..bytes.len().wrapping_neg() % 8]].concat()
}

fn record(kind: u64, flags: u64, body: &[u8]) -> Vec<u8> {
    [&words(&[kind | flags << 32 | (8 + body.len() as u64) << 48]), body].concat()
}

/// A process with one thread, a CPU, and the TSC.
#[derive(Clone, Copy)]
pub struct At(pub u32, pub u32, pub u64);

impl At {
    fn task(self) -> u64 {
        u64::from(self.0) << 32 | u64::from(self.0)
    }
}

pub struct File {
    is_per_cpu: bool,
    records: Vec<u8>,
}

impl File {
    pub fn new(is_per_cpu: bool, is_snapshot: bool) -> Self {
        let (snapshot, per_cpu) = (is_snapshot.into(), is_per_cpu.into());
        let info =
            [1, PMU, 10, 1 << 10, ZERO, 1, 0x400, 0x800, 2, snapshot, per_cpu, 0x200, 0x3c000, CRYSTAL, 1, 2, 30, 0];
        Self { is_per_cpu, records: record(70, 0, &words(&info)) }
    }

    fn add(&mut self, kind: u64, flags: u64, body: &[u8], at: At) {
        let trailer = if self.is_per_cpu { vec![at.task(), ZERO + at.2, at.1.into(), 1] } else { vec![at.task(), 1] };
        self.records.extend(record(kind, flags, &[padded(body), words(&trailer)].concat()));
    }

    /// The process runs the program at `path`, all of which is mapped at `address`.
    pub fn exec(&mut self, at: At, path: &str, build_id: &[u8], address: u64) {
        self.add(3, 1 << 13, &[&words(&[at.task()]), &b"stepped\0"[..]].concat(), at);
        let identity = [&[20, 0, 0, 0], build_id, &words(&[5 | 2 << 32])].concat();
        let body = [&words(&[at.task(), address, 1 << 20, 0]), &identity, path.as_bytes(), &[0]].concat();
        self.add(10, 1 << 14 | 2, &body, at);
        self.add(12, 0, &words(&[at.task()]), at);
    }

    pub fn switch(&mut self, at: At, is_out: bool) {
        self.add(14, u64::from(is_out) << 13, &[], at);
    }

    /// The buffer was full after this many bytes.
    pub fn lose(&mut self, at: At, offset: usize) {
        self.add(11, 0, &words(&[0, offset as u64, 1]), at);
    }

    /// The pieces end anywhere, even within a packet.
    pub fn trace(&mut self, At(tid, cpu, _): At, trace: &[u8]) {
        const PIECE: usize = 501;
        let index = if cpu == NO_CPU { 0 } else { u64::from(cpu) };
        for (nth, piece) in trace.chunks(PIECE).map(padded).enumerate() {
            let fields = [piece.len() as u64, (nth * PIECE) as u64, 1, u64::from(tid) << 32 | index, cpu.into()];
            self.records.extend([record(71, 0, &words(&fields)), piece, record(68, 0, &[])].concat());
        }
    }

    pub fn bytes(&self, is_pipe: bool) -> Vec<u8> {
        let fields = if self.is_per_cpu { 0x1_0087 } else { 0x1_0003 };
        let flags = 1 << 5 | 1 << 18 | u64::from(self.is_per_cpu) << 26;
        let mut attributes = words(&[PMU | 112 << 32, 0x2603 | MTC_SHIFT << 14, 1, fields, 0, flags]);
        attributes.resize(112, 0);
        let head = if is_pipe {
            [words(&[16]), record(64, 0, &[attributes, words(&[1])].concat())].concat()
        } else {
            let header = [104, 128, 112, 128, 240, self.records.len() as u64, 0, 0, 0, 0, 0, 0];
            [words(&header), words(&[1]), attributes, words(&[104, 8])].concat()
        };
        [&b"PERFILE2"[..], &head, &self.records].concat()
    }
}
