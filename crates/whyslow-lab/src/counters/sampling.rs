//! Which events to sample for what `record --event` names.

use std::num::NonZeroU32;

use whyslow_perf::{Code, Detail, Sampled};

use super::plan::{NO_COUNTERS, Plan};
use super::system::{Pmu, System, number_in};
use super::top_down::Method;
use super::{models, names};

/// A sample of any of top-down's events stands for about this many slots.
const SLOTS_PER_SAMPLE: f64 = 40_000_003.0;

type Group = Vec<Sampled>;

/// A period that gives a busy thread some hundreds of samples a second. Primes stay out of step with loops.
fn usual_period(name: &str, code: Code) -> u64 {
    match name {
        _ if code.is_clock() => 1_000_003,
        "page-faults" | "minor-faults" => 101,
        _ if code.is_software() => 1,
        "cycles" | "instructions" | "ref-cycles" | "last-branches" => 4_000_037,
        // IBS takes only multiples of 16.
        "ibs_op" => 4_000_048,
        "mem-loads" => 100_003,
        _ if name.ends_with("misses") => 20_011,
        _ => 500_009,
    }
}

fn sampled(name: &str, code: Code, detail: Detail) -> Sampled {
    Sampled { name: name.into(), code, period: usual_period(name, code), detail }
}

/// The first level of top-down as a sum over events that can be sampled, which Intel's fractions cannot. Each has what
/// it adds to the front end, bad speculation, the back end and retiring.
fn terms(method: Method) -> Vec<(&'static str, u64, [f64; 4])> {
    // Where bad speculation is what the others leave, each takes from it.
    const FRONT: [f64; 4] = [1.0, -1.0, 0.0, 0.0];
    const BACK: [f64; 4] = [0.0, -1.0, 1.0, 0.0];
    const RETIRED: [f64; 4] = [0.0, -1.0, 0.0, 1.0];
    match method {
        Method::Skylake => vec![
            ("cycles", 0x3c, [0.0, 0.0, 4.0, 0.0]),
            ("frontend", 0x19c, [1.0, 0.0, -1.0, 0.0]),
            ("issued", 0x10e, [0.0, 1.0, -1.0, 0.0]),
            ("retiring", 0x2c2, RETIRED),
            ("recovery", 0x10d, [0.0, 4.0, -4.0, 0.0]),
        ],
        Method::IceLake | Method::GoldenCove => vec![
            ("slots", 0x1a4, [0.0, 1.0, 0.0, 0.0]),
            ("frontend", 0x19c, FRONT),
            ("backend", 0x2a4, BACK),
            ("retiring", 0x2c2, RETIRED),
        ],
        Method::Gracemont => vec![
            ("cycles", 0x3c, [0.0, 5.0, 0.0, 0.0]),
            ("frontend", 0x71, FRONT),
            ("backend", 0x74, BACK),
            ("retiring", 0xc2, RETIRED),
        ],
        Method::Zen { .. } => vec![
            ("issued", 0x7aa, [0.0, 1.0, 0.0, 0.0]),
            ("frontend", 0x1_0000_01a0, [1.0, 0.0, 0.0, 0.0]),
            ("backend", 0x1_0000_1ea0, [0.0, 0.0, 1.0, 0.0]),
            ("retiring", 0xc1, RETIRED),
        ],
        Method::Neoverse { width, frontend_penalty, overcount } => vec![
            ("cycles", 0x11, [-overcount, width + overcount, 0.0, 0.0]),
            ("frontend", 0x3e, FRONT),
            ("backend", 0x3d, BACK),
            ("retiring", 0x3a, RETIRED),
            ("mispredicts", 0x10, [-frontend_penalty, 4.0, frontend_penalty - 4.0, 0.0].map(|it| it * width)),
        ],
    }
}

fn top_down(system: &System, core: &Pmu) -> Result<Group, String> {
    let method = models::find(system, core)?.method;
    let has_watchdog = number_in(&system.root.join("proc/sys/kernel/nmi_watchdog")) == Some(1);
    if matches!(method, Method::Skylake) && system.has_siblings() && has_watchdog {
        let remedy = "sudo sysctl kernel.nmi_watchdog=0";
        return Err(format!("the kernel's watchdog holds a counter that it needs. To free it: {remedy}"));
    }
    let kind = if system.is_hybrid() { format!("{}.", core.name) } else { String::new() };
    let event = |(name, config, slots): (&str, u64, [f64; 4])| Sampled {
        name: format!("top-down.{kind}{name}"),
        code: Code::new(core.source, config),
        period: (SLOTS_PER_SAMPLE / slots.into_iter().map(f64::abs).fold(1.0, f64::max)) as u64 | 1,
        detail: Detail::Slots(slots),
    };
    Ok(terms(method).into_iter().map(event).collect())
}

fn last_branches(system: &System, core: &Pmu) -> Result<Group, String> {
    if number_in(&core.directory.join("caps/branches")).unwrap_or(0) == 0 {
        return Err("this CPU keeps no record of its last branches, or the hypervisor hides it".into());
    }
    // Zen 3 records branches only for an event of its own.
    let trigger = if core.event("branch-brs").is_some() { "branch-brs" } else { "cycles" };
    Ok(vec![sampled("last-branches", names::resolve(trigger, system, Some(core))?.0, Detail::Branches)])
}

fn accesses(name: &str, system: &System, core: &Pmu) -> Result<Group, String> {
    let resolve = |name: &str, detail| Ok(sampled(name, names::resolve(name, system, Some(core))?.0, detail));
    if core.event(name).is_some() {
        let needs_companion = name == "mem-loads" && core.event("mem-loads-aux").is_some();
        let companion = needs_companion.then(|| resolve("mem-loads-aux", Detail::Companion));
        return companion.into_iter().chain([resolve(name, Detail::Memory)]).collect();
    }
    let ibs = system.pmus.iter().find(|pmu| pmu.name == "ibs_op");
    let ibs = ibs.ok_or("this CPU cannot sample its accesses to memory, or the hypervisor hides that")?;
    // Without the filter, leaving out the kernel is refused.
    let terms = if ibs.directory.join("format/swfilt").exists() { "ibs_op/swfilt=1/" } else { "ibs_op/config=0/" };
    Ok(vec![sampled("ibs_op", names::resolve(terms, system, None)?.0, Detail::Memory)])
}

/// For a name that stands for other events on each CPU: a group for each kind of core.
fn special(name: &str, system: &System) -> Option<Result<Vec<Group>, String>> {
    let name = name.trim().to_ascii_lowercase();
    let group: &dyn Fn(&Pmu) -> Result<Group, String> = match &*name {
        "top-down" => &|core| top_down(system, core),
        "last-branches" => &|core| last_branches(system, core),
        "mem-loads" | "mem-stores" => &|core| accesses(&name, system, core),
        _ => return None,
    };
    let groups = match system.cores().next() {
        None => Err(NO_COUNTERS.into()),
        Some(_) => system.cores().map(group).collect(),
    };
    Some(groups.map_err(|why| format!("cannot sample {name}, because {why}")))
}

fn named(list: &str, system: &System, kernel: bool) -> Result<Vec<Group>, String> {
    let planned = Plan::new(system, &[list.into()], kernel)?.groups.into_iter().filter(|group| !group.is_pinned);
    planned
        .map(|group| match group.obstacle {
            Some(obstacle) => Err(format!("cannot sample {}, because {obstacle}", group.names.join(", "))),
            None => {
                Ok(group.names.iter().zip(group.codes).map(|(name, code)| sampled(name, code, Detail::None)).collect())
            }
        })
        .collect()
}

/// The groups of events to sample, for every kind of core. `NAME@N` takes a sample for every `N` of them.
pub fn to_sample(system: &System, events: &[String], kernel: bool) -> Result<Vec<Vec<Sampled>>, String> {
    let mut groups: Vec<Group> = Vec::new();
    for event in events {
        let (list, period) = event.rsplit_once('@').map_or((&**event, None), |(list, period)| (list, Some(period)));
        let parse = |text: &str| {
            text.trim().parse::<NonZeroU32>().map_err(|_| format!("--event {event}: expected a count after @"))
        };
        let period = period.map(parse).transpose()?.map(|period| u64::from(period.get()));
        for item in names::split(list) {
            for mut group in special(item, system).unwrap_or_else(|| named(item, system, kernel))? {
                group.iter_mut().for_each(|it| it.period = period.unwrap_or(it.period));
                // On AMD, loads and stores are one event.
                if !groups.contains(&group) {
                    groups.push(group);
                }
            }
        }
    }
    Ok(groups)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::super::tests::{machine, x86};
    use super::*;

    /// The counts are those of `tests.rs`, in the order of the terms.
    #[test]
    fn sampled_slots_match_the_published_shares() {
        let early_n2 = models::EARLY_N2.method;
        for (method, counts, published) in [
            (
                Method::Skylake,
                &[5364230382u64, 2928793077, 14613100390, 10194062626, 608066701][..],
                [14., 32., 7., 48.],
            ),
            (Method::GoldenCove, &[7782334296, 1555265776, 2792733013, 2668927977], [19.7, 10.4, 35.7, 34.1]),
            (Method::Gracemont, &[457917232, 783519226, 879845633, 279769310], [34.2, 15.1, 38.4, 12.2]),
            (models::ZEN_4.method, &[20284275971, 5460578458, 3602363546, 18657737631], [18.6, 5.5, 12.3, 63.5]),
            (early_n2, &[3408960257, 7961814801, 11746647747, 876324270, 0], [26.7, 0.0, 68.8, 5.1]),
        ] {
            let sum = |cause: usize| terms(method).iter().zip(counts).map(|(it, &n)| it.2[cause] * n as f64).sum();
            let slots: [f64; 4] = std::array::from_fn(sum);
            for (part, percent) in slots.iter().zip(published) {
                assert!((100.0 * part / slots.iter().sum::<f64>() - percent).abs() < 0.8, "{method:?}: {slots:?}");
            }
        }
    }

    type Brief = (String, u32, u64);

    fn planned(system: &System, event: &str) -> Result<Vec<Vec<Brief>>, String> {
        let brief = |it: Sampled| (it.name, it.code.source, it.code.config[0]);
        Ok(to_sample(system, &[event.into()], false)?
            .into_iter()
            .map(|it| it.into_iter().map(brief).collect())
            .collect())
    }

    fn with(root: &tempfile::TempDir, files: &[(&str, &str)]) -> System {
        for (file, text) in files {
            let path = root.path().join("sys/bus/event_source/devices").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        System::at(root.path())
    }

    #[test]
    fn each_maker_gets_its_own_events_for_loads_and_branches() {
        let (root, plain) = machine(&x86("GenuineIntel", 6, 0x8f), &[("cpu", 4, "mem-loads")]);
        assert_eq!(planned(&plain, "mem-loads").unwrap(), [[("mem-loads".into(), 4, 0x1cd)]]);
        assert!(planned(&plain, "last-branches").unwrap_err().contains("no record"));
        let newer = with(&root, &[("cpu/events/mem-loads-aux", "event=0x03,umask=0x82"), ("cpu/caps/branches", "32")]);
        let groups = to_sample(&newer, &["Mem-Loads,last-branches".into()], false).unwrap();
        assert_eq!(
            Vec::from_iter(groups.iter().flatten().map(|it| (it.code.config[0], it.detail))),
            [(0x8203, Detail::Companion), (0x1cd, Detail::Memory), (0, Detail::Branches)]
        );

        let (root, plain) = machine(&x86("AuthenticAMD", 0x19, 1), &[("cpu", 4, "other")]);
        assert!(planned(&plain, "mem-loads").unwrap_err().contains("cannot sample its accesses"));
        assert!(planned(&plain, "top-down").unwrap_err().contains("no events for top-down"));
        let ibs = [("ibs_op/type", "11"), ("ibs_op/format/swfilt", "config2:0")];
        with(&root, &[("cpu/events/branch-brs", "event=0xc4"), ("cpu/caps/branches", "16")]);
        let zen = with(&root, &ibs);
        assert_eq!(planned(&zen, "last-branches").unwrap(), [[("last-branches".into(), 4, 0xc4)]]);
        let groups = to_sample(&zen, &["mem-loads,mem-stores".into()], false).unwrap();
        assert_eq!((groups.len(), groups[0][0].code.config, groups[0][0].period % 16), (1, [0, 0, 1], 0));
    }

    #[test]
    fn each_kind_of_core_has_its_own_slots() {
        let cores = [("cpu_core", 4, "topdown-mem-bound"), ("cpu_atom", 10, "other")];
        let groups = planned(&machine(&x86("GenuineIntel", 6, 0x97), &cores).1, "top-down").unwrap();
        assert_eq!(groups[0][1], ("top-down.cpu_core.frontend".into(), 4, 0x19c));
        assert_eq!(groups[1][1], ("top-down.cpu_atom.frontend".into(), 10, 0x71));
        assert!(planned(&machine("", &[]).1, "top-down").unwrap_err().contains("no hardware counters"));
    }
}
