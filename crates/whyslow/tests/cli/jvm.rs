//! HotSpot, in each version that is installed, and JIT compilers that describe their code for perf.

use std::collections::BTreeSet;

use crate::managed::{self, said, sum};
use crate::rig::{Outcome, Rig, Running, assert_near, need, skip_unless, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![inlined_methods_get_their_time_and_lines, other_jit_compilers_are_named];
pub const ONCE: &[Test] = tests![
    pauses_match_the_vms_own_log,
    objects_have_types_sites_and_survivors,
    locks_have_holders_and_deadlocks_are_found,
    unloaded_code_leaves_no_wrong_name,
    traced_methods_have_exact_counts,
    managed_problems_are_findings,
    attaching_again_and_again_does_no_harm,
    a_vm_that_refuses_agents_is_still_sampled,
    javac_works_with_every_method_traced,
    probes_do_no_harm_to_busy_threads_or_to_the_code_that_links_them,
    a_deadlock_from_before_attaching_is_found,
    the_agent_does_no_harm_to_a_vm_that_writes_an_archive
];

/// Compiles the workloads, and gives the command for each VM.
fn vms(rig: &mut Rig) -> Outcome<Vec<String>> {
    need("javac")?;
    managed::compile_java(rig);
    let others = ["jdk21", "jdk25"].into_iter().filter_map(|name| managed::installed(rig, &format!("{name}/bin/java")));
    Ok(["java".to_owned()].into_iter().chain(others).collect())
}

fn inlined_methods_get_their_time_and_lines(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        rig.record(&format!("sh -c '{java} SafepointBias 1.5; true'"));
        let report = rig.report("--focus SafepointBias.driver");
        assert!(report.figure("SafepointBias.guilty", "self_share") > 0.85, "{java}: {:#}", report.0);
        assert!(report.summary("complete_stack_share") > 0.97 && report.row("SafepointBias.guilty")["line"] == 15);
        let is_whole =
            |stack: &[&str]| stack.contains(&"SafepointBias.main") && stack.contains(&"SafepointBias.driver");
        assert!(rig.stack_share("SafepointBias.guilty", is_whole) > 0.97);
        let listing = rig.sh("./whyslow annotate --from 0.8 --function guilty").ok().stdout;
        assert!(listing.contains("sqrtsd") && listing.contains("x = Math.sqrt"), "{listing}");
    }
    Ok(())
}

fn other_jit_compilers_are_named(rig: &mut Rig) -> Outcome {
    rig.build("jit.c", "");
    for arguments in ["", "dump"] {
        rig.record(&format!("./jit {arguments}"));
        let report = rig.report("");
        for name in ["first script", "second script"] {
            assert_near(report.figure(name, "self_share"), 0.5, 0.15);
            assert!(rig.stack_share(name, |stack| stack.contains(&"main")) > 0.95);
        }
    }
    Ok(())
}

fn pauses_match_the_vms_own_log(rig: &mut Rig) -> Outcome {
    for (java, collector) in vms(rig)?.iter().zip(["G1", "Parallel", "Serial"]) {
        let done = rig.record(&format!("{java} -XX:+Use{collector}GC -Xms700m -Xmx700m -Xlog:gc:file=log JvmMix gc 2"));
        let (report, truth) = (rig.report("--view gc --to 2"), said(&done, "gc_pause_total_ms"));
        assert_near(rig.report("").summary("gc_pause_ns") / 1e6, truth, 0.1 * truth + 10.0);
        let log = std::fs::read_to_string(rig.path("log")).unwrap();
        // The size is read a moment after the pause, so a late reading includes new objects.
        let is_logged = |row: &serde_json::Value| {
            let (Some(after), Some(cause)) = (row["after_bytes"].as_u64(), row["cause"].as_str()) else { return false };
            let size = |off: u64| format!("->{}M", ((after >> 20) + off).saturating_sub(4));
            row["generation"] == "young" && log.contains(cause) && (0..8).any(|off| log.contains(&size(off)))
        };
        assert!(report.rows().iter().any(is_logged), "{:#} {log}", report.0);
    }
    Ok(())
}

fn objects_have_types_sites_and_survivors(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        let done = rig.record(&format!("--heap {java} -Xmn24m JvmMix alloc 2"));
        let report = rig.report("--view heap --type '(Small|Large)$'");
        let (small, large) = (report.row("JvmMix.allocSmall"), report.row("JvmMix.allocLarge"));
        assert!(small["type"] == "JvmMix$Small" && small["line"] == 51 && small["leaked_bytes"].is_null());
        let truth = said(&done, "small_bytes") + said(&done, "large_bytes");
        assert_near(sum(&report, "bytes"), truth, 0.15 * truth + 2e7);
        let survival =
            |row: &serde_json::Value| row["survived_bytes"].as_f64().unwrap() / row["bytes"].as_f64().unwrap();
        assert!(survival(small) < 0.2 && survival(large) > 0.4, "{java}: {:#}", report.0);
    }
    Ok(())
}

fn locks_have_holders_and_deadlocks_are_found(rig: &mut Rig) -> Outcome {
    let options = ["-XX:-UseCompressedOops", "-XX:+UseZGC -XX:+ZGenerational", "-XX:+UseCompactObjectHeaders"];
    for (java, options) in vms(rig)?.iter().zip(options) {
        rig.record(&format!("{java} -XX:+IgnoreUnrecognizedVMOptions {options} Corners locks"));
        let locks = rig.report("--view locks");
        let row = locks.row("Corners.queue");
        assert!(row["lock"].as_str().unwrap().starts_with("java.util.concurrent.locks.ReentrantLock@"), "{row:#}");
        assert!(row["holder"] == "Corners.nap" && row["holder_basis"] == "measured", "{row:#}");
        assert!(locks.figure("Corners.queue", "wait_ns") > 0.3e9);
        let stuck = rig.report("--view deadlocks");
        let names = BTreeSet::from_iter(
            stuck.rows().iter().map(|row| (row["thread"].as_str().unwrap(), row["line"].as_u64().unwrap())),
        );
        assert_eq!(names, [("plain", 38), ("réж", 39)].into(), "{java}");
        assert!(rig.report("--view threads").0.to_string().contains("a-name-longer-than-the-kernel-keeps"));
    }
    Ok(())
}

fn unloaded_code_leaves_no_wrong_name(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        rig.record(&format!("{java} Corners unload"));
        for round in 1..8 {
            let report = rig.report(&format!("--thread round{round} --focus Guest.visit"));
            assert!(
                report.figure(&format!("Corners$Guest.visit{round}"), "total_share") > 0.99,
                "{java}: {:#}",
                report.0
            );
        }
    }
    Ok(())
}

fn traced_methods_have_exact_counts(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        let plain = rig.sh(&format!("{java} Corners calls")).ok();
        assert_eq!(
            rig.record(&format!("--trace 'Corners.t*' --trace java.util.HashMap.put {java} Corners calls")).stdout,
            plain.stdout
        );
        let report = rig.report("--view calls");
        for (method, calls) in [("tFib", 21891.0), ("tSwitch", 1e5), ("tThrow", 1000.0), ("tNap", 10.0)] {
            let counts = ["calls", "untimed_calls"].map(|field| report.figure(&format!("Corners.{method}"), field));
            assert_eq!(counts, [calls, 0.0], "{method} in {java}");
        }
        assert!((19e6..200e6).contains(&report.figure("Corners.tNap", "p50_ns")));
        assert!(report.figure("java.util.HashMap.put", "calls") > 0.0);
    }
    Ok(())
}

fn managed_problems_are_findings(rig: &mut Rig) -> Outcome {
    vms(rig)?;
    for (arguments, kind, function) in [
        ("java -XX:+UseSerialGC -Xmn32m -Xmx600m JvmMix gc 2", "gc-pause", "JvmMix.buildList"),
        ("java JvmMix megamorphic 1.5", "indirect-dispatch", "JvmMix.callMega"),
        ("--heap java -XX:+UseSerialGC -Xmn16m Corners churn", "allocation-churn", "Corners.scratch"),
        ("java JvmMix lock 1.5", "lock-contention", "JvmMix.contend"),
    ] {
        rig.record(arguments);
        let report = rig.report("--view findings");
        assert!(report.rows().iter().any(|row| row["kind"] == kind && row["function"] == function), "{:#}", report.0);
    }
    Ok(())
}

fn serve(rig: &Rig, command: &str) -> Outcome<Running> {
    let server = rig.start(&format!("rm -f stop; exec {command} >out 2>&1"));
    wait_until("the VM is ready", || std::fs::read_to_string(rig.path("out")).is_ok_and(|text| text == "ready\n"));
    let is_readable = rig.sh(&format!("head -c0 /proc/{}/mem", server.pid())).status == 0;
    skip_unless(is_readable, "another process's memory cannot be read").map(|()| server)
}

fn stop(rig: &Rig, server: Running) {
    let pid = server.pid();
    rig.sh("touch stop").ok();
    assert_eq!((server.status(), rig.sh("cat out; rm out").stdout.as_str()), (0, "ready\ndone\n"));
    assert_eq!(rig.sh(&format!("ls -A . /tmp | grep '_pid{pid}$'")).stdout, "");
}

fn attaching_again_and_again_does_no_harm(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        let server = serve(rig, &format!("{java} -Xmx64m Corners serve"))?;
        let attach = |flags: &str| rig.record(&format!("--pid {} {flags}", server.pid()));
        for round in 0..managed::rounds() {
            attach(&format!("--duration 0.05 {}", ["", "--heap", "--trace tFib", "--recompile"][round % 4]));
        }
        rig.sh(&format!("timeout -s KILL 0.7 ./whyslow record --heap --trace scratch --pid {}", server.pid()));
        attach("--duration 1.5 --heap --trace tFib");
        assert!(rig.report("--view heap").row("Corners.scratch")["type"] == "long[]");
        let calls = rig.report("--view calls");
        assert!(calls.rows().len() == 1 && calls.figure("Corners.tFib", "calls") > 465.0, "{:#}", calls.0);
        attach("--duration 0.5");
        assert!(!rig.report("").0.to_string().contains("agent"), "the probes are still in {java}");
        stop(rig, server);
    }
    Ok(())
}

fn a_vm_that_refuses_agents_is_still_sampled(rig: &mut Rig) -> Outcome {
    vms(rig)?;
    let server = serve(rig, "java -XX:+DisableAttachMechanism -XX:-UsePerfData -Xmx64m Corners serve")?;
    rig.record(&format!("--heap --duration 0.5 --pid {}", server.pid()));
    let report = rig.report("");
    assert!(report.warns("DisableAttachMechanism") && report.warns("UsePerfData"), "{:#}", report.0);
    assert!(report.figure("Corners.serve", "total_share") > 0.2);
    stop(rig, server);
    Ok(())
}

fn javac_works_with_every_method_traced(rig: &mut Rig) -> Outcome {
    vms(rig)?;
    rig.record("--trace 'com.sun.tools.*' javac -d traced Corners.java");
    rig.sh("cmp Corners.class traced/Corners.class").ok();
    let report = rig.report("--view calls");
    assert!(
        report.rows().len() > 2000
            && report.figure("com.sun.tools.javac.jvm.ClassWriter.writeClassFile", "calls") == 2.0
    );
    Ok(())
}

fn probes_do_no_harm_to_busy_threads_or_to_the_code_that_links_them(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        rig.record(&format!("--trace 'java.util.concurrent.ConcurrentHashMap.*' {java} Corners calls"));
        assert!(rig.report("--view calls").figure("java.util.concurrent.ConcurrentHashMap.get", "calls") > 0.0);
        let server = serve(rig, &format!("{java} -Xlog:redefine+class+load:file=log Joined"))?;
        rig.record(&format!("--pid {} --duration 1.5 --trace 'Joined*.run'", server.pid()));
        stop(rig, server);
        // Each of the two classes gets its probes, and loses them.
        assert_eq!(rig.sh("grep -c 'redefined name=Joined.Work' log; rm log*").stdout, "4\n", "{java}");
    }
    Ok(())
}

fn a_deadlock_from_before_attaching_is_found(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        let server = serve(rig, &format!("{java} Joined"))?;
        rig.record(&format!("--pid {} --duration 1.5", server.pid()));
        let stuck = rig.report("--view deadlocks");
        let names = BTreeSet::from_iter(stuck.rows().iter().map(|row| row["thread"].as_str().unwrap()));
        assert_eq!(names, ["first", "second"].into(), "{java}");
        stop(rig, server);
    }
    Ok(())
}

fn the_agent_does_no_harm_to_a_vm_that_writes_an_archive(rig: &mut Rig) -> Outcome {
    for java in vms(rig)? {
        rig.make("rm -f it.jsa; jar cf it.jar Corners*.class");
        let command = format!("{java} -XX:ArchiveClassesAtExit=it.jsa -Xlog:disable -cp it.jar Corners calls");
        let alone = rig.sh(&command);
        let recorded = rig.sh(&format!("./whyslow record --heap {command}"));
        assert_eq!((recorded.status, recorded.stdout), (alone.status, alone.stdout), "{java}");
    }
    Ok(())
}
