//! What whyslow costs, beside its peers in the same run. `docs/performance.md` explains each figure.
//!
//! `cargo bench -p whyslow` runs everything, and `cargo bench -p whyslow -- NAME…` some sections.

mod annotating;
mod benchmarking;
mod calls;
mod heap;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cli/managed.rs"]
mod managed;
mod measure;
mod recording;
mod replay;
mod reporting;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/cli/rig.rs"]
mod rig;
mod runtimes;
mod scripts;
mod soak;

use rig::{Outcome, Rig, Skip, Source};

type Section = (&'static str, fn(&mut Rig) -> Outcome);

const SECTIONS: &[Section] = &[
    ("slowdown", recording::slowdown),
    ("recorder", recording::recorder),
    ("switches", recording::switches),
    ("start", recording::start_and_stop),
    ("size", recording::file_size),
    ("answer", reporting::time_to_answer),
    ("import", reporting::import),
    ("annotate", annotating::large_function),
    ("findings", reporting::findings),
    ("page", reporting::page),
    ("replay", replay::throughput),
    ("heap", heap::cost),
    ("calls", calls::cost),
    ("jvm", runtimes::jvm),
    ("javac", runtimes::javac),
    ("dotnet", runtimes::dotnet),
    ("python", scripts::python),
    ("node", scripts::node),
    ("go", scripts::go),
    ("overhead", benchmarking::overhead),
    ("alarms", benchmarking::false_alarms),
    ("power", benchmarking::power),
    ("scale", reporting::scale),
];
/// These run only when they are named.
const SOAKS: &[Section] = &[("storms", soak::storms), ("kills", soak::kills), ("server", soak::server)];

fn main() {
    let wanted: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let named = SECTIONS.iter().chain(SOAKS).filter(|(name, _)| wanted.iter().any(|word| word == name));
    for (name, section) in named.chain(SECTIONS.iter().filter(|_| wanted.is_empty())) {
        println!("{name}");
        if let Err(Skip(reason)) = Rig::new(Source::Perf).and_then(|mut rig| section(&mut rig)) {
            println!("  skipped: {reason}");
        }
    }
}
