//! Which code is the user's own: not the system's, not a standard library's, not a package manager's.

use regex::Regex;
use serde::Serialize;
use whyslow_profile::{Module, ModuleId, ModuleKind, Name, Names, Profile, Role, Site, SiteId, StackId, Table};

/// Where distributions, toolchains and package managers keep libraries and their sources.
const FOREIGN_STARTS: [&str; 8] =
    ["/usr/lib", "/lib/", "/lib64/", "/usr/include/", "/usr/local/include/", "/rustc/", "/rust/deps/", "library/"];
const FOREIGN_PARTS: [&str; 17] = [
    "/dist-packages/",
    "/lib/python3.",
    "/pkg/mod/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/cargo/registry/",
    "/.rustup/",
    "/lib/rustlib/",
    "/include/c++/",
    "/lib/gcc/",
    "/lib/clang/",
    "/site-packages/",
    "/node_modules/",
    "/.conan",
    "/vcpkg",
    "/_deps/",
    "/sysdeps/",
];
/// What interpreters call the files that are built into them.
const BUILT_IN: [&str; 2] = ["<frozen ", "node:"];
/// The C and C++ runtimes, wherever they are installed.
const RUNTIME_MODULES: [&str; 9] =
    ["libc.so", "libc-", "ld-linux", "ld-musl", "libpthread", "libm.so", "libstdc++", "libc++", "libgcc_s"];

/// For code without line tables: the names of standard libraries, of the crates that most waits go through, and of the
/// C library where it is linked statically.
const FOREIGN_NAMESPACES: [&str; 17] = [
    "std",
    "core",
    "alloc",
    "hashbrown",
    "__gnu_cxx",
    "boost",
    "absl",
    "tokio",
    "mio",
    "rayon",
    "rayon_core",
    "parking_lot",
    "parking_lot_core",
    "lock_api",
    "crossbeam_channel",
    "crossbeam_utils",
    "futures_executor",
];
const FOREIGN_PREFIXES: [&str; 8] =
    ["_", "pthread_", "sem_", "operator new", "operator delete", "start_thread", "clone3", "epoll_"];
const FOREIGN_FUNCTIONS: [&str; 20] = [
    "malloc",
    "calloc",
    "realloc",
    "free",
    "memcpy",
    "memmove",
    "memset",
    "read",
    "write",
    "recv",
    "send",
    "poll",
    "select",
    "sleep",
    "usleep",
    "nanosleep",
    "clock_nanosleep",
    "fsync",
    "syscall",
    "clone",
];

fn is_foreign_path(path: &str) -> bool {
    FOREIGN_STARTS.iter().any(|start| path.starts_with(start)) || FOREIGN_PARTS.iter().any(|part| path.contains(part))
}

/// Whose code a function is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
pub enum Code {
    /// The user's.
    Own,
    /// A language's standard library or runtime, or a dependency that was compiled in.
    Standard,
    /// Another shared library, the kernel, or a stand-in.
    #[default]
    Other,
}

fn module_code(module: &Module) -> Code {
    let name = module.name();
    match module.kind {
        ModuleKind::Executable | ModuleKind::Anonymous => Code::Own,
        ModuleKind::Vdso | ModuleKind::Kernel => Code::Other,
        _ if RUNTIME_MODULES.iter().any(|start| name.starts_with(start)) => Code::Standard,
        _ if is_foreign_path(&String::from_utf8_lossy(&module.path)) => Code::Other,
        _ => Code::Own,
    }
}

fn is_foreign_name(name: &str) -> bool {
    let path = name.trim_start_matches(['<', '&', '*', '[']).trim_start_matches("mut ").trim_start_matches("dyn ");
    // In `<u8 as core::fmt::Debug>::fmt`, the first path is the trait's.
    let namespace = path
        .split_once("::")
        .filter(|(before, _)| !before.contains('('))
        .and_then(|(before, _)| before.rsplit(' ').next());
    namespace.is_some_and(|namespace| FOREIGN_NAMESPACES.contains(&namespace))
        || FOREIGN_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || FOREIGN_FUNCTIONS.contains(&name)
        || name.ends_with("@plt")
}

fn guess(site: &Site<'_>, name: &Name<'_>, module: Code) -> Code {
    let is_foreign = match site.file.filter(|file| file.contains('/')) {
        _ if site.file.is_some_and(|file| BUILT_IN.iter().any(|start| file.starts_with(start))) => true,
        // A build of glibc records relative paths, and a build of the user's own seldom does.
        Some(file) => is_foreign_path(file) || (!file.starts_with('/') && is_foreign_name(&name.function)),
        None => is_foreign_name(&name.function),
    };
    match module {
        _ if name.function.starts_with('[')
            && (!name.is_real || site.file.is_none() && name.function.ends_with(']')) =>
        {
            Code::Other
        }
        Code::Own if is_foreign => Code::Standard,
        module => module,
    }
}

pub(crate) struct Ownership {
    code: Table<SiteId, Code>,
    /// Each stack's innermost line of the user's own.
    innermost: Table<StackId, Option<SiteId>>,
}

impl Ownership {
    pub(crate) fn new(profile: &Profile, names: &Names<'_>, pattern: Option<&Regex>) -> Self {
        let mut modules = profile.modules.map(|module| (module_code(module), String::from_utf8_lossy(&module.path)));
        let mut libraries: Table<ModuleId, &[String]> = profile.modules.map(|_| &[][..]);
        for role in &profile.roles {
            match role {
                Role::Module(module) => modules[*module].0 = Code::Standard,
                Role::Library(module, starts) => libraries[*module] = starts,
                Role::Thread(..) => {}
            }
        }
        let code = names.sites.map(|site| {
            let name = &names.functions[site.name];
            let (module, path) = name.module.map(|module| (modules[module].0, &*modules[module].1)).unzip();
            let texts = [Some(&*name.function), site.file, path];
            let is_picked = pattern.map(|pattern| texts.into_iter().flatten().any(|text| pattern.is_match(text)));
            let is_library =
                name.module.is_some_and(|it| libraries[it].iter().any(|start| name.function.starts_with(start)));
            match (is_picked, if is_library { Code::Standard } else { guess(site, name, module.unwrap_or(Code::Own)) })
            {
                (Some(true), _) => Code::Own,
                (Some(false), Code::Own) => Code::Other,
                (_, guessed) => guessed,
            }
        });
        let mut innermost = Table::filled(profile.stacks.count(), None);
        for (stack, caller, frame) in profile.stacks.iter() {
            innermost[stack] =
                names.of(frame).iter().copied().rfind(|&site| code[site] == Code::Own).or(innermost[caller]);
        }
        Self { code, innermost }
    }

    pub(crate) fn code(&self, site: SiteId) -> Code {
        self.code[site]
    }

    /// A stack's innermost line in the user's own code.
    pub(crate) fn innermost(&self, stack: StackId) -> Option<SiteId> {
        self.innermost[stack]
    }

    pub(crate) fn is_own(&self, site: SiteId) -> bool {
        self.code[site] == Code::Own
    }

    /// A stack's innermost line in the user's own code. Failing that, its innermost named one, or just its innermost.
    pub(crate) fn site(&self, names: &Names<'_>, stack: StackId) -> Option<SiteId> {
        let named = || names.outward(stack).find(|&site| names.name(site).is_real);
        self.innermost[stack].or_else(named).or_else(|| names.outward(stack).next())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_lines_the_name_decides() {
        for name in [
            "std::thread::sleep",
            "<alloc::vec::Vec<T> as app::Pack>::pack",
            "<u8 as core::fmt::Debug>::fmt",
            "__lll_lock_wait",
        ] {
            assert!(is_foreign_name(name), "{name}");
        }
        for name in
            ["app::core::run", "<app::Shot as core::fmt::Debug>::fmt", "parse(std::string)", "read_header", "main"]
        {
            assert!(!is_foreign_name(name), "{name}");
        }
    }
}
