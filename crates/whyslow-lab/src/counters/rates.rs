//! For CPUs that cannot count their pipeline's slots, the rates that come nearest. The codes are from AMD's tables in
//! Linux, and Arm's telemetry specifications.

use std::ops::RangeInclusive;

use super::Unit;
use super::system::Maker::{self, Amd, Arm};
use super::system::System;

/// One group of events, each shown as a rate against the first.
#[derive(Debug)]
pub(super) struct Rates {
    pub leader: u64,
    /// How many of the leader a rate is for.
    pub per: f64,
    pub unit: Unit,
    pub events: &'static [(&'static str, u64)],
}

const fn per_thousand_zen_instructions(events: &'static [(&'static str, u64)]) -> Rates {
    Rates { leader: 0xc0, per: 1000.0, unit: Unit::Ratio, events }
}

const ZEN_2_FILLS: Rates = per_thousand_zen_instructions(&[
    ("l2-fills-pki", 0x143),
    ("near-cache-fills-pki", 0x243),
    ("far-cache-fills-pki", 0x1043),
    ("ram-fills-pki", 0x4843),
]);

/// Zen 3 has a mask of its own for the other core complexes of the same node.
const ZEN_3_FILLS: Rates = per_thousand_zen_instructions(&[
    ("l2-fills-pki", 0x143),
    ("near-cache-fills-pki", 0x243),
    ("far-cache-fills-pki", 0x1443),
    ("ram-fills-pki", 0x4843),
]);

const ZEN_WALKS: Rates = per_thousand_zen_instructions(&[("dTLB-walks-pki", 0xf045)]);
const ZEN_OPERATIONS: Rates = Rates { leader: 0x76, per: 1.0, unit: Unit::Ratio, events: &[("ops-per-cycle", 0xc1)] };

const N1_STALLS: Rates = Rates {
    leader: 0x11,
    per: 1.0,
    unit: Unit::Share,
    events: &[("frontend-stall-rate", 0x23), ("backend-stall-rate", 0x24)],
};

type Models = &'static [RangeInclusive<u64>];

/// The maker, the family and the model numbers.
const CPUS: [(Maker, u64, Models, &[Rates]); 3] = [
    (Amd, 0x17, &[0x30..=0xff], &[ZEN_2_FILLS, ZEN_WALKS, ZEN_OPERATIONS]),
    (Amd, 0x19, &[0..=0xf, 0x20..=0x2f, 0x40..=0x5f], &[ZEN_3_FILLS, ZEN_WALKS, ZEN_OPERATIONS]),
    (Arm, 0x41, &[0xd0c..=0xd0c], &[N1_STALLS]),
];

pub(super) fn find(system: &System) -> &'static [Rates] {
    // Only the first core's identity is read.
    let Some(cpu) = system.cpu.filter(|_| !system.is_hybrid()) else { return &[] };
    let listed = CPUS.iter().find(|(maker, family, models, _)| {
        (*maker, *family) == (cpu.maker, cpu.family) && models.iter().any(|range| range.contains(&cpu.model))
    });
    listed.map_or(&[], |it| it.3)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use whyslow_perf::Tally;

    use super::super::system::{Cpu, Pmu};
    use super::super::{Plan, figures};
    use super::*;

    fn plan(maker: Maker, family: u64, model: u64) -> Plan {
        let pmus = vec![Pmu { name: "cpu".into(), source: 8, directory: "cpu".into() }];
        let cpu = Some(Cpu { maker, family, model, revision: 0 });
        Plan::new(&System { root: "/nonexistent".into(), cpu, pmus }, &[], true).unwrap()
    }

    #[test]
    fn only_the_listed_cpus_get_the_codes() {
        let first = |plan: Plan| {
            let group = plan.groups.into_iter().find(|group| group.rates.is_some())?;
            Some(Vec::from_iter(group.codes.iter().filter(|code| code.source == 8).map(|code| code.config[0])))
        };
        assert_eq!(first(plan(Amd, 0x17, 0x31)), Some(vec![0xc0, 0x143, 0x243, 0x1043, 0x4843]));
        assert_eq!(first(plan(Amd, 0x19, 0x21)), Some(vec![0xc0, 0x143, 0x243, 0x1443, 0x4843]));
        assert_eq!(first(plan(Arm, 0x41, 0xd0c)), Some(vec![0x11, 0x23, 0x24]));
        assert_eq!([first(plan(Amd, 0x17, 0x08)), first(plan(Amd, 0x19, 0x11))], [None, None]);
    }

    #[test]
    fn a_rate_is_against_its_own_leader_and_missing_where_nothing_was_counted() {
        let plan = plan(Amd, 0x19, 0x01);
        let ram = |counts: [u64; 5]| {
            let tally = Tally { enabled: 4, running: 1, counts: counts.into() };
            let reading = |events| if events == 5 { Ok(tally.clone()) } else { Err(String::new()) };
            let readings = Vec::from_iter(plan.groups.iter().map(|group| reading(group.codes.len())));
            let figures = figures::of(&plan, &readings, None, Duration::ZERO);
            figures.into_iter().find(|it| it.event == "ram-fills-pki").map(|it| (it.value, it.scaled)).unwrap()
        };
        assert_eq!(ram([2000, 40, 20, 0, 5]), (Some(2.5), true));
        assert_eq!(ram([2000, 40, 20, 0, 0]), (Some(0.0), true));
        assert_eq!([ram([2000, 0, 0, 0, 0]), ram([0, 1, 1, 1, 1])], [(None, false); 2]);
    }
}
