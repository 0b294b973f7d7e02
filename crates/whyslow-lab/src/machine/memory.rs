//! The latency and read bandwidth of each cache, and of RAM.

use std::fs;
use std::path::Path;

use procfs::process::Process;
use procfs::{Current, Meminfo};
use whyslow_profile::Machine;

use super::chase::Chase;
use super::{Outcome, Reason, Row, timing};

const MB: u64 = 1 << 20;
/// Large enough where the kernel does not tell the caches' sizes.
const LEAST_RAM_SET: u64 = 256 * MB;
/// More would take too long to shuffle.
const MOST_RAM_SET: u64 = 1024 * MB;
/// A working set this many times a cache's size seldom hits it.
const OVERFLOW: u64 = 4;
/// With less than this many times, too many loads would hit it for the figure to be the next level's.
const LEAST_OVERFLOW: u64 = 2;
/// From 5 µs in L1 to 0.5 ms in RAM.
const LOADS_PER_SAMPLE: usize = 4096;
/// From 20 µs in L1 to 0.3 ms in RAM.
const BYTES_PER_SAMPLE: usize = 2 << 20;

fn has_huge_pages() -> bool {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").unwrap_or_default();
    rollup.lines().any(|line| line.starts_with("AnonHugePages:") && !line.ends_with(" 0 kB"))
}

fn level(machine: &Machine, bytes: u64, is_cache: bool) -> Outcome {
    let line_bytes = machine.caches.first().map_or(64, |cache| cache.line_bytes as usize);
    let mut chase =
        Chase::new(bytes as usize, line_bytes).map_err(|error| Reason(format!("no memory to test: {error}")))?;
    let size = if bytes < 4 * MB { format!("{} KiB", bytes >> 10) } else { format!("{} MiB", bytes / MB) };
    let pages = if bytes >= MB && !has_huge_pages() { ", with TLB misses" } else { "" };
    if is_cache {
        chase.follow(bytes as usize / line_bytes);
    }
    let row = timing::row(format!("a dependent load within {size}{pages}"), || {
        timing::each(LOADS_PER_SAMPLE, || {
            chase.follow(LOADS_PER_SAMPLE);
            Ok(())
        })
    })?;
    let piece = BYTES_PER_SAMPLE.min(bytes as usize);
    let mut pieces = chase.words().chunks_exact(piece / size_of::<usize>()).cycle();
    let count = BYTES_PER_SAMPLE / piece;
    let per_byte = timing::row("", || {
        timing::each(count * piece, || {
            pieces.by_ref().take(count).for_each(crate::arch::read_all);
            Ok(())
        })
    });
    Ok(Row { bytes_per_second: per_byte.ok().and_then(|row| row.latency_ns).map(|nanos| 1e9 / nanos), ..row })
}

/// A size that fits one level with room to spare, and overflows the level before.
fn cache_set(machine: &Machine, level: u32) -> Outcome<u64> {
    let size = |level| machine.caches.iter().find(|cache| cache.level == level).map(|cache| cache.bytes);
    let half = size(level).ok_or_else(|| Reason(format!("the kernel reports no level {level} cache")))? / 2;
    match size(level - 1) {
        None => Ok(half),
        Some(nearer) if half >= LEAST_OVERFLOW * nearer => Ok(half.min(OVERFLOW * nearer)),
        Some(_) => Err(Reason("this cache is too near the size of the one before to be measured apart".into())),
    }
}

pub fn cache(machine: &Machine, number: u32) -> Outcome {
    level(machine, cache_set(machine, number)?, true)
}

/// What can be used without swapping, or passing the limit of a cgroup above us.
fn available_bytes() -> Option<u64> {
    let groups = Process::myself().and_then(|process| process.cgroups()).map(|groups| groups.0).unwrap_or_default();
    let number = |path: &Path, name| fs::read_to_string(path.join(name)).ok()?.trim().parse::<u64>().ok();
    let mut room = Vec::from_iter(Meminfo::current().ok().and_then(|memory| memory.mem_available));
    for group in groups {
        let (mount, limit, usage) = match group.hierarchy {
            0 => ("/sys/fs/cgroup", "memory.max", "memory.current"),
            _ if group.controllers.iter().any(|it| it == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes")
            }
            _ => continue,
        };
        for path in Path::new(group.pathname.trim_start_matches('/')).ancestors().map(|it| Path::new(mount).join(it)) {
            // Usage includes files' pages, of which the idle ones give way.
            let stat = fs::read_to_string(path.join("memory.stat")).unwrap_or_default();
            let idle = stat.lines().find_map(|line| line.strip_prefix("inactive_file ")?.parse().ok()).unwrap_or(0);
            let used = number(&path, usage).unwrap_or(0).saturating_sub(idle);
            room.extend(number(&path, limit).map(|limit| limit.saturating_sub(used)));
        }
    }
    room.into_iter().min()
}

fn ram_set(machine: &Machine, available: Option<u64>) -> Outcome<u64> {
    let largest = machine.caches.iter().map(|cache| cache.bytes).max();
    let needed = largest.map_or(LEAST_RAM_SET, |largest| LEAST_OVERFLOW * largest);
    let wanted = (OVERFLOW * largest.unwrap_or(0)).clamp(LEAST_RAM_SET, MOST_RAM_SET);
    // Half is left for everyone else.
    let bytes = wanted.min(available.map_or(u64::MAX, |available| available / 2));
    if bytes < needed {
        return Err(Reason(format!(
            "it takes {} MiB to overflow the caches, and only {} MiB can be spared",
            needed / MB,
            bytes / MB
        )));
    }
    Ok(bytes)
}

pub fn ram(machine: &Machine) -> Outcome {
    level(machine, ram_set(machine, available_bytes())?, false)
}

#[cfg(test)]
mod tests {
    use whyslow_profile::Cache;

    use super::*;

    fn machine(sizes: &[u64]) -> Machine {
        let caches = sizes.iter().zip(1..).map(|(&bytes, level)| Cache { level, bytes, line_bytes: 64 }).collect();
        Machine { caches, ..Machine::default() }
    }

    #[test]
    fn a_working_set_belongs_to_one_level() {
        let usual = machine(&[32 << 10, MB, 32 * MB]);
        assert_eq!(
            [1, 2, 3, 4].map(|level| cache_set(&usual, level).ok()),
            [Some(16 << 10), Some(128 << 10), Some(4 * MB), None]
        );
        assert!(cache_set(&machine(&[32 << 10, 2 * MB, 3 * MB]), 3).is_err());
    }

    #[test]
    fn little_memory_is_a_reason_and_not_a_cache_measured_as_ram() {
        let usual = machine(&[32 << 10, MB, 32 * MB]);
        let sets = [8000, 200, 100].map(|available| ram_set(&usual, Some(available * MB)).ok());
        assert_eq!(sets, [Some(256 * MB), Some(100 * MB), None]);
    }
}
