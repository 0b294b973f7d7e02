//! Decodes the kernel's records, as `perf_event_open(2)` lays them out.

use std::ops::Range;

use perf_event_open_sys::bindings as sys;

use crate::Sample;

/// A record is shorter than its fields.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a kernel record ends before its fields do")]
pub struct Malformed;

/// A thread and its process, numbered as in the observer's pid namespace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// The process.
    pub pid: u32,
    /// The thread.
    pub tid: u32,
}

/// What tells a mapped file from another at the same path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileKey {
    /// Its build id.
    BuildId(Vec<u8>),
    /// Its inode number, or 0 for memory without a file.
    Inode(u64),
}

/// An executable mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// Where it lies.
    pub addresses: Range<u64>,
    /// Where its first byte is in the file.
    pub file_offset: u64,
    /// The file's path, or a name such as `[vdso]`.
    pub path: Vec<u8>,
    /// The file's identity.
    pub key: FileKey,
}

impl Mapping {
    /// The path that the file has, or had until it was deleted.
    pub fn file(&self) -> &[u8] {
        self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path)
    }
}

/// What a record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// An event fired.
    Sample(Box<Sample>),
    /// The process mapped code.
    Map(Mapping),
    /// The thread was given this name.
    Name(Vec<u8>),
    /// The process started to run the program of this name.
    Exec(Vec<u8>),
    /// The thread was created, by this one.
    Fork(Task),
    /// The thread ended.
    Exit,
    /// The thread got a CPU.
    SwitchIn,
    /// The thread left its CPU.
    SwitchOut {
        /// Whether it could have run on.
        preempted: bool,
    },
    /// This many records found the ring full.
    Lost(u64),
    /// The kernel has stopped holding back an event that fired too often.
    Unthrottled,
    /// Something else.
    Other,
}

/// A decoded record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// When it was written.
    pub time: u64,
    /// The thread that it is about.
    pub task: Task,
    /// What it says.
    pub body: Body,
}

/// Which optional fields an event's records have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Its `sample_type`.
    pub fields: u64,
    /// Its `sample_regs_user`.
    pub registers: u64,
    /// Its `read_format`.
    pub readings: u64,
    /// Its `branch_sample_type`.
    pub branches: u64,
    /// Its `sample_id_all`: whether other records than samples end with some of the fields.
    pub has_trailers: bool,
}

pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn bytes(&mut self, count: u64) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count as usize).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N as u64)?.try_into().map_err(|_| Malformed)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_ne_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_ne_bytes)
    }

    pub(crate) fn words(&mut self, count: u64) -> Result<impl Iterator<Item = u64> + use<'a>, Malformed> {
        Ok(self.bytes(count.saturating_mul(8))?.as_chunks().0.iter().copied().map(u64::from_ne_bytes))
    }

    pub(crate) fn task(&mut self) -> Result<Task, Malformed> {
        Ok(Task { pid: self.u32()?, tid: self.u32()? })
    }

    fn string(&self) -> Vec<u8> {
        self.0.iter().copied().take_while(|&byte| byte != 0).collect()
    }
}

fn mapping(fields: &mut Fields<'_>, has_build_id: bool) -> Result<Mapping, Malformed> {
    let (start, length, file_offset) = (fields.u64()?, fields.u64()?, fields.u64()?);
    let mut identity = Fields(fields.bytes(24)?);
    let key = if has_build_id {
        let [length, ..] = identity.array::<4>()?;
        FileKey::BuildId(identity.bytes(length.into())?.to_vec())
    } else {
        let _device = identity.u64()?;
        FileKey::Inode(identity.u64()?)
    };
    let _protection_and_flags = fields.u64()?;
    Ok(Mapping {
        addresses: start..start.checked_add(length).ok_or(Malformed)?,
        file_offset,
        path: fields.string(),
        key,
    })
}

/// One of the kernel's first kind, which does not identify its file.
fn old_mapping(fields: &mut Fields<'_>) -> Result<Mapping, Malformed> {
    let (start, length, file_offset, path) = (fields.u64()?, fields.u64()?, fields.u64()?, fields.string());
    let key = FileKey::Inode(if path.starts_with(b"//") { 0 } else { u64::MAX });
    Ok(Mapping { addresses: start..start.saturating_add(length), file_offset, path, key })
}

impl Layout {
    /// The fields that other records than samples can end with.
    const TRAILER: [u32; 6] = [
        sys::PERF_SAMPLE_TID,
        sys::PERF_SAMPLE_TIME,
        sys::PERF_SAMPLE_ID,
        sys::PERF_SAMPLE_STREAM_ID,
        sys::PERF_SAMPLE_CPU,
        sys::PERF_SAMPLE_IDENTIFIER,
    ];

    /// The id of the event that wrote a record. All events of one file have it in the same place.
    pub fn id(&self, record: &[u8]) -> Option<u64> {
        let (words, count) =
            (record.as_chunks::<8>().0, |fields: &[u32]| fields.iter().filter(|&&field| self.has(field)).count());
        let is_sample = record.starts_with(&sys::PERF_RECORD_SAMPLE.to_ne_bytes());
        let position = match (is_sample, self.has(sys::PERF_SAMPLE_IDENTIFIER)) {
            (false, _) if !self.has_trailers => return None,
            (true, true) => 1,
            (false, true) => words.len().checked_sub(1)?,
            _ if !self.has(sys::PERF_SAMPLE_ID) => return None,
            (true, false) => {
                1 + count(&[sys::PERF_SAMPLE_IP, sys::PERF_SAMPLE_TID, sys::PERF_SAMPLE_TIME, sys::PERF_SAMPLE_ADDR])
            }
            (false, false) => words.len().checked_sub(count(&Self::TRAILER[2..]))?,
        };
        words.get(position).copied().map(u64::from_ne_bytes)
    }

    pub(crate) fn has(&self, field: u32) -> bool {
        self.fields & u64::from(field) != 0
    }

    /// Decodes one record, given its bytes from the header on.
    pub fn decode(&self, bytes: &[u8]) -> Result<Record, Malformed> {
        let mut fields = Fields(bytes);
        let kind = fields.u32()?;
        let [misc, _length] = [fields.array()?, fields.array()?].map(|half| u32::from(u16::from_ne_bytes(half)));
        if kind == sys::PERF_RECORD_SAMPLE {
            return self.sample(fields, misc);
        }

        let has = |field| self.has(field) && self.has_trailers;
        let words = Self::TRAILER.iter().filter(|&&field| has(field)).count();
        let body_bytes = fields.0.len().checked_sub(8 * words).ok_or(Malformed)?;
        let mut body = Fields(fields.bytes(body_bytes as u64)?);
        let running = if has(sys::PERF_SAMPLE_TID) { fields.task()? } else { Task::default() };
        let time = if has(sys::PERF_SAMPLE_TIME) { fields.u64()? } else { 0 };
        let (task, body) = match kind {
            sys::PERF_RECORD_MMAP | sys::PERF_RECORD_MMAP2 if misc & sys::PERF_RECORD_MISC_MMAP_DATA != 0 => {
                (running, Body::Other)
            }
            sys::PERF_RECORD_MMAP => (body.task()?, Body::Map(old_mapping(&mut body)?)),
            sys::PERF_RECORD_MMAP2 => {
                (body.task()?, Body::Map(mapping(&mut body, misc & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0)?))
            }
            sys::PERF_RECORD_COMM if misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0 => {
                (body.task()?, Body::Exec(body.string()))
            }
            sys::PERF_RECORD_COMM => (body.task()?, Body::Name(body.string())),
            sys::PERF_RECORD_FORK | sys::PERF_RECORD_EXIT => {
                let [pid, parent_pid, tid, parent_tid] = [body.u32()?, body.u32()?, body.u32()?, body.u32()?];
                let fork = Body::Fork(Task { pid: parent_pid, tid: parent_tid });
                (Task { pid, tid }, if kind == sys::PERF_RECORD_FORK { fork } else { Body::Exit })
            }
            sys::PERF_RECORD_SWITCH | sys::PERF_RECORD_SWITCH_CPU_WIDE => {
                let out = Body::SwitchOut { preempted: misc & sys::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT != 0 };
                (running, if misc & sys::PERF_RECORD_MISC_SWITCH_OUT != 0 { out } else { Body::SwitchIn })
            }
            sys::PERF_RECORD_LOST => (running, Body::Lost(body.words(2)?.last().unwrap_or(0))),
            // With this bit, a filter dropped them on purpose.
            sys::PERF_RECORD_LOST_SAMPLES if misc & 1 << 15 == 0 => (running, Body::Lost(body.u64()?)),
            sys::PERF_RECORD_UNTHROTTLE => (running, Body::Unthrottled),
            _ => (running, Body::Other),
        };
        Ok(Record { time, task, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Counter, EventId, Spec, Stacks};

    fn record(kind: u32, misc: u32, words: &[u64]) -> Vec<u8> {
        let header = u64::from(kind) | u64::from(misc) << 32 | (8 + 8 * words.len() as u64) << 48;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    const TASK: u64 = 7 | 8 << 32;

    #[test]
    fn a_sample_keeps_only_the_stack_that_was_copied() {
        let stacks = Stacks { registers: 0b101, user_bytes: 16, kernel: true };
        let layout = Spec { sampling: Some((1, stacks)), ..Spec::new(Counter::CpuClock) }.layout();
        let words = [5, 0xf00, TASK, 99, 2, sys::PERF_CONTEXT_KERNEL, 0xf00, 2, 10, 11, 16, 0x0102, 0xdead, 8];
        let bytes = record(sys::PERF_RECORD_SAMPLE, sys::PERF_RECORD_MISC_KERNEL, &words);
        let sample = Sample {
            event: EventId(5),
            address: 0xf00,
            in_kernel: true,
            kernel_stack: vec![0xf00],
            registers: vec![10, 11],
            user_stack: 0x0102u64.to_ne_bytes().to_vec(),
            ..Sample::default()
        };
        assert_eq!(
            layout.decode(&bytes),
            Ok(Record { time: 99, task: Task { pid: 7, tid: 8 }, body: Body::Sample(Box::new(sample)) })
        );
        for length in 0..bytes.len() {
            assert_eq!(layout.decode(&bytes[..length]), Err(Malformed));
        }
    }

    #[test]
    fn a_fork_is_about_the_new_thread() {
        let bytes = record(sys::PERF_RECORD_FORK, 0, &[20 | 7 << 32, 21 | 8 << 32, 99, TASK, 99]);
        let record = Spec::new(Counter::Nothing).layout().decode(&bytes).unwrap();
        assert_eq!((record.task, record.body), (Task { pid: 20, tid: 21 }, Body::Fork(Task { pid: 7, tid: 8 })));
    }
}
