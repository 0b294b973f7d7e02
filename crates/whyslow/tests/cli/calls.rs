//! `--trace`.

use nix::sys::signal::Signal;

use crate::rig::{Outcome, Report, Rig, WORKLOADS, assert_near, need, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] =
    tests![counts_are_exact_and_the_target_is_unchanged, samples_unwind_through_traced_calls];
pub const ONCE: &[Test] = tests![
    latencies_and_windows_are_right,
    rust_panics_pass_through_every_function,
    a_glob_that_matches_nothing_says_why,
    the_target_outlives_a_killed_recorder,
];

fn build(rig: &Rig, compiler: &str) {
    rig.build_with(&format!("{compiler} -O2 -g -pthread"), "traced.cpp", "-ldl");
    rig.make(&format!("{compiler} -O2 -g -DPLUGIN -shared -fPIC traced.cpp -o plugin.so"));
}

fn count(report: &Report, function: &str) -> [f64; 2] {
    ["calls", "untimed_calls"].map(|field| report.figure(function, field))
}

fn counts_are_exact_and_the_target_is_unchanged(rig: &mut Rig) -> Outcome {
    for compiler in
        ["c++", "c++ -no-pie", "clang++"].into_iter().filter(|it| need(it.split(' ').next().unwrap()).is_ok())
    {
        build(rig, compiler);
        let (plain, traced) = (rig.sh("./traced").ok(), rig.record("--trace 't_*' ./traced"));
        assert_eq!(plain.stdout, traced.stdout, "{compiler}");
        let handled: f64 = traced.stderr.split_whitespace().nth(1).unwrap().parse().unwrap();
        let report = rig.report("--view calls");
        for (function, truth) in [
            ("t_passer", [1000.0, 500.0]),
            ("t_thrower", [1000.0, 500.0]),
            ("t_jumper", [500.0, 500.0]),
            ("t_even", [500_001.0, 0.0]),
            ("t_deep", [20_000.0, 20_000.0 - 8192.0]),
            ("t_many", [2.0, 0.0]),
            ("t_plugged", [4.0, 0.0]),
        ] {
            assert_eq!(count(&report, function), truth, "{function} by {compiler}");
        }
        assert_eq!([count(&report, "t_busy")[0], count(&report, "t_handler")[0]], [3e6 + handled, handled]);
        assert_eq!(report.row("t_returner")["skipped"], "it reads its own return address");
        assert!(report.row("t_busy")["too_short"] == true && report.row("t_burner")["too_short"] == false);
        assert_eq!(report.row("t_sleeper")["slowest"][0]["reason"], "sleep");
    }
    Ok(())
}

fn samples_unwind_through_traced_calls(rig: &mut Rig) -> Outcome {
    build(rig, "c++");
    rig.record("--heap=exact --trace t_burner --trace t_outer --trace main ./traced");
    let is_whole =
        |stack: &[&str]| stack[0] == "_start" && stack.windows(3).any(|calls| calls == ["main", "t_outer", "t_burner"]);
    assert!(rig.stack_share("t_burner", is_whole) > 0.95);
    let folded = rig.sh("./whyslow export --format folded --weight bytes").ok().stdout;
    assert!(
        folded.lines().any(|line| line.starts_with("_start") && line.ends_with("main;t_outer 1048576")),
        "{folded}"
    );
    let calls = rig.report("--view calls");
    assert!(calls.figure("t_outer", "self_ns") < calls.figure("t_outer", "total_ns") / 2.0);
    Ok(())
}

fn latencies_and_windows_are_right(rig: &mut Rig) -> Outcome {
    rig.build("calls.c", "");
    rig.record("--trace tiny --trace fib --trace bimodal ./calls");
    let whole = rig.report("--view calls");
    // It waits on the clock, so no call is shorter than planned, though any can be longer.
    assert_near(whole.figure("bimodal", "p50_ns"), 22_000.0, 2500.0);
    assert!(whole.figure("bimodal", "p99_ns") > 480_000.0 && whole.figure("bimodal", "max_ns") > 495_000.0);
    assert_eq!(
        whole.row("bimodal")["histogram"].as_object().unwrap().values().map(|it| it.as_u64().unwrap()).sum::<u64>(),
        1000
    );
    assert!(
        whole.figure("fib", "total_ns") <= whole.figure("fib", "max_ns") + 1000.0 && whole.warns("The probes cost")
    );

    let [early, late] =
        ["--to 0.25", "--from 0.25"].map(|times| rig.report(&format!("--view calls {times}")).figure("tiny", "calls"));
    assert!(early > 0.0 && late > 0.0 && early + late == 20e6, "{early} {late}");
    assert!(std::fs::metadata(rig.path("profile.whyslow")).unwrap().len() < 200_000);
    Ok(())
}

fn rust_panics_pass_through_every_function(rig: &mut Rig) -> Outcome {
    rig.make(&format!("cp {WORKLOADS}/panics.rs .; rustc -O panics.rs"));
    assert_eq!(rig.record("--trace '*' ./panics").stdout, rig.sh("./panics").ok().stdout);
    assert_eq!(count(&rig.report("--view calls"), "panics::check"), [400.0, 100.0]);
    Ok(())
}

fn a_glob_that_matches_nothing_says_why(rig: &mut Rig) -> Outcome {
    build(rig, "c++");
    rig.record("--trace t_inlined --trace t_brner --trace setjmp ./traced");
    let report = rig.report("--view calls");
    assert!(report.warns("t_inlined was inlined") && report.warns("The nearest: t_burner"), "{:#}", report.0);
    assert_eq!(report.row("setjmp")["skipped"], "it does not return as a function does");
    rig.build("calls.c", "-static");
    rig.record("--trace tiny ./calls 100");
    assert!(rig.report("--view calls").warns("The program is static"));
    Ok(())
}

fn the_target_outlives_a_killed_recorder(rig: &mut Rig) -> Outcome {
    build(rig, "c++");
    let recorder =
        rig.start("exec $W record --trace 't_*' sh -c 'for i in 1 2 3 4; do ./traced; done >out; echo $? >status'");
    let read = |name| std::fs::read_to_string(rig.path(name)).unwrap_or_default();
    wait_until("one run has ended", || !read("out").is_empty());
    recorder.signal(Signal::SIGKILL);
    wait_until("all have", || !read("status").is_empty());
    assert_eq!((read("out"), read("status")), (rig.sh("./traced").ok().stdout.repeat(4), "0\n".into()));
    Ok(())
}
