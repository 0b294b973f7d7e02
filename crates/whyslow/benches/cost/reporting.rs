//! How long a report takes.

use std::fs::File;
use std::io::BufWriter;

use whyslow_profile::file::Writer;
use whyslow_profile::{
    Basis, Builder, Chunk, Event, EventId, Frame, Meta, Process, Progress, Sample, StackEnd, Thread, Unit,
};

use crate::measure::{PERF, at_most, interleaved, median, numbers, ratio, rustc, show, target_seconds};
use crate::rig::{Outcome, Rig, need};

pub fn time_to_answer(rig: &mut Rig) -> Outcome {
    need("perf")?;
    rig.as_self();
    let target = rustc(rig);
    let wait = |profiler: &str, report: &str| {
        let start = std::time::Instant::now();
        let running = target_seconds(rig, profiler, &target);
        rig.sh(report).ok();
        start.elapsed().as_secs_f64() - running
    };
    let ours = || wait("./whyslow record", "./whyslow report --view tree");
    let [ours, perf] = interleaved(5, [&ours, &|| wait(PERF, "perf report --stdio --no-inline")]);
    at_most("from rustc's exit to a report with inlined frames / perf's without", ratio(&ours, &perf), 0.33);
    show("seconds", median(ours));
    Ok(())
}

pub fn findings(rig: &mut Rig) -> Outcome {
    rig.as_self();
    let compile = rustc(rig);
    rig.sh(&format!("./whyslow record --rate 4000 sh -c 'for nth in 1 2 3 4 5; do {compile}; done'")).ok();
    let report = |view: &str| crate::measure::seconds(rig, &format!("./whyslow report --view {view}"));
    let [with, without] = interleaved(7, [&|| report("findings"), &|| report("modules")]);
    show("samples of rustc", rig.report("").summary("samples"));
    at_most("seconds that findings add to a report", median(with) - median(without), 0.2);
    Ok(())
}

/// 5,000 functions, and 50,000 distinct stacks of 10 to 40 frames.
fn synthesise(rig: &Rig, samples: u64, count: u64) -> std::io::Result<()> {
    const PERIOD: u64 = 1_000_000;
    let mut random = fastrand::Rng::with_seed(7);
    let mut builder = Builder::default();
    let process = builder.process(Process { pid: 1, parent: None, name: "app".into() });
    let threads: Vec<_> = (0..count as u32)
        .map(|tid| builder.thread(Thread { tid, process, name: "worker".into(), start: 0, end: None }))
        .collect();
    let frames: Vec<_> = (0..5000).map(|nth| builder.frame(Frame::named(&format!("function_{nth}"), None))).collect();
    let mut stack = |_| {
        let path: Vec<_> = (1..random.usize(11..=41)).map(|depth| frames[random.usize(..depth * depth * 3)]).collect();
        builder.stack(StackEnd::Complete, path)
    };
    let stacks: Vec<_> = (0..50_000).map(&mut stack).collect();

    let mut writer = Writer::new(BufWriter::new(File::create(rig.path("profile.whyslow"))?))?;
    let timer = Event { name: "cpu-clock".into(), unit: Unit::Nanoseconds, period: Some(PERIOD), ..Event::default() };
    writer.write(&Chunk::Meta(Box::new(Meta { events: [timer].into_iter().collect(), ..Meta::default() })))?;
    for nth in 0..samples {
        let (time, cpu, stack) =
            (nth * PERIOD / count + random.u64(..5000), (nth % count) as usize, stacks[random.usize(..stacks.len())]);
        let (thread, cpu) = (threads[cpu], Some(cpu as u16));
        builder.sample(Sample { time, weight: PERIOD, thread, stack, event: EventId(0), cpu, basis: Basis::Interrupt });
        if nth % 64_000 == 0 || nth == samples - 1 {
            builder.take().iter().try_for_each(|chunk| writer.write(chunk))?;
        }
    }
    writer.write(&Chunk::Progress(Progress { duration: samples * PERIOD / count, ..Progress::default() }))?;
    writer.write(&Chunk::End)
}

pub fn page(rig: &mut Rig) -> Outcome {
    ["node", "chromium"].into_iter().try_for_each(need)?;
    for (samples, how) in [(1_000_000, "served"), (1_000_000, "offline"), (10_000_000, "served no-targets")] {
        synthesise(rig, samples, 200).unwrap();
        show("samples in 200 threads", samples as f64);
        let mut node = std::process::Command::new("node");
        node.arg(format!("{}/../ui/test/bench.js", crate::rig::WORKLOADS))
            .arg(rig.path("profile.whyslow"))
            .args(how.split(' '));
        assert!(node.env("WHYSLOW", rig.path("whyslow")).status().unwrap().success());
    }
    Ok(())
}

pub fn scale(rig: &mut Rig) -> Outcome {
    need("/usr/bin/time")?;
    let [small, large] = [10_000_000, 100_000_000].map(|samples| {
        synthesise(rig, samples, 64).unwrap();
        let run = || numbers(&rig.sh("/usr/bin/time -f '%e %M' ./whyslow report").ok().stderr);
        let runs = [run(), run(), run()];
        [0, 1].map(|which| median(runs.iter().map(|run| run[which]).collect()))
    });
    at_most("seconds to report ten million samples", small[0], 2.0);
    at_most("peak MB", small[1] / 1e3, 500.0);
    show("time for ten times as many / that", large[0] / small[0]);
    Ok(())
}

/// A gigabyte of `perf.data` with copies of stacks, from the compiler.
pub fn import(rig: &mut Rig) -> Outcome {
    need("perf")?;
    rig.as_self();
    let record = PERF.replace("-F 1000", "-F 4000 -m 16M").replace("dwarf", "dwarf,32768");
    rig.sh(&format!("{record} timeout 8 sh -c 'while :; do {}; done'", rustc(rig)));
    show("gigabytes", std::fs::metadata(rig.path("perf.data")).unwrap().len() as f64 / 1e9);
    let cost = |command: &str| {
        numbers(&rig.sh(&format!("/usr/bin/time -f '%e %M' -o cost {command} >/dev/null 2>&1; cat cost")).ok().stdout)
    };
    let [ours, theirs] = ["./whyslow report perf.data", "perf report --no-inline --stdio"].map(cost);
    at_most("time to report / perf's", ours[0] / theirs[0], 0.33);
    at_most("peak memory / perf's", ours[1] / theirs[1], 1.0);
    Ok(())
}
