//! The time in a trace, on the clock of perf's other records. It only puts things in order: blocks are timed in cycles.

use whyslow_binary::Bytes;

use super::packets::Packet;

/// What AUXTRACE_INFO and the event say of the trace.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    shift: u32,
    multiplier: u64,
    zero: u64,
    /// Whether it has times that can be converted.
    pub(super) has_times: bool,
    pub(super) has_cycles: bool,
    pub(super) is_snapshot: bool,
    /// The lowest of the crystal clock's bits that an MTC has.
    tick_shift: u32,
    /// The TSC's rate over the crystal's.
    ratio: (u64, u64),
}

impl Setup {
    /// `config` gives that of the event of a PMU.
    pub(super) fn new(info: &[u8], config: impl Fn(u64) -> Option<u64>) -> Option<Self> {
        // Old versions of perf end after the tenth word.
        Bytes::at(info, 8 * 9).u64()?;
        let word = |nth: u64| Bytes::at(info, 8 * nth).u64().unwrap_or(0);
        let config = config(word(0))?;
        Some(Self {
            shift: Some(word(1)).filter(|&shift| shift < 64)? as u32,
            multiplier: word(2),
            zero: word(3),
            has_times: word(4) != 0 && config & word(5) != 0,
            has_cycles: config & word(14) != 0,
            is_snapshot: word(8) != 0,
            tick_shift: (config & word(11)).unbounded_shr(word(11).trailing_zeros()) as u32 & 15,
            ratio: (word(12), word(13)),
        })
    }

    fn nanos(&self, ticks: u64) -> u64 {
        let since = (u128::from(ticks) * u128::from(self.multiplier)) >> self.shift;
        self.zero.wrapping_add(since as u64).min(i64::MAX as u64)
    }

    fn ticks(&self, crystal: u64) -> u64 {
        (u128::from(crystal) * u128::from(self.ratio.0)).checked_div(self.ratio.1.into()).unwrap_or(0) as u64
    }
}

/// The crystal clock since the last TSC packet.
struct Crystal {
    /// The TSC at the MTC period that had that packet.
    base: u64,
    periods: u64,
    last: u8,
}

#[derive(Default)]
pub(super) struct Clock {
    /// The next packet is from this time, or a little later.
    pub(super) now: u64,
    /// The highest byte of the TSC, which packets lack.
    high: u64,
    stamp: u64,
    crystal: Option<Crystal>,
}

impl Clock {
    /// `reference` is the TSC when perf copied the trace.
    pub(super) fn new(reference: u64) -> Self {
        Self { high: reference & 0xff << 56, ..Self::default() }
    }

    pub(super) fn take(&mut self, packet: Packet, setup: &Setup) {
        let shift = setup.tick_shift;
        match (packet, &mut self.crystal) {
            (Packet::Time(ticks), _) => {
                (self.stamp, self.crystal) = (self.high | ticks, None);
                self.now = setup.nanos(self.stamp);
            }
            (Packet::Crystal(count, fast), _) => {
                let into_period = setup.ticks(u64::from(count) & ((1 << shift) - 1));
                let base = self.stamp.saturating_sub(fast.into()).saturating_sub(into_period);
                self.crystal = Some(Crystal { base, periods: 0, last: (count >> shift) as u8 });
            }
            (Packet::Tick(bits), Some(crystal)) => {
                let step = u64::from(bits.wrapping_sub(std::mem::replace(&mut crystal.last, bits)));
                // The first step is from a TMA, which has only 16 bits.
                crystal.periods += match (crystal.periods, step) {
                    (0, _) => step & (0xffff >> shift),
                    (_, 0) => 256,
                    _ => step,
                };
                let ticks = crystal.base.saturating_add(setup.ticks(crystal.periods << shift));
                self.now = self.now.max(setup.nanos(ticks));
            }
            _ => {}
        }
    }
}
