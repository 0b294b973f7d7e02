//! Shares and whole stacks.

use crate::rig::{Outcome, Rig, Source, assert_near, need};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![
    shares_match_the_work,
    awkward_frames_unwind,
    lld_stubs_unwind,
    signal_handlers_unwind,
    stacks_beyond_the_copy_are_cut_until_deep_stacks,
    code_without_tables_is_guessed_and_says_so,
    debug_frame_stands_in_for_eh_frame,
    kernel_time_is_charged_to_its_callers,
    a_call_through_rcx_is_no_system_call
];

fn shares_match_the_work(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.record("./split 1");
    let report = rig.report("");
    assert_eq!(report.0["summary"]["source"], if rig.source == Source::Perf { "perf-events" } else { "ptrace" });
    for (function, share) in [("leaf50", 0.5), ("inlined30", 0.3), ("leaf15", 0.15), ("leaf5", 0.05), ("outer80", 0.8)]
    {
        assert_near(report.figure(function, "total_share"), share, 0.1);
    }
    assert_eq!(rig.stack_share("leaf15", |stack| stack[0] == "_start" && stack.contains(&"sorter15")), 1.0);
    let lines = rig.report("--view lines");
    assert_eq!(lines.rows()[0]["source"], "FRAME void leaf50(uint64_t n) { SPIN(n); }");
    assert_eq!(lines.rows()[0]["line"], 28);
    Ok(())
}

fn check_frames(rig: &mut Rig, flags: &str) -> Outcome {
    rig.build("frames.c", &format!("-fno-builtin {flags}"));
    rig.record("./frames");
    let report = rig.report("");
    assert!(report.summary("complete_stack_share") > 0.98, "{:#}", report.0);
    for function in ["in_stubs", "in_vdso", "realigned", "never_returns"] {
        assert!(report.figure(function, "total_share") > 0.1, "{function}");
        assert_eq!(rig.stack_share(function, |stack| stack[0] == "_start" && stack.contains(&"main")), 1.0);
    }
    assert_eq!(rig.stack_share("never_returns", |stack| stack.contains(&"ends_with_a_call")), 1.0);
    Ok(())
}

fn awkward_frames_unwind(rig: &mut Rig) -> Outcome {
    check_frames(rig, "")
}

fn lld_stubs_unwind(rig: &mut Rig) -> Outcome {
    need("ld.lld")?;
    check_frames(rig, "-fuse-ld=lld")
}

fn is_whole(stack: &[&str], depth: usize) -> bool {
    stack[0] == "_start" && stack.iter().filter(|&&function| function == "recurse").count() == depth
}

fn signal_handlers_unwind(rig: &mut Rig) -> Outcome {
    rig.build("deep.c", "");
    rig.record("./deep 0.1 signal 20");
    assert_eq!(rig.stack_share("bottom", |stack| is_whole(stack, 20) && stack.contains(&"handler")), 1.0);
    rig.record("./deep 0.1 altstack 20");
    assert_eq!(rig.stack_share("bottom", |stack| is_whole(stack, 20) || stack[0] == "[cut]"), 1.0);
    Ok(())
}

fn stacks_beyond_the_copy_are_cut_until_deep_stacks(rig: &mut Rig) -> Outcome {
    rig.build("deep.c", "");
    rig.record("./deep 0.2");
    assert_eq!(rig.stack_share("bottom", |stack| stack[0] == "[cut]"), 1.0);
    assert!(rig.report("").warns("--deep-stacks"));
    crate::rig::skip_unless(rig.can("ptrace"), "ptrace is not allowed")?;
    for mode in ["plain", "altstack"] {
        rig.record(&format!("--deep-stacks ./deep 0.2 {mode}"));
        assert_eq!(rig.stack_share("bottom", |stack| is_whole(stack, 2000)), 1.0, "{mode}");
    }
    assert!(rig.report("").figure("recurse", "total_share") <= 1.0);
    Ok(())
}

const NO_TABLES: &str = "-fno-asynchronous-unwind-tables -fno-unwind-tables";

fn code_without_tables_is_guessed_and_says_so(rig: &mut Rig) -> Outcome {
    rig.build("split.c", &format!("-g0 {NO_TABLES}"));
    rig.record("./split 0.2");
    assert_eq!(
        rig.stack_share("leaf50", |stack| stack[0] == "[guessed]" && stack.ends_with(&["main", "outer80", "leaf50"])
            || stack.last() != Some(&"leaf50")),
        1.0
    );
    assert!(rig.report("").warns("guessed"));
    Ok(())
}

fn debug_frame_stands_in_for_eh_frame(rig: &mut Rig) -> Outcome {
    rig.build("split.c", NO_TABLES);
    rig.record("./split 0.2");
    assert_eq!(rig.stack_share("leaf50", |stack| stack[0] == "_start" && stack.contains(&"outer80")), 1.0);
    Ok(())
}

fn kernel_time_is_charged_to_its_callers(rig: &mut Rig) -> Outcome {
    rig.build("kernel_bound.c", "");
    rig.record("./kernel_bound");
    let report = rig.report("");
    assert!(report.summary("cpu_ns") > 0.5e9, "{:#}", report.0);
    assert!(report.summary("kernel_share") > 0.3, "{:#}", report.0);
    assert_near(report.figure("reads", "total_share"), 0.5, 0.2);
    assert_near(report.figure("touches", "total_share"), 0.4, 0.25);
    if rig.source == Source::Perf && !rig.can("kernel-frames") {
        assert!(report.figure("[kernel]", "inferred_self_share") > 0.2);
        assert!(report.warns("perf_event_paranoid=1"));
    }
    Ok(())
}

fn a_call_through_rcx_is_no_system_call(rig: &mut Rig) -> Outcome {
    rig.build("through_rcx.c", "-mno-red-zone");
    rig.record("./through_rcx");
    assert!(rig.report("").summary("kernel_share") < 0.1);
    Ok(())
}
