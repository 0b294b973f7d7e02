//! A managed library's file: the bounds and code of its precompiled functions, and its lines from a portable PDB.

use std::fs;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use object::LittleEndian;
use object::pe::{IMAGE_DIRECTORY_ENTRY_DEBUG, IMAGE_DIRECTORY_ENTRY_EXCEPTION};
use object::read::pe::{ImageNtHeaders, PeFile, PeFile32, PeFile64};
use symbolic_ppdb::{PortablePdb, PortablePdbCache, PortablePdbCacheConverter};

use whyslow_binary::Bytes;

/// The debug directory's entry for a PDB that is inside the file, deflated.
const EMBEDDED: u32 = 17;
const LARGEST_PDB: u64 = 256 << 20;

fn directory<'a, H: ImageNtHeaders>(file: &PeFile<'a, H>, which: usize) -> Option<&'a [u8]> {
    file.data_directory(which)?.data(file.data(), &file.section_table()).ok()
}

/// The precompiled code of one mapping.
pub(super) struct Precompiled {
    file: Vec<u8>,
    /// What to add to an address in the process to get the place in the file.
    to_file: u64,
    /// In order. Handlers of exceptions are functions of their own, after their method.
    functions: Vec<Range<u64>>,
}

impl Precompiled {
    /// `file` is mapped from `file_offset` at `addresses`.
    pub(super) fn new(file: Vec<u8>, addresses: &Range<u64>, file_offset: u64) -> Option<Self> {
        let (image, to_file) = (PeFile64::parse(&*file).ok()?, file_offset.wrapping_sub(addresses.start));
        let sections = image.section_table();
        let place = |relative: u32| {
            let section = sections.section_containing(relative)?;
            let offset = u64::from(section.pointer_to_raw_data.get(LittleEndian))
                + u64::from(relative - section.virtual_address.get(LittleEndian));
            Some(offset.wrapping_sub(to_file))
        };
        let function = |entry: &[u8]| {
            let (start, end) = (Bytes(entry).u32()?, Bytes::at(entry, 4).u32()?);
            let at = place(start).filter(|at| addresses.contains(at))?;
            Some(at..at + u64::from(end.checked_sub(start)?))
        };
        let functions =
            directory(&image, IMAGE_DIRECTORY_ENTRY_EXCEPTION)?.chunks_exact(12).filter_map(function).collect();
        Some(Self { file, to_file, functions })
    }

    /// The start and code of the function that holds `address`.
    pub(super) fn function(&self, address: u64) -> Option<(u64, &[u8])> {
        let function = self.functions[..self.functions.partition_point(|it| it.start <= address)]
            .last()
            .filter(|it| address < it.end)?;
        let [start, end] = [function.start, function.end].map(|at| at.wrapping_add(self.to_file) as usize);
        Some((function.start, self.file.get(start..end)?))
    }
}

fn embedded(file: &[u8]) -> Option<Vec<u8>> {
    let entries = match PeFile32::parse(file) {
        Ok(image) => directory(&image, IMAGE_DIRECTORY_ENTRY_DEBUG),
        Err(_) => directory(&PeFile64::parse(file).ok()?, IMAGE_DIRECTORY_ENTRY_DEBUG),
    };
    let entry = entries?.chunks_exact(28).find(|entry| Bytes::at(entry, 12).u32() == Some(EMBEDDED))?;
    // It starts with a mark and its length.
    let packed = Bytes::at(file, u64::from(Bytes::at(entry, 24).u32()?) + 8).0;
    let mut pdb = Vec::new();
    flate2::read::DeflateDecoder::new(packed).take(LARGEST_PDB).read_to_end(&mut pdb).ok().map(|_| pdb)
}

/// The lines of one library's methods.
pub(super) struct Lines {
    table: Vec<u8>,
    /// When the library was written.
    built: Option<std::time::SystemTime>,
}

impl Lines {
    /// From the PDB beside `library` or inside it, if that has this `id`.
    pub(super) fn open(library: &Path, id: [u8; 16]) -> Option<Self> {
        let pdb = fs::read(library.with_extension("pdb")).ok().or_else(|| embedded(&fs::read(library).ok()?))?;
        let pdb =
            PortablePdb::parse(&pdb).ok().filter(|pdb| pdb.pdb_id().is_some_and(|it| it.uuid().to_bytes_le() == id))?;
        let (mut converter, mut table) = (PortablePdbCacheConverter::new(), Vec::new());
        converter.process_portable_pdb(&pdb).ok()?;
        converter.serialize(&mut table).ok()?;
        Some(Self { table, built: fs::metadata(library).and_then(|it| it.modified()).ok() })
    }

    /// The file and line at an offset in the IL of the method in this row. A file that was edited after the build gets only
    /// its name, so that the wrong text is not shown for it.
    pub(super) fn find(&self, row: u32, offset: u32) -> Option<(String, u32)> {
        let table = PortablePdbCache::parse(&self.table).ok()?;
        let found = table.lookup(row, offset).filter(|found| found.line > 0)?;
        let is_edited = fs::metadata(found.file_name).and_then(|it| it.modified()).ok() > self.built;
        Some((if is_edited { found.file_name.rsplit('/').next()? } else { found.file_name }.to_owned(), found.line))
    }
}
