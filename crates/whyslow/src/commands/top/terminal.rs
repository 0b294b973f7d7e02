//! Takes over the terminal, and gives it back as it was.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp, write};

/// The alternate screen, no cursor, and no wrapping: a line that is wider than we think must not scroll the rest.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

pub struct Terminal {
    /// The modes at the start, for a process that cannot see `found`.
    first: Mutex<Termios>,
    /// The modes to put back, while the terminal is ours.
    found: Mutex<Option<Termios>>,
    is_closed: AtomicBool,
    saw_panic: AtomicBool,
}

/// Keys one at a time, and unechoed. Ctrl-C and Ctrl-Z still send their signals.
fn ours(found: &Termios) -> Termios {
    let mut modes = found.clone();
    modes.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
    // With 0, a shell that inherits these modes after `kill -9` would read an end of file, and exit.
    modes.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
    modes.control_chars[SpecialCharacterIndices::VTIME as usize] = 0;
    modes
}

/// Whether the modes are still those that we made of `found`. A shell that has taken the terminal back has set its own.
fn is_still_ours(found: &Termios) -> bool {
    let ours = ours(found);
    tcgetattr(io::stdin()).is_ok_and(|now| {
        now.local_flags == ours.local_flags
            && now.input_flags == ours.input_flags
            && now.control_chars == ours.control_chars
    })
}

/// Writes without a buffer or a lock, either of which a panic could catch halfway.
fn send(text: &str) -> io::Result<()> {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match write(io::stdout(), rest) {
            Ok(written) => rest = &rest[written..],
            Err(Errno::EINTR | Errno::EAGAIN) => std::thread::yield_now(),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

fn restore(found: &Termios) {
    // After a hang-up there is nothing left to restore.
    if is_still_ours(found) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, found);
    }
    let _ = send(LEAVE);
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Terminal {
    pub fn new() -> io::Result<Arc<Self>> {
        let first = Mutex::new(tcgetattr(io::stdin())?);
        Ok(Arc::new(Self { first, found: Mutex::new(None), is_closed: false.into(), saw_panic: false.into() }))
    }

    /// A terminal that does not control us has no foreground to wait for.
    pub fn is_foreground(&self) -> bool {
        tcgetpgrp(io::stdin()).map_or(true, |group| group == getpgrp())
    }

    /// Where keys come from. Ctrl-C can flush them between `poll` and `read`, so reading should not block. That takes a
    /// file of our own: the shell shares standard input's flags.
    pub fn keyboard(&self) -> io::Result<File> {
        let own = || File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open("/dev/tty").ok();
        let controlling = tcgetpgrp(io::stdin()).ok().and_then(|_| own());
        controlling.map_or_else(|| io::stdin().as_fd().try_clone_to_owned().map(File::from), Ok)
    }

    /// Columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = console::Term::stdout().size();
        (columns.into(), rows.into())
    }

    /// Takes the terminal if it is not ours yet, and fills it with `lines`.
    pub fn show(&self, lines: &[String]) -> io::Result<()> {
        // Erasing first spares the last column, which erasing after a full line would take.
        let place = |(row, line): (usize, &String)| format!("\x1b[{};1H\x1b[0m\x1b[2K{line}", row + 1);
        let text: String = lines.iter().enumerate().map(place).collect();
        let mut found = lock(&self.found);
        if self.is_closed() {
            return Ok(());
        }
        if found.is_none() {
            let modes = found.insert(tcgetattr(io::stdin())?);
            tcsetattr(io::stdin(), SetArg::TCSANOW, &ours(modes))?;
            send(ENTER)?;
        }
        send(&text)
    }

    /// Gives the terminal back until the next [`Terminal::show`].
    pub fn leave(&self) {
        lock(&self.found).take().inspect(restore);
    }

    /// Gives it back for good.
    pub fn close(&self) {
        self.is_closed.store(true, SeqCst);
        self.leave();
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Gives it back on behalf of a forked copy of this process that was killed.
    pub fn rescue(&self) {
        let first = lock(&self.first);
        if is_still_ours(&first) {
            restore(&first);
        }
    }

    /// Has a panic on any thread close the terminal first, so that its message stays on the screen.
    pub fn close_on_panic(self: &Arc<Self>) {
        let (terminal, report) = (Arc::clone(self), std::panic::take_hook());
        std::panic::set_hook(Box::new(move |panic| {
            terminal.saw_panic.store(true, SeqCst);
            terminal.close();
            report(panic);
        }));
    }

    pub fn saw_panic(&self) -> bool {
        self.saw_panic.load(SeqCst)
    }
}
