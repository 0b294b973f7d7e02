//! The source lines that a module's symbols refer to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use whyslow_profile::{FileId, SourceFile, Symbols};

use crate::Image;
use crate::bytes::open_regular;

/// Lines kept on each side of one that hot code comes from.
const CONTEXT_LINES: u32 = 2;
/// Larger files are generated, and not for reading. SQLite's amalgamation has 9 MB.
const MAX_FILE_BYTES: u64 = 64 << 20;
/// More than a terminal or a page can show.
const MAX_LINE_CHARS: usize = 400;

fn read(mut file: File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.metadata().ok().filter(|metadata| metadata.len() <= MAX_FILE_BYTES)?;
    file.read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// The text of every line in `symbols` that can still be read as it was compiled.
pub fn read_source(image: &Image, symbols: &Symbols) -> Vec<SourceFile> {
    excerpts(symbols, |path| {
        let file = image.places(path).iter().find_map(|place| open_regular(place).ok());
        // A file that was edited after the build would show the wrong lines.
        file.filter(|file| file.metadata().is_ok_and(|metadata| !image.is_older_than(&metadata)))
    })
}

/// The text of every line in `symbols` whose file `open` gives.
pub fn excerpts(symbols: &Symbols, open: impl Fn(&Path) -> Option<File>) -> Vec<SourceFile> {
    let mut wanted: BTreeMap<FileId, BTreeSet<u32>> = BTreeMap::new();
    for range in &symbols.ranges {
        let context = if symbols.code_at(range.start).is_some() { CONTEXT_LINES } else { 0 };
        for (file, line) in symbols.inline_chain(range.location).filter_map(|location| location.file.zip(location.line))
        {
            wanted.entry(file).or_default().extend(line.saturating_sub(context)..=line.saturating_add(context));
        }
    }
    let excerpt = |(file, numbers): (FileId, BTreeSet<u32>)| {
        let path = symbols.files[file].clone();
        // A relative path starts at a build directory that is not known.
        let bytes = read(open(Some(Path::new(&path)).filter(|path| path.is_absolute())?)?)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines =
            (1..).zip(text.trim_start_matches('\u{feff}').lines()).filter(|(number, _)| numbers.contains(number));
        let lines = lines.map(|(number, line)| (number, line.chars().take(MAX_LINE_CHARS).collect())).collect();
        Some(SourceFile { path, lines })
    };
    wanted.into_iter().filter_map(excerpt).collect()
}
