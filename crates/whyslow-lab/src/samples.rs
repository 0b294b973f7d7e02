//! Many short samples, reduced to figures that interruptions do not move.

/// The best sample is taken this far from the lowest, which may owe its place to a disturbed calibration.
const BEST_QUANTILE: f64 = 0.02;
/// Calibrations that differ by more than this saw an interrupt, or a change of the clock's speed.
const CALIBRATIONS_AGREE: f64 = 0.01;
/// A median of fewer says little.
pub const ENOUGH: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    pub best: f64,
}

impl Spread {
    /// Nothing, unless there are enough samples and they show a cost.
    pub fn of(samples: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut samples: Vec<f64> = samples.into_iter().filter(|sample| sample.is_finite()).collect();
        samples.sort_by(f64::total_cmp);
        let median = *samples.get(samples.len() / 2).filter(|&&median| median > 0.0 && samples.len() >= ENOUGH)?;
        // A sample that is a difference can be negative.
        samples.retain(|&sample| sample > 0.0);
        Some(Self { median, best: samples[(samples.len() as f64 * BEST_QUANTILE) as usize] })
    }
}

/// A time, between two measurements of a cycle's length. All are in nanoseconds.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Sample {
    pub cycle_before: f64,
    pub nanos: f64,
    pub cycle_after: f64,
}

impl Sample {
    /// Calibrates around `measure`, which gives nanoseconds. Without a calibration, the cycle's length is NaN.
    pub fn take<E>(measure: impl FnOnce() -> Result<f64, E>) -> Result<Self, E> {
        let cycle = || crate::arch::cycle_ns().unwrap_or(f64::NAN);
        Ok(Self { cycle_before: cycle(), nanos: measure()?, cycle_after: cycle() })
    }

    /// The time in core cycles, if the clock was steady.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "only `asm` needs it"))]
    pub fn cycles(&self) -> Option<f64> {
        let is_steady = (self.cycle_before / self.cycle_after - 1.0).abs() <= CALIBRATIONS_AGREE;
        is_steady.then(|| self.nanos / self.cycle_before.min(self.cycle_after))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outliers_move_neither_figure() {
        let samples = [0.1, 900.0, f64::NAN].into_iter().chain([3.0; 30]).chain([4.0; 70]);
        assert_eq!(Spread::of(samples), Some(Spread { median: 4.0, best: 3.0 }));
    }

    #[test]
    fn no_evidence_is_not_zero() {
        assert_eq!([Spread::of([1.0; 2]), Spread::of([0.0; 9]), Spread::of([])], [None; 3]);
    }

    #[test]
    fn a_changing_clock_gives_no_cycles() {
        let cycles = |cycle_after| Sample { cycle_before: 0.5, nanos: 2.0, cycle_after }.cycles();
        assert_eq!([0.501, 0.6, f64::NAN].map(cycles), [Some(4.0), None, None]);
    }
}
