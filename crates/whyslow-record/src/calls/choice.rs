//! Which functions the user's globs mean.

use whyslow_profile::bare_name;
use wildmatch::WildMatch;

/// Wildcards leave out the C and C++ runtimes, and the unwinder: each call of theirs would be a probe too.
const RUNTIMES: [&str; 7] = ["libc.so", "libc-", "libpthread", "libm.so", "libstdc++", "libc++", "libdl"];
/// These are never traced, since they walk the stack that tracing changes.
const UNWINDERS: [&str; 6] =
    ["libgcc_s", "libunwind", "libjvm.so", "libcoreclr.so", "libclrjit.so", whyslow_replay::AGENT_FILE_PREFIX];
/// Functions that return twice, or on another stack, or before a thread has its storage.
const UNUSUAL: [&str; 9] =
    ["setjmp", "sigsetjmp", "vfork", "clone", "clone3", "getcontext", "swapcontext", "setcontext", "start_thread"];

pub(super) struct Glob {
    pub(super) text: String,
    pattern: WildMatch,
    pub(super) has_matched: bool,
}

/// A name, the same without its parameters, and each end of that which starts after `::`.
pub(super) fn spellings(name: &str) -> Vec<String> {
    let bare = bare_name(name);
    let ends = bare.match_indices("::").map(|(at, _)| bare[at + 2..].to_owned());
    [name.to_owned(), bare.clone()].into_iter().chain(ends).collect()
}

impl Glob {
    pub(super) fn new(text: &str) -> Self {
        Self { text: text.trim().to_owned(), pattern: WildMatch::new(text.trim()), has_matched: false }
    }

    pub(super) fn looks_in(&self, module: &str) -> bool {
        let is_one_of = |starts: &[&str]| starts.iter().any(|start| module.starts_with(start));
        !(is_one_of(&UNWINDERS) || is_one_of(&RUNTIMES) && self.text.contains(['*', '?']))
    }

    /// A managed method may be spelt from any part of its path on. That of a standard library must be spelt from its start.
    pub(super) fn means_method(&self, name: &str, is_standard: bool) -> bool {
        let mut ends = name.match_indices(['.', '$', '+']).map(|(at, _)| &name[at + 1..]).filter(|_| !is_standard);
        let is_explicit = !is_standard || self.text.split('.').next() == name.split('.').next();
        is_explicit && (self.pattern.matches(name) || ends.any(|end| self.pattern.matches(end)))
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        // Working out the spellings of every name in a large library would take longer than all the rest.
        let could_match = self.text.split(['*', '?', ':']).all(|part| name.contains(part));
        could_match && spellings(name).iter().any(|spelling| self.pattern.matches(spelling))
    }
}

/// Why a function that could be patched still must not be.
pub(super) fn objection(name: &str) -> Option<&'static str> {
    let is_unusual =
        UNUSUAL.contains(&name.trim_start_matches('_').trim_start_matches("libc_")) || name.starts_with("_Unwind_");
    is_unusual.then_some("it does not return as a function does")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_may_leave_out_the_path_and_the_parameters() {
        let name = "app::Model<int>::update(int) const";
        for glob in ["update", "Model::update", "app::*", "*upd?te*", name] {
            assert!(Glob::new(glob).matches(name), "{glob}");
        }
        for glob in ["Update", "date", "app", "int"] {
            assert!(!Glob::new(glob).matches(name), "{glob}");
        }
        assert!(Glob::new("malloc").looks_in("libc.so.6") && !Glob::new("*").looks_in("libc.so.6"));
    }
}
