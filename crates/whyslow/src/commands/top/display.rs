//! The loop that reads keys, follows job control, and redraws.

use std::fs::File;
use std::io::Read;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal::{SIGCONT, SIGTSTP};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use super::content::Content;
use super::feed::{Feed, Snapshot};
use super::keys::{self, Key};
use super::screen;
use super::state::State;
use super::terminal::Terminal;

/// How often to look for a new window, a new size or the end, in milliseconds: too soon for the eye to mind.
const TICK: u8 = 50;

/// The keys that were pressed, after waiting a tick for one if `is_ours`. A hang-up counts as quitting.
fn wait(jobs: &SignalFd, mut keyboard: &File, is_ours: bool) -> Vec<Key> {
    let mut fds = [jobs.as_fd(), keyboard.as_fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let _ = poll(&mut fds[..1 + usize::from(is_ours)], TICK);
    let events = fds[1].revents().unwrap_or(PollFlags::empty());
    if events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR | PollFlags::POLLNVAL) {
        return vec![Key::Quit];
    }
    let mut bytes = [0; 4096];
    let length = if events.is_empty() { 0 } else { keyboard.read(&mut bytes).unwrap_or(0) };
    keys::parse(&bytes[..length])
}

/// Runs until the user quits or the terminal is closed.
pub fn run(terminal: &Terminal, feed: &Feed, title: &str, shield: u32) -> anyhow::Result<()> {
    let jobs = SignalFd::with_flags(&(SIGTSTP | SIGCONT), SfdFlags::SFD_NONBLOCK)?;
    let keyboard = terminal.keyboard()?;
    let (mut state, mut content) = (State::default(), Content::default());
    let mut snapshot: Option<Snapshot> = None;
    let mut is_suspended = false;
    // The size of what is on the screen, while that is up to date.
    let mut drawn = None;
    while !terminal.is_closed() {
        while let Some(signal) = jobs.read_signal()? {
            let was_suspended = std::mem::replace(&mut is_suspended, signal.ssi_signo == SIGTSTP as u32);
            if is_suspended && !was_suspended {
                terminal.leave();
                whyslow_record::suspend_shield(shield);
            }
            drawn = None;
        }
        if is_suspended || !terminal.is_foreground() {
            terminal.leave();
            drawn = None;
            wait(&jobs, &keyboard, false);
            continue;
        }
        if !state.is_paused
            && let Some(next) = feed.take()?
        {
            content = Content::new(snapshot.insert(next), &state)?;
            drawn = None;
        }
        let size = terminal.size();
        if drawn.replace(size) != Some(size) {
            match terminal.show(&screen::lines(title, &mut state, &content, size)) {
                Err(error) if error.raw_os_error() == Some(nix::libc::EIO) => break,
                shown => shown?,
            }
        }
        for key in wait(&jobs, &keyboard, true) {
            if key == Key::Quit {
                return Ok(());
            }
            if state.press(key, &content)
                && let Some(snapshot) = &snapshot
            {
                content = Content::new(snapshot, &state)?;
            }
            drawn = None;
        }
    }
    Ok(())
}
