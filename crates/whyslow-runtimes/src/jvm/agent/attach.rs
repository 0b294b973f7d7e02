//! Loads the agent into a running VM, by the protocol of `jcmd`.
//!
//! The VM starts to listen when it gets SIGQUIT while a certain file exists. Without the file, or with attaching turned
//! off, the signal would make it print its threads, or end it: so all of that is checked first.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use procfs::process::{Process, Status};

use crate::jvm::vm::Vm;
use crate::remote;

const STARTING: Duration = Duration::from_secs(5);
/// Loading many classes again takes seconds.
const ANSWERING: Duration = Duration::from_secs(60);

fn within<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            None if start.elapsed() < limit => std::thread::sleep(Duration::from_millis(5)),
            result => return result,
        }
    }
}

fn takes_signals(pid: u32) -> Option<()> {
    let process = Process::new(pid as i32).ok()?;
    let is_caught = remote::parsed::<Status>(pid, "status")?.sigcgt >> (Signal::SIGQUIT as u32 - 1) & 1 == 1;
    let mut names = process.tasks().ok()?.flatten().filter_map(|task| task.stat().ok());
    (is_caught && names.any(|stat| stat.comm == "Signal Dispatch")).then_some(())
}

fn connect(vm: &Vm) -> Result<UnixStream, String> {
    if vm.is_on("DisableAttachMechanism") {
        return Err("it runs with -XX:+DisableAttachMechanism".into());
    }
    let in_tmp = |name| remote::seen_by(vm.pid, format!("/tmp/.{name}_pid{}", remote::inner_pid(vm.pid)).as_bytes());
    let is_its =
        |socket: &UnixStream| getsockopt(socket, PeerCredentials).is_ok_and(|peer| peer.pid() as u32 == vm.pid);
    let open = || UnixStream::connect(in_tmp("java")).ok().filter(is_its);
    if let Some(socket) = open() {
        return Ok(socket);
    }
    within(STARTING, || takes_signals(vm.pid)).ok_or("it does not listen for tools, as with -Xrs")?;
    let trigger = in_tmp("attach");
    File::create_new(&trigger).map_err(|error| format!("{} cannot be made ({error})", trigger.display()))?;
    let socket = kill(Pid::from_raw(vm.pid as i32), Signal::SIGQUIT).ok().and_then(|()| within(STARTING, open));
    let _ = fs::remove_file(trigger);
    Ok(socket.ok_or("it did not answer")?)
}

/// From JDK 21 on, a VM prints a warning when an agent joins it, unless its command line allowed that. The program's
/// output must not change, so for as long as `work` runs the flag is marked as if it had. One that is off stays off.
fn quietly<T>(vm: &Vm, work: impl FnOnce() -> T) -> T {
    const ON_COMMAND_LINE: u32 = 1 << 17;
    let flag = vm.flag("EnableDynamicAgentLoading").filter(|_| vm.version >= 21);
    let before = flag.and_then(|flag| Some((flag.origin, vm.remote.u32(flag.origin)?)));
    before.and_then(|(at, origin)| vm.remote.write(at, &(origin | ON_COMMAND_LINE).to_ne_bytes()));
    let result = work();
    before.and_then(|(at, origin)| vm.remote.write(at, &origin.to_ne_bytes()));
    result
}

/// Gives the reason if it fails.
pub(super) fn load(vm: &Vm, library: &Path, options: &str) -> Result<(), String> {
    if vm.flag("EnableDynamicAgentLoading").is_some() && !vm.is_on("EnableDynamicAgentLoading") {
        return Err("it does not allow agents to join it (-XX:-EnableDynamicAgentLoading)".into());
    }
    let path = library.as_os_str().as_bytes();
    if !remote::seen_by(vm.pid, path).is_file() {
        return Err("it is in a container, and cannot see whyslow's agent".into());
    }
    let mut socket = connect(vm)?;
    let mut answer = String::new();
    let asked = quietly(vm, || {
        socket.set_read_timeout(Some(ANSWERING))?;
        socket.write_all(&[b"1\0load\0", path, b"\0true\0", options.as_bytes(), b"\0"].concat())?;
        socket.read_to_string(&mut answer)
    });
    asked.map_err(|error| format!("it did not answer ({error})"))?;
    let words = Vec::from_iter(answer.split_whitespace());
    if words == ["0", "return", "code:", "0"] { Ok(()) } else { Err(format!("it answered: {}", words.join(" "))) }
}
