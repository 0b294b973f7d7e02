//! `stat`, and the views of hardware counters.

use std::fs;

use nix::sys::signal::Signal;
use regex::Regex;
use serde_json::Value;

use crate::formats::manifest;
use crate::managed::sum;
use crate::rig::{Outcome, Report, Rig, Source, assert_near, skip_unless, wait_until};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    groups_breakpoints_and_intervals_count_exactly,
    kernel_events_count_for_those_who_may,
    the_cpus_counters_agree_with_each_other,
    a_signal_is_passed_on,
    a_target_outlives_the_duration,
    any_event_is_sampled_with_its_stack,
    views_give_the_facts_of_published_files,
    threads_of_a_launched_program_are_counted_however_early_they_end,
    a_thread_that_outlives_the_program_is_not_guessed_at,
    known_loops_are_counted_by_the_cpu,
];
pub const EACH_SOURCE: &[Test] = tests![
    a_run_is_counted_and_the_rest_is_missing,
    threads_are_counted_apart,
    the_self_test_judges_only_what_it_measured
];

fn stat(rig: &Rig, arguments: &str) -> Report {
    let done = rig.sh(&format!("$W stat --format json -o figures {arguments}"));
    Report(serde_json::from_slice(&fs::read(rig.path("figures")).unwrap()).expect(&done.stderr))
}

fn figures<'a>(report: &'a Report, event: &'a str) -> impl Iterator<Item = &'a Value> {
    report.rows().iter().filter(move |row| row["event"] == event)
}

#[track_caller]
fn value(report: &Report, event: &str) -> f64 {
    figures(report, event).map(|row| row["value"].as_f64().unwrap_or_else(|| panic!("{row}"))).sum()
}

fn a_run_is_counted_and_the_rest_is_missing(rig: &mut Rig) -> Outcome {
    rig.build("counted.c", "");
    let report = stat(rig, "sh -c './counted; ./counted'");
    assert_eq!(report.summary("exit_status"), 7.0);
    assert_near(value(&report, "page-faults"), 6300.0, 300.0);
    assert!(value(&report, "context-switches") >= 90.0 && value(&report, "duration_time") > 2e8);
    for row in report.rows() {
        assert!(row["value"].is_null() == row["missing"].is_string(), "{row}");
        assert!(
            row["value"] != 0.0 || !["cycles", "energy-pkg", "task-clock"].contains(&row["event"].as_str().unwrap())
        );
    }
    let done = rig.sh("$W stat ./counted");
    assert!(done.status == 7 && done.stdout.lines().count() == 1 && done.stderr.contains("page-faults"));
    Ok(())
}

fn threads_are_counted_apart(rig: &mut Rig) -> Outcome {
    rig.build("counted.c", "");
    let target = rig.start("exec ./counted repeat");
    wait_until("the thread has its name", || rig.path("ready").exists());
    let report = stat(rig, &format!("--pid {} --duration 0.5 --per-thread", target.pid()));
    let switches = Vec::from_iter(figures(&report, "context-switches").map(|row| row["value"].as_f64().unwrap()));
    assert!(switches[1] < 3.0 && switches[2] > 20.0 && switches[0] == switches[1] + switches[2], "{switches:?}");
    assert_eq!(report.rows().last().unwrap()["thread"], "sleeper");
    Ok(())
}

fn groups_breakpoints_and_intervals_count_exactly(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "perf events are refused")?;
    rig.build("counted.c", "-no-pie");
    let report = stat(rig, "--interval 20ms -e '{faults,minor-faults,major-faults}' ./counted");
    assert!(figures(&report, "page-faults").count() > 1);
    assert_near(value(&report, "page-faults"), 3100.0, 100.0);
    assert_near(value(&report, "minor-faults") + value(&report, "major-faults"), value(&report, "page-faults"), 20.0);

    let event = format!("mem:{}/8:w", rig.sh("./counted").stdout.trim());
    let report = stat(rig, &format!("-e {event} ./counted"));
    skip_unless(report.rows()[1]["missing"].is_null(), "this machine has no breakpoints")?;
    // Where the kernel is counted, it clears the variable too.
    assert_near(value(&report, &event), 777.0, if report.0["summary"]["counts_kernel"] == true { 16.0 } else { 0.0 });
    Ok(())
}

fn kernel_events_count_for_those_who_may(rig: &mut Rig) -> Outcome {
    rig.as_self();
    let event = "syscalls:sys_enter_clock_nanosleep";
    let is_listed = fs::read(format!("/sys/kernel/tracing/events/{}/id", event.replace(':', "/"))).is_ok();
    skip_unless(is_listed && rig.can("kernel-frames"), "tracepoints cannot be read")?;
    rig.build("counted.c", "");
    assert_eq!(value(&stat(rig, &format!("-e {event} ./counted")), event), 50.0);
    Ok(())
}

fn the_cpus_counters_agree_with_each_other(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("hardware-counters"), "this machine has no hardware counters")?;
    rig.build("split.c", "");
    let report = stat(rig, "-e '{cycles,instructions}' ./split 0.5");
    skip_unless(report.rows()[1]["missing"].is_null(), "the hardware counters cannot be used")?;
    assert!((0.1..8.0).contains(&value(&report, "ipc")) && value(&report, "cycles") > 1e7);
    Ok(())
}

fn any_event_is_sampled_with_its_stack(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "perf events are refused")?;
    rig.build("counted.c", "-no-pie");
    let event = format!("mem:{}/8:w", rig.sh("./counted").stdout.trim());
    skip_unless(
        stat(rig, &format!("-e {event} true")).rows()[1]["missing"].is_null(),
        "this machine has no breakpoints",
    )?;
    assert_eq!(rig.sh(&format!("$W record --event 'faults@200' --event {event}@37 ./counted")).status, 7);
    let [faults, writes] = ["page-faults", &event].map(|event| rig.report(&format!("--event {event}")));
    // Each CPU keeps its own remainder.
    assert_near(faults.figure("main", "total"), 3000.0, 600.0);
    assert_near(writes.figure("main", "self"), 777.0, 111.0);
    assert!(writes.row("main")["self_ns"].is_null() && rig.report("").summary("total") < 1e9);
    assert_eq!(faults.summary("samples") * 200.0, faults.summary("total"));
    assert_eq!(rig.report("--view findings --event page-faults").rows(), rig.report("--view findings").rows());
    Ok(())
}

fn a_target_outlives_the_duration(rig: &mut Rig) -> Outcome {
    let done = rig.sh(
        "./whyslow stat --duration 0.1 --format json -o - sh -c 'until [ -e go ]; do sleep 0.05; done; exit 7' >out &
        until [ -s out ]; do sleep 0.05; done; touch go; wait $!",
    );
    let report: Value = serde_json::from_slice(&std::fs::read(rig.path("out")).unwrap()).unwrap();
    assert!(done.status == 7 && report["summary"]["exit_status"].is_null(), "{report}");
    Ok(())
}

fn a_signal_is_passed_on(rig: &mut Rig) -> Outcome {
    let running = rig.start("exec ./whyslow stat sh -c 'touch ready; exec sleep 60'");
    wait_until("the target runs", || rig.path("ready").exists());
    running.signal(Signal::SIGTERM);
    let done = running.finish();
    assert!(done.status == 143 && done.stderr.contains("task-clock"), "{}", done.stderr);
    Ok(())
}

fn sum_of(report: &Report, field: &str, is_wanted: impl Fn(&&Value) -> bool) -> f64 {
    report.rows().iter().filter(is_wanted).map(|row| row[field].as_f64().unwrap()).sum()
}

fn views_give_the_facts_of_published_files(rig: &mut Rig) -> Outcome {
    let (folder, manifest) = manifest()?;
    rig.as_self();
    for line in manifest.lines().filter(|line| line.starts_with("perf-data/")) {
        let view = |view| rig.report(&format!("'{folder}/{}' --view {view}", line.split('\t').next().unwrap()));
        let stated = |pattern| Regex::new(pattern).unwrap().captures(line);
        let number = |text: &str| text.parse::<f64>().unwrap();
        let branches =
            r"entries=(\d+) \(all-zero=(\d+).*mispredicted=(\d+), cycles sum=(\d+), top edge (\w+)->(\w+)=(\d+)";
        if let Some(facts) = stated(branches) {
            let report = view("branches");
            assert_eq!(sum(&report, "count"), number(&facts[1]) - number(&facts[2]), "{line}");
            assert_eq!(sum(&report, "mispredicted"), number(&facts[3]), "{line}");
            assert_eq!(
                sum_of(&report, "count", |row| row["from"] == facts[5] && row["to"] == facts[6]),
                number(&facts[7])
            );
            let cycles = sum(&view("blocks"), "cycles");
            assert!(cycles <= number(&facts[4]) && (cycles > 0.0) == (&facts[4] != "0"), "{line}: {cycles}");
        }
        if let Some(facts) = stated(r"weight sum=(\d+).*LFB/MAB hit=(\d+).*L1 hit=(\d+).*L3 hit=(\d+).*L2 hit=(\d+)") {
            let report = view("memory");
            for (nth, level) in ["fill-buffer", "L1", "L3", "L2"].into_iter().enumerate() {
                assert_eq!(sum_of(&report, "samples", |row| row["level"] == level), number(&facts[nth + 2]));
            }
            assert_eq!([report, view("cache-lines")].map(|it| sum(&it, "total_cycles")), [number(&facts[1]); 2]);
        }
        if let Some(facts) = stated(r"instructions=\d+/(\d+).* cycles=\d+/(\d+)") {
            let report = view("uarch");
            assert_eq!(["instructions", "cycles"].map(|it| sum(&report, it)), [1, 2].map(|nth| number(&facts[nth])));
        } else if !line.contains("instructions") {
            assert!(view("uarch").warns("needs hardware counters"), "{line}");
        }
    }
    Ok(())
}

fn threads_of_a_launched_program_are_counted_however_early_they_end(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "perf events are refused")?;
    rig.build("brood.c", "");
    let report = stat(rig, "--per-thread -e '{major-faults,minor-faults},page-faults' ./brood 20");
    let is_silent = report.0.to_string().contains("this kernel does not report");
    skip_unless(!is_silent, "this kernel does not report the counts of threads that end")?;
    for event in ["minor-faults", "page-faults"] {
        let rows = Vec::from_iter(figures(&report, event));
        let counts = Vec::from_iter(rows.iter().map(|row| row["value"].as_f64().unwrap_or_else(|| panic!("{row}"))));
        let mut truths = vec![("brood", 2000.0), ("elder", 500.0), ("younger", 1000.0)];
        truths.extend([("brood", 100.0); 20]);
        assert!(rows.len() == 1 + truths.len() && counts[0] == counts[1..].iter().sum::<f64>(), "{counts:?}");
        for ((row, count), (name, truth)) in rows.iter().zip(counts).skip(1).zip(truths) {
            assert!(row["thread"] == name && (truth..truth + 350.0).contains(&count), "{row}");
        }
    }
    let done = rig.sh("$W stat --per-thread --interval 1 true");
    assert!(done.status == 125 && done.stderr.contains("leave out --interval"), "{}", done.stderr);
    Ok(())
}

fn a_thread_that_outlives_the_program_is_not_guessed_at(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "perf events are refused")?;
    let stays = "sh -c 'sleep 60 >/dev/null 2>&1 &'";
    assert_eq!(rig.start(&format!("$W stat --format json -o figures --per-thread -e faults {stays}")).status(), 0);
    let report = Report(serde_json::from_slice(&fs::read(rig.path("figures")).unwrap()).unwrap());
    let is_known = Vec::from_iter(figures(&report, "page-faults").map(|row| row["value"].is_number()));
    assert_eq!(is_known, [true, false, false], "{}", report.0);
    Ok(())
}

fn self_test(rig: &Rig) -> (Report, i32) {
    let done = rig.sh("$W doctor --self-test --json");
    (Report(serde_json::from_str(&done.stdout).expect(&done.stderr)), done.status)
}

fn the_self_test_judges_only_what_it_measured(rig: &mut Rig) -> Outcome {
    let (report, status) = self_test(rig);
    for row in report.rows() {
        let is_within = |count| (row["low"].as_u64()..=row["high"].as_u64()).contains(&Some(count));
        let verdict = row["measured"].as_u64().map_or("unmeasured", |it| if is_within(it) { "pass" } else { "fail" });
        assert!(row["verdict"] == verdict && row["remedy"].is_string() == (verdict == "unmeasured"), "{row}");
    }
    assert_eq!(status, i32::from(report.summary("failed") > 0.0));
    if rig.source == Source::Ptrace {
        assert_eq!(report.summary("unmeasured"), report.rows().len() as f64);
    } else {
        assert_eq!(report.rows()[0]["verdict"], "pass", "{}", report.0);
    }
    let said = rig.sh("$W doctor --self-test").stdout;
    assert_eq!(said.matches("expected").count(), report.rows().len(), "{said}");
    Ok(())
}

/// The self-test gives a count only if its counter ran all the time, and advanced.
fn known_loops_are_counted_by_the_cpu(rig: &mut Rig) -> Outcome {
    let (report, _) = self_test(rig);
    let is_exact = |row: &&Value| row["check"] == "instructions" || row["check"] == "branches";
    let (counted, missing): (Vec<_>, Vec<_>) =
        report.rows().iter().filter(is_exact).partition(|row| row["measured"].is_number());
    skip_unless(!counted.is_empty(), missing.first().and_then(|row| row["cause"].as_str()).unwrap_or_default())?;
    for row in counted {
        // A hypervisor may add some of its own work.
        let ratio = row["measured"].as_f64().unwrap() / row["expected"].as_f64().unwrap();
        assert!((0.9..1.5).contains(&ratio), "{row}");
    }
    Ok(())
}
