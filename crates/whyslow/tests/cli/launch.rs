//! Starting, attaching and ending, without harm to the target.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};

use crate::rig::{NOBODY, Outcome, Rig, Skip, assert_near, skip_unless, wait_until};
use crate::{Test, tests};

pub const EACH_SOURCE: &[Test] = tests![
    status_input_and_output_pass_through,
    the_target_inherits_what_it_would_have,
    threads_forks_execs_and_orphans_are_followed,
    an_exec_by_a_second_thread_loses_no_time,
    an_exec_among_running_threads_is_not_held_up,
    short_processes_are_counted,
    an_idle_daemon_does_not_hold_the_recording_open,
    delay_and_duration_bound_the_sampling_but_not_the_target,
    interruptible_calls_are_unharmed,
    a_killed_recorder_harms_nothing,
    attaching_covers_threads_and_leaves_them_running,
    an_interrupt_reaches_the_target_and_the_report_still_comes,
    a_second_interrupt_stops_at_once,
    small_limits_still_record,
    suspending_the_recorder_does_not_freeze_an_attached_target,
];

pub const ONCE: &[Test] = tests![
    failures_have_a_shells_statuses,
    under_sudo_the_file_is_the_users,
    a_cgroup_is_recorded_with_kernel_frames,
    system_wide_without_privilege_names_the_remedy,
];

fn status_input_and_output_pass_through(rig: &mut Rig) -> Outcome {
    let done = rig.sh("echo in | $W sh -c 'cat; echo out; exit 7'");
    assert_eq!((done.status, done.stdout.as_str()), (7, "in\nout\n"));
    assert!(done.stderr.contains("Saved profile.whyslow"));

    rig.build("split.c", "");
    assert_eq!(rig.sh("ulimit -c 0; $W record sh -c './split 0.1; kill -SEGV $$'").status, 128 + 11);
    let report = rig.report("");
    assert!(report.summary("exit_status") == 139.0 && !report.warns("unfinished"));
    report.row("leaf50");
    Ok(())
}

fn the_target_inherits_what_it_would_have(rig: &mut Rig) -> Outcome {
    for probe in ["grep -E '^Sig(Blk|Ign)' /proc/self/status", "cat /proc/self/limits", "ls /proc/self/fd", "env"] {
        for ignored in ["HUP", "PIPE"] {
            let run = |wrapper| rig.sh(&format!("trap '' {ignored}; ulimit -Sn 500; {wrapper} {probe}")).ok().stdout;
            assert_eq!(run("$W record"), run(""));
        }
    }
    Ok(())
}

fn threads_forks_execs_and_orphans_are_followed(rig: &mut Rig) -> Outcome {
    rig.build("family.c", "");
    rig.record("sh -c './family; true'");
    let report = rig.report("");
    for function in ["in_thread", "in_fork", "in_exec", "in_orphan"] {
        assert_near(report.figure(function, "total_share"), 0.25, 0.12);
    }
    assert!(rig.report("--thread helper").figure("in_thread", "total_share") > 0.9);
    Ok(())
}

fn an_exec_by_a_second_thread_loses_no_time(rig: &mut Rig) -> Outcome {
    rig.build("relay.c", "");
    for caller in ["second", "survivor"] {
        rig.sh(&format!("$W record --rate 2000 ./relay {caller} 19 30")).ok();
        let report = rig.report("");
        assert_near(report.figure("leg", "total_ns") / 600e6, 1.0, 0.2);
        assert!(!report.warns("debugger"));
    }
    Ok(())
}

fn an_exec_among_running_threads_is_not_held_up(rig: &mut Rig) -> Outcome {
    rig.build("relay.c", "");
    assert_eq!(rig.sh("timeout -s KILL 60 $W record --rate 4000 ./relay crowded 100 1").ok().stdout, "unharmed\n");
    Ok(())
}

fn short_processes_are_counted(rig: &mut Rig) -> Outcome {
    let times = rig.record("bash -c 'for i in {1..600}; do /bin/true; done; times'").stdout;
    let seconds = |time: &str| time.trim_start_matches("0m").trim_end_matches('s').parse::<f64>().unwrap();
    let truth: f64 = times.split_whitespace().map(seconds).sum();
    assert_near(rig.report("").summary("cpu_ns") / 1e9 / truth, 1.0, 0.45);
    assert!(!rig.sh("$W report").ok().stdout.contains("no thread had anything to do"));
    Ok(())
}

fn an_idle_daemon_does_not_hold_the_recording_open(rig: &mut Rig) -> Outcome {
    assert_eq!(rig.start("exec $W record sh -c 'sleep 600 & exit 3'").status(), 3);
    assert!(rig.report("").warns("idle processes"));
    Ok(())
}

fn delay_and_duration_bound_the_sampling_but_not_the_target(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    let done = rig.sh("$W record --delay 0.2 --duration 300ms sh -c 'timeout 1 ./split 60; echo finished; exit 4'");
    assert_eq!((done.status, done.stdout.as_str()), (4, "finished\n"));
    let report = rig.report("");
    assert_eq!(report.summary("wall_ns"), 3e8);
    assert!((1e7..4e8).contains(&report.summary("cpu_ns")), "{:#}", report.0);
    Ok(())
}

fn interruptible_calls_are_unharmed(rig: &mut Rig) -> Outcome {
    rig.build("fragile.c", "");
    assert_eq!(rig.sh("$W record --rate 4000 ./fragile 1500").ok().stdout, "unharmed\n");
    assert!(rig.report("").summary("samples") > 500.0);
    Ok(())
}

fn a_killed_recorder_harms_nothing(rig: &mut Rig) -> Outcome {
    rig.build("fragile.c", "");
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..6 {
        let recorder = rig.start(&format!("exec $W record -o {round} --rate 4000 ./fragile 300"));
        wait_until("the target runs", || rig.path(&round.to_string()).exists());
        std::thread::sleep(Duration::from_millis(random.u64(..200)));
        recorder.signal(Signal::SIGKILL);
        let done = recorder.finish();
        assert_eq!(done.stdout, "unharmed\n", "{}", done.stderr);
        rig.report(&round.to_string());
    }
    Ok(())
}

fn attaching_covers_threads_and_leaves_them_running(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("attach"), "attaching is not allowed")?;
    rig.build("fragile.c", "");
    let target = rig.start("exec ./fragile 2500");
    wait_until("its threads run", || fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap().count() > 3);
    rig.record(&format!("--pid {} --duration 0.5", target.pid()));
    let report = rig.report("");
    assert!(report.summary("threads") >= 4.0 && report.figure("produce", "total_share") > 0.0);
    // With no duration, the recording ends when the target does.
    rig.sh(&format!("$W record --pid {}", target.pid()));
    assert_eq!(target.finish().ok().stdout, "unharmed\n");
    Ok(())
}

fn an_interrupt_reaches_the_target_and_the_report_still_comes(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    for (signal, to_group) in [(Signal::SIGINT, true), (Signal::SIGTERM, false)] {
        let _ = fs::remove_file(rig.path("profile.whyslow"));
        let recorder = rig.start("exec env --default-signal $W ./split 600");
        wait_until("the target runs", || rig.has_samples());
        if to_group {
            killpg(recorder.pid(), signal).unwrap()
        } else {
            recorder.signal(signal)
        }
        let done = recorder.finish();
        assert_eq!(done.status, 128 + signal as i32);
        assert!(done.stderr.contains("leaf50") && !rig.report("").warns("unfinished"), "{}", done.stderr);
    }
    Ok(())
}

fn a_second_interrupt_stops_at_once(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    let recorder = rig.start("exec $W sh -c 'trap \"\" INT; exec ./split 600'");
    wait_until("the target runs", || rig.has_samples());
    let state = || fs::read_to_string(format!("/proc/{}/stat", recorder.pid())).unwrap();
    wait_until("the recorder stops", || {
        killpg(recorder.pid(), Signal::SIGINT).unwrap();
        std::thread::sleep(Duration::from_millis(300));
        state().contains(") Z ")
    });
    assert_eq!(recorder.status(), 130);
    let report = rig.report("");
    assert!(report.warns("unfinished") && report.figure("main", "total_share") > 0.9);
    Ok(())
}

fn suspending_the_recorder_does_not_freeze_an_attached_target(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("attach"), "attaching is not allowed")?;
    rig.build("split.c", "");
    let target = rig.start("exec ./split 600");
    let recorder = rig.start(&format!("exec $W record --rate 20000 --pid {}", target.pid()));
    wait_until("it records", || rig.path("profile.whyslow").exists());
    let cpu_time = || fs::read_to_string(format!("/proc/{}/schedstat", target.pid())).unwrap();
    for _ in 0..20 {
        killpg(recorder.pid(), Signal::SIGTSTP).unwrap();
        std::thread::sleep(Duration::from_millis(10));
        let before = cpu_time();
        wait_until("the target runs on", || cpu_time() != before);
        killpg(recorder.pid(), Signal::SIGCONT).unwrap();
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn small_limits_still_record(rig: &mut Rig) -> Outcome {
    rig.build("split.c", "");
    rig.sh("ulimit -l 0; ulimit -n 40; $W record ./split 0.2").ok();
    assert!(rig.report("").figure("main", "total_share") > 0.9);
    Ok(())
}

fn failures_have_a_shells_statuses(rig: &mut Rig) -> Outcome {
    rig.record("true");
    let before = fs::read(rig.path("profile.whyslow")).unwrap();
    rig.make("touch plain");
    for (command, status, message) in [
        ("./absent", 127, "cannot run ./absent: No such file"),
        ("./plain", 126, "cannot run ./plain: Permission denied"),
        ("record -o /absent/file touch ran", 125, "cannot create /absent/file"),
        ("record --pid 4194305", 125, "no process has pid 4194305"),
        ("record --rate 0 true", 125, "--rate"),
        ("record", 125, "required"),
        ("record --event faults@0 true", 125, "expected a count"),
        ("record --event cpu-clock true", 125, "in every recording"),
        ("stat", 125, "required"),
        ("stat ./absent", 127, "cannot run ./absent: No such file"),
        ("stat --event cycels true", 125, "--event cycels: no such event"),
        ("stat --pid 4194305", 125, "no process has pid 4194305"),
        ("report absent", 2, "absent: no such file"),
        ("report --thread nobody", 2, "no thread in this recording is `nobody`; it has"),
        ("report --focus '('", 2, "unclosed group"),
        ("report --from 2 --to 1", 2, "--from must be earlier"),
        ("export --format folded -o profile.whyslow", 2, "the recording itself"),
    ] {
        let done = rig.sh(&format!("./whyslow {command}"));
        assert!(done.status == status && done.stderr.contains(message), "{command}: {} {}", done.status, done.stderr);
    }
    assert_eq!(fs::read(rig.path("profile.whyslow")).unwrap(), before);
    assert!(!rig.path("ran").exists() && !rig.sh("ls -A").stdout.contains("\n.whyslow"));
    Ok(())
}

fn under_sudo_the_file_is_the_users(rig: &mut Rig) -> Outcome {
    rig.as_root()?;
    rig.sh(&format!("SUDO_UID={NOBODY} SUDO_GID={NOBODY} $W record true")).ok();
    let file = rig.path("profile.whyslow").metadata().unwrap();
    assert_eq!((file.uid(), file.gid()), (NOBODY, NOBODY));
    Ok(())
}

/// A cgroup that exists for one test.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new() -> Outcome<Self> {
        let is_usable =
            |root: &&str| root.ends_with("perf_event") || PathBuf::from(root).join("cgroup.controllers").exists();
        let mut roots =
            ["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"].into_iter().filter(is_usable);
        let create = |root| {
            let path = PathBuf::from(root).join(format!("whyslow-test-{}", std::process::id()));
            fs::create_dir(&path).ok().map(|()| Self(path))
        };
        roots.find_map(create).ok_or(Skip("cannot create a cgroup".into()))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        wait_until("the cgroup is empty", || fs::remove_dir(&self.0).is_ok());
    }
}

fn a_cgroup_is_recorded_with_kernel_frames(rig: &mut Rig) -> Outcome {
    rig.as_root()?;
    skip_unless(rig.can("system") && rig.can("kernel-frames"), "system-wide sampling is not allowed")?;
    let cgroup = Cgroup::new()?;
    rig.build("kernel_bound.c", "");
    rig.build("split.c", "");
    let _outside = rig.start("exec ./split 600");
    let path = cgroup.0.display();
    let _inside = rig.start(&format!("echo $$ >{path}/cgroup.procs; touch started; while :; do ./kernel_bound; done"));
    wait_until("the cgroup has a process", || rig.path("started").exists());
    rig.record(&format!("--system --cgroup {path} --duration 1"));
    let report = rig.report("");
    assert!(!report.0.to_string().contains("leaf50"));
    assert!(report.figure("main", "total_share") > 0.8, "{:#}", report.0);
    assert!(rig.stack_share("reads", |stack| stack.iter().any(|function| function.contains("sys_read"))) > 0.3);
    Ok(())
}

fn system_wide_without_privilege_names_the_remedy(rig: &mut Rig) -> Outcome {
    skip_unless(rig.can("perf-events") && !rig.can("system"), "perf events are not restricted to one's own processes")?;
    let done = rig.sh("$W record --system --cgroup /absent");
    assert!(done.status == 125 && done.stderr.contains("sudo sysctl kernel.perf_event_paranoid=0"), "{}", done.stderr);
    Ok(())
}
