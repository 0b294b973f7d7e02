//! Thread states, waits, locks, stalls and deadlocks.

use std::fs;
use std::path::Path;

use nix::sys::signal::{Signal, killpg};
use serde_json::Value;

use crate::rig::{Outcome, Rig, Source, assert_near, need, skip_unless, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![
    waits_match_what_the_threads_measure,
    waits_unwind_through_frame_pointers,
    states_add_up_and_queueing_is_not_blocking,
    a_socket_is_named,
    waits_too_short_to_catch_are_estimated,
    pthread_locks_have_names_and_holders,
    rust_locks_have_names_and_inferred_holders,
    an_idle_pool_is_not_contention,
    a_deadlock_is_printed_while_it_hangs,
    a_deadlock_is_found_on_attach,
    a_deadlock_without_owners_is_found,
    a_long_wait_is_no_deadlock,
    freezes_are_stalls_and_a_busy_loop_is_not,
    two_thousand_threads_are_all_seen,
];

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn check_waits(rig: &mut Rig, flags: &str) -> Outcome {
    rig.build("waits.c", flags);
    let truths = rig.record("./waits").stdout;
    for (line, reason) in truths.lines().skip(1).zip(["sleep", "lock", "condvar", "io"]) {
        let [function, tid, _, _, wall, cpu] = line.split('\t').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let truth = wall.parse::<f64>().unwrap() - cpu.parse::<f64>().unwrap();
        let waits = rig.report(&format!("--view waits --thread {tid} --focus {function}"));
        let queued = number(&rig.report(&format!("--view threads --thread {tid}")).rows()[0]["runnable_ns"]);
        assert_eq!(waits.rows()[0]["reason"], reason, "{:#}", waits.0);
        assert_near(number(&waits.rows()[0]["wait_ns"]) / 1e6, truth, 0.15 * truth + queued / 1e6);
    }
    assert!(rig.report("--view waits").row("wait_pipe")["object"].as_str().unwrap().starts_with("pipe:"));

    let lock = rig.report("--view locks").rows()[0].clone();
    assert_eq!(
        [&lock["lock"], &lock["function"], &lock["holder_basis"], &lock["holder_reason"]],
        ["held", "wait_mutex", "measured", "sleep"]
    );

    let by_wait = rig.report("--weight wait --thread wait_mutex");
    assert_near(by_wait.figure("wait_mutex", "total_share"), 0.8, 0.15);
    assert!(by_wait.figure("worker", "total_share") > 0.95);
    let folded = rig.sh("./whyslow export --format folded --weight wall --thread on_cpu").ok().stdout;
    let microseconds: f64 = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    let lived = number(&rig.report("--view threads --thread on_cpu").rows()[0]["wall_ns"]);
    assert_near(microseconds * 1e3 / lived, 1.0, 0.1);
    Ok(())
}

fn waits_match_what_the_threads_measure(rig: &mut Rig) -> Outcome {
    check_waits(rig, "")
}

fn waits_unwind_through_frame_pointers(rig: &mut Rig) -> Outcome {
    check_waits(rig, "-O0 -fno-omit-frame-pointer")
}

fn states_add_up_and_queueing_is_not_blocking(rig: &mut Rig) -> Outcome {
    need("taskset")?;
    rig.build("split.c", "");
    let cpu = "$(taskset -cp $$ | sed 's/.*[ ,-]//')";
    rig.record(&format!("taskset -c {cpu} sh -c './split 0.3 & ./split 0.3 & ./split 0.3 & wait'"));
    let profile = whyslow_profile::file::read(fs::File::open(rig.path("profile.whyslow")).unwrap()).unwrap();
    for (id, thread) in profile.threads.iter() {
        let lived: u64 = profile.spans[id].iter().map(|span| span.duration()).sum();
        assert_eq!(lived, thread.end.unwrap_or(profile.progress.duration) - thread.start);
    }
    let threads = rig.report("--view threads --process split");
    assert_eq!((threads.rows().len(), threads.summary("usable_cores")), (3, 1.0));
    for row in threads.rows() {
        assert!(number(&row["runnable_ns"]) > number(&row["running_ns"]), "{row}");
        // By ptrace, a stop for a sample usually comes before the scheduler would have forced a switch.
        assert!(number(&row["forced_switches"]) > 5.0 || rig.source == crate::rig::Source::Ptrace, "{row}");
        assert!(number(&row["blocked_ns"]) < 0.1 * number(&row["wall_ns"]), "{row}");
    }
    let cores = rig.report("--view cores --limit 1");
    assert!(
        number(&cores.rows()[0]["busy_cores"]) < 1.1 && number(&cores.rows()[0]["queued_threads"]) > 1.0,
        "{:#}",
        cores.0
    );
    Ok(())
}

fn a_socket_is_named(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    let port = rig.record("./threads socket").stdout;
    let waits = rig.report("--view waits");
    let object = waits.row("await_reply")["object"].as_str().unwrap();
    assert!(
        object.starts_with("TCP 127.0.0.1:") && object.ends_with(&format!("to 127.0.0.1:{}", port.trim())),
        "{object}"
    );
    assert_eq!(waits.row("main")["reason"], "join");
    Ok(())
}

fn waits_too_short_to_catch_are_estimated(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    rig.record("./threads ping-pong 5");
    let waits = rig.report("--view waits --ignore '^main$'");
    let sum = |field: &str| waits.rows().iter().map(|row| number(&row[field])).sum::<f64>();
    assert!(sum("count") > 50_000.0 || waits.warns("were lost"), "{:#}", waits.0);
    // What is not caught must never be passed off as measured.
    let unplaced: f64 = waits
        .rows()
        .iter()
        .filter(|row| row["function"] == "[wait not caught]")
        .map(|row| number(&row["wait_ns"]))
        .sum();
    assert!(sum("estimated_ns") + unplaced > 0.0);
    assert!(waits.rows().iter().all(|row| row["function"] != "ping_pong" || row["reason"] != "lock"));
    assert!(rig.path("profile.whyslow").metadata().unwrap().len() < 1_000_000);
    Ok(())
}

fn pthread_locks_have_names_and_holders(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    for (kind, name) in [("mutex", "ledger"), ("rwlock", "catalogue"), ("semaphore", "turnstile")] {
        rig.record(&format!("./threads {kind}"));
        let locks = rig.report("--view locks");
        let top = locks.rows().first().unwrap_or_else(|| panic!("no {kind}"));
        assert_eq!([&top["lock"], &top["primitive"], &top["function"]], [name, kind, &format!("take_{kind}")]);
        // Only a mutex is sure to have a holder: the others' is inferred, and may be unknown on a busy machine.
        let is_unknown = top["holder"].is_null() && kind != "mutex";
        assert!(
            is_unknown || ["critical", "burn", &format!("take_{kind}")].contains(&top["holder"].as_str().unwrap()),
            "{top}"
        );
        assert!(kind != "semaphore" || top["holder_basis"] != "measured");
    }
    Ok(())
}

/// The workload that Cargo builds.
fn rust_locks(rig: &Rig) -> Outcome {
    let built = Path::new(env!("CARGO_BIN_EXE_whyslow")).with_file_name("examples").join("locks");
    skip_unless(fs::copy(built, rig.path("locks")).is_ok(), "the example `locks` is not built: run all the tests")
}

fn rust_locks_have_names_and_inferred_holders(rig: &mut Rig) -> Outcome {
    rust_locks(rig)?;
    for (kind, name) in [
        ("std-mutex", "STD_MUTEX"),
        ("std-rwlock", "STD_RWLOCK"),
        ("lot-mutex", "LOT_MUTEX"),
        ("lot-rwlock", "LOT_RWLOCK"),
    ] {
        rig.record(&format!("./locks {kind}"));
        let locks = rig.report("--view locks");
        let top = &locks.rows()[0];
        assert_eq!(
            [&top["lock"], &top["primitive"], &top["function"]],
            [&format!("locks::{name}"), &kind[4..], "locks::contend"]
        );
        assert!(top["holder"].is_null() || top["holder_basis"] == "inferred", "{top}");
        if rig.source == Source::Perf && kind.ends_with("mutex") {
            assert_eq!(top["holder"], "locks::critical");
        }
    }
    Ok(())
}

fn an_idle_pool_is_not_contention(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    rig.record("./threads pool");
    assert!(rig.report("--view locks").rows().iter().all(|row| row["lock"] != "turnstile"));
    assert!(
        rig.report("--view waits")
            .rows()
            .iter()
            .any(|row| row["primitive"] == "semaphore" && row["reason"] == "condvar")
    );
    Ok(())
}

/// Records until `text` has been printed, and then interrupts.
fn printed_while_hanging(rig: &Rig, arguments: &str, text: &str) -> String {
    let recorder = rig.start(&format!("exec $W record {arguments} 2>said"));
    let said = || fs::read_to_string(rig.path("said")).unwrap_or_default();
    wait_until(text, || said().contains(text) && said().contains("still recording"));
    killpg(recorder.pid(), Signal::SIGTERM).unwrap();
    recorder.finish();
    said()
}

fn check_cycle(rig: &Rig, said: &str) -> Outcome {
    assert!(said.contains("mutex ledger, held by thread") && said.contains("embrace (threads.c:"), "{said}");
    let report = rig.report("--view deadlocks");
    let [first, second] = report.rows() else { panic!("{:#}", report.0) };
    assert_eq!([&first["holder_tid"], &second["holder_tid"]], [&second["tid"], &first["tid"]]);
    Ok(())
}

fn a_deadlock_is_printed_while_it_hangs(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    check_cycle(rig, &printed_while_hanging(rig, "./threads deadlock", "a cycle of 2 threads"))
}

fn a_deadlock_is_found_on_attach(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("attach"), "attaching is not allowed")?;
    rig.build("threads.c", "");
    // In a pid namespace of its own where that is allowed, so that the locks name their owners by other numbers.
    let contain = "unshare --user --map-root-user --pid --fork";
    let contain = if rig.sh(&format!("{contain} true")).status == 0 { contain } else { "" };
    let target = rig.start(&format!("exec {contain} ./threads deadlock"));
    std::thread::sleep(std::time::Duration::from_millis(200));
    check_cycle(rig, &printed_while_hanging(rig, &format!("--pid {}", target.pid()), "a cycle of 2 threads"))
}

fn a_deadlock_without_owners_is_found(rig: &mut Rig) -> Outcome {
    rust_locks(rig)?;
    let said = printed_while_hanging(rig, "./locks deadlock", "2 threads stuck on locks");
    assert!(said.contains("Probable deadlock") && said.contains("locks::embrace"), "{said}");
    assert_eq!(rig.report("--view deadlocks").rows()[0]["basis"], "inferred");
    Ok(())
}

fn a_long_wait_is_no_deadlock(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    assert!(!rig.sh("$W ./threads dawdle").ok().stderr.contains("eadlock"));
    assert_eq!(rig.report("--view locks").rows()[0]["holder"], "dawdle");
    Ok(())
}

fn freezes_are_stalls_and_a_busy_loop_is_not(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    rig.record("./threads loop");
    let stalls = rig.report("--view stalls --stall-threshold 250ms");
    assert_eq!(stalls.rows().len(), 2, "{:#}", stalls.0);
    assert_eq!([&stalls.row("save")["cause"], &stalls.row("save")["reason"]], ["blocked", "sleep"]);
    assert!(stalls.figure("save", "duration_ns") > 3.9e8);
    let computed = rig.report("--view stalls --stall-threshold 250ms --focus reindex");
    assert!(computed.rows().len() == 1 && computed.rows()[0]["cause"] != "blocked", "{:#}", computed.0);
    assert!(rig.report("--view stalls --stall-threshold 60").rows().is_empty());
    Ok(())
}

fn two_thousand_threads_are_all_seen(rig: &mut Rig) -> Outcome {
    rig.build("threads.c", "");
    skip_unless(rig.sh("./threads crowd 0").status == 0, "2,000 threads are not allowed")?;
    rig.record("./threads crowd 2");
    let waits = rig.report("--view waits");
    assert_eq!([&waits.rows()[0]["function"], &waits.rows()[0]["reason"]], ["doze", "sleep"]);
    assert!(number(&waits.rows()[0]["threads"]) > 1900.0, "{:#}", waits.0);
    assert_near(number(&waits.rows()[0]["wait_ns"]) / 4000e9, 1.0, 0.3);
    Ok(())
}
