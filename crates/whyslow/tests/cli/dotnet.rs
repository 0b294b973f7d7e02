//! CoreCLR.

use std::collections::BTreeSet;

use crate::managed::{self, said, sum};
use crate::rig::{Outcome, Rig, assert_near, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![methods_have_their_shares_callers_and_lines];
pub const ONCE: &[Test] = tests![
    pauses_objects_and_locks_match_the_programs_own_figures,
    attaching_again_and_again_does_no_harm,
    the_pipeline_has_three_problems_and_its_cure_none,
];

fn mix(rig: &mut Rig) -> Outcome<String> {
    Ok(managed::build_dotnet(rig, "workloads/dotnet")? + " net/DotnetMix.dll")
}

#[track_caller]
fn check_cpu_phase(rig: &Rig) {
    let report = rig.report("--focus DotnetMix.driver");
    assert_near(report.figure("DotnetMix.alpha", "total_share"), 0.6, 0.12);
    assert!(report.row("DotnetMix.alpha")["line"] == 19 && report.summary("complete_stack_share") > 0.97);
    let is_right = |stack: &[&str]| {
        stack.windows(4).any(|it| it == ["DotnetMix.Main", "DotnetMix.Cpu", "DotnetMix.driver", "DotnetMix.alpha"])
    };
    assert!(rig.stack_share("DotnetMix.alpha", is_right) > 0.97);
}

fn methods_have_their_shares_callers_and_lines(rig: &mut Rig) -> Outcome {
    let mix = mix(rig)?;
    rig.record(&format!("{mix} cpu 2"));
    check_cpu_phase(rig);
    let listing = rig.sh("./whyslow annotate --function alpha").ok().stdout;
    assert!(listing.contains("shr") && listing.contains("static long alpha"), "{listing}");

    rig.record(&format!("--trace alpha env DOTNET_EnableDiagnostics=0 {mix} cpu 0.3"));
    let report = rig.report("");
    assert!(report.warns("no diagnostics socket") && report.warns("--trace does not work"), "{:#}", report.0);
    assert!(report.figure("coreclr_execute_assembly", "total_share") > 0.3);
    Ok(())
}

fn pauses_objects_and_locks_match_the_programs_own_figures(rig: &mut Rig) -> Outcome {
    let mix = mix(rig)?;
    let finds = |kind: &str, function: &str| {
        let report = rig.report("--view findings");
        assert!(report.rows().iter().any(|row| row["kind"] == kind && row["function"] == function), "{:#}", report.0);
    };
    for settings in ["DOTNET_gcConcurrent=0", "DOTNET_gcConcurrent=1", "DOTNET_gcServer=1"] {
        let truth = said(&rig.record(&format!("--heap env {settings} {mix} gc 2")), "gc_pause_total_ms");
        let report = rig.report("--view gc");
        assert_near(sum(&report, "pause_ns") / 1e6, truth, 0.2 * truth + 20.0);
        assert!(
            sum(&report, "promoted_bytes") > 1e7
                && report.rows().iter().any(|row| row["before_bytes"].as_f64() > Some(1e7))
        );
        if report.summary("gc_share") > 0.15 {
            finds("gc-pause", "DotnetMix.buildList");
        }
    }

    let done = rig.record(&format!("--heap {mix} alloc 1"));
    let report = rig.report("--view heap");
    assert_near(report.figure("DotnetMix.allocSmall", "bytes") / said(&done, "small_bytes"), 1.0, 0.2);
    assert!(report.rows().iter().any(|row| row["type"] == "Large[] (large object heap)" && row["line"] == 61));

    rig.record(&format!("{mix} deadlock 1"));
    let stuck = rig.report("--view deadlocks");
    let threads = BTreeSet::from_iter(stuck.rows().iter().map(|row| (row["thread"].as_str(), row["basis"].as_str())));
    assert_eq!(threads, ["worker-a", "worker-b"].map(|name| (Some(name), Some("measured"))).into());
    rig.record(&format!("{mix} megamorphic 1.5"));
    finds("indirect-dispatch", "DotnetMix.callMega");
    Ok(())
}

fn attaching_again_and_again_does_no_harm(rig: &mut Rig) -> Outcome {
    let mix = mix(rig)?;
    let target = rig.start(&format!("mkdir own; TMPDIR=$PWD/own exec {mix} cpu 600"));
    let files = || rig.sh("ls -A own").stdout;
    wait_until("the runtime has started", || files().contains("dotnet-diagnostic") && files().contains("debug-pipe-"));
    let attach = |flags: &str| rig.record(&format!("--pid {} {flags}", target.pid()));
    attach("--duration 0.3");
    let before = files();
    (0..managed::rounds()).for_each(|round| drop(attach(["--duration 0.05", "--heap --duration 0.05"][round % 2])));
    rig.sh(&format!("timeout -s KILL 0.3 ./whyslow record --pid {}", target.pid()));
    attach("--duration 1.5");
    check_cpu_phase(rig);
    assert_eq!(files(), before);
    Ok(())
}

fn the_pipeline_has_three_problems_and_its_cure_none(rig: &mut Rig) -> Outcome {
    let dotnet = managed::build_dotnet(rig, "examples/pipeline-cs")?;
    let sick = rig.record(&format!("{dotnet} net/Pipeline.dll"));
    let report = rig.report("--view findings");
    crate::rig::skip_unless(report.summary("cpu_ns") > 0.9 * report.summary("wall_ns"), "the machine is too busy")?;
    let is = |kinds: &str, function: &str| {
        let kind = report.row(&format!("Pipeline.{function}"))["kind"].as_str().unwrap();
        assert!(kinds.contains(kind), "{:#}", report.0);
    };
    is("stall", "ExportReport");
    is("lock-contention", "MergeShot");
    // Managed churn is judged by its rate.
    let pauses = rig.report("--view gc");
    let freed = managed::sum(&pauses, "before_bytes") - managed::sum(&pauses, "after_bytes");
    let is_fast = freed > report.summary("cpu_ns").max(report.summary("wall_ns"));

    assert_eq!(rig.record(&format!("{dotnet} net/Pipeline.dll --fixed")).stdout, sick.stdout);
    let cured = rig.report("--view findings");
    assert!(cured.rows().iter().all(|row| row["kind"] == "hotspot"), "{:#}", cured.0);
    crate::rig::skip_unless(is_fast, "this machine allocates under 1 GB a second in the pipeline")?;
    is("allocation-churn gc-pause", "ParseShot");
    Ok(())
}
