//! `diff`.

use crate::managed::sum;
use crate::rig::{Outcome, Report, Rig, WORKLOADS};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![changes_are_found_across_a_rebuild];

fn changes_are_found_across_a_rebuild(rig: &mut Rig) -> Outcome {
    rig.make(&format!("cp {WORKLOADS}/regress.c {WORKLOADS}/work.h .; (echo; echo; cat regress.c) >moved.c"));
    rig.make("cc -O2 -g regress.c -o old; cc -O2 -g moved.c -o new");
    rig.sh("./whyslow record -o a --heap=exact --trace growing ./old 1e8 2e7 0 1 && ./whyslow record -o plain true")
        .ok();
    rig.sh("./whyslow record -o b --heap=exact --trace growing ./new 1e8 5e8 500 30").ok();
    let diff = |arguments: &str| {
        Report(serde_json::from_str(&rig.sh(&format!("./whyslow diff --format json {arguments}")).ok().stdout).unwrap())
    };
    let top = |arguments: &str| diff(arguments).rows()[0].clone();
    let grown = top("a b");
    assert!(grown["function"] == "growing" && grown["change_low_ns"].as_i64() > Some(0), "{grown}");
    let line = top("--view lines --before a a --after b");
    assert!(line["line"] == 16 && line["before"].as_i64() > Some(0), "{line}");
    let slept = top("--weight wait b a");
    assert!(slept["before"].as_i64() > Some(400_000_000) && slept["change_high"].as_i64() < Some(0), "{slept}");
    let bytes = top("--weight bytes a b");
    assert!(bytes["before"] == 1_000_000 && bytes["after"] == 30_000_000 && bytes["after_ns"].is_null(), "{bytes}");
    let traced = top("--view calls a b");
    assert!(
        traced["function"] == "growing"
            && traced["significant"] == true
            && traced["item"] == "total"
            && traced["after_count"] == 1,
        "{traced}"
    );
    let tree = diff("--view tree a b");
    assert!(tree.row("growing")["item"] == "main" && tree.row("growing")["significant"] == true, "{:#}", tree.0);
    assert_eq!(diff("--view callers a b").row("main")["item"], "growing");
    let states = diff("--view cores a b");
    assert!(states.rows()[0]["item"] == "running" && states.0["summary"]["after_total"].is_null(), "{:#}", states.0);
    assert!(rig.sh("./whyslow diff --view calls a plain").stderr.contains("plain: the recording has no traced calls"));
    rig.sh("./whyslow export --format folded -o folded a").ok();
    assert!(rig.sh("./whyslow diff --view waits a folded").stderr.contains("folded: the recording has no waits"));
    // A filter picks among the costs, and makes none larger.
    let impact = |filter: &str| sum(&rig.report(&format!("a --view findings {filter}")), "impact");
    assert!(impact("--focus growing") < 0.5 && impact("") > 0.5);
    assert!(diff("b b").rows().iter().all(|row| row["significant"] == false));
    assert!(rig.sh("./whyslow diff --weight bytes a plain").stderr.contains("plain: the recording has no allocations"));
    Ok(())
}
