//! One source's samples, in the ring that the kernel writes them to.

use std::io;
use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr, perf_event_mmap_page};

use crate::event::{Event, Mapping, page_bytes};
use crate::{Kind, Record, Source};

/// After its header, a sample has these words, in this order. Any other record ends with the time.
const FIELDS: u32 = sys::PERF_SAMPLE_IP
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_ADDR
    | sys::PERF_SAMPLE_WEIGHT
    | sys::PERF_SAMPLE_DATA_SRC;
const HEAD: usize = offset_of!(perf_event_mmap_page, data_head) / 8;
const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail) / 8;

pub(crate) struct Stream {
    pub(crate) event: Event,
    _leader: Option<Event>,
    mapping: Mapping,
    page_words: usize,
    kind: Kind,
    wake_bytes: Option<u64>,
}

/// What a drain has got to in a stream.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cursor {
    /// In bytes.
    position: u64,
    end: u64,
    /// The events that the kernel has said it dropped.
    pub(crate) lost: u64,
}

/// Whether a `perf_mem_data_src` says that there was no load, or that the first cache had it.
fn is_no_miss(source: u64) -> bool {
    const LOAD: u64 = 2;
    const HIT_IN_L1: u64 = 0xa << 5;
    // A plain count of misses comes with the same "not available" in every field.
    let (operation, has_level) = (source & 0x1f, source >> 5 & 0x3fff > 1);
    let is_other_operation = operation != LOAD && (operation > 1 || has_level);
    is_other_operation || source & HIT_IN_L1 == HIT_IN_L1 || source >> 33 & 0xf == 1
}

impl Stream {
    /// It has room for about `records`, or what the limit on locked memory leaves, and wakes a poll each `wake_at`.
    pub(crate) fn open(
        source: Source,
        interval: u64,
        least_latency: u16,
        (records, wake_at): (usize, Option<usize>),
    ) -> io::Result<Self> {
        let (page, record_bytes) = (page_bytes(), if source == Source::ContextSwitches { 16 } else { 48 });
        let mut bytes = (records * record_bytes).next_power_of_two().max(page);
        loop {
            let wake_bytes = wake_at.map(|records| (records * record_bytes).min(bytes / 2) as u64);
            let (event, leader) = source.open(interval, least_latency, |attributes: &mut perf_event_attr| {
                (attributes.sample_type, attributes.clockid) = (FIELDS.into(), libc::CLOCK_MONOTONIC);
                // The kernel wakes once the ring is past this.
                attributes.wakeup_watermark = wake_bytes.map_or(bytes as u64, |bytes| bytes - 1) as u32;
                attributes.set_watermark(1);
                attributes.set_use_clockid(1);
                attributes.set_sample_id_all(1);
            })?;
            match Mapping::new(&event.file, page + bytes) {
                Ok(mapping) => {
                    let (page_words, kind) = (page / 8, source.kind());
                    return Ok(Self { event, _leader: leader, mapping, page_words, kind, wake_bytes });
                }
                Err(error) if error.raw_os_error() != Some(libc::EPERM) => return Err(error),
                Err(_) if bytes > page => bytes /= 2,
                Err(error) => {
                    let why = format!("cannot use {source:?}: the limit on locked memory (ulimit -l) leaves no room");
                    return Err(io::Error::new(error.kind(), why));
                }
            }
        }
    }

    fn parts(&self) -> Option<(&[AtomicU64], &[AtomicU64])> {
        Some(self.mapping.words()?.split_at(self.page_words))
    }

    pub(crate) fn is_past_threshold(&self) -> bool {
        let waiting = self.parts().map_or(0, |(page, _)| page[HEAD].load(Relaxed) - page[TAIL].load(Relaxed));
        self.wake_bytes.is_some_and(|bytes| waiting >= bytes)
    }

    /// Lets the cursor see all that is there now.
    pub(crate) fn look(&self, cursor: &mut Cursor) {
        cursor.end = self.parts().map_or(cursor.position, |(page, _)| page[HEAD].load(Acquire));
    }

    /// Takes the next record, and gives its room back.
    pub(crate) fn next(&self, cursor: &mut Cursor) -> Option<Record> {
        let (page, data) = self.parts()?;
        while cursor.position < cursor.end {
            let first = cursor.position as usize / 8;
            let word = |nth: usize| data[(first + nth) & (data.len() - 1)].load(Relaxed);
            let header = word(0).to_ne_bytes();
            let kind = u32::from_ne_bytes([header[0], header[1], header[2], header[3]]);
            let [misc, length] = [4, 6].map(|at| u32::from(u16::from_ne_bytes([header[at], header[at + 1]])));
            let plain = |kind, time| Record { time, address: 0, value: 0, id: 0, latency: 0, kind };
            let record = match kind {
                sys::PERF_RECORD_SAMPLE if self.kind == Kind::CacheMiss && is_no_miss(word(5)) => None,
                sys::PERF_RECORD_SAMPLE => Some(Record {
                    address: word(1),
                    value: word(3),
                    latency: word(4).min(u16::MAX.into()) as u16,
                    ..plain(self.kind, word(2))
                }),
                sys::PERF_RECORD_SWITCH if misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 => {
                    Some(plain(Kind::Preempted, word(1)))
                }
                sys::PERF_RECORD_SWITCH if misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0 => {
                    Some(plain(Kind::Blocked, word(1)))
                }
                sys::PERF_RECORD_SWITCH => Some(plain(Kind::Resumed, word(1))),
                sys::PERF_RECORD_LOST | sys::PERF_RECORD_LOST_SAMPLES => {
                    cursor.lost += word(if kind == sys::PERF_RECORD_LOST { 2 } else { 1 });
                    None
                }
                _ => None,
            };
            cursor.position += u64::from(length.max(8));
            page[TAIL].store(cursor.position, Release);
            if record.is_some() {
                return record;
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_loads_that_missed_are_misses() {
        // A hit in the fill buffer and one in L1, as perf recorded them; a store; and nothing known.
        let sources = [0x118_6810_0242, 0x102_6a10_0142, 0x144, 0x1e_0508_0021];
        assert_eq!(sources.map(super::is_no_miss), [false, true, true, false]);
    }
}
