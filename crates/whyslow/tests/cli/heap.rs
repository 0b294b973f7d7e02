//! Allocations, and that the agent changes nothing.

use std::fs;

use nix::sys::signal::Signal;

use crate::rig::{Outcome, Report, Rig, WORKLOADS, assert_near, skip_unless, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![
    exact_figures_are_exact,
    awkward_allocations_are_counted_and_survive_a_crash,
    a_killed_recorder_leaves_the_agent_quiet,
    a_static_program_says_why_it_has_no_heap,
];

pub const ONCE: &[Test] = tests![
    sampling_is_unbiased,
    filters_weights_and_the_footprint_agree,
    rust_containers_have_their_types,
    the_users_preload_is_kept,
    other_allocators_are_followed_or_named,
    attaching_records_the_rest,
    the_agent_does_no_harm_to_the_loader_stacks_or_flags,
    children_leave_the_figures_right,
    the_agent_does_no_harm_under_a_limit_or_a_sanitizer
];

const FIELDS: [&str; 4] = ["calls", "bytes", "peak_bytes", "leaked_bytes"];

fn total(report: &Report, function: &str, field: &str) -> u64 {
    let is_it = |row: &&serde_json::Value| row["function"].as_str().unwrap().split('(').next() == Some(function);
    report.rows().iter().filter(is_it).map(|row| row[field].as_u64().unwrap()).sum()
}

/// Each site of `allocs`, with its calls, bytes, bytes at the peak and bytes leaked.
fn truths(output: &str) -> impl Iterator<Item = (&str, Vec<u64>)> {
    let rows = output.lines().filter(|line| line.starts_with("site_")).map(|line| line.split('\t').collect::<Vec<_>>());
    rows.map(|cells| (cells[0], cells[3..].iter().map(|cell| cell.parse().unwrap()).collect()))
}

fn exact_figures_are_exact(rig: &mut Rig) -> Outcome {
    rig.build("allocs.c", "");
    let output = rig.record("--heap=exact sh -c './allocs 200000; true'").stdout;
    let heap = rig.report("--view heap");
    assert_eq!(truths(&output).count(), 6);
    for (site, truth) in truths(&output) {
        assert_eq!(FIELDS.map(|field| total(&heap, site, field)), truth[..], "{site}");
    }
    assert_eq!(total(&heap, "site_grow", "reallocs"), 15_000);
    assert!(total(&heap, "site_churn", "short_lived") > 100_000 && total(&heap, "site_leak", "short_lived") == 0);
    assert_eq!(heap.row("site_churn")["sizes"]["64"], 119_800);
    // The agent's time is its own, and its frames are in no stack.
    let cpu = rig.report("");
    assert!(cpu.figure("[whyslow's agent]", "self_share") > 0.05 && !cpu.0.to_string().contains("whyslow-agent"));
    Ok(())
}

fn sampling_is_unbiased(rig: &mut Rig) -> Outcome {
    rig.build("allocs.c", "");
    let output = rig.record("--heap ./allocs 20000000").stdout;
    let heap = rig.report("--view heap");
    // The smallest of these sites has 500 samples, so the tolerance is over five standard deviations.
    for (site, truth) in truths(&output).filter(|(site, _)| *site != "site_leak") {
        assert_near(total(&heap, site, "bytes") as f64 / truth[1] as f64, 1.0, 0.15);
        assert_eq!(total(&heap, site, "leaked_bytes"), 0, "{site}");
    }
    assert!(heap.warns("sampled"));
    Ok(())
}

fn filters_weights_and_the_footprint_agree(rig: &mut Rig) -> Outcome {
    rig.build("allocs.c", "");
    rig.record("--heap=exact ./allocs 1000000");
    let churn = |flags: &str| total(&rig.report(&format!("--view heap {flags}")), "site_churn", "bytes");
    let (all, early) = (churn(""), churn("--to 0.02"));
    assert!(early < all && early + churn("--from 0.02") == all);
    assert_eq!((churn("--type '64 B'"), churn("--type MiB"), churn("--ignore via10")), (all, 0, 0));
    assert_eq!(churn(&format!("--thread {}", rig.report("--view threads").rows()[0]["tid"])), all / 2);

    let by_bytes = rig.report("--weight bytes");
    assert_eq!(
        (by_bytes.row("site_churn")["self"].as_u64(), &by_bytes.row("site_churn")["unit"]),
        (Some(all), &"bytes".into())
    );
    assert!(by_bytes.row("site_churn")["self_ns"].is_null());
    let folded = rig.sh("./whyslow export --format folded --weight bytes --focus site_churn").ok().stdout;
    assert!(
        folded.contains(";worker;via10;via9;") && !folded.contains("[cut]") && folded.ends_with(&format!(" {all}\n")),
        "{folded}"
    );

    let footprint = rig.report("--view footprint");
    let peak: u64 = rig.report("--view heap").rows().iter().map(|row| row["peak_bytes"].as_u64().unwrap()).sum();
    assert_eq!(footprint.rows().iter().map(|row| row["live_bytes"].as_u64().unwrap()).max(), Some(peak));
    assert!(footprint.rows().iter().any(|row| row["rss_bytes"].as_u64() > Some(0)));
    Ok(())
}

fn awkward_allocations_are_counted_and_survive_a_crash(rig: &mut Rig) -> Outcome {
    rig.build("heap_tricks.cpp", "-ldl");
    for (flag, mode) in [("--heap", ""), ("--heap=exact", ""), ("--heap=exact", "crash")] {
        let [alone, recorded] =
            ["exec", &format!("$W record {flag}")].map(|how| rig.sh(&format!("{how} ./heap_tricks {mode}")));
        assert!(alone.stdout.starts_with("cleaned up\ncaught\nready\n"));
        assert_eq!((recorded.status, recorded.stdout), (alone.status, alone.stdout));
    }
    let heap = rig.report("--view heap");
    for (function, calls, leaked) in [
        ("before_main", 1, 11),
        ("in_child", 20, 20 * 22),
        ("in_handler", 1, 33),
        ("in_destructor", 1, 44),
        ("for_another_thread", 1, 0),
        ("resized", 2, 100),
        ("aligned", 1, 512),
        ("mapped", 1, 2 * 4096),
    ] {
        assert_eq!(["calls", "leaked_bytes"].map(|field| total(&heap, function, field)), [calls, leaked], "{function}");
    }
    for (function, name) in
        [("typed_pointer()", "make_unique<Node>"), ("typed_vector()", "std::vector<Shot>"), ("mapped()", "mmap")]
    {
        assert_eq!(heap.row(function)["type"], name);
    }
    Ok(())
}

fn rust_containers_have_their_types(rig: &mut Rig) -> Outcome {
    rig.build_with("rustc -O -g", "containers.rs", "");
    rig.record("--heap=exact ./containers");
    let heap = rig.report("--view heap");
    assert_eq!(
        [&heap.row("containers::gather")["type"], &heap.row("containers::label")["type"]],
        ["Vec<containers::Shot>", "String"]
    );
    assert_eq!((total(&heap, "containers::gather", "calls"), total(&heap, "containers::gather", "reallocs")), (9, 8));
    Ok(())
}

fn a_killed_recorder_leaves_the_agent_quiet(rig: &mut Rig) -> Outcome {
    rig.build("heap_tricks.cpp", "-ldl");
    let recorder = rig.start("exec $W record --heap=exact sh -c './heap_tricks spin >out; ./heap_tricks'");
    wait_until("the target allocates", || fs::read_to_string(rig.path("out")).is_ok_and(|out| out.contains("ready")));
    recorder.signal(Signal::SIGKILL);
    let done = recorder.finish();
    assert!(done.stdout.ends_with("done\n") && fs::read_to_string(rig.path("out")).unwrap().ends_with("done\n"));
    assert!(!done.stderr.contains("preload"), "{}", done.stderr);
    Ok(())
}

fn a_static_program_says_why_it_has_no_heap(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "-static");
    rig.record("--heap sh -c './split 0.2; true'");
    assert!(rig.report("--view heap").warns("The heap of split is not recorded"));
    rig.report("").row("leaf50");
    rig.record("./split 0.01");
    assert!(rig.report("--view heap").warns("record with --heap"));
    Ok(())
}

fn the_users_preload_is_kept(rig: &mut Rig) -> Outcome {
    rig.build("plugin.c", "-shared -fPIC");
    assert_eq!(rig.sh("LD_PRELOAD=$PWD/plugin $W record --heap grep -q /plugin /proc/self/maps").status, 0);
    Ok(())
}

fn other_allocators_are_followed_or_named(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "-Dleaf5=mi_malloc");
    rig.record("--heap ./split 0.05");
    assert!(rig.report("--view heap").warns("split has mimalloc linked in"));

    skip_unless(rig.sh("LD_PRELOAD=libjemalloc.so.2 /bin/true").stderr.is_empty(), "jemalloc is not installed")?;
    rig.build("allocs.c", "-l:libjemalloc.so.2");
    rig.record("--heap=exact ./allocs 20000");
    let heap = rig.report("--view heap");
    assert!(total(&heap, "site_churn", "calls") == 11_980 && heap.warns("not C++ new"), "{:#}", heap.0);
    Ok(())
}

fn attaching_records_the_rest(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("attach"), "attaching is not allowed")?;
    rig.build("split.c", "");
    let target = rig.start("exec ./split 600");
    rig.record(&format!("--heap --pid {} --duration 0.3", target.pid()));
    assert!(rig.report("--view heap").warns("only as a native program starts"));
    rig.report("").row("leaf50");
    Ok(())
}

fn build_corners(rig: &Rig) {
    let (source, fixed) = (format!("{WORKLOADS}/agent_corners.c"), "-fno-pic -mcmodel=large -Wl,-z,notext");
    rig.make(&format!("mkdir lib; cc -O2 -pthread -shared {fixed} -DPLUGIN {source} -o lib/libcorners.so"));
    for (name, flags) in [("corners", ""), ("without_stubs", "-fno-plt")] {
        rig.make(&format!(
            "cc -O2 -g -pthread -mno-red-zone {flags} {source} -o {name} -lm -ldl -Wl,-rpath,'$ORIGIN/lib'"
        ));
    }
}

fn the_agent_does_no_harm_to_the_loader_stacks_or_flags(rig: &mut Rig) -> Outcome {
    build_corners(rig);
    let traced = "--trace 'load_*' --trace relocated --trace clock_gettime";
    for (flags, program) in [("--heap", "corners"), ("--heap=exact", "without_stubs")] {
        assert_eq!(
            rig.record(&format!("{flags} {traced} ./{program}")).stdout,
            "an error is pending: 1\n42\ninexact: 0\n"
        );
        let calls = rig.report("--view calls");
        assert!(calls.row("load_plugin")["skipped"].as_str().unwrap().contains("dlopen"));
        assert_eq!(calls.figure("clock_gettime", "calls"), 10.0);
    }
    Ok(())
}

fn children_leave_the_figures_right(rig: &mut Rig) -> Outcome {
    build_corners(rig);
    rig.record("--heap ./corners forks");
    assert_near(rig.report("--view heap").figure("in_child", "bytes"), 20e6, 10e6);
    rig.record("--trace counted --trace execve ./corners spawns");
    assert_eq!(rig.report("--view calls").figure("counted", "calls"), 40_000.0);
    Ok(())
}

fn the_agent_does_no_harm_under_a_limit_or_a_sanitizer(rig: &mut Rig) -> Outcome {
    let source = "void *malloc(unsigned long); void *volatile kept;\n\
        __attribute__((noipa)) void known_leak(void) { for (int i = 0; i < 9; i++) kept = malloc(100); }\n\
        int main(int count, char **words) { known_leak(); return count > 1 && !malloc(600 << 20); }\n";
    std::fs::write(rig.path("leaky.c"), source).unwrap();
    rig.make("cc -O1 leaky.c -o leaky");
    rig.record("--heap --trace known_leak sh -c 'ulimit -v 2000000; exec ./leaky large'");
    let report = rig.report("--view heap");
    assert!(report.warns("The heap of leaky is not recorded") && report.warns("ulimit -v"));
    assert!(report.warns("The agent does not see into"), "{:#}", report.0);
    let sanitized = "cc -g -fsanitize=address leaky.c -o checked && echo leak:known_leak >known && export LSAN_OPTIONS=suppressions=known";
    skip_unless(rig.sh(&format!("{sanitized} && ./checked")).status == 0, "AddressSanitizer does not work here")?;
    rig.sh(&format!("{sanitized} && ./whyslow record --heap ./checked")).ok();
    Ok(())
}
