//! Python, Node and Go, in the versions that Debian and `scripts/runtimes` have.

use std::fs;

use crate::managed::{installed, said, sum};
use crate::rig::{Outcome, Report, Rig, WORKLOADS, assert_near, need, skip_unless, wait_until};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    short_python_phases_are_told_from_native_calls,
    pythons_handlers_locks_and_native_memory_are_seen,
    go_that_lld_linked_has_its_own_names,
    javascript_has_lines_in_every_tier,
    a_javascript_call_is_not_on_its_arguments_line,
    nodes_pauses_and_native_frames_are_seen,
    stripped_go_has_names_lines_and_inlined_calls,
    gos_collector_is_attributed_and_its_idle_threads_are_not,
    an_unknown_python_gets_native_stacks_and_a_note,
    tracing_does_no_harm_to_v8
];
pub const EACH_SOURCE: &[Test] = tests![
    one_recording_has_all_three,
    the_gil_is_a_lock_with_a_holder,
    each_can_be_attached_to,
    python_that_runs_itself_again_is_read_afresh
];

fn prepare(rig: &Rig) {
    rig.make(&format!("cp {WORKLOADS}/scripts/* .; cc -O1 -g -shared -fPIC extension.c -o extension.so"));
}

/// The system's program, if it is new enough, and those that were installed for the tests.
fn versions(rig: &mut Rig, (program, is_new): (&str, &str), others: &[&str]) -> Outcome<Vec<String>> {
    let system = (rig.sh(&format!("{program} {is_new}")).status == 0).then(|| program.to_owned());
    let others = Vec::from_iter(others.iter().filter_map(|folder| installed(rig, &format!("{folder}/bin/{program}"))));
    let all = Vec::from_iter(system.into_iter().chain(others));
    skip_unless(!all.is_empty(), &format!("no {program} that is new enough is installed")).map(|()| all)
}

fn pythons(rig: &mut Rig) -> Outcome<Vec<String>> {
    let is_known = "-c 'import ctypes, sys; sys.exit(not 10 <= sys.version_info.minor <= 15)'";
    versions(rig, ("python3", is_known), &["python10", "python12", "python15"])
}

fn nodes(rig: &mut Rig) -> Outcome<Vec<String>> {
    let is_known = "-e 'const major = parseInt(process.versions.node); process.exit(major < 20 || major > 26 ? 1 : 0)'";
    versions(rig, ("node", is_known), &["node26"])
}

/// Builds the workload with each Go, stripped, and gives the programs.
fn gos(rig: &mut Rig) -> Outcome<Vec<String>> {
    let build = |(nth, go): (usize, String)| {
        let cache = format!("{}/go-cache", env!("CARGO_TARGET_TMPDIR"));
        rig.make(&format!(
            "GOCACHE='{cache}' HOME=$PWD CGO_ENABLED=0 GOTOOLCHAIN=local {go} build -ldflags='-s -w' -o mix{nth} mix.go"
        ));
        format!("./mix{nth}")
    };
    let compilers = need("go").ok().map(|()| "go".to_owned()).into_iter().chain(crate::managed::path("go/bin/go"));
    let all = Vec::from_iter(compilers.enumerate().map(build));
    skip_unless(!all.is_empty(), "Go is not installed").map(|()| all)
}

/// The number of the line that has this comment.
fn line(rig: &Rig, file: &str, comment: &str) -> usize {
    1 + fs::read_to_string(rig.path(file)).unwrap().lines().position(|line| line.ends_with(comment)).unwrap()
}

fn kinds(findings: &Report) -> Vec<&str> {
    findings.rows().iter().map(|row| row["kind"].as_str().unwrap()).collect()
}

fn short_python_phases_are_told_from_native_calls(rig: &mut Rig) -> Outcome {
    prepare(rig);
    for python in pythons(rig)? {
        let done = rig.record(&format!("{python} mix.py alternate 1.5"));
        let report = rig.report("--focus ^alternate$");
        for name in ["heavy", "calls_native", "called_back"] {
            assert_near(report.figure(name, "total_share"), said(&done, name), 0.1);
        }
        let has = |function: &'static str| move |stack: &[&str]| stack.contains(&function);
        assert!(rig.stack_share("native_spin", has("calls_native")) > 0.9, "{python}");
        assert!(rig.stack_share("light", has("native_caller")) > 0.9, "{python}");
        assert!(rig.stack_share("heavy", has("_PyEval_EvalFrameDefault")) == 0.0, "{python}");
        let first = line(rig, "mix.py", "heavy's loop") as f64;
        assert_near(report.figure("heavy", "line"), first + 0.5, 0.5);
    }
    Ok(())
}

fn the_gil_is_a_lock_with_a_holder(rig: &mut Rig) -> Outcome {
    prepare(rig);
    for python in pythons(rig)? {
        rig.record(&format!("{python} mix.py threads 0.8"));
        let locks = rig.report("--view locks");
        let (row, waits) = (&locks.rows()[0], rig.report("--view waits"));
        assert!(row["lock"] == "GIL" && row["function"] == "heavy" && row["holder"] == "heavy", "{python}: {row}");
        let nap = waits.rows().iter().find(|row| row["reason"] == "sleep").unwrap();
        assert!(nap["function"] == "nap" && nap["line"] == line(rig, "mix.py", "the nap"), "{python}: {nap}");
    }
    Ok(())
}

fn an_unknown_python_gets_native_stacks_and_a_note(rig: &mut Rig) -> Outcome {
    let source = "int Py_Version = 0x036300f0, _PyRuntime; void PyEval_EvalFrameEx(void) { for (volatile int i = 0; i < 200000000; i++); }
        int main(void) { PyEval_EvalFrameEx(); }";
    fs::write(rig.path("future.c"), source).unwrap();
    rig.make("cc -rdynamic future.c -o future");
    rig.record("./future");
    let report = rig.report("");
    assert!(report.warns("it is 3.99") && report.figure("PyEval_EvalFrameEx", "self_share") > 0.5);
    Ok(())
}

fn javascript_has_lines_in_every_tier(rig: &mut Rig) -> Outcome {
    prepare(rig);
    for node in nodes(rig)? {
        for tier in ["--no-sparkplug --no-opt", "--no-opt", ""] {
            rig.record(&format!("{node} --no-maglev {tier} mix.js compute 0.8"));
            let report = rig.report("--focus ^compute$");
            let [heavy, light] = ["heavy", "work"].map(|name| report.figure(name, "total_share"));
            assert!(heavy + light > 0.7 && heavy > light, "{node} {tier}: {heavy} {light}");
            assert_eq!(report.figure("heavy", "line"), line(rig, "mix.js", "heavy's loop") as f64, "{node} {tier}");
            assert!(rig.stack_share("heavy", |stack| stack.contains(&"compute") && !stack[0].starts_with('[')) > 0.9);
        }
    }
    Ok(())
}

fn nodes_pauses_and_native_frames_are_seen(rig: &mut Rig) -> Outcome {
    prepare(rig);
    let node = nodes(rig)?.remove(0);
    rig.record(&format!("{node} mix.js parse 0.8"));
    assert!(rig.stack_share("parse", |stack| stack.iter().any(|name| name.contains("JsonParser"))) > 0.5);

    let paused = said(&rig.record(&format!("{node} mix.js garbage 1")), "paused_ms");
    let seen = sum(&rig.report("--view gc"), "pause_ns") / 1e6;
    // A collector that waits for a core has no samples.
    assert!(seen > 0.3 * paused && seen < 1.3 * paused + 30.0, "{seen} of {paused}");
    Ok(())
}

fn stripped_go_has_names_lines_and_inlined_calls(rig: &mut Rig) -> Outcome {
    prepare(rig);
    for program in gos(rig)? {
        rig.record(&format!("{program} compute 0.5"));
        assert_eq!(rig.report("").figure("main.scramble", "line"), line(rig, "mix.go", "the inlined line") as f64);
        let whole = ["runtime.goexit", "runtime.main", "main.main", "main.heavy", "main.scramble"];
        assert!(rig.stack_share("main.scramble", |stack| stack.starts_with(&whole)) > 0.9);
    }
    Ok(())
}

fn gos_collector_is_attributed_and_its_idle_threads_are_not(rig: &mut Rig) -> Outcome {
    prepare(rig);
    for program in gos(rig)? {
        rig.record(&format!("{program} garbage 1"));
        let findings = rig.report("--view findings");
        let churn = findings.rows().iter().find(|row| row["kind"] == "allocation-churn");
        assert!(churn.is_some_and(|row| row["function"] == "main.buildList"), "{:#}", findings.0);
        rig.record(&format!("{program} idle 0.6"));
        assert_eq!(kinds(&rig.report("--view findings")), [""; 0]);
    }
    Ok(())
}

fn one_recording_has_all_three(rig: &mut Rig) -> Outcome {
    prepare(rig);
    let (go, python, node) = (gos(rig)?.remove(0), pythons(rig)?.remove(0), nodes(rig)?.remove(0));
    let files = || Vec::from_iter(fs::read_dir(rig.path("")).unwrap().map(|entry| entry.unwrap().file_name()));
    let before = files();
    rig.record(&format!("sh -c '{python} -B mix.py fork 0.5; {node} mix.js compute 0.5; {go} compute 0.5'"));
    let report = rig.report("");
    for (function, file) in [("heavy", "/mix.py"), ("heavy", "/mix.js"), ("main.heavy", "/mix.go")] {
        let is_it = |row: &&serde_json::Value| {
            row["function"] == function && row["file"].as_str().is_some_and(|it| it.ends_with(file))
        };
        assert!(report.rows().iter().find(is_it).is_some_and(|row| row["total_share"].as_f64() > Some(0.04)), "{file}");
    }
    let mut new = Vec::from_iter(files().into_iter().filter(|file| !before.contains(file)));
    new.sort();
    assert_eq!(new, ["profile.whyslow", "ready"]);
    Ok(())
}

fn each_can_be_attached_to(rig: &mut Rig) -> Outcome {
    prepare(rig);
    let (go, python, node) = (gos(rig)?.pop().unwrap(), pythons(rig)?.remove(0), nodes(rig)?.remove(0));
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    skip_unless(["", "0"].contains(&scope.trim()), "Yama forbids reading another process")?;
    for (program, function) in [(go, "main.heavy"), (python + " mix.py", "heavy"), (node + " mix.js", "heavy")] {
        let _ = fs::remove_file(rig.path("ready"));
        let target = rig.start(&format!("exec {program} compute 60"));
        wait_until("the program has started", || rig.path("ready").exists());
        rig.record(&format!("--pid {} --duration 0.6", target.pid()));
        assert!(rig.report("").figure(function, "total_share") > 0.3, "{program}");
    }
    Ok(())
}

fn python_that_runs_itself_again_is_read_afresh(rig: &mut Rig) -> Outcome {
    let script = "import os, sys, time\n\
        def spin():\n  end = time.process_time() + 0.6\n  while time.process_time() < end: sum(range(9999))\n\
        def first(): spin()\n\
        def second(): spin()\n\
        if sys.argv[1:]: second()\n\
        else: first(); os.execv(sys.executable, [sys.executable, 'again.py', '2'])\n";
    fs::write(rig.path("again.py"), script).unwrap();
    let python = pythons(rig)?.remove(0);
    rig.record(&format!("{python} again.py"));
    let report = rig.report("");
    assert!(["first", "second"].iter().all(|name| report.figure(name, "total_share") > 0.2), "{:#}", report.0);
    Ok(())
}

fn a_javascript_call_is_not_on_its_arguments_line(rig: &mut Rig) -> Outcome {
    let script = "function spin() { for (const end = Date.now() + 400; Date.now() < end; ); }\n\
                  function idle() {}\nfunction outer() {\n  spin(\n    idle(),\n    idle());\n}\nouter();\n";
    fs::write(rig.path("bare.js"), script).unwrap();
    for node in nodes(rig)? {
        rig.record(&format!("{node} bare.js"));
        assert_eq!(rig.report("--view tree --focus ^spin$").figure("outer", "line"), 4.0, "{node}");
    }
    Ok(())
}

fn pythons_handlers_locks_and_native_memory_are_seen(rig: &mut Rig) -> Outcome {
    prepare(rig);
    for python in pythons(rig)? {
        rig.record(&format!("{python} mix.py throw 0.7"));
        let report = rig.report("--focus ^throw$");
        assert!(report.figure("handler", "total_share") > 0.7, "{python}: {:#}", report.0);
        rig.record(&format!("{python} mix.py contend 0.4"));
        assert!(rig.report("--view locks").figure("take_turns", "wait_ns") > 0.15e9, "{python}");
        rig.record(&format!("--heap=exact {python} mix.py hoard 0.3"));
        let heap = rig.report("--view heap");
        assert!(sum(&heap, "peak_bytes") > 1e8 && heap.warns("Only native allocations"), "{python}: {:#}", heap.0);
        assert!(rig.report("--view footprint").rows().iter().any(|row| row["live_bytes"].as_f64() > Some(1e8)));
    }
    Ok(())
}

fn go_that_lld_linked_has_its_own_names(rig: &mut Rig) -> Outcome {
    need("ld.lld")?;
    let go = crate::managed::path("go/bin/go").map_or_else(|| need("go").map(|()| "go".into()), Ok)?;
    prepare(rig);
    let (cache, flags) = (env!("CARGO_TARGET_TMPDIR"), "-s -w -linkmode=external -extldflags=-fuse-ld=lld");
    let settings = format!("GOCACHE='{cache}/go-cache' HOME=$PWD CGO_ENABLED=1 CC=cc GOTOOLCHAIN=local");
    rig.make(&format!("{settings} {go} build -buildmode=pie -ldflags='{flags}' -o mix mix.go"));
    rig.record("./mix compute 0.5");
    assert!(
        rig.stack_share("main.scramble", |stack| stack.contains(&"main.heavy") && stack[0] == "runtime.goexit") > 0.9
    );
    Ok(())
}

fn tracing_does_no_harm_to_v8(rig: &mut Rig) -> Outcome {
    for node in nodes(rig)? {
        let script = "try { JSON.parse('{') } catch { console.log('caught') }";
        assert_eq!(rig.record(&format!("--trace '*Parse*' --trace uv_run {node} -e \"{script}\"")).stdout, "caught\n");
        assert!(rig.report("--view calls").figure("uv_run", "calls") > 0.0, "{node}");
    }
    Ok(())
}
