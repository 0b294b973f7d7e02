//! The energy that the CPU packages use, by RAPL: from the `power` source of perf events, or else from powercap.

use std::fs;
use std::path::PathBuf;

use whyslow_perf::Group;

use super::names;
use super::system::{System, cpus_in, number_in};

/// Joules, or why they are not known.
pub(super) type Energy = Result<f64, String>;

const NO_METER: &str = "the kernel offers no RAPL meter, as in most VMs";
const REFUSED: &str = "the RAPL meters need root, or kernel.perf_event_paranoid at 0";
const UNREADABLE: &str = "a RAPL meter could not be read";

/// One package's energy.
enum Meter {
    /// In units of `joules`. The kernel takes care of wrapping.
    Event { group: Group, joules: f64 },
    /// In microjoules, which wrap round at `range`.
    File { path: PathBuf, range: u64 },
}

impl Meter {
    fn read(&self) -> Option<u64> {
        match self {
            Self::Event { group, .. } => Some(group.read().ok()?.counts[0]),
            Self::File { path, .. } => number_in(path),
        }
    }

    fn joules(&self, then: u64, now: u64) -> f64 {
        match self {
            Self::Event { joules, .. } => now.saturating_sub(then) as f64 * joules,
            Self::File { range, .. } => now.checked_sub(then).unwrap_or(range.saturating_sub(then) + now) as f64 / 1e6,
        }
    }
}

/// Nothing if there are none. The source lists one CPU of each package.
fn events(system: &System) -> Option<Result<Vec<Meter>, &'static str>> {
    let pmu = system.pmus.iter().find(|pmu| pmu.name == "power")?;
    let joules = pmu.event("energy-pkg.scale")?.trim().parse().ok()?;
    let (code, _) = names::resolve("power/energy-pkg/", system, None).ok()?;
    let meter = |cpu| match Group::of_cpu(code, cpu) {
        Ok(group) => Ok(Meter::Event { group, joules }),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => Err(REFUSED),
        Err(_) => Err(UNREADABLE),
    };
    Some(cpus_in(&pmu.directory.join("cpumask"))?.into_iter().map(meter).collect())
}

/// Nothing if there are none.
fn files(system: &System) -> Option<Result<Vec<Meter>, &'static str>> {
    let meter = |entry: fs::DirEntry| {
        let (zone, path) = (entry.path(), entry.path().join("energy_uj"));
        // The same packages can be listed again under another interface.
        let is_package = entry.file_name().to_str()?.starts_with("intel-rapl:")
            && fs::read_to_string(zone.join("name")).ok()?.starts_with("package");
        let range = number_in(&zone.join("max_energy_range_uj")).filter(|_| is_package)?;
        Some(number_in(&path).map(|_| Meter::File { path, range }).ok_or(REFUSED))
    };
    let meters = Vec::from_iter(fs::read_dir(system.root.join("sys/class/powercap")).ok()?.flatten().filter_map(meter));
    (!meters.is_empty()).then(|| meters.into_iter().collect())
}

/// Every package's meter, or none: a sum of some would pass for the whole.
pub(super) struct Meters {
    meters: Result<Vec<Meter>, &'static str>,
    last: Option<Vec<u64>>,
}

impl Meters {
    pub(super) fn open(system: &System) -> Self {
        let meters = match events(system) {
            Some(Ok(meters)) => Ok(meters),
            failed => files(system).or(failed).unwrap_or(Err(NO_METER)),
        };
        let mut meters = Self { meters, last: None };
        let _ = meters.take();
        meters
    }

    /// What was used since the last call.
    pub(super) fn take(&mut self) -> Energy {
        let meters = self.meters.as_ref().map_err(|why| *why)?;
        let before = std::mem::replace(&mut self.last, meters.iter().map(Meter::read).collect());
        let (before, now) = before.zip(self.last.as_ref()).ok_or(UNREADABLE)?;
        Ok(meters.iter().zip(before).zip(now).map(|((meter, then), &now)| meter.joules(then, now)).sum())
    }
}

pub(super) fn add(sum: &Energy, more: Energy) -> Energy {
    Ok(sum.clone()? + more?)
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::time::Duration;

    use super::super::figures;
    use super::*;

    fn write(directory: &Path, files: &[(&str, &str)]) {
        for (file, text) in files {
            fs::create_dir_all(directory.join(file).parent().unwrap()).unwrap();
            fs::write(directory.join(file), text).unwrap();
        }
    }

    fn zone(root: &Path, zone: &str, name: &str, energy: &str) {
        let files = [("name", name), ("energy_uj", energy), ("max_energy_range_uj", "9000000")];
        write(&root.join("sys/class/powercap").join(zone), &files);
    }

    /// A `power` source whose event is really one of another source.
    fn power(root: &Path, source: &str, event: &str) {
        let files = [
            ("type", source),
            ("cpumask", "0\n"),
            ("format/event", "config:0-7"),
            ("events/energy-pkg", event),
            ("events/energy-pkg.scale", "2.3283064365386962890625e-10\n"),
        ];
        write(&root.join("sys/bus/event_source/devices/power"), &files);
    }

    #[test]
    fn energy_is_summed_over_packages_and_wraps_round() {
        let root = tempfile::tempdir().unwrap();
        power(root.path(), "2000000000", "event=0x02");
        let zones = [("intel-rapl:0", "package-0"), ("intel-rapl:1", "package-1"), ("intel-rapl:0:0", "core")];
        let set = |all: [&str; 3]| zones.iter().zip(all).for_each(|(it, energy)| zone(root.path(), it.0, it.1, energy));
        set(["1000000", "8500000", "0"]);
        let mut meters = Meters::open(&System::at(root.path()));
        set(["3000000", "500000", "700000"]);
        let shown = figures::energy(meters.take(), Duration::from_secs(2));
        assert_eq!(shown.map(|figure| figure.value), [Some(3.0), Some(1.5)]);

        set(["3000000", "", "0"]);
        assert_eq!(Meters::open(&System::at(root.path())).take(), Err(REFUSED.into()));
    }

    #[test]
    fn a_meter_that_stands_still_is_not_measured() {
        let root = tempfile::tempdir().unwrap();
        assert_eq!(Meters::open(&System::at(root.path())).take(), Err(NO_METER.into()));
        zone(root.path(), "intel-rapl:0", "package-0", "5");
        for figure in figures::energy(Meters::open(&System::at(root.path())).take(), Duration::from_secs(1)) {
            assert!(figure.value.is_none() && figure.missing.unwrap().contains("did not advance"));
        }
    }

    #[test]
    fn the_power_source_is_read_in_its_own_unit_or_says_why_not() {
        let root = tempfile::tempdir().unwrap();
        // The kernel's clock stands in for the meter, where a whole CPU may be counted.
        power(root.path(), "1", "event=0x00");
        let mut meters = Meters::open(&System::at(root.path()));
        match meters.meters.as_deref() {
            Ok([meter]) => {
                assert_eq!(meter.joules(1 << 32, 4 << 32), 3.0);
                std::thread::sleep(Duration::from_millis(1));
                assert!(meters.take().unwrap() > 0.0);
            }
            other => assert!(matches!(other, Err(&REFUSED | &UNREADABLE))),
        }
    }
}
