//! What kept a trace from being followed, and what to do about it.

use std::collections::BTreeSet;

use whyslow_profile::ModuleId;
use whyslow_replay::Replay;

/// Why the flow was lost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lost {
    /// There is no file with this module's code.
    Module(ModuleId),
    Unmapped,
    Kernel,
    Narrow,
    /// Nothing says which thread ran.
    Thread,
    /// The packets cannot have come from this code.
    Mismatch,
    /// A return is to a call that was not seen.
    Caller,
}

#[derive(Default)]
pub(super) struct Faults {
    pub(super) overflows: u64,
    pub(super) losses: u64,
    pub(super) lost_records: u64,
    pub(super) unreadable: u64,
    /// Whether a process changed its program, and nothing says when.
    pub(super) has_untimed_exec: bool,
    pub(super) causes: BTreeSet<Lost>,
    /// The branches that have a packet or a bit, and those of them that were followed.
    pub(super) branches: u64,
    pub(super) followed: u64,
}

fn times(count: u64) -> String {
    if count == 1 { "once".into() } else { format!("{count} times") }
}

impl Faults {
    pub(super) fn notes(&self, replay: &Replay) -> Vec<String> {
        const LISTED: usize = 6;
        let name = |cause: &Lost| match *cause {
            Lost::Module(module) => Some(replay.module_name(module)),
            Lost::Unmapped => Some("addresses that no record maps".into()),
            Lost::Narrow => Some("32-bit programs".into()),
            _ => None,
        };
        let mut missing = Vec::from_iter(self.causes.iter().filter_map(name));
        if missing.len() > LISTED {
            missing.splice(LISTED.., [format!("and {} more", missing.len() - LISTED)]);
        }
        let has = |cause| self.causes.contains(&cause);
        let is_partial = self.overflows + self.losses + self.unreadable > 0 || self.followed < self.branches;
        [
            (self.overflows > 0).then(|| {
                let times = times(self.overflows);
                format!("The CPU's trace overflowed {times}. Record less, with intel_pt/cyc,cyc_thresh=2/u or --filter.")
            }),
            (self.losses > 0).then(|| {
                let times = times(self.losses);
                format!("Trace data was lost {times}. Give perf record a larger buffer, as with -m,64M.")
            }),
            (self.lost_records > 0).then(|| {
                "Records of switches or mappings may be lost, so blocks may have the wrong thread. Give perf record \
                 a larger buffer, as with -m 8M,64M."
                    .into()
            }),
            (self.unreadable > 0).then(|| {
                let times = times(self.unreadable);
                format!(
                    "The trace has bytes that cannot be decoded, {times}. Record it again, without event tracing or \
                     aux-output."
                )
            }),
            (!missing.is_empty()).then(|| {
                format!(
                    "The trace runs through code that is not here: {}. Files with the same build id must be at their \
                     paths, or in ~/.debug (see perf archive). Generated and 32-bit code cannot be followed.",
                    missing.join(", ")
                )
            }),
            self.has_untimed_exec.then(|| {
                "A process called exec, and without times its whole trace is read as its last program's, so some \
                 blocks may be wrong. Record with tsc=1, and without --per-thread."
                    .into()
            }),
            has(Lost::Kernel).then(|| "The kernel's code is not followed. Record with intel_pt/cyc/u.".into()),
            has(Lost::Thread).then(|| {
                "Nothing says which thread some of the trace is of. Record with --switch-events and tsc=1, or with \
                 --per-thread."
                    .into()
            }),
            has(Lost::Mismatch).then(|| {
                "The trace does not fit the code in places, so some blocks may be wrong. Record again, with nothing \
                 that patches the program, such as a debugger or uprobes."
                    .into()
            }),
            has(Lost::Caller).then(|| {
                "Some returns are to calls that were not seen. With intel_pt/cyc,noretcomp/u they can be followed.".into()
            }),
            (is_partial && self.followed > 0).then(|| {
                format!(
                    "The trace has gaps: {} of the {} branches in it were followed. Counts are too low, and a first run \
                     may not be the real first.",
                    self.followed, self.branches
                )
            }),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
}
