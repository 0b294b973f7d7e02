//! `track`.

use crate::rig::{Outcome, Report, Rig, WORKLOADS, need};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![the_gate_names_a_planted_regression, the_history_shows_steps_and_keeps_units_apart];

const START: &str = "git init -q r && cd r && git config user.name test && git config user.email test@localhost";

fn the_gate_names_a_planted_regression(rig: &mut Rig) -> Outcome {
    need("git")?;
    let copy = format!("cp {WORKLOADS}/regress.c {WORKLOADS}/work.h .");
    rig.make(&copy);
    rig.sh(&format!("{START} && mkdir src && cp ../regress.c ../work.h src && git add . && git commit -qm first")).ok();
    let gate = |base: &str| {
        let options = "--build 'cc -O2 -g regress.c -o app' --threshold 100 --budget 3 --summary ../../summary.md";
        rig.sh(&format!("cd r/src && ../../whyslow track gate --base {base} {options} './app 5e6 5e6'"))
    };
    assert!(gate("HEAD").ok().stdout.starts_with("### Passed"));
    rig.sh("sed -i 's/^    SPIN(iterations)$/    SPIN(iterations * 20)/' r/src/regress.c").ok();
    let state = || rig.sh("find r -type f -printf '%p %s %T@\\n' | sort").ok().stdout;
    let (before, failed) = (state(), gate("HEAD"));
    assert_eq!((failed.status, before), (1, state()), "{}{}", failed.stdout, failed.stderr);
    assert!(failed.stdout.contains("| growing | src/regress.c:14 |"), "{}", failed.stdout);
    assert!(std::fs::read_to_string(rig.path("summary.md")).unwrap().ends_with(&failed.stdout));
    let unknown = gate("nowhere");
    assert!(unknown.status == 2 && unknown.stderr.contains("`nowhere` is no commit"), "{}", unknown.stderr);
    Ok(())
}

fn the_history_shows_steps_and_keeps_units_apart(rig: &mut Rig) -> Outcome {
    need("git")?;
    rig.sh(START).ok();
    let results = |time: u32| format!("printf 'BenchmarkF 1 %s ns/op\\n' {time} {time}.5 {time}.2");
    for time in [100, 101, 100, 150, 151, 150] {
        rig.sh(&format!("cd r && git commit -qm c --allow-empty && {} | ../whyslow track add -", results(time))).ok();
    }
    let log =
        || Report(serde_json::from_str(&rig.sh("cd r && ../whyslow track log --format json").ok().stdout).unwrap());
    let steps = Vec::from_iter(log().rows().iter().map(|row| row["step"].as_f64().map(|it| (it * 10.0).round())));
    assert_eq!(steps, [None, None, None, Some(15.0), None, None]);
    let gate = |source: &str| rig.sh(&format!("cd r && {source} | ../whyslow track gate --base HEAD --results -"));
    assert_eq!([100, 153, 170].map(|time| gate(&results(time)).status), [0, 0, 1]);
    let rate = r#"echo '[{"benchmark":"BenchmarkF","primaryMetric":{"score":5,"scoreUnit":"ops/s"}}]'"#;
    assert!(gate(rate).stderr.contains("is in ops/s, and the base's result in ns"));
    rig.sh(&format!("cd r && {rate} | ../whyslow track add -")).ok();
    assert!(log().warns("kept apart"));
    Ok(())
}
