//! Instructions, cycles and energy, where the machine gives them.

use std::path::Path;

use whyslow_perf::{Counter, Event};

use crate::counters::energy::{Meters, POWERCAP};

pub(super) struct Counters {
    work: Option<[Event; 2]>,
    meters: Meters,
}

pub(super) struct Reading {
    work: Option<[u64; 2]>,
    energy: Option<Vec<u64>>,
}

impl Counters {
    pub(super) fn open() -> Self {
        Self::with([Counter::Instructions, Counter::Cycles], POWERCAP.as_ref())
    }

    fn with(work: [Counter; 2], powercap: &Path) -> Self {
        let [first, second] = work.map(|counter| Event::count_children(counter).ok());
        Self { work: first.zip(second).map(Into::into), meters: Meters::open(powercap) }
    }

    pub(super) fn read(&self) -> Reading {
        let work = self.work.as_ref().and_then(|[first, second]| Some([first.count().ok()?, second.count().ok()?]));
        Reading { work, energy: self.meters.read() }
    }

    /// What was counted since `before`, and the joules.
    pub(super) fn since(&self, before: &Reading) -> (Option<[u64; 2]>, Option<f64>) {
        let now = self.read();
        let work = now.work.zip(before.work).map(|(now, then)| [0, 1].map(|nth| now[nth].saturating_sub(then[nth])));
        let joules = before.energy.as_ref().zip(now.energy).map(|(then, now)| self.meters.joules(then, &now));
        (work.filter(|work| work[1] > 0), joules)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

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
