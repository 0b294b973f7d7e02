//! The source lines that a function's instructions come from, with their shares.

use std::collections::BTreeMap;

use serde::Serialize;
use whyslow_profile::Profile;

use super::Row;

/// Lines shown on each side of one that has instructions.
const CONTEXT: u32 = 2;

/// A line of source.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SourceLine {
    /// Its file.
    pub file: String,
    /// Its number.
    pub line: u32,
    /// Its text, if that was saved.
    pub text: Option<String>,
    /// The share of the function's samples that landed on its instructions.
    pub raw_share: f64,
    /// The share that they answer for.
    pub blame_share: f64,
}

/// The files with the most blame first.
pub(super) fn lines(profile: &Profile, rows: &[Row]) -> Vec<SourceLine> {
    let mut files: BTreeMap<&str, BTreeMap<u32, (f64, f64)>> = BTreeMap::new();
    for (file, line, row) in rows.iter().filter_map(|row| Some((row.file.as_deref()?, row.line?, row))) {
        let (lines, around) =
            (files.entry(file).or_default(), line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT));
        for near in around.filter(|&near| profile.source_line(file, near).is_some()) {
            lines.entry(near).or_default();
        }
        let shares = lines.entry(line).or_default();
        *shares = (shares.0 + row.raw_share, shares.1 + row.blame_share);
    }
    let mut files: Vec<_> =
        files.into_iter().map(|(file, lines)| (lines.values().map(|it| it.1).sum::<f64>(), file, lines)).collect();
    files.sort_by(|a, b| b.0.total_cmp(&a.0));
    let line = |file: &str, (line, (raw_share, blame_share))| SourceLine {
        file: file.into(),
        line,
        text: profile.source_line(file, line).map(str::to_owned),
        raw_share,
        blame_share,
    };
    files.into_iter().flat_map(|(_, file, lines)| lines.into_iter().map(move |it| line(file, it))).collect()
}
