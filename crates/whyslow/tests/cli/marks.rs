//! A program's own spans, frames and generated code.

use std::path::Path;

use crate::rig::{Outcome, Rig, assert_near, skip_unless};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![spans_frames_and_code_reach_the_recording];

fn spans_frames_and_code_reach_the_recording(rig: &mut Rig) -> Outcome {
    let built = Path::new(env!("CARGO_BIN_EXE_whyslow")).with_file_name("examples/marked");
    skip_unless(built.exists(), "the examples were not built")?;
    std::fs::copy(built, rig.path("marked")).unwrap();
    rig.record("sh -c './marked; true'");
    let calls = rig.report("--view calls");
    let counts = ["draw", "update", "walk", "unfinished"].map(|name| calls.figure(name, "calls"));
    assert_eq!((counts, calls.figure("unfinished", "untimed_calls")), ([40.0, 40.0, 123.0, 1.0], 1.0));
    assert_eq!([&calls.row("draw")["module"], &calls.row("walk")["module"]], ["[frames]", "[spans]"]);
    // Recursion counts once, and what is inside a span is not its own.
    let walked = calls.figure("walk", "total_ns");
    assert_near(calls.figure("walk", "self_ns"), walked, 1000.0);
    assert!(walked >= 42e6 && calls.figure("update", "self_ns") >= 299e6);
    assert!(calls.figure("update", "total_ns") - calls.figure("update", "self_ns") >= 39e6);

    let stalls = rig.report("--view stalls --stall-threshold 250ms");
    let stall = stalls.row("marked::rebuild");
    assert!(stall["loop_function"] == "draw" && stall["duration_ns"].as_f64() >= Some(300e6), "{stall}");
    for name in ["first tenant", "second tenant"] {
        assert!(rig.stack_share(name, |stack| stack.contains(&"marked::run_generated")) > 0.9);
    }
    Ok(())
}
