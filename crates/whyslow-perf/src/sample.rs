//! Decodes a sample. Its fields are each optional, and come in a fixed order.

use perf_event_open_sys::bindings as sys;

use crate::record::Fields;
use crate::{Body, EventId, Layout, Malformed, Record, Task};

/// A branch that the CPU has recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Branch {
    /// Its address.
    pub from: u64,
    /// Where it led.
    pub to: u64,
    /// The cycles since the one before, or 0.
    pub cycles: u16,
    /// Whether it was mispredicted.
    pub is_missed: bool,
}

/// What the timer's samples do not have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Extras {
    /// How many events it stands for.
    pub period: Option<u64>,
    /// The CPU.
    pub cpu: Option<u32>,
    /// Whether its address is that of the very instruction.
    pub is_exact: bool,
    /// The user frames that the kernel has found by frame pointers, innermost first.
    pub user_calls: Vec<u64>,
    /// The last branches, newest first.
    pub branches: Vec<Branch>,
    /// Whether only some kinds were recorded, so that others may have been taken between them.
    pub skips_branches: bool,
    /// The address of the data.
    pub address: Option<u64>,
    /// The latency of the access.
    pub weight: Option<u32>,
    /// Where the data came from: a `perf_mem_data_src`.
    pub source: Option<u64>,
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
    /// The rest.
    pub extras: Extras,
}

fn branch([from, to, flags]: [u64; 3]) -> Branch {
    Branch { from, to, cycles: (flags >> 4) as u16, is_missed: flags & 1 == 1 }
}

impl Layout {
    fn word(&self, fields: &mut Fields<'_>, field: u32) -> Result<Option<u64>, Malformed> {
        self.has(field).then(|| fields.u64()).transpose()
    }

    fn skip_readings(&self, fields: &mut Fields<'_>) -> Result<(), Malformed> {
        let count = |formats: u32| u64::from((self.readings & u64::from(formats)).count_ones());
        let members = if count(sys::PERF_FORMAT_GROUP) == 1 { fields.u64()? } else { 1 };
        let times = count(sys::PERF_FORMAT_TOTAL_TIME_ENABLED | sys::PERF_FORMAT_TOTAL_TIME_RUNNING);
        fields
            .words(members.saturating_mul(1 + count(sys::PERF_FORMAT_ID | sys::PERF_FORMAT_LOST)).saturating_add(times))
            .map(drop)
    }

    fn chain(fields: &mut Fields<'_>, sample: &mut Sample) -> Result<(), Malformed> {
        /// `PERF_CONTEXT_USER_DEFERRED`. What follows it is no address.
        const DEFERRED: u64 = -640i64 as u64;
        let (count, mut is_user) = (fields.u64()?, !sample.in_kernel);
        for entry in fields.words(count)? {
            match entry {
                DEFERRED => break,
                sys::PERF_CONTEXT_MAX.. => is_user = entry == sys::PERF_CONTEXT_USER,
                _ if is_user => sample.extras.user_calls.push(entry),
                _ => sample.kernel_stack.push(entry),
            }
        }
        Ok(())
    }

    fn branch_stack(&self, fields: &mut Fields<'_>) -> Result<Vec<Branch>, Malformed> {
        let (count, has) = (fields.u64()?, |flag: u32| u64::from(self.branches & u64::from(flag) != 0));
        fields.bytes(8 * has(sys::PERF_SAMPLE_BRANCH_HW_INDEX))?;
        let words = Vec::from_iter(fields.words(count.saturating_mul(3))?);
        fields.bytes(8 * count * has(sys::PERF_SAMPLE_BRANCH_COUNTERS))?;
        Ok(words.as_chunks().0.iter().copied().map(branch).collect())
    }

    fn add_branches(&self, branches: Vec<Branch>, Sample { address, in_kernel, extras, .. }: &mut Sample) {
        let has = |flag: u32| self.branches & u64::from(flag) != 0;
        if !has(sys::PERF_SAMPLE_BRANCH_CALL_STACK) {
            // Old files do not say which kinds they have.
            (extras.branches, extras.skips_branches) =
                (branches, self.branches != 0 && !has(sys::PERF_SAMPLE_BRANCH_ANY));
        } else if extras.user_calls.len() <= 1 {
            // These are the calls that have not returned. A return address is past the start of its call.
            let innermost = extras.user_calls.pop().or((!*in_kernel).then_some(*address));
            extras
                .user_calls
                .extend(innermost.into_iter().chain(branches.iter().map(|call| call.from.wrapping_add(1))));
        }
    }

    fn user_state(&self, fields: &mut Fields<'_>, sample: &mut Sample) -> Result<(), Malformed> {
        if let Some(abi @ 1..) = self.word(fields, sys::PERF_SAMPLE_REGS_USER)? {
            let registers = fields.words(self.registers.count_ones().into())?;
            if abi == u64::from(sys::PERF_SAMPLE_REGS_ABI_64) {
                sample.registers = registers.collect();
            }
        }
        if let Some(reserved @ 1..) = self.word(fields, sys::PERF_SAMPLE_STACK_USER)? {
            let stack = fields.bytes(reserved)?;
            sample.user_stack = stack.get(..fields.u64()? as usize).ok_or(Malformed)?.to_vec();
        }
        Ok(())
    }

    pub(crate) fn sample(&self, mut fields: Fields<'_>, misc: u32) -> Result<Record, Malformed> {
        let fields = &mut fields;
        // A guest of a virtual machine runs inside its host thread's system call.
        let in_kernel = !matches!(misc & sys::PERF_RECORD_MISC_CPUMODE_MASK, 0 | sys::PERF_RECORD_MISC_USER);
        let (identifier, address) =
            (self.word(fields, sys::PERF_SAMPLE_IDENTIFIER)?, self.word(fields, sys::PERF_SAMPLE_IP)?);
        let task = if self.has(sys::PERF_SAMPLE_TID) { fields.task()? } else { Task::default() };
        let (time, data) = (self.word(fields, sys::PERF_SAMPLE_TIME)?, self.word(fields, sys::PERF_SAMPLE_ADDR)?);
        let (id, _stream) = (self.word(fields, sys::PERF_SAMPLE_ID)?, self.word(fields, sys::PERF_SAMPLE_STREAM_ID)?);
        let (cpu, period) = (self.word(fields, sys::PERF_SAMPLE_CPU)?, self.word(fields, sys::PERF_SAMPLE_PERIOD)?);
        let is_exact = misc & sys::PERF_RECORD_MISC_EXACT_IP != 0;
        let extras = Extras { period, cpu: cpu.map(|cpu| cpu as u32), is_exact, address: data, ..Extras::default() };
        let event = EventId(identifier.or(id).unwrap_or(0));
        let mut sample = Sample { event, address: address.unwrap_or(0), in_kernel, extras, ..Sample::default() };
        self.has(sys::PERF_SAMPLE_READ).then(|| self.skip_readings(fields)).transpose()?;
        self.has(sys::PERF_SAMPLE_CALLCHAIN).then(|| Self::chain(fields, &mut sample)).transpose()?;
        if self.has(sys::PERF_SAMPLE_RAW) {
            let length = fields.u32()?;
            fields.bytes(length.into())?;
        }
        if self.has(sys::PERF_SAMPLE_BRANCH_STACK) {
            self.add_branches(self.branch_stack(fields)?, &mut sample);
        }
        self.user_state(fields, &mut sample)?;
        sample.extras.weight =
            self.word(fields, sys::PERF_SAMPLE_WEIGHT | sys::PERF_SAMPLE_WEIGHT_STRUCT)?.map(|it| it as u32);
        sample.extras.source = self.word(fields, sys::PERF_SAMPLE_DATA_SRC)?;
        Ok(Record { time: time.unwrap_or(0), task, body: Body::Sample(Box::new(sample)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branch_records_are_a_trail_a_selection_or_a_call_stack() {
        let read = |kinds: u32| {
            let (mut sample, layout) =
                (Sample { address: 7, ..Sample::default() }, Layout { branches: kinds.into(), ..Layout::default() });
            layout.add_branches(vec![branch([20, 5, 0]), branch([40, 15, 0])], &mut sample);
            (sample.extras.branches.len(), sample.extras.skips_branches, sample.extras.user_calls)
        };
        assert_eq!(read(sys::PERF_SAMPLE_BRANCH_ANY), (2, false, vec![]));
        assert_eq!(read(sys::PERF_SAMPLE_BRANCH_ANY_CALL), (2, true, vec![]));
        assert_eq!(read(sys::PERF_SAMPLE_BRANCH_CALL_STACK), (0, false, vec![7, 21, 41]));
    }
}
