//! Opens the files behind mappings, once each, and never a different file from the one that was mapped.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustc_hash::{FxHashMap, FxHashSet};
use whyslow_binary::Image;
use whyslow_binary::unwind::UnwindTable;
use whyslow_perf::{FileKey, Mapping};
use whyslow_profile::{Builder, Module, ModuleId, ModuleKind};
use whyslow_runtimes::{mapping_sources, vdso};

use crate::space::Region;

/// The running kernel. Its addresses differ at each boot.
pub(crate) fn kernel() -> Module {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Module { build_id: boot, ..Module::without_file(ModuleKind::Kernel, b"[kernel]") }
}

/// What tells whether the files here are those of a recording that another tool made.
#[derive(Clone, Default)]
pub struct Provenance {
    /// The build ids that it lists, by path.
    pub build_ids: FxHashMap<Vec<u8>, Vec<u8>>,
    /// When it was written, in nanoseconds since 1970.
    pub written: i64,
    /// Whether it was made under the kernel that is running, at the same addresses.
    pub is_this_boot: bool,
}

impl Provenance {
    /// The kernel's names here fit only if it is the same `release`, and `symbol` is at the same address.
    pub fn check_kernel(&mut self, release: &str, symbol: &str, address: u64) {
        let (read, start) = (|path| fs::read_to_string(path).unwrap_or_default(), format!("{address:016x} "));
        let is_there = || read("/proc/kallsyms").lines().any(|line| line.starts_with(&start) && line.ends_with(symbol));
        self.is_this_boot = address != 0 && read("/proc/sys/kernel/osrelease").trim() == release && is_there();
    }

    fn open(&self, path: &[u8], key: &FileKey) -> Option<Image> {
        if path == b"[vdso]" {
            return vdso()
                .filter(|image| self.is_this_boot || self.build_ids.get(path) == Some(&image.module().build_id));
        }
        let id = if let FileKey::BuildId(id) = key { Some(id) } else { self.build_ids.get(path) };
        // perf keeps a copy of each file that it has seen, and pads a short id with zeros.
        let hex: String = id.into_iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        let copy = std::env::home_dir()
            .zip(hex.split_at_checked(2))
            .map(|(home, (a, b))| home.join(format!(".debug/.build-id/{a}/{b}/elf")));
        let is_it = |image: &Image| match (id, key) {
            (Some(id), _) => id
                .strip_prefix(&*image.module().build_id)
                .is_some_and(|rest| rest.len() < id.len() && rest.iter().all(|&it| it == 0)),
            (None, key) => {
                image.inode().map(FileKey::Inode).as_ref() == Some(key) && image.module().modified <= self.written
            }
        };
        [as_path(path).to_owned()]
            .into_iter()
            .chain(copy)
            .find_map(|source| Image::open(&source, Path::new("/"), path).ok().filter(is_it))
    }
}

#[derive(Default)]
pub(crate) struct Images {
    pub(crate) past: Option<Provenance>,
    by_key: FxHashMap<(Vec<u8>, FileKey), ModuleId>,
    tables: FxHashMap<ModuleId, Rc<UnwindTable>>,
    /// The root directories of containers, by device and inode. Holding them open lets us read on after they end.
    roots: FxHashMap<(u64, u64), File>,
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn held(directory: &File) -> PathBuf {
    format!("/proc/self/fd/{}", directory.as_raw_fd()).into()
}

/// Whether a file last changed between `mapped`, in nanoseconds since 1970, and now. Inode numbers are soon reused.
fn changed_since(modified: i64, mapped: i64) -> bool {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).map_or(i64::MAX, |now| now.as_nanos() as i64);
    (mapped..=now).contains(&modified)
}

impl Images {
    pub(crate) fn table(&self, module: ModuleId) -> Option<&Rc<UnwindTable>> {
        self.tables.get(&module)
    }

    /// Closes the files that no process maps, unless they are `needed`.
    pub(crate) fn close_unused(&mut self, needed: impl Fn(ModuleId) -> bool) {
        self.tables.retain(|&module, table| Rc::strong_count(table) > 1 || needed(module));
        self.by_key.retain(|_, module| self.tables.contains_key(module));
        let in_use: FxHashSet<&Path> = self.tables.values().map(|table| table.image().root()).collect();
        self.roots.retain(|_, root| in_use.contains(&*held(root)));
    }

    /// The region for a mapping that process `pid` had at `time`, in nanoseconds since 1970.
    pub(crate) fn region(&mut self, builder: &mut Builder, pid: u32, mapping: &Mapping, time: i64) -> Region {
        let addresses = mapping.addresses.clone();
        let path = mapping.file();
        if path != b"[vdso]" && (mapping.key == FileKey::Inode(0) || !path.starts_with(b"/")) {
            let module = builder.module(Module::without_file(ModuleKind::Anonymous, b"[generated code]"));
            return Region { addresses, module, bias: 0, table: None, is_agent: false };
        }

        let key = (path.to_vec(), mapping.key.clone());
        // An image that we hold keeps its inode number from being reused, so only rewriting it in place can outdate it.
        let known = self.by_key.get(&key).copied().filter(|module| self.tables[module].image().is_intact());
        let module = known.or_else(|| {
            let image = match &self.past {
                Some(provenance) => provenance.open(path, &mapping.key),
                None if path == b"[vdso]" => vdso(),
                None => self.open(pid, mapping, time),
            }?;
            let module = builder.module(image.module().clone());
            self.tables.insert(module, Rc::new(UnwindTable::new(Arc::new(image))));
            self.by_key.insert(key, module);
            Some(module)
        });
        let is_agent = as_path(path).file_name().is_some_and(|name| {
            name.as_bytes()
                .strip_prefix(b"memfd:")
                .unwrap_or(name.as_bytes())
                .starts_with(crate::AGENT_FILE_PREFIX.as_bytes())
        });
        let readable = module.and_then(|module| {
            let table = Rc::clone(&self.tables[&module]);
            let bias = table.image().bias(&addresses, mapping.file_offset)?;
            Some(Region { addresses: addresses.clone(), module, bias, table: Some(table), is_agent })
        });
        readable.unwrap_or_else(|| {
            // JIT compilers map their output twice through a memfd or shared memory.
            let is_memory = path.starts_with(b"/memfd:") || path.starts_with(b"/dev/") || path.starts_with(b"/SYSV");
            let kind = if is_memory { ModuleKind::Anonymous } else { ModuleKind::Unreadable };
            let bias = if is_memory { 0 } else { addresses.start.wrapping_sub(mapping.file_offset) };
            Region { addresses, module: builder.module(Module::without_file(kind, path)), bias, table: None, is_agent }
        })
    }

    fn root(&mut self, pid: u32) -> Option<PathBuf> {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let directory = File::open(format!("/proc/{pid}/root/")).ok()?;
        let theirs = identity(directory.metadata().ok()?);
        (theirs != identity(fs::metadata("/").ok()?)).then(|| held(self.roots.entry(theirs).or_insert(directory)))
    }

    fn open(&mut self, pid: u32, mapping: &Mapping, time: i64) -> Option<Image> {
        let root = self.root(pid).unwrap_or_else(|| "/".into());
        let (path, sources) = (mapping.file(), mapping_sources(pid, mapping));
        let (relative, own_view) = (as_path(&path[1..]), sources[0].clone());
        let in_ended_containers = self.roots.values().map(held).map(|root| (root.join(relative), root));
        let mut candidates = sources.into_iter().map(|source| (source, root.clone())).chain(in_ended_containers);
        candidates.find_map(|(source, root)| {
            let image = Image::open(&source, &root, path).ok()?;
            let is_it = match &mapping.key {
                FileKey::BuildId(id) => image.module().build_id == *id,
                FileKey::Inode(inode) => {
                    // Overlay file systems can report the inode of the layer below.
                    let untouched = |now: fs::Metadata| now.ctime() < time / 1_000_000_000;
                    let in_place = source == own_view && mapping.path == path && source.metadata().is_ok_and(untouched);
                    in_place || (image.inode() == Some(*inode) && !changed_since(image.module().modified, time))
                }
            };
            is_it.then_some(image)
        })
    }
}
