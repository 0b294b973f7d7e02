//! An opened ELF file: its identity, and where its bytes lie once loaded.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use object::{BinaryFormat, Object, ObjectKind, ObjectSegment, ObjectSymbol};
use whyslow_profile::{Module, ModuleKind};

use crate::bytes::{Contents, open_regular};

/// Why a file is of no use.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// It cannot be read.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// It is not ELF.
    #[error(transparent)]
    Format(#[from] object::Error),
}

struct Segment {
    address: u64,
    size: u64,
    file: Range<u64>,
    executable: bool,
}

/// An ELF file. It stays readable after the file is deleted or replaced.
pub struct Image {
    bytes: Contents,
    module: Module,
    /// Where the target's root directory is, for us.
    root: PathBuf,
    /// Device and inode.
    file: Option<(u64, u64)>,
    segments: Vec<Segment>,
}

fn modified(metadata: &Metadata) -> i64 {
    metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec())
}

/// An absolute `path` as seen from `root`.
pub(crate) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

impl Image {
    /// Opens the file at `source`, which a target with its root directory at `root` knows as `path`.
    pub fn open(source: &Path, root: &Path, path: &[u8]) -> Result<Self, OpenError> {
        let file = open_regular(source)?;
        let metadata = file.metadata()?;
        let module = Module { modified: modified(&metadata), ..Module::without_file(ModuleKind::Library, path) };
        Self::parse(Contents::map(&file)?, module, root, Some((metadata.dev(), metadata.ino())))
    }

    /// The vDSO, from a copy of its pages.
    pub fn vdso(bytes: Vec<u8>) -> Result<Self, OpenError> {
        Self::parse(Contents::Owned(bytes), Module::without_file(ModuleKind::Vdso, b"[vdso]"), Path::new("/"), None)
    }

    fn parse(bytes: Contents, mut module: Module, root: &Path, file: Option<(u64, u64)>) -> Result<Self, OpenError> {
        let elf = object::File::parse(&*bytes)?;
        if elf.format() != BinaryFormat::Elf {
            return Err(std::io::Error::other("it is not ELF").into());
        }
        module.size = bytes.len() as u64;
        module.build_id = elf.build_id().ok().flatten().unwrap_or_default().to_vec();
        // A position-independent program is a shared object to ELF, so only its name tells it from a library.
        let named_as_library = module.name().split('.').skip(1).any(|part| part == "so");
        if file.is_some() && (elf.kind() == ObjectKind::Executable || (elf.entry() != 0 && !named_as_library)) {
            module.kind = ModuleKind::Executable;
        }
        let segments = elf
            .segments()
            .map(|segment| {
                let (offset, length) = segment.file_range();
                Segment {
                    address: segment.address(),
                    size: segment.size(),
                    file: offset..offset.saturating_add(length),
                    executable: segment.permissions().executable(),
                }
            })
            .collect();
        Ok(Self { bytes, module, root: root.to_owned(), file, segments })
    }

    /// The file's identity.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The file's inode number.
    pub fn inode(&self) -> Option<u64> {
        self.file.map(|(_, inode)| inode)
    }

    /// Whether this is the file that `module` describes.
    pub fn is(&self, module: &Module) -> bool {
        let own = &self.module;
        own.build_id == module.build_id
            && (!own.build_id.is_empty() || (own.size, own.modified) == (module.size, module.modified))
    }

    /// Whether the bytes are still those that were opened: false once the same file has been rewritten in place.
    pub fn is_intact(&self) -> bool {
        let rewritten = |now: Metadata| {
            self.file == Some((now.dev(), now.ino()))
                && (now.len(), modified(&now)) != (self.module.size, self.module.modified)
        };
        self.file.is_none() || !under(&self.root, self.path()).metadata().is_ok_and(rewritten)
    }

    /// What to subtract from an address in an executable mapping to get the address in the file's own terms.
    ///
    /// lld and mold let segments share file pages, so the mapping's first byte may belong to another segment.
    pub fn bias(&self, addresses: &Range<u64>, file_offset: u64) -> Option<u64> {
        let file_end = file_offset.saturating_add(addresses.end - addresses.start);
        let overlap = |file: &Range<u64>| file.end.min(file_end).saturating_sub(file.start.max(file_offset));
        let segment = self
            .segments
            .iter()
            .filter(|segment| overlap(&segment.file) > 0)
            .max_by_key(|segment| (segment.executable, overlap(&segment.file)))?;
        Some(addresses.start.wrapping_sub(file_offset).wrapping_add(segment.file.start).wrapping_sub(segment.address))
    }

    /// Whether `address` is in the loaded file, its zeroed data included.
    pub fn contains(&self, address: u64) -> bool {
        self.segments.iter().any(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    /// The position of the first of `functions` that the file defines.
    pub fn defines(&self, functions: &[&str]) -> Option<usize> {
        let elf = self.elf()?;
        let defined = elf.symbols().chain(elf.dynamic_symbols()).filter(ObjectSymbol::is_definition);
        defined
            .filter_map(|symbol| functions.iter().position(|function| symbol.name_bytes() == Ok(function.as_bytes())))
            .min()
    }

    /// The address of the function or variable that has this name in the file.
    pub fn symbol(&self, name: &str) -> Option<u64> {
        let elf = self.elf()?;
        let mut defined = elf.dynamic_symbols().chain(elf.symbols()).filter(ObjectSymbol::is_definition);
        defined.find(|symbol| symbol.name_bytes() == Ok(name.as_bytes())).map(|symbol| symbol.address())
    }

    /// The names and addresses of the symbols that have one of some `starts`. With `all`, not only those that are exported.
    pub fn symbols(&self, starts: &[&str], all: bool) -> Vec<(String, Range<u64>)> {
        let Some(elf) = self.elf() else { return Vec::new() };
        let defined = elf.dynamic_symbols().chain(elf.symbols().take_while(|_| all)).filter(|it| !it.is_undefined());
        let found = |symbol: object::Symbol<'_, '_>| {
            let name = symbol
                .name_bytes()
                .ok()
                .filter(|name| starts.iter().any(|start| name.starts_with(start.as_bytes())))?;
            Some((String::from_utf8_lossy(name).into(), symbol.address()..symbol.address().checked_add(symbol.size())?))
        };
        defined.filter_map(found).collect()
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> &[u8] {
        let within = |segment: &Segment| {
            let start = segment.file.start.checked_add(address.checked_sub(segment.address)?)?;
            self.bytes.get(start as usize..segment.file.end as usize).filter(|bytes| !bytes.is_empty())
        };
        self.segments.iter().find_map(within).unwrap_or_default()
    }

    /// The bytes at `addresses`, if the file has them all.
    pub fn bytes_at(&self, addresses: &Range<u64>) -> Option<&[u8]> {
        self.bytes_from(addresses.start).get(..addresses.end.checked_sub(addresses.start)? as usize)
    }

    pub(crate) fn elf(&self) -> Option<object::File<'_>> {
        object::File::parse(&*self.bytes).ok()
    }

    pub(crate) fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.module.path))
    }

    /// Where the target's root directory is, for us.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The places where a file that the target knows as `path` may be: under the target's root, then under ours.
    pub(crate) fn places(&self, path: &Path) -> Vec<PathBuf> {
        let mut places = vec![under(&self.root, path), under(Path::new("/"), path)];
        places.dedup();
        places
    }

    /// Whether a file changed after this one was written.
    pub(crate) fn is_older_than(&self, other: &Metadata) -> bool {
        self.module.modified < modified(other)
    }
}
