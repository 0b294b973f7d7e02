//! Which code is the user's own: not the system's, not a standard library's, not a package manager's.

use regex::Regex;
use whyslow_profile::{Module, ModuleKind, Names, Profile, Site, SiteId, StackId, Table};

/// Where distributions, toolchains and package managers keep libraries and their sources.
const FOREIGN_STARTS: [&str; 8] =
    ["/usr/lib", "/lib/", "/lib64/", "/usr/include/", "/usr/local/include/", "/rustc/", "/rust/deps/", "library/"];
const FOREIGN_PARTS: [&str; 14] = [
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

fn is_foreign_module(module: &Module) -> bool {
    match module.kind {
        ModuleKind::Executable | ModuleKind::Anonymous => false,
        ModuleKind::Vdso | ModuleKind::Kernel => true,
        ModuleKind::Library | ModuleKind::Unreadable => {
            let name = module.name();
            is_foreign_path(&String::from_utf8_lossy(&module.path))
                || RUNTIME_MODULES.iter().any(|start| name.starts_with(start))
        }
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

pub(crate) struct Ownership {
    is_own: Table<SiteId, bool>,
    /// Each stack's innermost line of the user's own.
    innermost: Table<StackId, Option<SiteId>>,
}

impl Ownership {
    pub(crate) fn new(profile: &Profile, names: &Names<'_>, pattern: Option<&Regex>) -> Self {
        let foreign_modules = profile.modules.map(is_foreign_module);
        let guess = |site: &Site<'_>| {
            let name = &names.functions[site.name];
            let is_stand_in = !name.is_real && name.function.starts_with('[');
            let is_foreign_code = match site.file.filter(|file| file.contains('/')) {
                // A build of glibc records relative paths, and a build of the user's own seldom does.
                Some(file) => is_foreign_path(file) || (!file.starts_with('/') && is_foreign_name(&name.function)),
                None => is_foreign_name(&name.function),
            };
            !is_stand_in && !is_foreign_code && !name.module.is_some_and(|module| foreign_modules[module])
        };
        let is_own = names.sites.map(|site| match pattern {
            None => guess(site),
            Some(pattern) => {
                let name = &names.functions[site.name];
                let module = name.module.map(|module| String::from_utf8_lossy(&profile.modules[module].path));
                [Some(&*name.function), site.file, module.as_deref()]
                    .into_iter()
                    .flatten()
                    .any(|text| pattern.is_match(text))
            }
        });
        let mut innermost = Table::filled(profile.stacks.count(), None);
        for (stack, caller, frame) in profile.stacks.iter() {
            innermost[stack] = names.of(frame).iter().copied().rfind(|&site| is_own[site]).or(innermost[caller]);
        }
        Self { is_own, innermost }
    }

    pub(crate) fn is_own(&self, site: SiteId) -> bool {
        self.is_own[site]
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
