//! The runtime's diagnostics socket, by which tools start and stop sessions of events.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use procfs::process::Process;

use crate::remote;

const MAGIC: &[u8] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = 20;
const EVENT_PIPE: u8 = 2;
const STOP: u8 = 1;
/// The version of the command that can leave stacks out.
const COLLECT: u8 = 4;
const NETTRACE: u32 = 1;
const VERBOSE: u32 = 5;
/// The most that the runtime holds for us before it drops events. It takes only what it needs.
const BUFFER_MEGABYTES: u32 = 64;
const ANSWERING: Duration = Duration::from_secs(10);

pub(super) const PROVIDER: &str = "Microsoft-Windows-DotNETRuntime";

#[derive(Clone)]
pub(super) struct Port {
    pid: u32,
    path: PathBuf,
}

/// What a session is to have.
pub(super) struct Request {
    pub(super) keywords: u64,
    pub(super) stacks: bool,
    /// Whether it ends with a list of all code that is loaded.
    pub(super) rundown: bool,
}

impl Port {
    /// Where the process has its socket, or will.
    pub(super) fn of(pid: u32) -> Option<Self> {
        let process = Process::new(pid as i32).ok()?;
        let directory =
            process.environ().ok()?.remove(OsStr::new("TMPDIR")).filter(|it| !it.is_empty()).unwrap_or("/tmp".into());
        let name = format!("/dotnet-diagnostic-{}-{}-socket", remote::inner_pid(pid), process.stat().ok()?.starttime);
        Some(Self { pid, path: remote::seen_by(pid, &[directory.as_bytes(), name.as_bytes()].concat()) })
    }

    /// Gives the connection, and the session's number from the answer.
    fn ask(&self, command: u8, payload: &[u8]) -> io::Result<(UnixStream, u64)> {
        let mut socket = UnixStream::connect(&self.path)?;
        if getsockopt(&socket, PeerCredentials)?.pid() as u32 != self.pid {
            return Err(io::Error::other("another process has its socket"));
        }
        socket.set_read_timeout(Some(ANSWERING))?;
        let length = (HEADER_BYTES + payload.len()) as u16;
        socket.write_all(&[MAGIC, &length.to_le_bytes(), &[EVENT_PIPE, command, 0, 0], payload].concat())?;
        let (mut header, mut session) = ([0; HEADER_BYTES], [0; 8]);
        socket.read_exact(&mut header)?;
        if header[16..18] != [0xff, 0] {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "it refused the request, as versions before .NET 8 do",
            ));
        }
        socket.read_exact(&mut session)?;
        socket.set_read_timeout(None).map(|()| (socket, u64::from_le_bytes(session)))
    }

    /// The stream of a new session, and its number.
    pub(super) fn start(&self, Request { keywords, stacks, rundown }: Request) -> io::Result<(UnixStream, u64)> {
        let numbers = |numbers: &[u32]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
        let name = Vec::from_iter(PROVIDER.encode_utf16().chain([0]).flat_map(u16::to_le_bytes));
        let session = [numbers(&[BUFFER_MEGABYTES, NETTRACE]), vec![rundown.into(), stacks.into()], numbers(&[1])];
        let provider = [keywords.to_le_bytes().into(), numbers(&[VERBOSE, name.len() as u32 / 2]), name, numbers(&[0])];
        self.ask(COLLECT, &[session.concat(), provider.concat()].concat())
    }

    /// The runtime answers once it has written the rest of the stream, so that must be read meanwhile.
    pub(super) fn stop(&self, session: u64) -> io::Result<()> {
        self.ask(STOP, &session.to_le_bytes()).map(drop)
    }
}
