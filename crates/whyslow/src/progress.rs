//! The line that shows how a recording is getting on.
//!
//! The target writes to the same terminal whenever it likes, so the line takes the bottom row and the rest scrolls above it.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use console::Term;
use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use whyslow_record::Status;

use crate::text::units;

/// Short runs get no line at all.
const FIRST_AFTER: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(200);

const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
/// Down and up again, which scrolls if the cursor is on the bottom row and keeps its column.
const MAKE_ROOM: &str = "\x1bD\x1bM";

pub struct Progress {
    next: Instant,
    /// The row that we have taken.
    row: Option<u16>,
}

impl Default for Progress {
    fn default() -> Self {
        Self { next: Instant::now() + FIRST_AFTER, row: None }
    }
}

/// The terminal's size, if we may draw on it: not from the background, nor while a full-screen program has it.
fn free_terminal() -> Option<(u16, u16)> {
    let stderr = io::stderr();
    let is_capable = stderr.is_terminal() && !console::is_dumb();
    let is_free = || {
        tcgetpgrp(&stderr) == Ok(getpgrp())
            && tcgetattr(&stderr).is_ok_and(|mode| mode.local_flags.contains(LocalFlags::ICANON))
    };
    (is_capable && is_free()).then(|| Term::stderr().size_checked()).flatten().filter(|&(rows, _)| rows > 2)
}

/// One write, so that the target's output cannot land in the middle.
fn draw(sequence: &str) {
    let _ = io::stderr().write_all(sequence.as_bytes());
}

impl Progress {
    pub fn show(&mut self, status: Status) {
        if Instant::now() < self.next {
            return;
        }
        self.next = Instant::now() + INTERVAL;
        let Some((rows, columns)) = free_terminal() else { return self.clear() };
        if self.row != Some(rows) {
            self.clear();
            draw(&format!("{MAKE_ROOM}{SAVE_CURSOR}\x1b[1;{}r{RESTORE_CURSOR}", rows - 1));
            self.row = Some(rows);
        }
        let state = if status.lingering { "the target has ended, but not its children" } else { "recording" };
        let (elapsed, samples) = (status.elapsed.as_secs_f64(), units::counted(status.samples, "sample"));
        let line = format!("whyslow: {state}, {elapsed:.1} s, {samples}. Ctrl-C ends it.");
        let line = console::style(console::truncate_str(&line, usize::from(columns) - 1, "…")).for_stderr().dim();
        draw(&format!("{SAVE_CURSOR}\x1b[{rows};1H\x1b[2K{line}{RESTORE_CURSOR}"));
    }

    fn clear(&mut self) {
        if let Some(row) = self.row.take() {
            draw(&format!("{SAVE_CURSOR}\x1b[r\x1b[{row};1H\x1b[2K{RESTORE_CURSOR}"));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
