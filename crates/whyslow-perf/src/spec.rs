//! What an event should count and report.

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::{Code, Detail, Layout};

/// What makes an event fire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// Nanoseconds on a CPU.
    CpuClock,
    /// Page faults, minor and major.
    PageFaults,
    /// Instructions that were retired. Few virtual machines count them.
    Instructions,
    /// Core cycles, likewise.
    Cycles,
    /// Nothing: the event is for its other records, or for its ring.
    Nothing,
    /// Any other, and how precise its samples must be, from 0 to 3.
    Coded(Code, u8),
}

/// What each sample holds of the thread's stacks.
#[derive(Clone, Copy, Debug)]
pub struct Stacks {
    /// The user registers, as a mask of the kernel's numbers.
    pub registers: u64,
    /// How much of the user stack to copy: a multiple of 8, below 65,536. It takes that much ring however little exists.
    pub user_bytes: u32,
    /// Whether to sample in the kernel too, with its frames.
    pub kernel: bool,
}

/// When an event starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// When it is opened.
    Now,
    /// When its task next calls `exec`.
    OnExec,
    /// When it is enabled.
    Later,
}

/// An event's description.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// What it counts.
    pub counter: Counter,
    /// Take a sample each time this many are counted, with these stacks.
    pub sampling: Option<(u64, Stacks)>,
    /// What else its samples hold.
    pub detail: Detail,
    /// Report executable mappings, names, forks, exits and context switches.
    pub tracking: bool,
    /// Identify mapped files by build id. Needs Linux 5.12.
    pub build_ids: bool,
    /// Follow new threads and children.
    pub inherit: bool,
    /// When it starts.
    pub start: Start,
    /// Wake a poller of the event's own ring each time this much has been written. The default is half of the ring.
    pub wake_bytes: u32,
}

impl Spec {
    /// An event that only counts, and has not started.
    pub fn new(counter: Counter) -> Self {
        Self {
            counter,
            sampling: None,
            detail: Detail::None,
            tracking: false,
            build_ids: false,
            inherit: false,
            start: Start::Later,
            wake_bytes: 0,
        }
    }

    /// The shape of the event's records.
    pub fn layout(&self) -> Layout {
        let mut fields = sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME;
        if let Some((_, stacks)) = self.sampling {
            // The identifier comes first, so events that share a ring may differ in their other fields.
            fields |= sys::PERF_SAMPLE_IDENTIFIER | sys::PERF_SAMPLE_IP;
            fields |= sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER;
            fields |= if stacks.kernel { sys::PERF_SAMPLE_CALLCHAIN } else { 0 };
        }
        let mut branches = 0;
        match self.detail {
            Detail::Branches => {
                fields |= sys::PERF_SAMPLE_BRANCH_STACK;
                branches = sys::PERF_SAMPLE_BRANCH_ANY | sys::PERF_SAMPLE_BRANCH_USER;
            }
            Detail::Memory => fields |= sys::PERF_SAMPLE_ADDR | sys::PERF_SAMPLE_DATA_SRC | sys::PERF_SAMPLE_WEIGHT,
            Detail::None | Detail::Slots(_) | Detail::Companion => {}
        }
        let registers = self.sampling.map_or(0, |(_, stacks)| stacks.registers);
        Layout { fields: fields.into(), registers, readings: 0, branches: branches.into(), has_trailers: true }
    }

    pub(crate) fn attributes(&self) -> perf_event_attr {
        let plain = |source, config: u32| (Code::new(source, config.into()), 0);
        let (code, precision) = match self.counter {
            Counter::CpuClock => plain(Code::SOFTWARE, sys::PERF_COUNT_SW_CPU_CLOCK),
            Counter::PageFaults => plain(Code::SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS),
            Counter::Instructions => plain(Code::HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS),
            Counter::Cycles => plain(Code::HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES),
            Counter::Nothing => plain(Code::SOFTWARE, sys::PERF_COUNT_SW_DUMMY),
            Counter::Coded(code, precision) => (code, precision),
        };
        let mut attr =
            perf_event_attr { sample_type: self.layout().fields, clockid: libc::CLOCK_MONOTONIC, ..code.attributes() };
        attr.branch_sample_type = self.layout().branches;
        attr.set_precise_ip(precision.into());
        attr.set_use_clockid(1);
        attr.set_sample_id_all(1);
        attr.set_disabled((self.start != Start::Now).into());
        attr.set_enable_on_exec((self.start == Start::OnExec).into());
        attr.set_inherit(self.inherit.into());
        // AMD's precise sampling refuses every exclusion, and Arm's counters that of idle time.
        let (kernel, is_coded) =
            (self.sampling.is_some_and(|it| it.1.kernel), matches!(self.counter, Counter::Coded(..)));
        attr.set_exclude_hv((!kernel || !is_coded).into());
        attr.set_exclude_idle((!is_coded).into());
        attr.set_exclude_kernel((!kernel).into());
        attr.set_watermark(1);
        attr.wakeup_watermark = self.wake_bytes;
        if let Some((period, stacks)) = self.sampling {
            attr.sample_period = period;
            attr.sample_regs_user = stacks.registers;
            attr.sample_stack_user = stacks.user_bytes;
            attr.set_exclude_callchain_user(1);
        }
        if self.tracking {
            attr.set_mmap(1);
            attr.set_mmap2(1);
            attr.set_build_id(self.build_ids.into());
            attr.set_comm(1);
            attr.set_comm_exec(1);
            attr.set_task(1);
            attr.set_context_switch(1);
        }
        attr
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attributes(detail: Detail, kernel: bool) -> perf_event_attr {
        let sampling = Some((1000, Stacks { registers: 1, user_bytes: 8, kernel }));
        Spec { sampling, detail, ..Spec::new(Counter::Coded(Code::new(4, 0x1cd), 2)) }.attributes()
    }

    #[test]
    fn attributes_keep_the_kernels_rules() {
        // A branch stack needs a kind of branch, and the kernel's branches need privilege.
        let branches = attributes(Detail::Branches, false);
        assert_eq!((branches.sample_type >> 11 & 1, branches.branch_sample_type), (1, 0b1001));
        // The two forms of weight exclude each other.
        let loads = attributes(Detail::Memory, false);
        assert_eq!([3, 14, 15, 24].map(|bit| loads.sample_type >> bit & 1), [1, 1, 1, 0]);
        assert_eq!((loads.branch_sample_type, loads.precise_ip()), (0, 2));
        // IBS takes no exclusion, and with its software filter none but those of privilege.
        let all = attributes(Detail::Memory, true);
        assert_eq!([all.exclude_kernel(), all.exclude_hv(), all.exclude_idle(), loads.exclude_idle()], [0; 4]);
    }
}
