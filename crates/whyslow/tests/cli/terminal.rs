//! In a real terminal.

use crate::rig::{Outcome, Rig, need, wait_until};
use crate::{Test, tests};

pub const ONCE: &[Test] = tests![progress_keeps_clear_of_a_target_that_uses_the_terminal];

pub struct Tmux<'a>(pub &'a Rig);

impl Tmux<'_> {
    pub fn run(&self, command: &str) -> String {
        self.0.sh(&format!("SHELL=/bin/sh tmux -S socket {command}")).stdout
    }

    fn wait_for(&self, text: &str) -> String {
        let mut screen = String::new();
        wait_until(text, || {
            screen = self.run("capture-pane -p -S -");
            screen.contains(text)
        });
        screen
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.run("kill-server");
    }
}

fn progress_keeps_clear_of_a_target_that_uses_the_terminal(rig: &mut Rig) -> Outcome {
    need("tmux")?;
    rig.build("split.c", "");
    std::fs::write(rig.path("ask"), "read name; for n in $(seq 30); do echo \"hello $name\"; done; exec ./split 600")
        .unwrap();
    let tmux = Tmux(rig);
    tmux.run("new-session -d -x 80 -y 12 'trap : INT; ./whyslow sh ask; echo status $?; sleep 600'");
    tmux.wait_for("whyslow: recording");
    tmux.run("send-keys you Enter");
    wait_until("the target computes", || rig.sh("./whyslow report").stdout.contains("leaf50"));
    tmux.run("send-keys C-c");
    let screen = tmux.wait_for("status 130");
    assert_eq!(screen.lines().filter(|&line| line == "hello you").count(), 30, "{screen}");
    assert!(screen.contains("leaf50") && !screen.contains("whyslow: recording"), "{screen}");
    Ok(())
}
