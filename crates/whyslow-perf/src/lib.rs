//! A safe interface to `perf_event_open`: events, their rings, and the records in them.
//!
//! Every time here is `CLOCK_MONOTONIC`, in nanoseconds.

mod code;
mod event;
mod group;
mod heirs;
mod record;
mod ring;
mod sample;
mod spec;
mod sysfs;

pub use code::{Code, Detail, Sampled};
pub use event::{Event, EventId, Target};
pub use group::{Counting, Group, Tally};
pub use heirs::{Heirs, Lineage};
pub use record::{Body, FileKey, Layout, Malformed, Mapping, Record, Task};
pub use ring::Ring;
pub use sample::{Branch, Extras, Sample};
pub use spec::{Counter, Spec, Stacks, Start};
pub use sysfs::{cpu_list, is_core_pmu};
