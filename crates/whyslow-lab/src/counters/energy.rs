//! The energy that the CPU packages use, by RAPL.

use std::fs;
use std::path::{Path, PathBuf};

use super::system::number_in;

pub(crate) const POWERCAP: &str = "/sys/class/powercap";

/// A package's energy in microjoules, which wraps round at `range`.
struct Meter {
    path: PathBuf,
    range: u64,
}

pub(crate) struct Meters(Vec<Meter>);

impl Meters {
    pub(crate) fn open(root: &Path) -> Self {
        let meter = |entry: fs::DirEntry| {
            let (zone, path) = (entry.path(), entry.path().join("energy_uj"));
            // The same packages can be listed again under another interface.
            let is_package = entry.file_name().to_str()?.starts_with("intel-rapl:")
                && fs::read_to_string(zone.join("name")).ok()?.starts_with("package");
            let range = number_in(&zone.join("max_energy_range_uj")).filter(|_| is_package)?;
            number_in(&path).map(|_| Meter { path, range })
        };
        Self(fs::read_dir(root).into_iter().flatten().flatten().filter_map(meter).collect())
    }

    pub(crate) fn read(&self) -> Option<Vec<u64>> {
        self.0.iter().map(|meter| number_in(&meter.path)).collect::<Option<_>>().filter(|_| !self.0.is_empty())
    }

    /// What was used between two readings.
    pub(crate) fn joules(&self, before: &[u64], after: &[u64]) -> f64 {
        let used = |(meter, (&then, &now)): (&Meter, (&u64, &u64))| {
            now.checked_sub(then).unwrap_or(meter.range.saturating_sub(then) + now)
        };
        self.0.iter().zip(before.iter().zip(after)).map(used).sum::<u64>() as f64 / 1e6
    }
}
