//! A JVM that is to write a class data archive refuses to start with an agent, so it must not be given ours.

use core::ffi::CStr;

use super::super::next::Next;
use super::super::{arch, process};

const FLAGS: [&[u8]; 5] = [
    b"-Xshare:dump",
    b"-XX:ArchiveClassesAtExit",
    b"-XX:+AutoCreateSharedArchive",
    b"-XX:AOTMode=create",
    b"-XX:AOTCacheOutput",
];
const OURS: &CStr = c"JAVA_TOOL_OPTIONS";

/// Whether one of the words that `bytes` has, between `ends`, is such a flag. Launchers such as javac pass them with `-J`.
fn has_flag(bytes: impl Iterator<Item = u8>, end: u8) -> bool {
    let (mut start, mut length) = ([0; 32], 0);
    bytes.chain([end]).any(|byte| {
        if byte != end {
            start.get_mut(length).into_iter().for_each(|place| *place = byte);
            length += 1;
            return false;
        }
        let word = start.get(..core::mem::take(&mut length)).unwrap_or(&start);
        FLAGS.iter().any(|flag| word.strip_prefix(b"-J").unwrap_or(word).starts_with(flag))
    })
}

fn arguments_have_flag() -> Option<bool> {
    process::with_file(c"/proc/self/cmdline", process::READ_ONLY, |fd| {
        let read = || {
            let mut part = [0u8; 512];
            // SAFETY: the buffer has that length.
            let length =
                unsafe { process::call(arch::READ, [fd, part.as_mut_ptr().expose_provenance(), part.len(), 0, 0, 0]) };
            length.filter(|&length| length > 0).map(|length| part.into_iter().take(length))
        };
        Some(has_flag(core::iter::from_fn(read).flatten(), 0))
    })
}

/// Blanks our option, the first in its variable, if this process is about to start such a JVM.
pub fn step_aside() -> Option<()> {
    static LAUNCHER: Next = Next::new(c"JLI_Launch");
    let options = process::variable(OURS)?;
    let ours = options.to_bytes().split(|&byte| byte == b' ').next().filter(|it| it.starts_with(b"-agentpath:"))?;
    // SAFETY: the address is not used.
    unsafe { LAUNCHER.get::<usize>() }.filter(|_| ours.windows(7).any(|it| it == b"whyslow"))?;
    let variables = [OURS, c"JDK_JAVA_OPTIONS", c"_JAVA_OPTIONS"].into_iter().filter_map(process::variable);
    if variables.into_iter().any(|it| has_flag(it.to_bytes().iter().copied(), b' ')) || arguments_have_flag()? {
        let length = ours.len();
        // SAFETY: the environment's strings are writable, and nothing else runs yet.
        unsafe { core::ptr::with_exposed_provenance_mut::<u8>(options.as_ptr().addr()).write_bytes(b' ', length) };
    }
    Some(())
}
