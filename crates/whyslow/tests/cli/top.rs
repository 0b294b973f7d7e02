//! `top`, in a real terminal.

use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::rig::{Outcome, Rig, Running, Source, assert_near, need, wait_until};
use crate::terminal::Tmux;
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![without_a_terminal_it_points_to_record, it_fits_any_size];
pub const EACH_SOURCE: &[Test] = tests![
    functions_callers_threads_and_waits_are_shown,
    old_time_leaves_the_window_unless_paused,
    every_ending_restores_the_terminal,
    ctrl_z_gives_the_terminal_back_until_fg,
];

/// Spends three quarters of `grind` under `often`, until a file named `switch` appears. One thread only sleeps.
const TARGET: &str = r#"
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>
#include "work.h"
#define SPIN(n) for (long i = 0; i < (n); i++) __asm__ volatile("")
FRAME void grind(long n) { SPIN(n); }
FRAME void later(long n) { SPIN(n); }
FRAME void often(long n) { for (int i = 0; i < 3; i++) grind(n); NO_TAIL_CALL(); }
FRAME void seldom(long n) { grind(n); NO_TAIL_CALL(); }
FRAME void *doze(void *unused) { prctl(PR_SET_NAME, "nap\033[2Jper"); for (;;) pause(); return unused; }
int main(void) {
    pthread_t thread;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    pthread_create(&thread, NULL, doze, NULL);
    fclose(fopen("started", "w"));
    while (access("switch", F_OK)) { long n = 500000 + rand() % 500000; often(n); seldom(n); }
    for (;;) later(1000000);
}
"#;

/// A target, and an interactive shell that leaves the terminal's modes as its jobs do.
struct Desk<'a> {
    tmux: Tmux<'a>,
    target: Running,
    modes: String,
}

impl<'a> Desk<'a> {
    fn new(rig: &'a Rig) -> Outcome<Self> {
        need("tmux")?;
        fs::write(rig.path("target.c"), TARGET).unwrap();
        rig.build("target.c", "");
        rig.make(r#"objcopy --redefine-sym "doze=do$(printf '\033')[2Jze" target"#);
        let target = rig.start("exec ./target");
        wait_until("the target runs", || rig.path("started").exists());
        let mut desk = Self { tmux: Tmux(rig), target, modes: String::new() };
        desk.tmux.run("-u new-session -d -x 100 -y 30 'PS1=ready: exec sh -i'");
        desk.shows("ready:");
        desk.modes = desk.modes();
        assert!(desk.modes.starts_with("0 1 1\n") && desk.modes.contains(':'), "{}", desk.modes);
        Ok(desk)
    }

    fn modes(&self) -> String {
        let tty = self.tmux.run("display -p '#{pane_tty}'");
        self.tmux.run("display -p '#{alternate_on} #{cursor_flag} #{wrap_flag}'")
            + &self.tmux.0.sh(&format!("stty -g -F {tty}")).stdout
    }

    fn keys(&self, keys: &str) {
        self.tmux.run(&format!("send-keys {keys}"));
    }

    #[track_caller]
    fn screen_when(&self, holds: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux.run("capture-pane -p");
            if holds(&screen) {
                return screen;
            }
            assert!(start.elapsed() < Duration::from_secs(30), "the screen stayed as:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    fn shows(&self, text: &str) -> String {
        self.screen_when(|screen| screen.contains(text))
    }

    /// Starts `top`, and gives the process that the shell knows and the one that samples.
    fn top(&self, flags: &str) -> [Pid; 2] {
        let pid = self.target.pid();
        self.keys(&format!("'sh -c \"echo \\$\\$ >pid; exec $W top --pid {pid} {flags}\"' Enter"));
        self.shows("grind");
        assert_ne!(self.modes(), self.modes);
        let shield = fs::read_to_string(self.tmux.0.path("pid")).unwrap();
        let recorder = self.tmux.0.sh(&format!("grep -l '^PPid:.{}$' /proc/[0-9]*/status", shield.trim())).stdout;
        [shield.trim(), recorder.split('/').nth(2).unwrap()].map(|pid| Pid::from_raw(pid.parse().unwrap()))
    }

    fn wait_for_end(&self, processes: [Pid; 2]) {
        wait_until("top has ended", || processes.iter().all(|&pid| matches!(state(pid), None | Some('Z'))));
    }

    fn wait_for_modes(&self, after: &str) {
        wait_until(&format!("the modes are restored after {after}"), || self.modes() == self.modes);
    }

    fn assert_unharmed(&self) {
        let status = fs::read_to_string(format!("/proc/{}/status", self.target.pid())).unwrap();
        assert!(status.contains("TracerPid:\t0\n") && state(self.target.pid()) == Some('R'), "{status}");
    }
}

fn state(pid: Pid) -> Option<char> {
    fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

/// The first percentage in the row that has `name` as a cell.
fn percent(screen: &str, name: &str) -> Option<f64> {
    let mut rows = screen.lines().filter(|line| line.split_whitespace().any(|cell| cell == name));
    rows.find_map(|row| row.split_whitespace().find_map(|cell| cell.strip_suffix('%')?.parse().ok()))
}

fn functions_callers_threads_and_waits_are_shown(rig: &mut Rig) -> Outcome {
    let desk = Desk::new(rig)?;
    desk.top("--window 3 --rate 1000");
    let screen = desk.screen_when(|screen| screen.contains("Last 3.00 s") && screen.contains("quit"));
    assert!(percent(&screen, "grind").unwrap() > 85.0, "{screen}");
    assert!(screen.contains(if rig.source == Source::Ptrace { "by ptrace" } else { "by perf events" }), "{screen}");
    assert_eq!(percent(&screen, r"nap\u{1b}[2Jper"), Some(100.0), "{screen}");

    desk.keys("Enter");
    let screen = desk.screen_when(|screen| screen.contains("Callers of grind,") && screen.contains("calls from"));
    assert_near(percent(&screen, "often").unwrap(), 75.0, 12.0);
    assert_near(percent(&screen, "seldom").unwrap(), 25.0, 12.0);
    desk.keys("Down Enter");
    let screen = desk.screen_when(|screen| screen.contains("Callers of grind ← seldom,") && screen.contains(" main "));
    assert_near(percent(&screen, "main").unwrap(), 25.0, 12.0);

    desk.keys("Left Left s");
    desk.screen_when(|screen| {
        screen.contains("by total CPU time")
            && screen.find(" main ").is_some_and(|at| Some(at) < screen.find(" often "))
    });
    desk.keys("Tab Down Enter w");
    desk.screen_when(|screen| screen.contains("waiting time in thread") && screen.contains(r"do\u{1b}[2Jze"));
    desk.keys("w");
    desk.screen_when(|screen| screen.contains("None in this window") && !screen.contains("grind"));
    desk.keys("a");
    desk.shows("grind");
    Ok(())
}

fn old_time_leaves_the_window_unless_paused(rig: &mut Rig) -> Outcome {
    let desk = Desk::new(rig)?;
    desk.top("--window 1");
    desk.keys("Space");
    desk.shows("PAUSED");
    fs::write(rig.path("switch"), "").unwrap();
    let ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", desk.target.pid())).unwrap();
        stat.split(' ').nth(13).unwrap().parse().unwrap()
    };
    let before = ticks();
    wait_until("the target has computed for two windows", || ticks() > before + 200);
    desk.keys("Enter");
    desk.screen_when(|screen| screen.contains("Callers of grind") && percent(screen, "often").is_some());
    desk.keys("Space");
    desk.shows("No time on this path");
    desk.keys("Left");
    desk.screen_when(|screen| percent(screen, "later").is_some_and(|share| share > 90.0) && !screen.contains("grind"));
    Ok(())
}

fn every_ending_restores_the_terminal(rig: &mut Rig) -> Outcome {
    let desk = Desk::new(rig)?;
    let files = || fs::read_dir(rig.path("")).unwrap().count();
    rig.sh("touch pid").ok();
    let files_before = files();
    let end_by = |how: &str, end: &dyn Fn([Pid; 2])| {
        let processes = desk.top("");
        end(processes);
        desk.wait_for_end(processes);
        desk.wait_for_modes(how);
    };
    for key in ["q", "C-c"] {
        end_by(key, &|_| desk.keys(key));
        desk.assert_unharmed();
    }
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL] {
        end_by(signal.as_str(), &|[shield, _]| kill(shield, signal).unwrap());
        desk.assert_unharmed();
    }
    // By ptrace this could catch a thread in mid-sample, which is why the recorder is not the process that users see.
    if rig.source == Source::Perf {
        end_by("the recorder's death", &|[_, recorder]| kill(recorder, Signal::SIGKILL).unwrap());
    }
    assert!(!desk.shows("ready:").contains("whyslow:"));
    end_by("the target's end", &|_| desk.target.signal(Signal::SIGKILL));
    desk.shows("whyslow: the target has ended.");

    desk.keys(&format!("'$W top --pid {}; echo status $?' Enter", desk.target.pid()));
    assert!(desk.shows("status 2").contains("no process has pid"));
    desk.wait_for_modes("an error");
    assert_eq!(files(), files_before);
    Ok(())
}

fn ctrl_z_gives_the_terminal_back_until_fg(rig: &mut Rig) -> Outcome {
    let desk = Desk::new(rig)?;
    let processes @ [shield, _] = desk.top("");
    for by_key in [true, false] {
        if by_key {
            desk.keys("C-z")
        } else {
            kill(shield, Signal::SIGTSTP).unwrap()
        }
        wait_until("top is stopped", || state(shield) == Some('T'));
        desk.wait_for_modes("a stop");
        if !by_key {
            desk.keys("'bg; echo $((6 * 7)) behind' Enter");
            desk.shows("42 behind");
            assert_eq!(desk.modes(), desk.modes);
        }
        desk.keys("fg Enter");
        desk.shows("grind");
    }
    // The terminal itself goes away.
    desk.tmux.run("kill-server");
    desk.wait_for_end(processes);
    desk.assert_unharmed();
    Ok(())
}

fn it_fits_any_size(rig: &mut Rig) -> Outcome {
    let desk = Desk::new(rig)?;
    desk.top("");
    for (width, height) in [(36, 6), (1, 1), (7, 2), (200, 50), (60, 16)] {
        desk.tmux.run(&format!("resize-window -x {width} -y {height}"));
        desk.screen_when(|screen| {
            let has_legend = screen.lines().nth(height - 1).is_some_and(|line| line.starts_with("q quit"));
            let has_rows = screen.contains("grind") && screen.contains("Threads") == (height >= 16);
            width == 1 || has_legend && (height < 6 || has_rows)
        });
    }
    desk.keys("?");
    desk.shows("Keys");
    Ok(())
}

fn without_a_terminal_it_points_to_record(rig: &mut Rig) -> Outcome {
    let done = rig.sh("$W top --pid $$");
    assert!(done.status == 2 && done.stdout.is_empty() && done.stderr.contains("record --pid"), "{}", done.stderr);
    Ok(())
}
