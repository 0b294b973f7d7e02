//! What the kernel says of the CPU and of its sources of events.

use std::fs;
use std::path::{Path, PathBuf};

/// Decimal, or hexadecimal after `0x`.
pub(super) fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |digits| u64::from_str_radix(digits, 16).ok())
}

pub(super) fn number_in(path: &Path) -> Option<u64> {
    number(&fs::read_to_string(path).ok()?)
}

/// The CPUs in a list such as `0-3,8`, if there are any.
pub(super) fn cpus_in(path: &Path) -> Option<Vec<u16>> {
    whyslow_perf::cpu_list(&fs::read_to_string(path).ok()?)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Maker {
    Intel,
    Amd,
    Arm,
}

/// On Arm the family is the implementer, and the model is the part number.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cpu {
    pub maker: Maker,
    pub family: u64,
    pub model: u64,
    /// On Arm, 0x12 for r1p2.
    pub revision: u64,
}

/// A source of events, such as one kind of core.
#[derive(Clone, Debug)]
pub(super) struct Pmu {
    pub name: String,
    pub source: u32,
    pub directory: PathBuf,
}

impl Pmu {
    pub(super) fn is_core(&self) -> bool {
        whyslow_perf::is_core_pmu(&self.directory)
    }

    /// The terms of an event that the kernel names.
    pub(super) fn event(&self, name: &str) -> Option<String> {
        fs::read_to_string(self.directory.join("events").join(name)).ok()
    }
}

/// A machine, as its `/proc` and `/sys` show it.
pub struct System {
    pub(super) root: PathBuf,
    pub(super) cpu: Option<Cpu>,
    pub(super) pmus: Vec<Pmu>,
}

fn identify(cpuinfo: &str) -> Option<Cpu> {
    let field = |key| cpuinfo.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key);
    let value = |key| number(field(key)?.1);
    let maker = match field("vendor_id").map(|(_, vendor)| vendor.trim()) {
        Some("GenuineIntel") => Maker::Intel,
        Some("AuthenticAMD") => Maker::Amd,
        _ => {
            let revision = value("CPU variant")? << 4 | value("CPU revision")?;
            return Some(Cpu {
                maker: Maker::Arm,
                family: value("CPU implementer")?,
                model: value("CPU part")?,
                revision,
            });
        }
    };
    Some(Cpu { maker, family: value("cpu family")?, model: value("model")?, revision: 0 })
}

impl System {
    /// Reads the machine whose root directory this is.
    pub fn at(root: &Path) -> Self {
        let pmu = |entry: fs::DirEntry| {
            let source = number_in(&entry.path().join("type"))?.try_into().ok()?;
            Some(Pmu { name: entry.file_name().into_string().ok()?, source, directory: entry.path() })
        };
        let entries = fs::read_dir(root.join("sys/bus/event_source/devices")).into_iter().flatten().flatten();
        let mut pmus = Vec::from_iter(entries.filter_map(pmu));
        pmus.sort_by_key(|pmu| pmu.source);
        let cpu = fs::read_to_string(root.join("proc/cpuinfo")).ok().and_then(|text| identify(&text));
        Self { root: root.into(), cpu, pmus }
    }

    pub(super) fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.pmus.iter().filter(|pmu| pmu.is_core())
    }

    pub(super) fn is_hybrid(&self) -> bool {
        self.cores().count() > 1
    }

    pub(super) fn has_siblings(&self) -> bool {
        number_in(&self.root.join("sys/devices/system/cpu/smt/active")) == Some(1)
    }
}
