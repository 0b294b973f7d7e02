//! The recording as a file.

use std::fs;

use nix::sys::signal::Signal;

use crate::rig::{Outcome, Rig, wait_until};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![
    a_recording_needs_neither_binary_nor_source,
    source_can_be_left_out_and_stale_source_is,
    the_previous_recording_is_kept,
    an_unfinished_recording_never_uses_a_rebuilt_binary,
    a_full_disk_stops_the_recording_and_not_the_target,
    damage_is_reported,
    format_version_1_opens_whole,
    a_managed_recording_of_version_1_opens_whole,
    every_view_has_every_format,
];

fn a_recording_needs_neither_binary_nor_source(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.record("./split 0.2");
    rig.make("rm split split.c");
    let lines = rig.sh("./whyslow report - --view lines <profile.whyslow").ok().stdout;
    assert!(lines.contains("split.c:28") && lines.contains("FRAME void leaf50"), "{lines}");

    let profile = whyslow_profile::file::read(fs::File::open(rig.path("profile.whyslow")).unwrap()).unwrap();
    let symbols =
        profile.symbols.values().find(|symbols| symbols.functions.values().any(|f| f.name == "leaf50")).unwrap();
    let code = symbols.code.iter().find(|code| symbols.functions[code.function].name == "leaf50").unwrap();
    assert!((0..code.bytes.len() as u64).all(|offset| symbols.locate(code.start + offset).is_some()));
    Ok(())
}

fn source_can_be_left_out_and_stale_source_is(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.record("--no-source ./split 0.1");
    assert!(rig.report("--view lines").row("leaf50")["source"].is_null());
    rig.make("sed -i '1i // a new first line' split.c; touch -d '2 seconds' split.c");
    rig.record("./split 0.1");
    assert!(rig.report("--view lines").row("leaf50")["source"].is_null());
    Ok(())
}

fn the_previous_recording_is_kept(rig: &mut Rig) -> Outcome {
    rig.record("true");
    rig.record("echo");
    assert_eq!(rig.report("profile.whyslow.old").0["summary"]["command"][0], "true");
    assert_eq!(rig.report("").0["summary"]["command"][0], "echo");
    Ok(())
}

fn an_unfinished_recording_never_uses_a_rebuilt_binary(rig: &mut Rig) -> Outcome {
    for build_id in ["sha1", "none"] {
        let _ = fs::remove_file(rig.path("profile.whyslow"));
        rig.build("split.c", &format!("-Wl,--build-id={build_id}"));
        let recorder = rig.start("exec $W record ./split 600");
        wait_until("a second is flushed", || rig.has_samples());
        recorder.signal(Signal::SIGKILL);
        drop(recorder);
        assert!(rig.report("").figure("main", "total_share") > 0.9);

        rig.build("split.c", &format!("-Wl,--build-id={build_id} -Dleaf50=renamed"));
        let report = rig.report("");
        assert!(report.figure("[unknown in split]", "self_share") > 0.9 && report.warns("rebuilt"), "{:#}", report.0);
    }
    Ok(())
}

fn a_full_disk_stops_the_recording_and_not_the_target(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    let done = rig.sh("ulimit -f 3; $W record sh -c 'timeout 1.5 ./split 600; echo finished'");
    assert_eq!((done.status, done.stdout.as_str()), (125, "finished\n"));
    assert!(done.stderr.contains("cannot write profile.whyslow: File too large"), "{}", done.stderr);
    assert!(rig.report("").warns("The recording is"));
    Ok(())
}

fn damage_is_reported(rig: &mut Rig) -> Outcome {
    rig.record("true");
    let whole = fs::read(rig.path("profile.whyslow")).unwrap();
    let newer = [&whole[..8], &[9], &whole[9..]].concat();
    for (bytes, status, message) in [
        (&b""[..], 2, "the file is empty"),
        (b"Dear reader,\n", 2, "not a whyslow recording"),
        (&newer, 2, "format version 9"),
        (&whole[..40], 2, "damaged at byte 12"),
        (&whole[..whole.len() - 1], 0, "damaged at byte"),
    ] {
        fs::write(rig.path("odd"), bytes).unwrap();
        let done = rig.sh("./whyslow report odd 2>&1");
        assert!(done.status == status && done.stdout.contains(message), "{message}: {}", done.stdout);
    }
    Ok(())
}

/// The file is of `threads mutex` with `--heap=exact`, made by the release that introduced its version. It must never be made anew.
fn format_version_1_opens_whole(rig: &mut Rig) -> Outcome {
    fs::write(rig.path("profile.whyslow"), include_bytes!("formats/version-1.whyslow")).unwrap();
    let lines = rig.report("--view lines");
    assert!(!lines.warns("The recording") && !lines.warns("Skipped"));
    assert_eq!((lines.summary("samples"), lines.summary("threads")), (374.0, 4.0));
    assert_eq!(lines.rows()[0]["source"], r#"for (int i = 0; i < 400000; i++) __asm__ volatile("");"#);
    let locks = rig.report("--view locks");
    assert_eq!([&locks.rows()[0]["lock"], &locks.rows()[0]["holder_basis"]], ["ledger", "measured"]);
    assert_eq!(rig.report("--view threads").rows()[0]["running_ns"], 124_561_832);
    assert_eq!(rig.report("--view heap").rows()[0]["leaked_bytes"], 864);
    assert_eq!(rig.report("--view footprint").rows()[0]["live_bytes"], 864);
    Ok(())
}

/// The same for a Java program, with `--heap`.
fn a_managed_recording_of_version_1_opens_whole(rig: &mut Rig) -> Outcome {
    fs::write(rig.path("profile.whyslow"), include_bytes!("formats/version-1-java.whyslow")).unwrap();
    let gc = rig.report("--view gc");
    assert!(!gc.warns("The recording") && !gc.warns("Skipped"));
    assert_eq!((gc.summary("samples"), gc.summary("gc_pause_ns")), (44.0, 18_308_473.0));
    assert_eq!(gc.rows()[0]["promoted_bytes"], 1_704_512);
    assert_eq!(rig.report("--view heap --type Small").figure("JvmMix.allocSmall", "bytes"), 15_205_280.0);
    Ok(())
}

fn every_view_has_every_format(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.record("./split 0.2");
    for view in ["hotspots", "own", "lines", "tree", "callers", "modules", "threads"] {
        let report = rig.report(&format!("--view {view}"));
        let csv = rig.sh(&format!("./whyslow report --view {view} --format csv")).ok().stdout;
        let fields: Vec<&str> = report.rows()[0].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!((csv.lines().next().unwrap(), csv.lines().count()), (&*fields.join(","), report.rows().len() + 1));
        assert_eq!(rig.report(&format!("--view {view} --limit 1")).rows(), &report.rows()[..1]);
        assert!(rig.report(&format!("--view {view} --from 999")).rows().is_empty());
        let text = rig.sh(&format!("COLUMNS=70 ./whyslow report --view {view}")).ok().stdout;
        assert!(text.contains("split") && text.lines().all(|line| line.chars().count() <= 70), "{text}");
    }
    let closed = rig.sh("(sleep 0.1; ./whyslow report --view tree; echo $? >&2) | true");
    assert_eq!(closed.stderr, "0\n");
    Ok(())
}
