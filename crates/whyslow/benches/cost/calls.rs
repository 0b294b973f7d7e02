//! What a traced call costs, beside uftrace.

use crate::measure::{at_most, interleaved, median, ratio, show};
use crate::rig::{Outcome, Rig, need};

pub fn cost(rig: &mut Rig) -> Outcome {
    const CALLS: f64 = 5e6;
    need("uftrace")?;
    rig.build("calls.c", "");
    let each = |tracer: &str| {
        let said = rig.sh(&format!("{tracer} ./calls {CALLS}")).ok().stderr;
        said.lines().find_map(|line| line.strip_prefix("tiny_phase_ns\t")?.parse::<f64>().ok()).unwrap() / CALLS
    };
    let ours = || each("./whyslow record --trace tiny --trace batch");
    let [ours, theirs] = interleaved(7, [&ours, &|| each("uftrace record --no-libcall -P tiny -P batch")]);
    at_most("time for a traced call / uftrace's", ratio(&ours, &theirs), 0.4);
    show("nanoseconds", median(ours));
    Ok(())
}
