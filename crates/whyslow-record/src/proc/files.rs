//! What a target's file descriptors are.

/// The flags that a descriptor was opened with, as they are now.
#[cfg(target_arch = "x86_64")]
pub(crate) fn open_flags(tid: u32, fd: u32) -> Option<i32> {
    let info = std::fs::read_to_string(format!("/proc/{tid}/fdinfo/{fd}")).ok()?;
    i32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()
}

/// A socket's protocol as the kernel names it, such as `TCP` or `UNIX-STREAM`.
pub(crate) fn socket_protocol(tid: u32, fd: u32) -> Option<String> {
    let name = xattr::get_deref(format!("/proc/{tid}/fd/{fd}"), "system.sockprotoname").ok()??;
    Some(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned())
}
