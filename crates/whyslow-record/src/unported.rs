//! What exists only for x86-64, and what is said of it elsewhere.

use std::env::consts::ARCH;

use whyslow_perf::Mapping;

use crate::{Error, Options};

const HAS_ALL: bool = cfg!(target_arch = "x86_64");

/// What this build lacks: a short name for each, and a description.
pub const FEATURES: &[(&str, &str)] = if HAS_ALL {
    &[]
} else {
    &[
        ("agent", "--heap, --trace and --recompile"),
        ("instructions", "annotate, asm, and findings about instructions"),
        ("runtimes", "Frames of managed runtimes, other than by a perf map or a jitdump"),
        ("repair", "Repair of the system calls that sampling by ptrace interrupts"),
    ]
};

/// Refuses the options that need the agent.
pub(crate) fn check(options: &Options) -> Result<(), Error> {
    let flags = [
        (options.heap.is_some(), "--heap"),
        (!options.trace.is_empty(), "--trace"),
        (options.recompile, "--recompile"),
    ];
    match flags.into_iter().find(|&(is_given, _)| is_given && !HAS_ALL) {
        Some((_, flag)) => Err(Error::Denied(format!("{flag} is not ported to {ARCH}. Record without it"))),
        None => Ok(()),
    }
}

/// The note for a recording by ptrace.
pub(crate) fn about_stops() -> Option<String> {
    (!HAS_ALL).then(|| {
        format!(
            "On {ARCH}, a system call that a sample interrupts is not repaired: as after Ctrl-Z, epoll_pwait and the like \
             can fail with EINTR, and a transfer can be short. Perf events do not disturb calls."
        )
    })
}

/// The note for a process that maps a managed runtime.
pub(crate) fn about_runtime(mapping: &Mapping) -> Option<String> {
    const RUNTIMES: [(&str, &str); 6] = [
        ("libjvm.so", "Java"),
        ("libcoreclr.so", ".NET"),
        ("libpython3", "Python"),
        ("python3", "Python"),
        ("libnode.so", "JavaScript"),
        ("node", "JavaScript"),
    ];
    if HAS_ALL {
        return None;
    }
    let file = mapping.path.rsplit(|&byte| byte == b'/').next()?;
    let is_file = |name: &str| file.strip_prefix(name.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'.', ..]));
    let (_, language) = RUNTIMES.into_iter().find(|(name, _)| is_file(name))?;
    Some(format!(
        "{language} frames, locks and collections are not ported to {ARCH}: the runtime is shown by its native frames, \
         and by its perf map if it writes one."
    ))
}
