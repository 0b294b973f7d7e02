//! Long and hard runs. The target must come to no harm and every file must open, or this panics.

use std::time::Duration;

use nix::sys::signal::Signal;

use crate::measure::{numbers, show};
use crate::rig::{Outcome, Rig, need, wait_until};

/// Records, and gives the target's output and the peak memory in MB of the recorder or of the target, whichever is larger.
fn record(rig: &Rig, arguments: &str) -> (String, f64) {
    let done = rig.sh(&format!("/usr/bin/time -f %M -o peak $W record {arguments}")).ok();
    assert!(rig.report("").summary("samples") > 0.0 && rig.report("--view findings").summary("wall_ns") > 0.0);
    (done.stdout, numbers(&std::fs::read_to_string(rig.path("peak")).unwrap())[0] / 1000.0)
}

pub fn storms(rig: &mut Rig) -> Outcome {
    need("/usr/bin/time")?;
    rig.build("storm.c", "-ldl");
    for (storm, count) in [("processes", 5000), ("threads", 2000), ("loading", 5000)] {
        for flags in ["", "--heap --trace 'work*'", "--deep-stacks"] {
            let (output, peak) = record(rig, &format!("{flags} ./storm {storm} {count}"));
            assert_eq!(output, format!("{count}\n"), "{storm} {flags}");
            show(&format!("MB at the peak for {count} {storm} {flags}"), peak);
        }
    }
    Ok(())
}

pub fn kills(rig: &mut Rig) -> Outcome {
    const KILLS: usize = 100;
    rig.build("fragile.c", "");
    for (round, flags) in (0..KILLS).zip(["", "--heap=exact", "--deep-stacks", "--trace '*'"].iter().cycle()) {
        let recorder = rig.start(&format!("exec $W record {flags} -o {round} --rate 4000 ./fragile 300"));
        wait_until("the target runs", || rig.path(&round.to_string()).exists());
        std::thread::sleep(Duration::from_millis(fastrand::u64(10..400)));
        recorder.signal(Signal::SIGKILL);
        let done = recorder.finish();
        assert_eq!(done.stdout, "unharmed\n", "{flags}: {}", done.stderr);
        rig.report(&round.to_string());
    }
    show("recorders killed, each leaving its target unharmed and a file that opens", KILLS as f64);
    Ok(())
}

pub fn server(rig: &mut Rig) -> Outcome {
    need("redis-server").and(need("redis-benchmark")).and(need("/usr/bin/time"))?;
    let server = rig.start("exec redis-server --port 0 --unixsocket socket --save '' >/dev/null");
    wait_until("the server listens", || rig.path("socket").exists());
    let _load = rig.start("exec redis-benchmark -s socket -l -q -r 10000 -t set,get,incr,hset >/dev/null");
    for seconds in [60, 600] {
        let (_, peak) = record(rig, &format!("--pid {} --duration {seconds}", server.pid()));
        assert_eq!(rig.sh("redis-cli -s socket ping").ok().stdout, "PONG\n");
        show(&format!("MB at the recorder's peak in {seconds} s on a loaded Redis"), peak);
        show("MB in the file", rig.path("profile.whyslow").metadata().unwrap().len() as f64 / 1e6);
        show("samples lost", rig.report("").summary("lost_samples"));
    }
    Ok(())
}
