//! Finds the files that hold a stripped binary's debug information. Each is checked against the binary before use.
//!
//! No server is ever asked: what a debuginfod client has fetched is found in its cache.

use std::env;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection};

use crate::Image;
use crate::bytes::Contents;
use crate::image::under;

/// Real MiniDebugInfo sections unpack to a few megabytes.
const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;

pub(crate) struct DebugFile {
    pub(crate) path: PathBuf,
    pub(crate) bytes: Contents,
}

pub(crate) fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn debug_directories(image: &Image) -> Vec<PathBuf> {
    let own = env::var_os("WHYSLOW_DEBUG_DIRS");
    own.iter().flat_map(env::split_paths).chain(image.places(Path::new("/usr/lib/debug"))).collect()
}

fn debuginfod_cache() -> Option<PathBuf> {
    let cache = || env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    env::var_os("DEBUGINFOD_CACHE_PATH").map(PathBuf::from).or_else(|| Some(cache()?.join("debuginfod_client")))
}

fn first(paths: impl IntoIterator<Item = PathBuf>, fits: impl Fn(&[u8]) -> bool) -> Option<DebugFile> {
    paths.into_iter().find_map(|path| {
        let bytes = Contents::open(&path).filter(|bytes| fits(bytes))?;
        Some(DebugFile { path, bytes })
    })
}

fn has_build_id(bytes: &[u8], id: &[u8]) -> bool {
    object::File::parse(bytes).is_ok_and(|elf| elf.build_id() == Ok(Some(id)))
}

fn by_build_id(image: &Image, id: &[u8]) -> Option<DebugFile> {
    let hex: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (head, tail) = hex.split_at_checked(2)?;
    let installed = debug_directories(image).into_iter().map(|dir| dir.join(format!(".build-id/{head}/{tail}.debug")));
    let fetched = debuginfod_cache().map(|cache| cache.join(&hex).join("debuginfo"));
    first(installed.chain(fetched), |bytes| has_build_id(bytes, id))
}

fn by_debug_link(image: &Image) -> Option<DebugFile> {
    let (name, checksum) = image.elf()?.gnu_debuglink().ok()??;
    let directory = image.path().parent()?;
    let beside = image.places(directory).into_iter().flat_map(|place| [place.join(".debug"), place]);
    let central = debug_directories(image).into_iter().map(|debug| under(&debug, directory));
    let id = &image.module().build_id;
    first(beside.chain(central).map(|place| place.join(as_path(name))), |bytes| {
        let is_the_binary = bytes.len() as u64 == image.module().size && crc32fast::hash(bytes) != checksum;
        !is_the_binary && (has_build_id(bytes, id) || crc32fast::hash(bytes) == checksum)
    })
}

/// The separate debug file of `image`.
pub(crate) fn separate(image: &Image) -> Option<DebugFile> {
    by_build_id(image, &image.module().build_id).or_else(|| by_debug_link(image))
}

/// The file that `dwz` moved shared entries to. `holder` is where `elf`, which refers to it, was found.
pub(crate) fn supplementary(image: &Image, elf: &object::File<'_>, holder: &Path) -> Option<DebugFile> {
    let (name, id) = elf.gnu_debugaltlink().ok()??;
    let relative = holder.canonicalize().ok().map(|holder| holder.with_file_name(as_path(name)));
    first(relative.into_iter().chain(image.places(as_path(name))), |bytes| has_build_id(bytes, id))
        .or_else(|| by_build_id(image, id))
}

/// The ELF file packed into `.gnu_debugdata`, which holds the symbols that the dynamic table lacks.
pub(crate) fn mini_debug_info(elf: &object::File<'_>) -> Option<Vec<u8>> {
    let packed = elf.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut bytes = Vec::new();
    lzma_rust2::XzReader::new(packed, false).take(MAX_MINI_DEBUG_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}
