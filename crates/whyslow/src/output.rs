//! Rows for programs to read.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::Value;

use crate::text::Page;

/// Fields may be added under the same number. It changes only if one is removed or changes its meaning.
const SCHEMA: u32 = 1;

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Csv,
}

#[derive(Serialize)]
struct Document<'a, S, R> {
    schema: u32,
    summary: &'a S,
    rows: &'a [R],
    warnings: &'a [String],
}

/// Prints warnings on stderr, for output that has no place for them.
pub fn warn(warnings: &[String]) {
    let mut page = Page::for_stderr();
    page.warnings(warnings);
    let _ = io::stderr().write_all(page.text().as_bytes());
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        // A spreadsheet would run these as formulas.
        Value::String(text) if text.starts_with(['=', '+', '-', '@']) => format!("'{}", crate::text::plain(text)),
        Value::String(text) => crate::text::plain(text),
        other => other.to_string(),
    }
}

fn fields(row: &impl Serialize) -> serde_json::Result<serde_json::Map<String, Value>> {
    serde_json::from_value(serde_json::to_value(row)?)
}

/// Writes JSON, or CSV.
pub fn write_data<S: Serialize, R: Serialize + Default>(
    format: Format,
    summary: &S,
    rows: &[R],
    warnings: &[String],
    out: &mut dyn Write,
) -> anyhow::Result<()> {
    if format == Format::Json {
        serde_json::to_writer(&mut *out, &Document { schema: SCHEMA, summary, rows, warnings })
            .map_err(io::Error::from)?;
        return Ok(writeln!(out)?);
    }
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(fields(&R::default())?.keys())?;
    for row in rows {
        table.write_record(fields(row)?.values().map(cell))?;
    }
    out.write_all(&table.into_inner()?)?;
    warn(warnings);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default, Serialize)]
    struct Row {
        function: &'static str,
        line: Option<u32>,
    }

    fn csv(rows: &[Row]) -> String {
        let mut out = Vec::new();
        write_data(Format::Csv, &(), rows, &[], &mut out).unwrap();
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn csv_keeps_text_as_text_and_always_has_its_header() {
        let rows = [Row { function: "=cmd()", line: None }, Row { function: "f(\"a\", b)\x1b", line: Some(3) }];
        assert_eq!(csv(&rows), "function,line\n'=cmd(),\n\"f(\"\"a\"\", b)\\u{1b}\",3\n");
        assert_eq!(csv(&[]), "function,line\n");
    }
}
