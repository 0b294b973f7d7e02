//! How often `bench` is right, and what a run costs it, beside hyperfine.

use serde_json::Value;
use whyslow_stats::{Measurements, difference};

use crate::measure::{at_most, interleaved, ratio, seconds, show};
use crate::rig::{Outcome, Rig, need};

fn json(rig: &Rig, script: &str) -> Value {
    serde_json::from_str(&rig.sh(script).ok().stdout).unwrap()
}

/// The iterations that take 20 ms.
fn calibrate(rig: &Rig) -> f64 {
    rig.build("regress.c", "");
    let timed = json(rig, "./whyslow bench --format json --runs 10 './regress 2e7 0'");
    2e7 * 20e6 / timed["rows"][0]["median_ns"].as_f64().unwrap()
}

fn verdict(rig: &Rig, iterations: f64, change: f64, budget: u32) -> Value {
    let commands = format!("'./regress {iterations:.0} 0' './regress {:.0} 0'", iterations * (1.0 + change));
    json(rig, &format!("./whyslow bench --format json --budget {budget} {commands}"))["rows"][1]["verdict"].take()
}

fn share(trials: usize, holds: impl Fn() -> bool) -> f64 {
    (0..trials).filter(|_| holds()).count() as f64 / trials as f64
}

pub fn overhead(rig: &mut Rig) -> Outcome {
    need("hyperfine")?;
    let ours = || seconds(rig, "./whyslow bench --runs 500 true");
    let [ours, theirs] = interleaved(9, [&ours, &|| seconds(rig, "hyperfine -N --warmup 1 --runs 500 true")]);
    at_most("time for 500 runs of `true` / hyperfine -N's", ratio(&ours, &theirs), 1.0);
    Ok(())
}

pub fn false_alarms(rig: &mut Rig) -> Outcome {
    need("hyperfine")?;
    let iterations = calibrate(rig);
    let bursts = format!("while :; do ./regress $((RANDOM % 40 * {iterations:.0})) 0; sleep 0.$((RANDOM % 6)); done");
    let cores = std::thread::available_parallelism().unwrap().get();
    let _noise = Vec::from_iter((0..cores).map(|_| rig.start(&format!("bash -c '{bursts}'"))));
    let ours = || matches!(verdict(rig, iterations, 0.0, 1).as_str(), Some("faster" | "slower"));
    at_most("identical commands called different, on a busy machine", share(40, ours), 0.05);
    let theirs = || {
        let command = format!("'./regress {iterations:.0} 0'");
        let timed = json(rig, &format!("hyperfine -N -r 20 --export-json h {command} {command} >&2 && cat h"));
        let [a, b]: [Vec<f64>; 2] =
            [0, 1].map(|nth| serde_json::from_value(timed["results"][nth]["times"].clone()).unwrap());
        let [a, b] = [&a, &b].map(|values| Measurements { values, least_variance: 0.0 });
        !difference(a, b, 0.05).contains(0.0)
    };
    show("by Welch's test on hyperfine's runs", share(20, theirs));
    Ok(())
}

pub fn power(rig: &mut Rig) -> Outcome {
    let iterations = calibrate(rig);
    for (percent, budget) in [(2.0, 3), (1.0, 10)] {
        let missed = share(10, || verdict(rig, iterations, percent / 100.0, budget) != "slower");
        at_most(&format!("changes of {percent}% in 20 ms that are missed in {budget} s"), missed, 0.1);
    }
    Ok(())
}
