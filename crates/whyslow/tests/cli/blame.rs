//! Instruction blame on compiled loops, and the pipeline model beside llvm-mca.

use serde_json::Value;

use crate::rig::{Outcome, Report, Rig, WORKLOADS, assert_near, need, skip_unless};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![the_lines_view_follows_the_blame, addresses_give_a_stride_and_a_footprint];
pub const ONCE: &[Test] = tests![
    slow_lines_get_their_causes,
    predictable_branches_are_not_accused,
    a_computed_call_lists_its_targets,
    threads_that_take_turns_do_not_fight_over_a_line,
    the_model_agrees_with_llvm_mca,
    annotating_needs_only_the_recording_and_explains_a_wrong_name,
];

fn build(rig: &Rig) {
    rig.build("loops.c", "-fno-math-errno -lm");
}

fn annotate(rig: &Rig, name: &str) -> Report {
    rig.record(&format!("./loops {name}"));
    let json = rig.sh(&format!("./whyslow annotate --function {name} --format json")).ok().stdout;
    Report(serde_json::from_str(&json).unwrap())
}

fn culprit(report: &Report) -> &Value {
    let blame = |row: &Value| row["blame_share"].as_f64().unwrap();
    report.rows().iter().max_by(|a, b| blame(a).total_cmp(&blame(b))).unwrap()
}

/// The loops that have a slow line, with its number and cause.
fn truths() -> Vec<(String, u64, String)> {
    let source = std::fs::read_to_string(format!("{WORKLOADS}/loops.c")).unwrap();
    let truth = |(number, line): (u64, &str)| {
        let (name, cause) = line.split_once("// slow: ")?.1.split_once(' ')?;
        Some((name.into(), number, cause.into()))
    };
    (1..).zip(source.lines()).filter_map(truth).collect()
}

fn slow_lines_get_their_causes(rig: &mut Rig) -> Outcome {
    build(rig);
    let wrong = |(name, line, cause): (String, u64, String)| {
        let report = annotate(rig, &name);
        let sum = |field: &str| report.rows().iter().map(|row| row[field].as_f64().unwrap()).sum::<f64>();
        assert_near(sum("raw_share"), 1.0, 1e-6);
        assert_near(sum("blame_share"), 1.0, 1e-6);
        let found = culprit(&report);
        (found["line"] != line || found["cause"] != *cause)
            .then(|| (found["cause"].is_null(), format!("{name}: {found}")))
    };
    // Blame is an inference, and cores differ in what is slow. Naming no cause is a lesser fault than naming a wrong one.
    let wrong: Vec<(bool, String)> = truths().into_iter().filter_map(wrong).collect();
    assert!(truths().len() == 12 && wrong.len() <= 4 && wrong.iter().filter(|it| !it.0).count() <= 2, "{wrong:#?}");
    Ok(())
}

fn predictable_branches_are_not_accused(rig: &mut Rig) -> Outcome {
    build(rig);
    let is_accused = |name: &&str| annotate(rig, name).rows().iter().any(|row| row["cause"] == "branch-mispredict");
    let accused: Vec<&str> = ["sorted_flips", "alternating_flips", "sorted_filter", "sorted_dispatch", "plain"]
        .into_iter()
        .filter(is_accused)
        .collect();
    assert!(accused.len() <= 1 && !accused.contains(&"plain"), "{accused:?}");
    Ok(())
}

fn threads_that_take_turns_do_not_fight_over_a_line(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "only perf events tell when each thread ran")?;
    rig.build("turns.c", "-lm");
    rig.record("./turns");
    let listing = rig.sh("./whyslow annotate --function add_roots").ok().stdout;
    assert!(listing.contains("sqrt") && !listing.contains("another thread"), "{listing}");
    Ok(())
}

fn the_lines_view_follows_the_blame(rig: &mut Rig) -> Outcome {
    build(rig);
    rig.record("./loops remainders");
    let (_, line, _) = truths().into_iter().find(|(name, ..)| name == "remainders").unwrap();
    let first = rig.report("--view lines").rows()[0].clone();
    assert!(first["line"] == line && first["function"] == "reduce", "{first}");
    assert_eq!(rig.report("--view hotspots").rows()[0]["function"], "reduce");
    Ok(())
}

fn addresses_give_a_stride_and_a_footprint(rig: &mut Rig) -> Outcome {
    build(rig);
    for (name, pattern) in [("sweep", "strided"), ("histogram", "scattered")] {
        let memory = culprit(&annotate(rig, name))["memory"].clone();
        assert_eq!(memory["pattern"], pattern, "{memory}");
        assert!(memory["stride_bytes"].as_u64().is_none_or(|stride| stride % 64 == 0), "{memory}");
        assert_near(memory["footprint_bytes"].as_f64().unwrap(), 256.0 * 1048576.0, 100e6);
    }
    Ok(())
}

fn a_computed_call_lists_its_targets(rig: &mut Rig) -> Outcome {
    build(rig);
    let report = annotate(rig, "dispatch");
    let targets = report.rows().iter().filter_map(|row| row["targets"].as_array()).flatten();
    let mut names: Vec<&str> = targets.filter_map(|target| target["function"].as_str()).collect();
    names.retain(|name| !name.starts_with('['));
    names.sort_unstable();
    assert_eq!(names, ["operation_1", "operation_2", "operation_3", "operation_4"]);
    Ok(())
}

fn the_model_agrees_with_llvm_mca(rig: &mut Rig) -> Outcome {
    const LAPS: f64 = 1000.0;
    need("llvm-mca")?;
    build(rig);
    for (name, limit) in [("checksum", "latency"), ("total", "latency"), ("lengths", "throughput")] {
        let report = annotate(rig, name);
        let id = &culprit(&report)["loop"];
        let model = &report.0["summary"]["loops"][id.as_u64().unwrap() as usize]["pipeline"];
        let body = report.rows().iter().filter(|row| row["loop"] == *id && row["jumps_to"].is_null());
        let body: Vec<&str> = body.map(|row| row["text"].as_str().unwrap()).collect();
        std::fs::write(rig.path("lap.s"), format!(".intel_syntax noprefix\n{}\n", body.join("\n"))).unwrap();
        let cpu = if model["core"] == "Intel Core" { "skylake" } else { "znver3" };
        let said = rig.sh(&format!("llvm-mca -mcpu={cpu} -iterations={LAPS} lap.s")).ok().stdout;
        let total = said.lines().find_map(|line| line.strip_prefix("Total Cycles:")).unwrap();
        let theirs = total.trim().parse::<f64>().unwrap() / LAPS;
        assert_eq!(model["limit"], limit, "{model}");
        assert_near(model[format!("{limit}_cycles")].as_f64().unwrap(), theirs, 0.15 * theirs);
    }
    Ok(())
}

fn annotating_needs_only_the_recording_and_explains_a_wrong_name(rig: &mut Rig) -> Outcome {
    build(rig);
    rig.record("./loops remainders");
    rig.make("rm loops loops.c");
    let text = rig.sh("./whyslow annotate --function reduce").ok().stdout;
    for part in
        ["remainders in loops takes", "in reduce  return value % by;", "◀ divide", "┌>", "was inlined", "Throughput:"]
    {
        assert!(text.contains(part), "no `{part}` in {text}");
    }
    let wrong = rig.sh("./whyslow annotate --function remainderz");
    assert!(wrong.status == 2 && wrong.stderr.contains("the nearest are `remainders`"), "{}", wrong.stderr);
    let cold = rig.sh("./whyslow annotate --function _start");
    assert!(cold.status == 2 && cold.stderr.contains("too few samples"), "{}", cold.stderr);
    Ok(())
}
