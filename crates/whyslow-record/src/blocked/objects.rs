//! Names the file, pipe or socket behind a descriptor.

use std::fs;

use procfs::process::Process;
use rustc_hash::FxHashMap;

use crate::{clock, proc};

/// Listing sockets walks the kernel's whole table. It may take one part in this many of the time.
const THRIFT: u64 = 200;

#[derive(Default)]
pub(super) struct Objects {
    /// By protocol: each socket's addresses by inode, and when they may be listed again.
    sockets: FxHashMap<String, (FxHashMap<u64, String>, u64)>,
}

fn list_sockets(tid: u32, protocol: &str) -> procfs::ProcResult<FxHashMap<u64, String>> {
    let process = Process::new(tid as i32)?;
    let ends = |local: std::net::SocketAddr, remote: std::net::SocketAddr| match remote.port() {
        0 => local.to_string(),
        _ => format!("{local} to {remote}"),
    };
    Ok(match protocol {
        "TCP" | "TCPv6" => (if protocol == "TCP" { process.tcp()? } else { process.tcp6()? }.into_iter())
            .map(|socket| (socket.inode, ends(socket.local_address, socket.remote_address)))
            .collect(),
        "UDP" | "UDPv6" => (if protocol == "UDP" { process.udp()? } else { process.udp6()? }.into_iter())
            .map(|socket| (socket.inode, ends(socket.local_address, socket.remote_address)))
            .collect(),
        _ if protocol.starts_with("UNIX") => (process.unix()?.into_iter())
            .map(|socket| {
                (socket.inode, socket.path.map_or_else(|| "socket".into(), |path| path.display().to_string()))
            })
            .collect(),
        _ => FxHashMap::default(),
    })
}

impl Objects {
    pub(super) fn name(&mut self, tid: u32, fd: u32) -> Option<String> {
        let link = fs::read_link(format!("/proc/{tid}/fd/{fd}")).ok()?;
        let link = link.to_string_lossy();
        let Some(inode) = link.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']')?.parse().ok()) else {
            return Some(
                link.strip_prefix("anon_inode:").map_or(&*link, |kind| kind.trim_matches(['[', ']'])).to_owned(),
            );
        };
        let protocol = proc::socket_protocol(tid, fd).unwrap_or_default();
        let (known, next_listing) = self.sockets.entry(protocol.clone()).or_default();
        let start = clock::now();
        if !known.contains_key(&inode) && start >= *next_listing {
            *known = list_sockets(tid, &protocol).unwrap_or_default();
            *next_listing = start + THRIFT * (clock::now() - start);
        }
        Some(format!("{protocol} {}", known.get(&inode).map_or("socket", String::as_str)).trim_start().to_owned())
    }
}
