//! How sysfs describes CPUs and their counters.

use std::path::Path;

/// The CPUs of a list such as `0-3,8`.
pub fn cpu_list(list: &str) -> Option<Vec<u16>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(cpus)
}

/// Whether the event source with this directory is the cores' own counters.
pub fn is_core_pmu(directory: &Path) -> bool {
    directory.ends_with("cpu") || directory.join("cpus").exists()
}
