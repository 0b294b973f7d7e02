//! The page as one file. Each result is a block of gzip in base64, so no text of the user's is ever markup.

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::IndexSet;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use whyslow_analyze::page::{Atlas, Changes};
use whyslow_analyze::views::hotspots;
use whyslow_analyze::{Analysis, Part, findings};

use super::resources::{self, REPORTS};
use crate::views::word;

/// The hottest functions are annotated: this many, or until they take this many bytes before packing.
const ANNOTATED: usize = 40;
const ANNOTATION_BYTES: usize = 40 << 20;

fn embed(out: &mut dyn Write, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(3));
    packer.write_all(bytes)?;
    let (name, text) = (utf8_percent_encode(name, NON_ALPHANUMERIC), BASE64_STANDARD.encode(packer.finish()?));
    writeln!(out, "<script type=\"application/gzip\" data-resource=\"{name}\">{text}</script>")
}

fn annotations(out: &mut dyn Write, analysis: &Analysis<'_>) -> io::Result<()> {
    let found = findings::diagnose(analysis).rows.into_iter().flat_map(|row| [row.subject, row.place.function]);
    let hot = hotspots::rows(analysis).into_iter().take(ANNOTATED).map(|row| row.place.function);
    let mut room = ANNOTATION_BYTES;
    for function in
        [None].into_iter().chain(IndexSet::<String>::from_iter(found.chain(hot)).iter().map(|it| Some(it.as_str())))
    {
        if let Some(json) = (room > 0).then(|| resources::annotation(analysis, function).ok()).flatten() {
            room = room.saturating_sub(json.len());
            embed(out, &function.map_or("annotate".into(), |function| format!("annotate/{function}")), &json)?;
        }
    }
    Ok(())
}

/// `analysis` is weighted by CPU.
pub fn write(analysis: &Analysis<'_>, changes: Option<&Changes>, out: &mut dyn Write) -> io::Result<()> {
    super::write(out, |out| {
        for (name, report) in REPORTS {
            embed(out, name, &report(analysis).map_err(io::Error::other)?)?;
        }
        embed(out, "changes", &serde_json::to_vec(&changes)?)?;
        let atlas = Atlas::new(analysis);
        embed(out, "labels", &serde_json::to_vec(&atlas.labels)?)?;
        embed(out, "nodes", &atlas.nodes())?;
        for part in Part::ALL {
            embed(out, &format!("cells/{}", word(part)), &atlas.cells(analysis, part))?;
        }
        annotations(out, analysis)
    })
}
