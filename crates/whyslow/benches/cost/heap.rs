//! What recording allocations costs, beside heaptrack.

use crate::measure::{at_most, interleaved, median, numbers, seconds, show, target_seconds};
use crate::rig::{Outcome, Rig, need};

pub fn cost(rig: &mut Rig) -> Outcome {
    need("heaptrack").and(need("/usr/bin/time"))?;
    rig.build("allocs.c", "");
    let rig = &*rig;
    let under = |profiler| move || target_seconds(rig, profiler, "./allocs");
    let peer = || seconds(rig, "heaptrack -o peer ./allocs");
    let [bare, exact, sampled, peer] =
        interleaved(5, [&under(""), &under("./whyslow record --heap=exact"), &under("./whyslow record --heap"), &peer])
            .map(median);
    at_most("time added by --heap=exact / by heaptrack", (exact - bare) / (peer - bare), 0.33);
    at_most("by --heap", (sampled - bare) / (peer - bare), 0.03);
    show("run time under heaptrack / alone", peer / bare);
    for (count, what) in
        [(10_000_000, "peak MB to record and report ten million allocations"), (100_000_000, "a hundred million")]
    {
        // The target holds 68 MB, but does not touch most of it.
        rig.sh(&format!("/usr/bin/time -o peak -f %M ./whyslow --heap=exact ./allocs {count}")).ok();
        show(what, numbers(&std::fs::read_to_string(rig.path("peak")).unwrap())[0] / 1e3);
    }
    Ok(())
}
