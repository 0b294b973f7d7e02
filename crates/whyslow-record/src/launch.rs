//! Starts the target, held before its `exec` so that its first instruction is already watched.
#![allow(unsafe_code)]

use std::ffi::{CString, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{ForkResult, fork};

use crate::error::{Error, failed};

/// Rust's runtime ignores SIGPIPE before `main`, so only a constructor can tell how we were started.
static PIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

// SAFETY: the section holds pointers to C functions, and this one needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static NOTE_PIPE: extern "C" fn() = note_pipe;

extern "C" fn note_pipe() {
    // SAFETY: zeroes are a valid `sigaction`, and without a new action the call only fills in the old one.
    let action = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGPIPE, std::ptr::null(), &raw mut action);
        action
    };
    PIPE_WAS_IGNORED.store(action.sa_sigaction == libc::SIG_IGN, Ordering::Relaxed);
}

/// What we were started with and change for ourselves, but the target must get as it was.
pub(crate) struct Inherited {
    mask: SigSet,
    child_signal: SigHandler,
    file_limits: (u64, u64),
}

impl Inherited {
    /// Saves the state, makes sure that children's statuses are kept for us, and lets us open all the files we may.
    pub(crate) fn take() -> Result<Self, Error> {
        let mask = SigSet::thread_get_mask().map_err(failed("read the signal mask"))?;
        // SAFETY: the default action runs no code of ours, and the old one is only ever given back to `signal`.
        let child_signal = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.map_err(failed("reset SIGCHLD"))?;
        let file_limits = getrlimit(Resource::RLIMIT_NOFILE).map_err(failed("read the limit on files"))?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, file_limits.1, file_limits.1);
        Ok(Self { mask, child_signal, file_limits })
    }
}

/// A child that has not run the target yet. Dropping it makes the child exit.
pub(crate) struct Held {
    pub(crate) pid: u32,
    program: String,
    go: PipeWriter,
    failure: PipeReader,
}

fn c_strings(strings: impl Iterator<Item = OsString>) -> Result<Vec<CString>, Error> {
    strings.map(|string| CString::new(string.as_bytes())).collect::<Result<_, _>>().map_err(failed("pass the command"))
}

impl Held {
    /// The target gets our environment, with `variables` set in it.
    pub(crate) fn fork(
        command: &[OsString],
        variables: &[(OsString, OsString)],
        inherited: &Inherited,
    ) -> Result<Self, Error> {
        let program = command.first().map(|word| word.to_string_lossy().into_owned()).unwrap_or_default();
        let words = c_strings(command.iter().cloned())?;
        let kept = std::env::vars_os().filter(|(name, _)| variables.iter().all(|(set, _)| set != name));
        let environment =
            c_strings(kept.chain(variables.iter().cloned()).map(|(name, value)| [name, value].join("=".as_ref())))?;
        let list = |strings: &[CString]| {
            strings.iter().map(|string| string.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>()
        };
        let (pointers, environment_pointers) = (list(&words), list(&environment));
        let first = words.first().map_or(c"".as_ptr(), |word| word.as_ptr());
        let (mut wait, go) = io::pipe().map_err(failed("create a pipe"))?;
        let (failure, mut report) = io::pipe().map_err(failed("create a pipe"))?;

        // SAFETY: the child allocates nothing and takes no lock before it calls `exec` or `_exit`.
        match unsafe { fork() }.map_err(failed("fork"))? {
            ForkResult::Parent { child } => Ok(Self { pid: child.as_raw() as u32, program, go, failure }),
            // SAFETY: `go` is never used or dropped again in this process. The actions are default or inherited ones.
            // The lists of pointers end with null, and `words` and `environment` keep their C strings alive.
            ForkResult::Child => unsafe {
                libc::close(go.as_raw_fd());
                if wait.read_exact(&mut [0]).is_ok() {
                    if !PIPE_WAS_IGNORED.load(Ordering::Relaxed) {
                        let _ = signal(Signal::SIGPIPE, SigHandler::SigDfl);
                    }
                    let _ = signal(Signal::SIGCHLD, inherited.child_signal);
                    let _ = inherited.mask.thread_set_mask();
                    let _ = setrlimit(Resource::RLIMIT_NOFILE, inherited.file_limits.0, inherited.file_limits.1);
                    libc::execvpe(first, pointers.as_ptr(), environment_pointers.as_ptr());
                    let _ = report.write_all(&Errno::last_raw().to_ne_bytes());
                }
                libc::_exit(125)
            },
        }
    }

    /// Lets the child run the target, and waits until it does.
    pub(crate) fn release(mut self) -> Result<(), Error> {
        self.go.write_all(&[1]).map_err(failed("start the target"))?;
        let mut code = [0; 4];
        match self.failure.read_exact(&mut code) {
            Ok(()) => Err(Error::Exec {
                program: self.program,
                cause: io::Error::from_raw_os_error(i32::from_ne_bytes(code)),
            }),
            Err(_closed_by_exec) => Ok(()),
        }
    }
}

/// What `waitpid` reported. `nix` cannot represent real-time signals, which threads libraries use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitStatus(pub(crate) i32);

impl WaitStatus {
    /// The next change in a child or a traced thread, if there is one.
    pub(crate) fn next() -> Option<(u32, Self)> {
        let mut status = 0;
        // SAFETY: the pointer is to a live integer.
        let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG | libc::__WALL) };
        (pid > 0).then_some((pid as u32, Self(status)))
    }

    /// Whether we have a child at all.
    pub(crate) fn any_child() -> bool {
        waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(Errno::ECHILD)
    }

    /// If it has ended, its status as a shell gives it.
    pub(crate) fn ended(self) -> Option<i32> {
        let killed = libc::WIFSIGNALED(self.0).then(|| 128 + libc::WTERMSIG(self.0));
        libc::WIFEXITED(self.0).then(|| libc::WEXITSTATUS(self.0)).or(killed)
    }
}
