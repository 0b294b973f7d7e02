//! Instructions, cycles and energy, where the machine gives them.

use std::fs;
use std::path::{Path, PathBuf};

use whyslow_perf::{Counter, Event};

/// A package's energy in microjoules, which wraps round at `range`.
struct Meter {
    path: PathBuf,
    range: u64,
}

fn number(path: &Path) -> Option<u64> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn meters(root: &Path) -> Vec<Meter> {
    let meter = |entry: fs::DirEntry| {
        let (zone, path) = (entry.path(), entry.path().join("energy_uj"));
        // The same packages can be listed again under another interface.
        let is_package = entry.file_name().to_str()?.starts_with("intel-rapl:")
            && fs::read_to_string(zone.join("name")).ok()?.starts_with("package");
        number(&path)
            .filter(|_| is_package)
            .zip(number(&zone.join("max_energy_range_uj")))
            .map(|(_, range)| Meter { path, range })
    };
    fs::read_dir(root).into_iter().flatten().flatten().filter_map(meter).collect()
}

pub(super) struct Counters {
    work: Option<[Event; 2]>,
    meters: Vec<Meter>,
}

pub(super) struct Reading {
    work: Option<[u64; 2]>,
    energy: Option<Vec<u64>>,
}

impl Counters {
    pub(super) fn open() -> Self {
        Self::with([Counter::Instructions, Counter::Cycles], "/sys/class/powercap".as_ref())
    }

    fn with(work: [Counter; 2], powercap: &Path) -> Self {
        let [first, second] = work.map(|counter| Event::count_children(counter).ok());
        Self { work: first.zip(second).map(Into::into), meters: meters(powercap) }
    }

    pub(super) fn read(&self) -> Reading {
        let work = self.work.as_ref().and_then(|[first, second]| Some([first.count().ok()?, second.count().ok()?]));
        Reading { work, energy: self.meters.iter().map(|meter| number(&meter.path)).collect() }
    }

    /// What was counted since `before`, and the joules.
    pub(super) fn since(&self, before: &Reading) -> (Option<[u64; 2]>, Option<f64>) {
        let now = self.read();
        let work = now.work.zip(before.work).map(|(now, then)| [0, 1].map(|nth| now[nth].saturating_sub(then[nth])));
        let used = |(now, then): (&Vec<u64>, &Vec<u64>)| {
            let each = self.meters.iter().zip(now).zip(then).map(|((meter, &now), &then)| {
                if now >= then { now - then } else { meter.range.saturating_sub(then) + now }
            });
            each.sum::<u64>() as f64 / 1e6
        };
        (
            work.filter(|work| work[1] > 0),
            now.energy.as_ref().zip(before.energy.as_ref()).map(used).filter(|_| !self.meters.is_empty()),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn energy_is_summed_over_packages_and_wraps_round() {
        let root = tempfile::tempdir().unwrap();
        let write = |zone: &str, name: &str, energy: u64| {
            fs::create_dir_all(root.path().join(zone)).unwrap();
            for (file, text) in
                [("name", name.into()), ("energy_uj", energy.to_string()), ("max_energy_range_uj", "9000000".into())]
            {
                fs::write(root.path().join(zone).join(file), text).unwrap();
            }
        };
        let zones = [("intel-rapl:0", "package-0"), ("intel-rapl:1", "package-1"), ("intel-rapl:0:0", "core")];
        zones.iter().zip([1_000_000, 8_500_000, 0]).for_each(|((zone, name), energy)| write(zone, name, energy));
        let counters = Counters::with([Counter::Nothing; 2], root.path());
        let before = counters.read();
        zones.iter().zip([3_000_000, 500_000, 700_000]).for_each(|((zone, name), energy)| write(zone, name, energy));
        assert_eq!(counters.since(&before), (None, Some(3.0)));
    }
}
