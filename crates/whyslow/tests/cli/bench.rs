//! `bench`.

use crate::rig::{Done, Outcome, Report, Rig, WORKLOADS};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    a_slower_command_is_traced_to_its_function,
    peak_memory_is_each_commands_own,
    each_command_gets_the_figures_of_stat,
    a_failure_keeps_the_results_so_far,
    hooks_and_parameters_apply_to_each_command,
    bad_requests_name_their_cause,
    the_c_harness_compares_warns_and_annotates,
];

fn parse(done: &Done) -> Report {
    Report(serde_json::from_str(&done.stdout).unwrap())
}

fn bench(rig: &Rig, arguments: &str) -> Report {
    parse(&rig.sh(&format!("./whyslow bench --format json {arguments}")).ok())
}

fn a_slower_command_is_traced_to_its_function(rig: &mut Rig) -> Outcome {
    rig.build("regress.c", "");
    let report = bench(rig, "--runs 12 --budget 5 --explain './regress 5e6 1e6' './regress 5e6 1e8'");
    assert!(report.rows()[0]["verdict"].is_null() && report.rows()[1]["verdict"] == "slower", "{}", report.0);
    let explanations = &report.0["summary"]["explanations"][0];
    assert_eq!(explanations["functions"][0]["function"], "growing", "{explanations}");
    assert_eq!(explanations["lines"][0]["source"].as_str().unwrap().trim(), "SPIN(iterations)");
    Ok(())
}

fn peak_memory_is_each_commands_own(rig: &mut Rig) -> Outcome {
    let report = bench(rig, "--runs 2 'dd if=/dev/zero of=/dev/null bs=100M count=1' true");
    let [big, small] = [0, 1].map(|nth| report.rows()[nth]["peak_rss_bytes"].as_f64().unwrap());
    assert!(big > 100e6 && small < 10e6, "{big}, {small}");
    assert!(report.rows()[1]["ratio_low"].is_null() && report.warns("too few runs"));
    Ok(())
}

fn each_command_gets_the_figures_of_stat(rig: &mut Rig) -> Outcome {
    rig.build("brood.c", "");
    let report = bench(rig, "--runs 2 --prepare './brood 9' './brood 0' './brood 20'");
    for (nth, faults) in [3500.0, 5500.0].into_iter().enumerate() {
        let (row, figures) = (&report.rows()[nth], report.0["summary"]["counters"][nth].as_array().unwrap());
        assert!((faults..faults + 800.0).contains(&row["page_faults"].as_f64().unwrap()), "{row}");
        assert!(figures.iter().all(|it| it["value"].is_null() == it["missing"].is_string()), "{}", report.0);
        for (field, event) in [("ipc", "ipc"), ("cpi", "cpi"), ("cycles", "cycles"), ("joules", "energy-pkg")] {
            let figure = figures.iter().find(|figure| figure["event"] == event).unwrap();
            assert!(row.get(field) == Some(&figure["value"]) && row[field] != 0.0, "{row}");
        }
    }
    let table = rig.sh("./whyslow bench --runs 1 --format csv true").ok().stdout;
    let lines = Vec::from_iter(table.lines().map(|line| line.split(',').count()));
    assert!(lines.len() == 2 && lines[0] == lines[1] && table.contains(",backend_bound,"), "{table}");
    Ok(())
}

fn a_failure_keeps_the_results_so_far(rig: &mut Rig) -> Outcome {
    let command = "'echo >>count; test $(wc -l <count) -lt 9 || { echo worn out >&2; exit 3; }'";
    let done = rig.sh(&format!("./whyslow bench --format json --runs 20 --cleanup 'touch clean' {command}"));
    assert!(
        done.status == 2 && done.stderr.contains("on run 9") && done.stderr.contains("worn out"),
        "{}",
        done.stderr
    );
    assert!(parse(&done).rows()[0]["runs"] == 7 && rig.path("clean").exists());
    assert_eq!(bench(rig, "--runs 3 --ignore-failure false").rows()[0]["runs"], 3);
    Ok(())
}

fn hooks_and_parameters_apply_to_each_command(rig: &mut Rig) -> Outcome {
    let hooks = "-s 'printf s >>{a}{n}' -p 'printf p >>{a}{n}' -c 'printf c >>{a}{n}'";
    let report = bench(rig, &format!("-r 2 -w 1 -P n 1 3 -D 2 -L a x,y {hooks} 'printf r >>{{a}}{{n}}'"));
    for (row, file) in report.rows().iter().zip(["x1", "x3", "y1", "y3"]) {
        assert_eq!(row["command"], format!("printf r >>{file}"));
        assert_eq!(std::fs::read_to_string(rig.path(file)).unwrap(), "sprprprc");
    }
    let markdown = rig.sh("./whyslow bench -r 1 --format markdown 'echo \"<b>\" | cat'").ok().stdout;
    assert!(markdown.contains(r#"| echo "\<b\>" \| cat | 1 |"#), "{markdown}");
    Ok(())
}

fn bad_requests_name_their_cause(rig: &mut Rig) -> Outcome {
    for (arguments, cause) in [
        ("./missing", "cannot run `./missing`"),
        ("--explain true", "at least two"),
        ("-L n 1,2 -s 'echo {n}' true", "{n} must be in a command"),
        ("-p a -p b true true true", "once for each command"),
        ("-s false true", "`false` failed"),
    ] {
        let done = rig.sh(&format!("./whyslow bench {arguments}"));
        assert!(done.status == 2 && done.stdout.is_empty() && done.stderr.contains(cause), "{}", done.stderr);
    }
    Ok(())
}

fn the_c_harness_compares_warns_and_annotates(rig: &mut Rig) -> Outcome {
    for compiler in ["cc", "cc -x c++"] {
        let flags = format!("-O2 -g -Wall -Wextra -Werror -I{WORKLOADS}/../crates/whyslow-bench/include");
        rig.make(&format!("{compiler} {flags} {WORKLOADS}/harness.c -o harness -lm"));
        let said = rig.sh("./harness --budget 0.2").ok().stdout;
        let marks = Vec::from_iter(said.lines().map(|line| (line.contains("slower"), line.contains("optimised away"))));
        assert_eq!(marks, [(false, false), (true, false), (false, true)], "{said}");
    }
    let annotated = rig.sh("PATH=$PWD:$PATH ./harness --annotate").stdout;
    assert!(annotated.contains("imul") && annotated.contains("x = x * x + 1"), "{annotated}");
    Ok(())
}
