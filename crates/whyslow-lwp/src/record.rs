//! What a ring gives.
#![allow(unsafe_code)]

/// What a record is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[non_exhaustive]
pub enum Kind {
    /// An inserted event.
    Inserted,
    /// A sampled value.
    Value,
    /// The end of a span. Its value is its length in nanoseconds.
    Span,
    /// A frame mark.
    Frame,
    /// A tick of the timer.
    Timer,
    /// A page fault. Its value is the data's address.
    PageFault,
    /// The thread went to sleep.
    Blocked,
    /// It lost its CPU, and could have run on.
    Preempted,
    /// It got a CPU.
    Resumed,
    /// A sample of retired instructions.
    Instructions,
    /// One of cycles.
    Cycles,
    /// One of retired branches.
    Branch,
    /// One of mispredicted branches.
    BranchMiss,
    /// A load that missed a cache. Its value is the data's address, or 0 where the CPU does not say.
    CacheMiss,
}

/// One event, in 32 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Record {
    /// Nanoseconds on `CLOCK_MONOTONIC`.
    pub(crate) time: u64,
    /// The instruction's address, or for a span or a frame that of its name.
    pub(crate) address: u64,
    /// What its kind says, or the program's own value.
    pub(crate) value: u64,
    /// The program's own number, or the length of the name.
    pub(crate) id: u32,
    /// A load's latency in cycles, or 0.
    pub(crate) latency: u16,
    /// What it is of.
    pub(crate) kind: Kind,
}

impl Record {
    /// What it is of.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// When it happened, in nanoseconds on `CLOCK_MONOTONIC`.
    pub fn time(&self) -> u64 {
        self.time
    }

    /// The address of the instruction. Spans, frames, switches and events from C have none.
    pub fn address(&self) -> Option<u64> {
        Some(self.address).filter(|&address| address != 0 && !self.is_named())
    }

    /// The program's own value, or what [`Kind`] says.
    pub fn value(&self) -> u64 {
        self.value
    }

    /// The number that was given to [`insert`](crate::insert) or [`value`](crate::value).
    pub fn id(&self) -> Option<u32> {
        matches!(self.kind, Kind::Inserted | Kind::Value).then_some(self.id)
    }

    /// A load's latency in cycles, where the CPU says.
    pub fn latency(&self) -> Option<u16> {
        Some(self.latency).filter(|&cycles| cycles != 0)
    }

    /// The name of a span or a frame.
    pub fn name(&self) -> Option<&'static str> {
        let start = std::ptr::with_exposed_provenance(self.address as usize);
        // SAFETY: only this crate makes records. For these kinds it puts the address and at most the length of a
        // `&'static [u8]` in them, and a ring gives a record back whole.
        let bytes = self.is_named().then(|| unsafe { std::slice::from_raw_parts(start, self.id as usize) })?;
        str::from_utf8(bytes).ok()
    }

    fn is_named(&self) -> bool {
        matches!(self.kind, Kind::Span | Kind::Frame)
    }
}
