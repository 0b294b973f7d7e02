//! How the kernel tells events apart.

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

/// The kernel's numbers for an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Code {
    /// The type of its source.
    pub source: u32,
    /// `config`, `config1` and `config2`. For a breakpoint the last two are its address and length.
    pub config: [u64; 3],
    /// For a breakpoint, the accesses that it counts: 1 for reads, 2 for writes, 4 for execution.
    pub accesses: u32,
}

impl Code {
    /// The source of the CPU's events that have portable names.
    pub const HARDWARE: u32 = sys::PERF_TYPE_HARDWARE;
    /// That of the kernel's own counts.
    pub const SOFTWARE: u32 = sys::PERF_TYPE_SOFTWARE;
    /// That of tracepoints.
    pub const TRACEPOINT: u32 = sys::PERF_TYPE_TRACEPOINT;
    /// That of the caches' events that have portable names.
    pub const CACHE: u32 = sys::PERF_TYPE_HW_CACHE;
    /// That of the CPU's own codes, where it has one kind of core.
    pub const RAW: u32 = sys::PERF_TYPE_RAW;
    /// That of breakpoints.
    pub const BREAKPOINT: u32 = sys::PERF_TYPE_BREAKPOINT;

    /// An event with one word of configuration.
    pub fn new(source: u32, config: u64) -> Self {
        Self { source, config: [config, 0, 0], accesses: 0 }
    }

    /// Whether the kernel makes it, and not a counter of the CPU's.
    pub fn is_software(self) -> bool {
        [Self::SOFTWARE, Self::TRACEPOINT, Self::BREAKPOINT].contains(&self.source)
    }

    /// Whether it counts nanoseconds.
    pub fn is_clock(self) -> bool {
        self.source == Self::SOFTWARE && self.config[0] <= sys::PERF_COUNT_SW_TASK_CLOCK.into()
    }

    /// Whether it happens only in the kernel, so that a count of user mode would always be 0.
    pub fn is_kernel_only(self) -> bool {
        let switches = [sys::PERF_COUNT_SW_CONTEXT_SWITCHES, sys::PERF_COUNT_SW_CPU_MIGRATIONS].map(u64::from);
        self.source == Self::TRACEPOINT || self.source == Self::SOFTWARE && switches.contains(&self.config[0])
    }

    pub(crate) fn attributes(self) -> perf_event_attr {
        let size = size_of::<perf_event_attr>() as u32;
        let mut attr = perf_event_attr { type_: self.source, size, bp_type: self.accesses, ..Default::default() };
        [attr.config, attr.config1, attr.config2] = self.config;
        attr
    }
}

/// What an event's samples are for, beside their stacks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Detail {
    /// Nothing more.
    #[default]
    None,
    /// The branches that led to each.
    Branches,
    /// The address, source and latency of a load or a store.
    Memory,
    /// What one event adds to the pipeline's slots that go to the front end, bad speculation, the back end and retiring.
    Slots([f64; 4]),
    /// It takes no samples: another event of its group cannot be opened without it.
    Companion,
}

/// An event to sample beside the timer.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampled {
    /// What the user called it.
    pub name: String,
    /// The event.
    pub code: Code,
    /// How many of it make a sample.
    pub period: u64,
    /// What its samples are for.
    pub detail: Detail,
}
