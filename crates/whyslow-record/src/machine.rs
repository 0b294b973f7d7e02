//! Describes the machine.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use procfs::process::Process;
use whyslow_perf::cpu_list;
use whyslow_profile::{Cache, Machine};

fn read(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn allowed_cpus(pid: u32) -> Option<Vec<u16>> {
    let set = sched_getaffinity(Pid::from_raw(pid as i32)).ok()?;
    Some((0..CpuSet::count()).filter(|&cpu| set.is_set(cpu) == Ok(true)).map(|cpu| cpu as u16).collect())
}

/// Their numbers can have gaps. In a container, the list may be narrowed to a count that has the wrong numbers.
pub(crate) fn online_cpus() -> Vec<u16> {
    let listed = read("/sys/devices/system/cpu/online").and_then(|list| cpu_list(&list));
    let mut cpus: Vec<u16> = listed.into_iter().chain(allowed_cpus(0)).flatten().collect();
    cpus.sort_unstable();
    cpus.dedup();
    cpus
}

fn cache(directory: &Path) -> Option<Cache> {
    read(directory.join("type")).filter(|kind| kind != "Instruction")?;
    Some(Cache {
        level: read(directory.join("level"))?.parse().ok()?,
        bytes: read(directory.join("size"))?.strip_suffix('K')?.parse::<u64>().ok()? << 10,
        line_bytes: read(directory.join("coherency_line_size"))?.parse().ok()?,
    })
}

/// The cores that one cgroup's bandwidth limit allows, in either version of the interface.
fn quota(directory: &Path) -> Option<f64> {
    let version_1 = || {
        Some(format!("{} {}", read(directory.join("cpu.cfs_quota_us"))?, read(directory.join("cpu.cfs_period_us"))?))
    };
    let limit = read(directory.join("cpu.max")).or_else(version_1)?;
    let (quota, period) = limit.split_once(' ')?;
    Some(quota.parse::<f64>().ok()? / period.parse::<f64>().ok()?).filter(|&cores| cores > 0.0)
}

/// How many cores a process can keep busy, given its affinity and the tightest quota of the cgroups above it.
pub(crate) fn usable_cores(pid: u32) -> Option<f64> {
    let groups =
        Process::new(pid as i32).and_then(|process| process.cgroups()).map(|groups| groups.0).unwrap_or_default();
    let quotas = groups.iter().flat_map(|group| {
        let has_cpu = group.controllers.iter().any(|controller| controller == "cpu");
        let mount =
            if has_cpu { Some("/sys/fs/cgroup/cpu") } else { (group.hierarchy == 0).then_some("/sys/fs/cgroup") };
        let above = Path::new(group.pathname.trim_start_matches('/')).ancestors();
        above.filter_map(move |path| quota(&Path::new(mount?).join(path)))
    });
    // A program may pin each thread to a core of its own.
    let threads = crate::proc::threads(pid).into_iter().take(4 * CpuSet::count());
    let cpus: BTreeSet<u16> = threads.filter_map(|task| allowed_cpus(task.tid)).flatten().collect();
    (!cpus.is_empty()).then(|| quotas.fold(cpus.len() as f64, f64::min))
}

/// The machine as the process `pid` sees it, without measured costs.
pub fn describe(pid: u32) -> Machine {
    use std::io::{BufRead, BufReader};
    // The kernel works out each CPU's entry as it is read, which is slow on a large machine.
    let lines = fs::File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let first: Vec<String> =
        lines.map_while(Result::ok).take_while(|line| !line.starts_with("stepping") && !line.is_empty()).collect();
    let field = |name| Some(first.iter().find(|line| line.starts_with(name))?.split_once(':')?.1.trim().to_owned());
    Machine {
        architecture: std::env::consts::ARCH.to_owned(),
        kernel: read("/proc/sys/kernel/osrelease").unwrap_or_default(),
        cpu: field("model name").unwrap_or_default(),
        cpu_family: field("cpu family").and_then(|family| family.parse().ok()),
        online_cpus: online_cpus().len() as u32,
        usable_cores: usable_cores(pid),
        caches: (0..8)
            .filter_map(|index| cache(format!("/sys/devices/system/cpu/cpu0/cache/index{index}").as_ref()))
            .collect(),
        costs: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_numbers_can_have_gaps() {
        assert_eq!(cpu_list("0-2,5,64-65"), Some(vec![0, 1, 2, 5, 64, 65]));
    }

    #[test]
    fn quotas_are_read_from_both_cgroup_versions() {
        let directory = tempfile::tempdir().unwrap();
        let after = |name: &str, text: &str| {
            fs::write(directory.path().join(name), text).unwrap();
            quota(directory.path())
        };
        after("cpu.cfs_period_us", "100000\n");
        assert_eq!(after("cpu.cfs_quota_us", "-1\n"), None);
        assert_eq!(after("cpu.cfs_quota_us", "50000\n"), Some(0.5));
        assert_eq!(after("cpu.max", "max 100000\n"), None);
        assert_eq!(after("cpu.max", "250000 100000\n"), Some(2.5));
    }
}
