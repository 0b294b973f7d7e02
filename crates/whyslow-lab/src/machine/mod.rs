//! What caches, locks, system calls and disks cost on this machine.

pub mod cache;
pub(crate) mod chase;
mod cpu;
mod disk;
mod handoff;
mod kernel;
mod memory;
mod timing;

use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use whyslow_profile::Machine;

/// A median this far above the best samples says more about the machine's load than about the machine.
const NOISY_GAP: f64 = 1.5;
/// An L3 cache answers in a third of RAM's time or less. Above this share, most of the loads missed it.
const L3_LIKE_RAM: f64 = 0.6;

/// What one operation costs. Figures are medians, unless they are called best.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Such as `l1`, `syscall` or `disk-read`.
    pub name: String,
    /// The time that one takes.
    pub latency_ns: Option<f64>,
    /// The same in the least disturbed samples.
    pub best_latency_ns: Option<f64>,
    /// The latency in core cycles, unless it is spent waiting for a device.
    pub cycles: Option<f64>,
    /// For a level of memory, what one thread reads from it.
    pub bytes_per_second: Option<f64>,
    /// What exactly was timed.
    pub what: Option<String>,
    /// Why there are no figures.
    pub reason: Option<String>,
}

/// Every operation, from the nearest to the farthest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// When it was measured, in seconds since 1970.
    pub measured_unix: u64,
    /// One for each operation, measured or not.
    pub rows: Vec<Row>,
}

/// Why something cannot be measured.
#[derive(Clone, Debug)]
struct Reason(String);

impl<E: std::error::Error> From<E> for Reason {
    fn from(error: E) -> Self {
        Self(error.to_string())
    }
}

type Outcome<T = Row> = Result<T, Reason>;

fn rows(machine: &Machine, directory: &Path) -> Vec<Row> {
    let cpus = crate::cpus::allowed();
    let home = crate::cpus::stay().map_err(|errno| Reason(format!("threads cannot be kept on one CPU: {errno}")));
    let disk = || {
        disk::Scratch::new(directory).map_err(|Reason(why)| {
            Reason(format!("{}: {why}. Choose another directory with --dir", directory.display()))
        })
    };
    let mut outcomes = vec![
        ("l1", memory::cache(machine, 1)),
        ("l2", memory::cache(machine, 2)),
        ("l3", memory::cache(machine, 3)),
        ("ram", memory::ram(machine)),
        ("mispredict", cpu::mispredict()),
        ("lock", cpu::lock()),
        ("core-to-core", home.clone().and_then(|home| handoff::core_to_core(home, &cpus))),
        ("syscall", kernel::syscall()),
        ("context-switch", home.clone().and_then(|_| handoff::context_switch())),
        ("page-fault", kernel::page_fault()),
    ];
    // Before the disk is written to, whose interrupts would disturb it.
    let loopback = home.and_then(|_| handoff::loopback());
    let disk = disk();
    let on_disk = |measure: fn(&disk::Scratch) -> Outcome| disk.as_ref().map_err(Reason::clone).and_then(measure);
    outcomes.extend([
        ("disk-read", on_disk(disk::Scratch::read)),
        ("disk-sync", on_disk(disk::Scratch::sync)),
        ("loopback", loopback),
    ]);
    let row = |(name, outcome): (&str, Outcome)| Row {
        name: name.into(),
        ..outcome.unwrap_or_else(|Reason(reason)| Row { reason: Some(reason), ..Row::default() })
    };
    outcomes.into_iter().map(row).collect()
}

/// Measures the table, which takes a few seconds. The disk is the one that holds `directory`.
pub fn measure(machine: &Machine, directory: &Path) -> std::io::Result<Table> {
    // On a thread of its own, since it is pinned.
    let rows = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || rows(machine, directory))?;
        std::io::Result::Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })?;
    Ok(Table { measured_unix: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), rows })
}

impl Table {
    /// Which figures deserve less trust, and why.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        // Disks vary by nature.
        let is_noisy = |row: &&Row| {
            !row.name.starts_with("disk")
                && row.latency_ns.zip(row.best_latency_ns).is_some_and(|(median, best)| median > best * NOISY_GAP)
        };
        let noisy: Vec<&str> = self.rows.iter().filter(is_noisy).map(|row| row.name.as_str()).collect();
        if !noisy.is_empty() {
            warnings.push(format!("The median is far above the best samples for {}. The machine may have been busy: try --refresh when it is idle.", noisy.join(", ")));
        }
        let latency = |name| self.rows.iter().find(|row| row.name == name)?.latency_ns;
        if latency("l3").zip(latency("ram")).is_some_and(|(l3, ram)| l3 > ram * L3_LIKE_RAM) {
            warnings.push(
                "l3 is nearly as slow as ram: other programs or virtual machines probably fill that cache.".into(),
            );
        }
        warnings
    }
}
