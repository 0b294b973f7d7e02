//! `asm` and `machine`. No test depends on a time, except through ratios that hold on any machine, however busy.

use std::fs;

use serde_json::Value;
use whyslow_profile::MachineCost;

use crate::rig::{Outcome, Report, Rig, skip_unless};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    latency_is_in_core_cycles,
    registers_start_with_values_that_work,
    doubtful_figures_are_explained,
    failures_name_their_cause,
    a_missing_extension_is_named,
    the_table_is_saved_and_recordings_carry_it,
    what_cannot_be_measured_has_a_reason,
];

#[track_caller]
fn json(rig: &Rig, command: &str) -> Report {
    Report(serde_json::from_str(&rig.sh(&format!("{command} --format json")).ok().stdout).unwrap())
}

fn asm(rig: &Rig, snippet: &str) -> Outcome<Report> {
    skip_unless(cfg!(target_arch = "x86_64"), "needs x86-64")?;
    let done = rig.sh(&format!("./whyslow asm --format json '{snippet}'"));
    skip_unless(!(done.stderr.clone() + &done.stdout).contains("steady clock"), "the machine is too busy")?;
    Ok(Report(serde_json::from_str(&done.ok().stdout).unwrap()))
}

fn latency_is_in_core_cycles(rig: &mut Rig) -> Outcome {
    // The calibration is a chain of additions too, so whatever slows one slows the other.
    let report = asm(rig, "add rax, rbx; add rax, rcx; add rax, rdx")?;
    crate::rig::assert_near(report.rows()[0]["latency_cycles"].as_f64().unwrap(), 3.0, 0.9);
    assert_eq!(report.rows()[0]["chain"], "rax");
    Ok(())
}

fn registers_start_with_values_that_work(rig: &mut Rig) -> Outcome {
    for snippet in [
        "div rcx",
        "div cl",
        "cqo; idiv rcx",
        "div qword ptr [rsi]",
        "divss xmm0, xmm1",
        "sqrtsd xmm0, xmm0",
        "mulpd xmm0, [rsi]",
        "mov rax, [rax]",
        "mov rax, [rsi + 8*rax]",
        "lock add [rdi], eax",
        "push rax; pop rax",
    ] {
        let report = asm(rig, snippet)?;
        assert!(report.rows()[0]["latency_cycles"].as_f64().unwrap() > 0.0, "{snippet}");
        assert!(!["became", "settled", "faulted"].iter().any(|word| report.warns(word)), "{}", report.0);
    }
    Ok(())
}

fn doubtful_figures_are_explained(rig: &mut Rig) -> Outcome {
    let store = asm(rig, "mov [rsi], rax")?;
    assert!(store.rows()[0]["latency_cycles"].is_null() && store.warns("no dependency"));
    assert!(store.rows()[0]["throughput_cycles"].as_f64().unwrap() > 0.0);
    let fixed = asm(rig, "add [rsp], rax")?;
    assert!(fixed.rows()[0]["throughput_cycles"].is_null() && fixed.warns("No throughput"));
    assert!(asm(rig, "mulss xmm0, xmm0")?.warns("denormal"));
    assert!(asm(rig, "divsd xmm0, xmm0")?.warns("power of two"));
    assert!(asm(rig, "mul rcx")?.warns("upper bound"));
    Ok(())
}

fn failures_name_their_cause(rig: &mut Rig) -> Outcome {
    skip_unless(cfg!(target_arch = "x86_64"), "needs x86-64")?;
    for (snippet, cause) in [
        ("nop; frob rax", "`frob rax`"),
        ("xor eax, eax; mov rax, [rax]", "SIGSEGV"),
        ("xor ecx, ecx; div rcx", "division by zero"),
        ("syscall", "system calls"),
        ("hlt", "only the kernel"),
        ("ret", "returns"),
        ("vpgatherdd ymm0, [rsi + 4*ymm1], ymm2", "clears its mask"),
        ("rep movsb", "mov ecx"),
        ("again: jmp again", "never end"),
    ] {
        let done = rig.sh(&format!("./whyslow asm '{snippet}'"));
        assert!(
            done.status == 2 && done.stdout.is_empty() && done.stderr.contains(cause),
            "{snippet}: {}",
            done.stderr
        );
    }
    Ok(())
}

fn a_missing_extension_is_named(rig: &mut Rig) -> Outcome {
    skip_unless(cfg!(target_arch = "x86_64"), "needs x86-64")?;
    skip_unless(!fs::read_to_string("/proc/cpuinfo").unwrap().contains(" xop"), "this CPU has XOP")?;
    let message = rig.sh("./whyslow asm 'nop; vprotd xmm0, xmm0, 3'").stderr;
    assert!(message.contains("`vprotd xmm0, xmm0, 3`: not supported by this CPU: it needs XOP"), "{message}");
    Ok(())
}

fn recorded_costs(rig: &Rig) -> Vec<MachineCost> {
    rig.record("-- true");
    whyslow_profile::file::read(fs::File::open(rig.path("profile.whyslow")).unwrap()).unwrap().meta.machine.costs
}

fn the_table_is_saved_and_recordings_carry_it(rig: &mut Rig) -> Outcome {
    assert_eq!(recorded_costs(rig), []);
    let (first, second) = (json(rig, "./whyslow machine"), json(rig, "./whyslow machine"));
    let names = |rows: &[Value]| rows.iter().map(|row| row["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ");
    assert_eq!(
        names(first.rows()),
        "l1 l2 l3 ram mispredict lock core-to-core syscall context-switch page-fault disk-read disk-sync loopback"
    );
    for row in first.rows() {
        assert_ne!(row["latency_ns"].as_f64().is_some_and(|nanos| nanos > 0.0), row["reason"].is_string(), "{row}");
    }
    assert_eq!([&first.0["summary"]["cached"], &second.0["summary"]["cached"]], [false, true]);

    let costs = recorded_costs(rig);
    let known: Vec<&Value> = first.rows().iter().filter(|row| row["reason"].is_null()).collect();
    assert_eq!(costs.len(), known.len());
    for (cost, row) in costs.iter().zip(known) {
        assert_eq!(row["name"], cost.name);
        crate::rig::assert_near(cost.latency_ns.unwrap(), row["latency_ns"].as_f64().unwrap(), 1e-6);
    }
    let latency = |name| costs.iter().find(|cost| cost.name == name)?.latency_ns;
    assert!(latency("l1").zip(latency("ram")).is_none_or(|(l1, ram)| ram > 5.0 * l1), "{costs:?}");

    rig.sh("truncate -s 100 .cache/whyslow/machine-*").ok();
    assert_eq!(recorded_costs(rig), []);
    Ok(())
}

fn what_cannot_be_measured_has_a_reason(rig: &mut Rig) -> Outcome {
    crate::rig::need("taskset")?;
    let cpu = nix::sched::sched_getcpu().unwrap();
    rig.sh("mkdir -m 555 locked").ok();
    let table = json(rig, &format!("XDG_CACHE_HOME=$PWD/locked taskset -c {cpu} ./whyslow machine --dir locked"));
    for (name, reason) in [("core-to-core", "one core"), ("disk-read", "cannot write"), ("disk-sync", "cannot write")] {
        let row = table.rows().iter().find(|row| row["name"] == name).unwrap();
        assert!(row["latency_ns"].is_null() && row["reason"].as_str().unwrap().contains(reason), "{row}");
    }
    assert!(table.warns("could not be saved"));
    Ok(())
}
