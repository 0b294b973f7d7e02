//! Findings on the programs of `workloads/patients`: planted, cured and healthy.

use serde_json::Value;

use crate::rig::{Outcome, Report, Rig, WORKLOADS, assert_near, skip_unless};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![waits_and_calls_are_diagnosed_by_either_sampler];
pub const ONCE: &[Test] = tests![
    planted_problems_come_first_and_go_when_cured,
    healthy_programs_have_none,
    passes_over_one_tree_are_one_problem,
    idle_cores_get_the_right_cause,
    a_thread_for_each_job_is_counted_and_named,
    steady_steps_to_a_deadline_are_not_polling,
    silence_says_what_it_means,
    growing_memory_suggests_the_heap_mode,
];

struct Truth {
    program: String,
    kind: String,
    function: String,
    file: String,
    lines: std::ops::RangeInclusive<u64>,
}

fn truths() -> Vec<Truth> {
    let table = std::fs::read_to_string(format!("{WORKLOADS}/patients/truth.tsv")).unwrap();
    let truth = |line: &str| {
        let cells: Vec<String> = line.split('\t').map(str::to_owned).collect();
        let [program, kind, function, file, first, last] = <[String; 6]>::try_from(cells).unwrap();
        Truth { program, kind, function, file, lines: first.parse().unwrap_or(0)..=last.parse().unwrap_or(0) }
    };
    table.lines().skip(1).map(truth).collect()
}

impl Truth {
    fn of(program: &str) -> Self {
        truths().into_iter().find(|truth| truth.program == program).unwrap()
    }

    fn build(&self, rig: &Rig) {
        rig.make(&format!(
            "cp -Rpn {WORKLOADS}/patients .; make -s -C patients OUT=\"$PWD\" \"$PWD/{}\"",
            self.program
        ));
    }

    fn diagnose(&self, rig: &Rig, arguments: &str) -> Report {
        let before = match &*self.kind {
            "leak" => "--heap",
            "deadlock" => "timeout 4",
            _ => "",
        };
        rig.sh(&format!("$W record {before} ./{} {arguments}", self.program));
        rig.report("--view findings")
    }

    fn is(&self, finding: &Value) -> bool {
        finding["kind"] == self.kind && finding["function"].as_str().unwrap().contains(&self.function)
    }

    fn is_at(&self, finding: &Value) -> bool {
        finding["file"].as_str().is_some_and(|file| file.ends_with(&self.file))
            && finding["line"].as_u64().is_some_and(|line| self.lines.contains(&line))
    }
}

/// Which verdict is right depends on the cores, the caches, the disk and the neighbours, so a few may differ.
fn planted_problems_come_first_and_go_when_cured(rig: &mut Rig) -> Outcome {
    skip_unless(std::thread::available_parallelism().unwrap().get() >= 2, "needs two cores")?;
    let (mut missed, mut misplaced, mut uncured) = (Vec::new(), Vec::new(), Vec::new());
    let planted: Vec<Truth> = truths().into_iter().filter(|truth| truth.kind != "none").collect();
    for truth in &planted {
        truth.build(rig);
        let report = truth.diagnose(rig, "");
        match report.rows().first().filter(|first| truth.is(first)) {
            None => missed.push(format!("{}: {:?}", truth.program, report.rows())),
            Some(first) => {
                misplaced.extend((!truth.is_at(first)).then_some(&truth.program));
                let has = |field: &str| first[field].as_str().is_some_and(|text| text.len() > 20);
                assert!(has("evidence") && has("advice") && first["impact"].as_f64().unwrap() > 0.1, "{first}");
            }
        }
        uncured.extend(truth.diagnose(rig, "--fixed").rows().iter().any(|row| truth.is(row)).then_some(&truth.program));
    }
    assert!(planted.len() == 31 && missed.len() <= 5 && misplaced.len() <= 2, "{missed:#?} {misplaced:?}");
    assert!(uncured.len() <= 4, "{uncured:?}");
    Ok(())
}

fn healthy_programs_have_none(rig: &mut Rig) -> Outcome {
    let alarm = |truth: Truth| {
        truth.build(rig);
        truth.diagnose(rig, "").rows().first().map(|finding| format!("{}: {finding}", truth.program))
    };
    let alarms: Vec<String> = truths().into_iter().filter(|truth| truth.kind == "none").filter_map(alarm).collect();
    // On a busy machine, one thread of a balanced pair can really be late.
    assert!(alarms.len() <= 1, "{alarms:#?}");
    Ok(())
}

fn waits_and_calls_are_diagnosed_by_either_sampler(rig: &mut Rig) -> Outcome {
    for truth in ["config_reader", "remote_rows", "task_runner", "path_keys"].map(Truth::of) {
        truth.build(rig);
        let report = truth.diagnose(rig, "");
        assert!(report.rows().iter().any(|row| truth.is(row)), "{}: {:#}", truth.program, report.0);
    }
    Ok(())
}

fn passes_over_one_tree_are_one_problem(rig: &mut Rig) -> Outcome {
    let truth = Truth::of("tree_passes");
    truth.build(rig);
    let report = truth.diagnose(rig, "");
    let [only] = report.rows() else { panic!("{:#}", report.0) };
    assert!(truth.is(only) && only["advice"].as_str().unwrap().contains("fuse"), "{only}");
    assert!(rig.report("--view hotspots").rows()[0]["self_share"].as_f64().unwrap() < 0.2);
    Ok(())
}

/// The first thread takes a share; a team spins at OpenMP's barrier or lock; a serial part comes in many short steps.
fn idle_cores_get_the_right_cause(rig: &mut Rig) -> Outcome {
    skip_unless(std::thread::available_parallelism().unwrap().get() >= 2, "needs two cores")?;
    skip_unless(rig.can("perf-events"), "only perf events sample often enough")?;
    for truth in ["pair_scores", "row_halves", "mesh_steps", "shared_tally", "step_totals"].map(Truth::of) {
        truth.build(rig);
        // A slow core, or a neighbour on one, can hide the idle time in a run. It cannot give it another cause.
        let is_found = (0..3).any(|_| {
            let report = truth.diagnose(rig, "");
            let is_of_idle_cores = |row: &&Value| row["kind"] == "serial-section" || row["kind"] == "load-imbalance";
            assert!(report.rows().iter().filter(is_of_idle_cores).all(|row| truth.is(row)), "{:#}", report.0);
            report.rows().iter().any(|row| truth.is(row) && truth.is_at(row))
        });
        assert!(is_found, "{}", truth.program);
    }
    Ok(())
}

fn a_thread_for_each_job_is_counted_and_named(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "only perf events see every thread")?;
    let truth = Truth::of("job_threads");
    truth.build(rig);
    let check = |rig: &Rig| {
        assert_eq!(truth.diagnose(rig, "").rows()[0]["kind"], "short-lives");
        let threads = rig.report("--view threads");
        let running: f64 = threads.rows().iter().map(|row| row["running_ns"].as_f64().unwrap()).sum();
        assert_near(threads.summary("cpu_ns") / running, 1.0, 0.2);
    };
    check(rig);
    // With samples in the kernel, the time is counted another way.
    if rig.as_root().is_ok() {
        check(rig);
    }
    Ok(())
}

fn steady_steps_to_a_deadline_are_not_polling(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events"), "only perf events time each nap")?;
    let truth = Truth::of("control_loop");
    truth.build(rig);
    let report = truth.diagnose(rig, "");
    assert!(report.rows().iter().all(|row| row["kind"] != "sleep-polling"), "{:#}", report.0);
    Ok(())
}

fn silence_says_what_it_means(rig: &mut Rig) -> Outcome {
    for (command, verdict) in [("true", "Too few samples to tell"), ("sleep 0.5", "no thread had anything to do")] {
        let said = rig.sh(&format!("$W {command}")).ok().stderr;
        assert!(said.contains(verdict), "{said}");
    }
    Ok(())
}

fn growing_memory_suggests_the_heap_mode(rig: &mut Rig) -> Outcome {
    Truth::of("chat_rooms").build(rig);
    rig.record("./chat_rooms");
    assert!(rig.report("--view findings").warns("whyslow --heap -- ./chat_rooms"));
    rig.record("./chat_rooms --fixed");
    assert!(!rig.report("--view findings").warns("--heap"));
    Ok(())
}
