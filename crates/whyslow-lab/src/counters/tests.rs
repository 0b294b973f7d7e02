use std::fs;

use whyslow_perf::Code;

use super::models::{self, Model};
use super::*;

/// Checks percentages against counts that were published with them. Each group starts with its leader's count.
fn check(model: &Model, groups: &[(u64, &[(&str, u64)])], published: &[(&str, f64)], error: f64) {
    let rate = |name: &str| {
        let found = |(leader, events): &(u64, &[(&str, u64)])| {
            events.iter().find(|it| it.0 == name).map(|it| it.1 as f64 / *leader as f64)
        };
        let is_counted = model.groups.iter().any(|group| group.iter().any(|it| it.0 == name));
        groups.iter().find_map(found).filter(|_| is_counted).unwrap_or(f64::NAN)
    };
    let shares = top_down::divide(model.method, &rate).unwrap();
    for (name, percent) in published {
        let share = shares.iter().find(|it| it.0 == *name).unwrap().2;
        assert!((share * 100.0 - percent).abs() <= error, "{name} is {share}");
    }
}

fn first_level(percents: [f64; 4]) -> Vec<(&'static str, f64)> {
    top_down::names().into_iter().zip(percents).collect()
}

/// From the review of Ian Rogers's Intel metrics on linux-kernel, October 2022.
#[test]
fn skylake_matches_perf() {
    let retiring = [("issued", 14613100390), ("retiring", 10194062626), ("recovery", 608066701)];
    let groups = [(5364230382, &retiring[..]), (5357291185, &[("frontend", 2928793077)])];
    check(&models::SKYLAKE, &groups, &first_level([14.0, 32.0, 7.0, 48.0]), 0.5);
}

/// From patches to `perf stat` by Kan Liang, July 2021, and Ian Rogers, November 2025.
#[test]
fn slot_events_match_perf() {
    let names = ["retiring", "bad", "frontend", "backend", "dropped", "heavy", "mispredicts", "empty", "memory"];
    let counts = |counts: &[u64]| Vec::from_iter(names.into_iter().zip(counts.iter().copied()));
    let server = counts(&[1554116, 1289585, 2810636, 2810636, 0, 231464, 1223453, 1884779, 1454917]);
    let mut published = first_level([33.2, 15.2, 33.2, 18.4]);
    published.extend([
        ("heavy-operations", 2.7),
        ("light-operations", 15.6),
        ("branch-mispredicts", 14.5),
        ("machine-clears", 0.8),
    ]);
    published.extend([
        ("fetch-latency", 22.3),
        ("fetch-bandwidth", 10.9),
        ("memory-bound", 17.2),
        ("core-bound", 16.0),
    ]);
    check(&models::GOLDEN_COVE, &[(8431908, &server)], &published, 0.05);

    let large = counts(&[2668927977, 803623987, 1555265776, 2792733013, 10790192]);
    check(&models::GOLDEN_COVE, &[(7782334296, &large)], &first_level([19.7, 10.4, 35.7, 34.1]), 0.05);
    let small = [("retiring", 279769310), ("frontend", 783519226), ("backend", 879845633)];
    check(&models::GRACEMONT, &[(457917232, &small)], &first_level([34.2, 15.1, 38.4, 12.2]), 0.05);
}

/// From a post of April 2026 in the blog of nazar-pc/abundance.
#[test]
fn zen_matches_perf() {
    let groups: [(u64, &[_]); 4] = [
        (
            4895089444,
            &[("issued", 20284275971), ("retiring", 18657737631), ("mispredicts", 21958894), ("clears", 51318)],
        ),
        (4894584247, &[("backend", 3602363546), ("memory", 681847357), ("stalls", 1068036530)]),
        (4894729709, &[("frontend", 5460578458), ("empty", 563718873)]),
        (4894939755, &[("sibling", 79739703)]),
    ];
    let mut published = first_level([18.6, 5.5, 12.3, 63.5]);
    published.extend([
        ("branch-mispredicts", 5.5),
        ("memory-bound", 7.8),
        ("core-bound", 4.4),
        ("smt-contention", 0.3),
    ]);
    published.extend([("fetch-latency", 11.5), ("fetch-bandwidth", 7.1)]);
    check(&models::ZEN_4, &groups, &published, 0.05);
}

/// From Jing Zhang's metrics for Neoverse N2 on linux-kernel, January 2023.
#[test]
fn neoverse_matches_perf() {
    let groups: [(u64, &[_]); 3] = [
        (3408960257, &[("stalls", 19576079610), ("retiring", 876324270), ("issued", 877673452)]),
        (3406548064, &[("frontend", 7961814801), ("mispredicts", 0)]),
        (3415528440, &[("backend", 11746647747)]),
    ];
    check(&models::EARLY_N2, &groups, &first_level([26.7, 0.0, 68.8, 5.1]), 0.05);
}

#[test]
fn events_that_count_nothing_give_no_shares() {
    for model in [&models::SKYLAKE, &models::GOLDEN_COVE, &models::GRACEMONT, &models::ZEN_4, &models::EARLY_N2] {
        assert!(top_down::divide(model.method, &|_| 0.0).is_err());
    }
}

/// A machine with these kinds of core, each with its type and an event that it lists.
pub(super) fn machine(cpuinfo: &str, cores: &[(&str, u32, &str)]) -> (tempfile::TempDir, System) {
    let root = tempfile::tempdir().unwrap();
    let write = |path: String, text: &str| {
        fs::create_dir_all(root.path().join(&path).parent().unwrap()).unwrap();
        fs::write(root.path().join(path), format!("{text}\n")).unwrap();
    };
    write("proc/cpuinfo".into(), cpuinfo);
    write("sys/kernel/tracing/events/sched/sched_switch/id".into(), "321");
    for (name, source, event) in cores {
        for (file, text) in [
            ("type", &*source.to_string()),
            ("cpus", "0-3"),
            ("format/event", "config:0-7,32-35"),
            ("format/umask", "config:8-15"),
            ("format/ldlat", "config1:0-15"),
            (&format!("events/{event}"), "event=0xcd,umask=0x1,ldlat=3"),
        ] {
            write(format!("sys/bus/event_source/devices/{name}/{file}"), text);
        }
    }
    let system = System::at(root.path());
    (root, system)
}

pub(super) fn x86(vendor: &str, family: u32, model: u32) -> String {
    format!("vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\nmodel name\t: 7")
}

#[test]
fn each_cpu_gets_its_own_events_in_groups_that_fit() {
    let arm =
        |part: u32| format!("CPU implementer\t: 0x41\nCPU variant\t: 0x0\nCPU part\t: {part:#x}\nCPU revision\t: 1");
    for (cpuinfo, listed, method, counters) in [
        (x86("GenuineIntel", 6, 0x55), "other", "Ok(Skylake", 4),
        (x86("GenuineIntel", 6, 0x6a), "topdown-retiring", "Ok(IceLake", 4),
        (x86("GenuineIntel", 6, 0x6a), "other", "does not offer", 0),
        (x86("GenuineIntel", 6, 0x8f), "topdown-mem-bound", "Ok(GoldenCove", 4),
        (x86("GenuineIntel", 6, 0xbe), "other", "Ok(Gracemont", 5),
        (x86("GenuineIntel", 6, 0xfe), "other", "no events for top-down", 0),
        (x86("AuthenticAMD", 0x19, 0x01), "other", "no events for top-down", 0),
        (x86("AuthenticAMD", 0x19, 0x11), "other", "width: 6", 5),
        (x86("AuthenticAMD", 0x1a, 0x44), "other", "width: 8", 5),
        (arm(0xd49), "other", "overcount: 1", 5),
        (arm(0xd40), "other", "frontend_penalty: 4", 5),
        (arm(0xd0c), "other", "no events for top-down", 0),
    ] {
        let plan = Plan::new(&machine(&cpuinfo, &[("cpu", 4, listed)]).1, &[], true).unwrap();
        let found = format!("{:?}", plan.cores[0].model.as_ref().map(|model| model.method));
        assert!(found.contains(method), "{cpuinfo}: {found}");
        for group in plan.groups.iter().filter(|group| group.is_model) {
            let is_fraction = |code: &&Code| code.config[0] & !0x700 == 0x8000;
            assert!(group.codes.iter().filter(|code| !is_fraction(code)).count() <= counters, "{group:?}");
            assert!(!group.codes.iter().any(|code| is_fraction(&code)) || group.codes[0].config[0] == 0x400);
        }
    }
}

#[test]
fn names_become_the_kernels_codes() {
    let (_root, system) = machine(&x86("AuthenticAMD", 0x19, 0x11), &[("cpu", 4, "mem-loads")]);
    let plan = |events: &str| Plan::new(&system, &[events.into()], true);
    let listed = "CS, {cpu/event=0x1a0,umask=1/,rc0},mem-loads,cpu/mem-loads,ldlat=30/,sched:sched_switch,mem:0x1000/8:w,llc-load-misses";
    let codes = Vec::from_iter(plan(listed).unwrap().groups.into_iter().map(|group| group.codes));
    let loads = |latency| vec![Code { config: [0x1cd, latency, 0], ..Code::new(4, 0) }];
    assert_eq!(
        codes,
        [
            vec![Code::new(1, 3)],
            vec![Code::new(4, 0x1_0000_01a0), Code::new(4, 0xc0)],
            loads(3),
            loads(30),
            vec![Code::new(2, 321)],
            vec![Code { source: 5, config: [0, 0x1000, 8], accesses: 2 }],
            vec![Code::new(3, 0x10002)],
        ]
    );
    for (events, message) in [
        ("cycels", "no such event"),
        ("", "no such event"),
        ("{cycles", "no such event"),
        ("cpu/umask=0x100/", "does not fit"),
        ("cpu/mask=1/", "no event or term `mask`"),
        ("gpu/event=1/", "no source `gpu`"),
        ("cycles:u", "leave out"),
        ("cs,context-switches", "named twice"),
    ] {
        assert!(plan(events).err().unwrap().contains(message), "{events}");
    }
}

fn tally(enabled: u64, running: u64, counts: &[u64]) -> Reading {
    Ok(Tally { enabled, running, counts: counts.into() })
}

#[test]
fn counts_are_scaled_for_turns_missed_and_never_for_time_on_another_kind_of_core() {
    let values = |system: &System, readings: &[Reading]| {
        let plan = Plan::new(system, &["{cycles,instructions}".into()], true).unwrap();
        let figures = figures::of(&plan, readings, None, Duration::from_secs(1));
        Vec::from_iter(figures[1..4].iter().map(|figure| (figure.value, figure.scaled)))
    };
    let (_root, plain) = machine("", &[("cpu", 4, "other")]);
    assert_eq!(values(&plain, &[tally(100, 25, &[10, 20])]), [40.0, 80.0, 2.0].map(|it| (Some(it), true)));
    assert_eq!(values(&plain, &[tally(100, 0, &[0, 0])]), [(None, false); 3]);

    let (_root, hybrid) =
        machine(&x86("GenuineIntel", 6, 0x97), &[("cpu_core", 4, "topdown-mem-bound"), ("cpu_atom", 10, "other")]);
    let readings = [tally(100, 99, &[0]), tally(100, 1, &[0]), tally(100, 99, &[90, 190]), tally(100, 1, &[10, 10])];
    assert_eq!(values(&hybrid, &readings), [100.0, 200.0, 2.0].map(|it| (Some(it), false)));
    let plan = Plan::new(&hybrid, &[], true).unwrap();
    assert_eq!([0, 1].map(|nth| plan.groups[nth].codes[0].config[0]), [4 << 32, 10 << 32]);
    assert_eq!(plan.groups.last().unwrap().codes[0], Code::new(10, 0x3c));
}

#[test]
fn the_limit_is_the_largest_flagged_cause_or_the_part_that_makes_most_of_it() {
    let (_root, system) = machine(&x86("GenuineIntel", 6, 0x8f), &[("cpu", 4, "topdown-mem-bound")]);
    let plan = Plan::new(&system, &[], true).unwrap();
    let named = |counts: &[u64]| {
        let mut readings = vec![Err(String::new()); plan.groups.len() - 1];
        readings.push(tally(1, 1, counts));
        limit(&Vec::from_iter(&figures::of(&plan, &readings, None, Duration::ZERO))).map(|limit| limit.name)
    };
    assert_eq!(named(&[100, 20, 5, 15, 60, 0, 5, 10, 50, 0]), Some("memory-bound"));
    assert_eq!(named(&[100, 20, 5, 15, 60, 0, 5, 10, 30, 0]), Some("backend-bound"));
    assert_eq!(named(&[100, 60, 10, 12, 18, 0, 5, 10, 10, 0]), None);
}
