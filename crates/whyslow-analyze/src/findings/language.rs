//! The language that advice should be in.

use whyslow_profile::SiteId;

use crate::Analysis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    C,
    Cpp,
    Rust,
    Unknown,
}

impl Language {
    pub(super) fn of(analysis: &Analysis<'_>, site: SiteId) -> Self {
        let name = analysis.names.name(site);
        match analysis.names.sites[site].file.and_then(|file| file.rsplit_once('.')).map(|(_, ending)| ending) {
            Some("rs") => Self::Rust,
            Some("c") => Self::C,
            Some("cpp" | "cc" | "cxx" | "hpp" | "hh" | "C") => Self::Cpp,
            Some("go" | "py" | "js" | "mjs" | "cjs" | "ts") => Self::Unknown,
            // Only C++ names carry their parameters.
            _ if name.function.contains('(') => Self::Cpp,
            _ if name.function.contains("::") => Self::Rust,
            Some("h") => Self::C,
            _ => Self::Unknown,
        }
    }

    /// `general`, followed by this language's means, given in the order C, C++, Rust.
    pub(super) fn advise(self, general: &str, means: [&str; 3]) -> String {
        means.get(self as usize).map_or_else(|| format!("{general}."), |means| format!("{general} ({means})."))
    }
}
