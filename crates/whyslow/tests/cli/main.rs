//! Drives the built binary on real programs, as an ordinary user wherever the tests are started as root.

mod aarch64;
mod bench;
mod blame;
mod calls;
mod counters;
mod diff;
mod dotnet;
mod files;
mod findings;
mod formats;
mod heap;
mod jvm;
mod lab;
mod launch;
mod managed;
mod manual;
mod marks;
mod pt;
mod rig;
mod scripts;
mod server;
mod stacks;
mod symbols;
mod terminal;
mod top;
mod track;
mod waits;

use libtest_mimic::{Arguments, Completion, Trial};
use rig::{Outcome, Rig, Skip, Source};

type Test = (&'static str, fn(&mut Rig) -> Outcome);

/// Names the functions of a module's tests.
#[macro_export]
macro_rules! tests {
    ($($test:ident),* $(,)?) => { &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*] };
}

/// Whether a test judges estimates from samples or timings, which a burst of noise can spoil. Harm is never an estimate.
fn is_statistical(name: &str) -> bool {
    const MODULES: &str = "bench blame diff dotnet findings jvm lab marks scripts stacks symbols top track waits";
    MODULES.split(' ').any(|module| name.starts_with(&format!("cli::{module}::"))) && !name.contains("harm")
}

fn trial((name, test): Test, source: Source) -> Trial {
    let suffix = match source {
        Source::Best => "",
        Source::Perf => " (perf)",
        Source::Ptrace => " (ptrace)",
    };
    Trial::ignorable_test(format!("{}{suffix}", name.trim_start_matches("cli::")), move || {
        let run = || Rig::new(source).and_then(|mut rig| test(&mut rig));
        let outcome = if is_statistical(name) && std::env::var_os("STRICT").is_none() {
            std::panic::catch_unwind(run).unwrap_or_else(|_| {
                eprintln!("{name} is statistical, so it gets a second run. STRICT=1 forbids that.");
                run()
            })
        } else {
            run()
        };
        Ok(match outcome {
            Ok(()) => Completion::Completed,
            Err(Skip(reason)) => Completion::ignored_with(reason),
        })
    })
}

fn main() {
    let once = [
        aarch64::ONCE,
        bench::ONCE,
        blame::ONCE,
        diff::ONCE,
        track::ONCE,
        calls::ONCE,
        dotnet::ONCE,
        files::ONCE,
        findings::ONCE,
        formats::ONCE,
        counters::ONCE,
        heap::ONCE,
        jvm::ONCE,
        lab::ONCE,
        launch::ONCE,
        manual::ONCE,
        pt::ONCE,
        symbols::ONCE,
        scripts::ONCE,
        server::ONCE,
        terminal::ONCE,
        top::ONCE,
    ]
    .concat();
    let by_each_source = [
        blame::EACH_SOURCE,
        calls::EACH_SOURCE,
        counters::EACH_SOURCE,
        dotnet::EACH_SOURCE,
        findings::EACH_SOURCE,
        heap::EACH_SOURCE,
        jvm::EACH_SOURCE,
        launch::EACH_SOURCE,
        marks::EACH_SOURCE,
        scripts::EACH_SOURCE,
        stacks::EACH_SOURCE,
        symbols::EACH_SOURCE,
        top::EACH_SOURCE,
        waits::EACH_SOURCE,
    ]
    .concat();
    let trials = (by_each_source.into_iter().flat_map(|test| [trial(test, Source::Perf), trial(test, Source::Ptrace)]))
        .chain(once.into_iter().map(|test| trial(test, Source::Best)));
    // One at a time: a test's target and its recorder each want a core.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    libtest_mimic::run(&arguments, trials.collect()).exit();
}
