//! The events that the kernel can deliver, and its codes for them.

use std::{fs, io};

use perf_event_open_sys::bindings::{self as sys, perf_event_attr};

use crate::Kind;
use crate::event::Event;

/// Something that the kernel can sample in a thread's own code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
#[non_exhaustive]
pub enum Source {
    /// Nanoseconds on a CPU. The kernel's least interval is 10,000.
    Timer,
    /// Page faults.
    PageFaults,
    /// Each time that the thread leaves a CPU or gets one, whatever the interval.
    ContextSwitches,
    /// Retired instructions. This and the rest need hardware counters.
    Instructions,
    /// Core cycles.
    Cycles,
    /// Retired branches.
    Branches,
    /// Mispredicted branches.
    BranchMisses,
    /// Loads that miss a cache. With AMD's IBS the interval is in cycles.
    CacheMisses,
}

/// One way to get a source's samples.
#[derive(Clone, Copy)]
struct Way {
    attributes: perf_event_attr,
    /// The code of an event that must lead it.
    leader: Option<u64>,
}

fn listed(file: &str) -> Option<String> {
    fs::read_to_string(format!("/sys/bus/event_source/devices/{file}")).ok()
}

/// The code in Intel's `event=0xcd,umask=0x1`.
fn intel_code(terms: &str) -> Option<u64> {
    let term = |name: &str| {
        let digits = terms.trim().split(',').find_map(|term| term.strip_prefix(name)?.strip_prefix("=0x"))?;
        u64::from_str_radix(digits, 16).ok()
    };
    Some(term("event")? | term("umask")? << 8)
}

impl Source {
    /// All of them.
    pub const ALL: &[Self] = &[
        Self::Timer,
        Self::PageFaults,
        Self::ContextSwitches,
        Self::Instructions,
        Self::Cycles,
        Self::Branches,
        Self::BranchMisses,
        Self::CacheMisses,
    ];

    /// Whether the calling thread can sample it here. Many containers refuse all, and most VMs the CPU's own.
    ///
    /// ```
    /// use whyslow_lwp::Source;
    ///
    /// let here = Vec::from_iter(Source::ALL.iter().filter(|source| source.is_available()));
    /// println!("{here:?}");
    /// ```
    pub fn is_available(self) -> bool {
        self.open(1 << 20, 0, |_| {}).is_ok()
    }

    pub(crate) fn kind(self) -> Kind {
        match self {
            Self::Timer => Kind::Timer,
            Self::PageFaults => Kind::PageFault,
            Self::ContextSwitches => Kind::Resumed,
            Self::Instructions => Kind::Instructions,
            Self::Cycles => Kind::Cycles,
            Self::Branches => Kind::Branch,
            Self::BranchMisses => Kind::BranchMiss,
            Self::CacheMisses => Kind::CacheMiss,
        }
    }

    /// The event that counts it.
    pub(crate) fn attributes(self) -> perf_event_attr {
        let (source, config) = match self {
            Self::Timer => (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_TASK_CLOCK),
            Self::PageFaults => (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_PAGE_FAULTS),
            Self::ContextSwitches => (sys::PERF_TYPE_SOFTWARE, sys::PERF_COUNT_SW_CONTEXT_SWITCHES),
            Self::Instructions => (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_INSTRUCTIONS),
            Self::Cycles => (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CPU_CYCLES),
            Self::Branches => (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BRANCH_INSTRUCTIONS),
            Self::BranchMisses => (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_BRANCH_MISSES),
            Self::CacheMisses => (sys::PERF_TYPE_HARDWARE, sys::PERF_COUNT_HW_CACHE_MISSES),
        };
        let size = size_of::<perf_event_attr>() as u32;
        let mut attributes = perf_event_attr { type_: source, size, config: config.into(), ..Default::default() };
        // Switches happen in the kernel, so counting them needs privilege.
        attributes.set_exclude_kernel((self != Self::ContextSwitches).into());
        attributes.set_exclude_hv(1);
        attributes
    }

    /// The ways to sample loads with their latency, by what `listed` finds among the kernel's sources of events.
    fn timed_loads(plain: Way, least_latency: u16, listed: impl Fn(&str) -> Option<String>) -> Vec<Way> {
        /// A load that takes longer has missed the first cache.
        const MISS_CYCLES: u16 = 8;
        let of = |source: &str, config: u64| {
            let type_ = listed(&format!("{source}/type"))?.trim().parse().ok()?;
            Some(perf_event_attr { type_, config, ..plain.attributes })
        };
        let intel = |core: &str| {
            let code = |name: &str| intel_code(&listed(&format!("{core}/events/{name}"))?);
            let mut attributes = of(core, code("mem-loads")?)?;
            attributes.config1 = least_latency.max(MISS_CYCLES).into();
            attributes.set_precise_ip(2);
            Some(Way { attributes, leader: code("mem-loads-aux") })
        };
        let amd = listed("ibs_op/format/swfilt").and_then(|_| of("ibs_op", 0)).map(|mut attributes| {
            (attributes.config2, attributes.sample_period) = (1, attributes.sample_period.next_multiple_of(16));
            Way { attributes, leader: None }
        });
        ["cpu", "cpu_core"].into_iter().filter_map(intel).chain(amd).collect()
    }

    /// Opens the best event that samples it, after any leader that this needs. `adjust` has the last word.
    pub(crate) fn open(
        self,
        interval: u64,
        least_latency: u16,
        adjust: impl Fn(&mut perf_event_attr),
    ) -> io::Result<(Event, Option<Event>)> {
        let mut attributes = self.attributes();
        attributes.sample_period = interval;
        if self == Self::ContextSwitches {
            // Its records need no privilege, where samples of its count would.
            (attributes.config, attributes.sample_period) = (sys::PERF_COUNT_SW_DUMMY.into(), 0);
            attributes.set_exclude_kernel(1);
            attributes.set_context_switch(1);
        }
        attributes.set_disabled(1);
        adjust(&mut attributes);
        let plain = Way { attributes, leader: None };
        let mut ways =
            if self == Self::CacheMisses { Self::timed_loads(plain, least_latency, listed) } else { Vec::new() };
        let mut precise = plain;
        precise.attributes.set_precise_ip(2);
        ways.extend((attributes.type_ == sys::PERF_TYPE_HARDWARE).then_some(precise));
        let open = |Way { attributes, leader }: Way| {
            let lead = |config| {
                let mut leading = perf_event_attr { config, ..attributes };
                (leading.config1, leading.sample_period) = (0, 0);
                leading.set_precise_ip(0);
                leading.set_disabled(0);
                Event::open(leading, None)
            };
            let leader = leader.map(lead).transpose()?;
            Ok((Event::open(attributes, leader.as_ref())?, leader))
        };
        ways.into_iter()
            .find_map(|way| open(way).ok())
            .map_or_else(|| open(plain), Ok)
            .map_err(|error| self.refusal(error))
    }

    pub(crate) fn refusal(self, error: io::Error) -> io::Error {
        let (kind, why) = match error.raw_os_error() {
            Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV) => {
                (io::ErrorKind::Unsupported, "the kernel sees no such counter, as in most VMs".into())
            }
            Some(libc::EACCES | libc::EPERM | libc::ENOSYS) => (
                io::ErrorKind::PermissionDenied,
                "perf events are refused, by kernel.perf_event_paranoid or by a container".into(),
            ),
            _ => (error.kind(), error.to_string()),
        };
        io::Error::new(kind, format!("cannot use {self:?}: {why}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ways(files: &[(&str, &str)], least_latency: u16) -> Vec<(u32, [u64; 4], Option<u64>)> {
        let mut attributes = Source::CacheMisses.attributes();
        attributes.sample_period = 1001;
        let listed = |file: &str| files.iter().find(|it| it.0 == file).map(|it| format!("{}\n", it.1));
        let brief = |Way { attributes: it, leader }: Way| {
            (it.type_, [it.config, it.config1, it.config2, it.sample_period], leader)
        };
        Source::timed_loads(Way { attributes, leader: None }, least_latency, listed).into_iter().map(brief).collect()
    }

    #[test]
    fn loads_are_timed_as_each_cpu_can() {
        let intel = [
            ("cpu/type", "4"),
            ("cpu/events/mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
            ("cpu/events/mem-loads-aux", "event=0x03,umask=0x82"),
        ];
        assert_eq!(ways(&intel[..2], 0), [(4, [0x1cd, 8, 0, 1001], None)]);
        assert_eq!(ways(&intel, 100), [(4, [0x1cd, 100, 0, 1001], Some(0x8203))]);
        let amd = [("ibs_op/type", "11"), ("ibs_op/format/swfilt", "config2:0")];
        assert_eq!(ways(&amd, 0), [(11, [0, 0, 1, 1008], None)]);
        assert_eq!(ways(&amd[..1], 0), []);
    }
}
