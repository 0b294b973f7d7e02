//! For each CPU, the events that say where its pipeline's slots go. The codes are from Intel's perfmon tables, AMD's
//! tables in Linux, and Arm's telemetry specifications.

use std::ops::RangeInclusive;

use super::system::Maker::{self, Amd, Arm, Intel};
use super::system::{Pmu, System};
use super::top_down::Method;

type Event = (&'static str, u64);

#[derive(Debug)]
pub(super) struct Model {
    pub method: Method,
    /// Leads every group. The other events are used as rates against it, so groups may run at different times.
    pub leader: Event,
    /// Each fits the counters that are left beside a sibling thread and the kernel's watchdog.
    pub groups: &'static [&'static [Event]],
    /// An event that the kernel must list. Without it, the codes would count something else.
    pub needs: Option<&'static str>,
    /// Whether one thread's counts cannot tell a sibling's slots from its own stalls.
    pub is_blind_to_sibling: bool,
}

const fn model(method: Method, leader: u64, groups: &'static [&'static [Event]]) -> Model {
    Model { method, leader: ("leader", leader), groups, needs: None, is_blind_to_sibling: false }
}

const MISSES: &[Event] = &[("mispredicts", 0xc5), ("clears", 0x104_01c3)];
const PORTS: &[Event] = &[("stalls", 0x400_04a3), ("one_port", 0x2a6), ("two_ports", 0x4a6)];

pub(super) const SKYLAKE: Model = Model {
    is_blind_to_sibling: true,
    ..model(
        Method::Skylake,
        0x3c,
        &[
            &[("issued", 0x10e), ("retiring", 0x2c2), ("recovery", 0x10d)],
            &[("frontend", 0x19c), ("empty", 0x400_019c)],
            &[("fused", 0x4c2), ("instructions", 0xc0)],
            &[("memory", 0x1400_14a3), ("stores", 0x40a6)],
            MISSES,
            PORTS,
        ],
    )
};

const ICE_LAKE: Model = Model {
    needs: Some("topdown-retiring"),
    ..model(
        Method::IceLake,
        0x400,
        &[
            &[
                ("retiring", 0x8000),
                ("bad", 0x8100),
                ("frontend", 0x8200),
                ("backend", 0x8300),
                ("dropped", 0x100d),
                ("restarts", 0x104_010d),
                ("empty", 0x500_019c),
            ],
            &[("retired", 0x2c2), ("issued", 0x10e), ("microcode", 0x3079)],
            &[("first_decoder", 0x156), ("first_decoder_cycles", 0x100_0156), ("decoded", 0x479)],
            &[("memory", 0x1400_14a3), ("stores", 0x200_40a6)],
            MISSES,
            PORTS,
        ],
    )
};

pub(super) const GOLDEN_COVE: Model = Model {
    needs: Some("topdown-mem-bound"),
    ..model(
        Method::GoldenCove,
        0x400,
        &[&[
            ("retiring", 0x8000),
            ("bad", 0x8100),
            ("frontend", 0x8200),
            ("backend", 0x8300),
            ("heavy", 0x8400),
            ("mispredicts", 0x8500),
            ("empty", 0x8600),
            ("memory", 0x8700),
            ("dropped", 0x10ad),
        ]],
    )
};

pub(super) const GRACEMONT: Model = model(
    Method::Gracemont,
    0x3c,
    &[
        &[("frontend", 0x71), ("backend", 0x74), ("retiring", 0xc2)],
        &[("empty", 0x7271), ("mispredicts", 0x473), ("heavy", 0x1c2)],
    ],
);

const ZEN_BACK: &[Event] =
    &[("backend", 0x1_0000_1ea0), ("memory", 0xa2d6), ("stalls", 0x2d6), ("sibling", 0x1_0000_60a0)];

pub(super) const ZEN_4: Model = model(
    Method::Zen { width: 6.0 },
    0x76,
    &[
        &[("issued", 0x7aa), ("retiring", 0xc1), ("mispredicts", 0xc3), ("clears", 0x96)],
        &[("frontend", 0x1_0000_01a0), ("empty", 0x1_0600_01a0), ("heavy", 0x1_0000_00c2)],
        ZEN_BACK,
    ],
);

const ZEN_5: Model = model(
    Method::Zen { width: 8.0 },
    0x76,
    &[
        &[("issued", 0x7aa), ("retiring", 0xc1), ("mispredicts", 0xc3), ("clears", 0x19f)],
        &[("frontend", 0x1_0000_01a0), ("empty", 0x1_0800_01a0), ("heavy", 0x1_0000_00c2)],
        ZEN_BACK,
    ],
);

const fn neoverse(width: f64, frontend_penalty: f64, overcount: f64) -> Model {
    model(
        Method::Neoverse { width, frontend_penalty, overcount },
        0x11,
        &[
            &[("stalls", 0x3f), ("retiring", 0x3a), ("issued", 0x3b)],
            &[("frontend", 0x3e), ("backend", 0x3d), ("mispredicts", 0x10)],
        ],
    )
}

/// Before r0p3, it counts one stalled slot too many in each cycle.
pub(super) const EARLY_N2: Model = neoverse(5.0, 1.0, 1.0);

/// The maker, the family and the model numbers.
const CPUS: [(Maker, u64, &[RangeInclusive<u64>], &Model); 9] = [
    (Intel, 6, &[0x4e..=0x4e, 0x55..=0x55, 0x5e..=0x5e, 0x8e..=0x8e, 0x9e..=0x9e, 0xa5..=0xa6], &SKYLAKE),
    (Intel, 6, &[0x6a..=0x6a, 0x6c..=0x6c, 0x7d..=0x7e, 0x8c..=0x8d, 0xa7..=0xa7], &ICE_LAKE),
    (
        Intel,
        6,
        &[0x8f..=0x8f, 0x97..=0x97, 0x9a..=0x9a, 0xb7..=0xb7, 0xba..=0xba, 0xbf..=0xbf, 0xcf..=0xcf],
        &GOLDEN_COVE,
    ),
    (Intel, 6, &[0xbe..=0xbe], &GRACEMONT),
    (Amd, 0x19, &[0x10..=0x1f, 0x30..=0x3f, 0x60..=0xff], &ZEN_4),
    (Amd, 0x1a, &[0..=0x2f, 0x40..=0x4f, 0x60..=0x7f], &ZEN_5),
    (Arm, 0x41, &[0xd49..=0xd49], &neoverse(5.0, 1.0, 0.0)),
    (Arm, 0x41, &[0xd40..=0xd40], &neoverse(8.0, 4.0, 0.0)),
    (Arm, 0x41, &[0xd4f..=0xd4f], &neoverse(8.0, 1.0, 0.0)),
];

/// The model for one kind of core, or why there is none.
pub(super) fn find(system: &System, core: &Pmu) -> Result<&'static Model, String> {
    let unknown = "this CPU has no events for top-down that whyslow knows";
    // Only the first core's identity is read.
    let cpu = system.cpu.filter(|cpu| cpu.maker != Arm || !system.is_hybrid()).ok_or(unknown)?;
    let listed = CPUS.iter().find(|(maker, family, models, _)| {
        (*maker, *family) == (cpu.maker, cpu.family) && models.iter().any(|range| range.contains(&cpu.model))
    });
    let model = match listed.ok_or(unknown)?.3 {
        _ if core.name == "cpu_atom" => &GRACEMONT,
        _ if (cpu.maker, cpu.model) == (Arm, 0xd49) && cpu.revision < 3 => &EARLY_N2,
        model => model,
    };
    match model.needs {
        Some(name) if core.event(name).is_none() => Err("the kernel does not offer this CPU's slot events".into()),
        _ => Ok(model),
    }
}
