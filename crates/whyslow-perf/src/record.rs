//! Decodes the kernel's records, as `perf_event_open(2)` lays them out.

use std::ops::Range;

use perf_event_open_sys::bindings as sys;

use crate::EventId;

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

/// What a thread was doing when an event fired.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    /// The event.
    pub event: EventId,
    /// The interrupted address.
    pub address: u64,
    /// Whether that is in the kernel.
    pub in_kernel: bool,
    /// The kernel's frames, innermost first.
    pub kernel_stack: Vec<u64>,
    /// The user registers that were asked for. Empty for a kernel thread or a 32-bit program.
    pub registers: Vec<u64>,
    /// The user stack, from the stack pointer up.
    pub user_stack: Vec<u8>,
}

/// What a record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body {
    /// An event fired.
    Sample(Sample),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub(crate) fields: u64,
    pub(crate) registers: u64,
}

struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: u64) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count as usize).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N as u64)?.try_into().map_err(|_| Malformed)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_ne_bytes)
    }

    fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_ne_bytes)
    }

    fn words(&mut self, count: u64) -> Result<impl Iterator<Item = u64> + use<'a>, Malformed> {
        Ok(self.bytes(count.saturating_mul(8))?.as_chunks().0.iter().copied().map(u64::from_ne_bytes))
    }

    fn task(&mut self) -> Result<Task, Malformed> {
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

impl Layout {
    fn has(&self, field: u32) -> bool {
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

        // Other records end with the thread that was running, the time, and the event's id if its samples have one.
        let trailer_bytes = if self.has(sys::PERF_SAMPLE_ID) { 24 } else { 16 };
        let body_bytes = fields.0.len().checked_sub(trailer_bytes).ok_or(Malformed)?;
        let mut body = Fields(fields.bytes(body_bytes as u64)?);
        let (running, time) = (fields.task()?, fields.u64()?);
        let (task, body) = match kind {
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
            sys::PERF_RECORD_UNTHROTTLE => (running, Body::Unthrottled),
            _ => (running, Body::Other),
        };
        Ok(Record { time, task, body })
    }

    fn sample(&self, mut fields: Fields<'_>, misc: u32) -> Result<Record, Malformed> {
        let (address, task, time, event) = (fields.u64()?, fields.task()?, fields.u64()?, EventId(fields.u64()?));
        let in_kernel = misc & sys::PERF_RECORD_MISC_CPUMODE_MASK == sys::PERF_RECORD_MISC_KERNEL;
        let mut sample = Sample { event, address, in_kernel, ..Sample::default() };
        if self.has(sys::PERF_SAMPLE_CALLCHAIN) {
            let count = fields.u64()?;
            sample.kernel_stack = fields.words(count)?.filter(|&entry| entry < sys::PERF_CONTEXT_MAX).collect();
        }
        let abi = fields.u64()?;
        if abi != u64::from(sys::PERF_SAMPLE_REGS_ABI_NONE) {
            let registers = fields.words(self.registers.count_ones().into())?;
            if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64) {
                sample.registers = registers.collect();
            }
        }
        let reserved = fields.u64()?;
        if reserved != 0 {
            let stack = fields.bytes(reserved)?;
            sample.user_stack = stack.get(..fields.u64()? as usize).ok_or(Malformed)?.to_vec();
        }
        Ok(Record { time, task, body: Body::Sample(sample) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Counter, Spec, Stacks};

    fn record(kind: u32, misc: u32, words: &[u64]) -> Vec<u8> {
        let header = u64::from(kind) | u64::from(misc) << 32 | (8 + 8 * words.len() as u64) << 48;
        [header].iter().chain(words).flat_map(|word| word.to_ne_bytes()).collect()
    }

    const TASK: u64 = 7 | 8 << 32;

    #[test]
    fn a_sample_keeps_only_the_stack_that_was_copied() {
        let stacks = Stacks { registers: 0b101, user_bytes: 16, kernel: true };
        let layout = Spec { sampling: Some((1, stacks)), ..Spec::new(Counter::CpuClock) }.layout();
        let words = [0xf00, TASK, 99, 5, 2, sys::PERF_CONTEXT_KERNEL, 0xf00, 2, 10, 11, 16, 0x0102, 0xdead, 8];
        let bytes = record(sys::PERF_RECORD_SAMPLE, sys::PERF_RECORD_MISC_KERNEL, &words);
        let sample = Sample {
            event: EventId(5),
            address: 0xf00,
            in_kernel: true,
            kernel_stack: vec![0xf00],
            registers: vec![10, 11],
            user_stack: 0x0102u64.to_ne_bytes().to_vec(),
        };
        assert_eq!(
            layout.decode(&bytes),
            Ok(Record { time: 99, task: Task { pid: 7, tid: 8 }, body: Body::Sample(sample) })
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
