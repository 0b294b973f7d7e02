//! What recording costs the target and the machine.

use crate::measure::{PERF, at_most, interleaved, numbers, ratio, rustc, seconds, show, target_seconds};
use crate::rig::{Outcome, Rig, need};

const OURS: &str = "./whyslow record";
const FALLBACK: &str = "./deny_perf ./whyslow record";

fn compare(rig: &Rig, rounds: usize, peer: &str, target: &str, limit: f64) -> Outcome {
    need("perf")?;
    rig.build("deny_perf.c", "");
    let under = |profiler| move || target_seconds(rig, profiler, target);
    let [bare, ours, fallback, perf] = interleaved(rounds, [&under(""), &under(OURS), &under(FALLBACK), &under(peer)]);
    at_most("run time under whyslow / alone", ratio(&ours, &bare), limit);
    show("under whyslow by ptrace, at 250 Hz", ratio(&fallback, &bare));
    show("under perf", ratio(&perf, &bare));
    Ok(())
}

pub fn slowdown(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    compare(rig, 31, PERF, "./split 0.3", 1.02)
}

pub fn switches(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    let perf = format!("{PERF} --switch-events");
    println!("  two threads that ping-pong on any cores");
    compare(rig, 9, &perf, "./threads ping-pong", 1.5)?;
    println!("  on one core");
    compare(rig, 9, &perf, "taskset -c 0 ./threads ping-pong 2", 1.5)
}

/// The recorder's CPU seconds and peak megabytes, read by the target as it ends.
fn recorder_use(rig: &Rig, flags: &str, work: &str) -> (f64, f64) {
    let read = "cut -d\" \" -f1 /proc/$PPID/task/*/schedstat; grep VmHWM /proc/$PPID/status";
    let mut figures = numbers(&rig.sh(&format!("{OURS} {flags} sh -c '{{ {work}; }} >/dev/null; {read}'")).ok().stdout);
    let kilobytes = figures.pop().unwrap();
    (figures.iter().sum::<f64>() / 1e9, kilobytes / 1e3)
}

pub fn recorder(rig: &mut Rig) -> Outcome {
    rig.build("deep.c", "");
    let on_every_core = |scale| format!("for i in $(seq $(nproc)); do ./deep {scale} plain 200 & done; wait");
    let (cpu, _) = recorder_use(rig, "", &on_every_core(4));
    let report = rig.report("");
    at_most("samples lost with every core busy, 200 frames deep", report.summary("lost_samples"), 0.0);
    at_most("the recorder's CPU time / the target's", cpu / (report.summary("cpu_ns") / 1e9), 0.03);
    let [short, long] = [2, 10].map(|scale| recorder_use(rig, "--rate 4000", &on_every_core(scale)).1);
    show("the recorder's peak MB at 4 kHz", short);
    show("in a run five times as long", long);
    Ok(())
}

pub fn start_and_stop(rig: &mut Rig) -> Outcome {
    need("perf")?;
    let [ours, perf] =
        interleaved(11, [&|| seconds(rig, &format!("{OURS} true")), &|| seconds(rig, &format!("{PERF} true"))]);
    at_most("time to record `true` / perf's", ratio(&ours, &perf), 1.0);
    Ok(())
}

pub fn file_size(rig: &mut Rig) -> Outcome {
    need("perf").and(need("sqlite3"))?;
    let size = |rig: &Rig, what: &str, target: &str| {
        rig.sh(&format!("{OURS} {target} && {PERF} {target}")).ok();
        let [ours, perf] = ["profile.whyslow", "perf.data"].map(|file| rig.path(file).metadata().unwrap().len() as f64);
        at_most(&format!("file size / perf's, on {what}"), ours / perf, 0.01);
    };
    let query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 4000000) select sum(length(hex(i))) from n";
    size(rig, "sqlite3", &format!("sqlite3 :memory: '{query}'"));
    rig.as_self();
    size(rig, "rustc", &rustc(rig));
    Ok(())
}
