//! What was recorded, how and where. Stored with field names, so that fields can be added.

use serde::{Deserialize, Serialize};

use crate::{EventId, HeapMode, Nanos, Table};

/// What is known when a recording starts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meta {
    /// The version of whyslow that wrote it.
    pub version: String,
    /// The format that it was read from, if it is another tool's.
    pub imported: Option<String>,
    /// The target's command line.
    pub command: Vec<String>,
    /// How the target was chosen.
    pub scope: Scope,
    /// Where the samples came from.
    pub source: Source,
    /// Whether samples taken in the kernel have the kernel's own frames.
    pub kernel_frames: bool,
    /// Whether stacks were copied however deep they were.
    pub deep_stacks: bool,
    /// How allocations were recorded, if they were.
    pub heap: Option<HeapMode>,
    /// The start, in milliseconds since 1970.
    pub started_unix_ms: u64,
    /// How long the target ran before sampling started.
    pub delay: Nanos,
    /// What was sampled. The first is shown by default.
    pub events: Table<EventId, Event>,
    /// The machine.
    pub machine: Machine,
}

/// How the target was chosen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// A command that whyslow started, and its descendants.
    Launch,
    /// A running process and its descendants.
    Attach,
    /// Everything on the machine, or in a cgroup.
    System,
    /// Not known to this version.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Where samples came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// The kernel's sampler.
    PerfEvents,
    /// Brief stops of the running threads.
    Ptrace,
    /// Not known to this version.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Something that samples count.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// Its name, such as `cpu-clock`.
    pub name: String,
    /// The unit of its weights.
    pub unit: Unit,
    /// The weight that was asked for between two samples.
    pub period: Option<u64>,
    /// Whether one of its samples can be the sum of many, each of `period`.
    pub is_summed: bool,
    /// What one of it adds to the pipeline's slots that go to the front end, bad speculation, the back end and retiring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<[f64; 4]>,
}

impl Event {
    /// Its name without the source and modifiers that perf adds, as in `cycles:pp` or `cpu_core/cycles/u`.
    pub fn bare_name(&self) -> &str {
        let name = self.name.split('/').nth(1).unwrap_or(&self.name);
        name.split([':', ',']).next().unwrap_or(name)
    }

    /// How many samples were taken for this weight.
    pub fn samples_in(&self, weight: u64) -> u64 {
        self.period
            .filter(|&period| self.is_summed && period > 0)
            .map_or(1, |period| (weight.saturating_add(period / 2) / period).max(1))
    }
}

/// The unit of a weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Time.
    #[serde(rename = "ns")]
    Nanoseconds,
    /// Memory.
    #[serde(rename = "bytes")]
    Bytes,
    /// Occurrences.
    #[default]
    #[serde(other, rename = "count")]
    Count,
}

/// The machine that a recording was made on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// The instruction set, as `uname -m` names it.
    pub architecture: String,
    /// The kernel's release.
    pub kernel: String,
    /// The CPU's model name.
    pub cpu: String,
    /// Its maker's number for its family.
    pub cpu_family: Option<u32>,
    /// How many CPUs were online.
    pub online_cpus: u32,
    /// How many the target could use, given its affinity and its cgroup's quota.
    pub usable_cores: Option<f64>,
    /// The first CPU's data caches.
    pub caches: Vec<Cache>,
    /// What `whyslow machine` last measured here. Empty if it has not been run.
    pub costs: Vec<MachineCost>,
}

/// What one kind of operation costs on a machine.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineCost {
    /// The operation, such as `l1`, `l2`, `l3`, `ram`, `mispredict`, `syscall` or `page-fault`.
    pub name: String,
    /// The time that one takes.
    pub latency_ns: Option<f64>,
    /// The same in core cycles.
    pub cycles: Option<f64>,
    /// For a level of memory, the bytes that one thread reads from it in a second.
    pub bytes_per_second: Option<f64>,
}

impl Machine {
    /// Whether its code is x86-64, the only kind that is decoded. An imported profile may not say.
    pub fn is_decodable(&self) -> bool {
        ["", "x86_64"].contains(&self.architecture.as_str())
    }

    /// The measured cost of the operation that has this name.
    pub fn cost(&self, name: &str) -> Option<&MachineCost> {
        self.costs.iter().find(|cost| cost.name == name)
    }
}

/// One level of data cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cache {
    /// 1 for the nearest.
    pub level: u32,
    /// Its capacity.
    pub bytes: u64,
    /// The size of a line.
    pub line_bytes: u32,
}

/// How far a recording got. Each one replaces the last.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// The time covered.
    pub duration: Nanos,
    /// Whether this is the last: every event is in the file, though symbols may not be.
    pub is_final: bool,
    /// Samples that were taken but dropped.
    pub lost_samples: u64,
    /// Records of mappings, threads and switches that were dropped.
    pub lost_records: u64,
    /// How many cores the target could use when that was last checked, if it has been since the start.
    pub usable_cores: Option<f64>,
    /// The launched target's status, as a shell gives it.
    pub exit_status: Option<i32>,
}
