//! Findings as text.

use whyslow_analyze::Certainty;
use whyslow_analyze::findings::{Diagnosis, Kind, Row};

use super::columns::location;
use crate::text::{Page, Tone, short_name, units};

const INDENT: &str = "   ";

fn stake(row: &Row) -> String {
    let share = units::whole_percent(row.impact);
    let stake = match row.kind {
        Kind::Deadlock => "the run never ends".into(),
        Kind::Leak => format!("{share} of the heap"),
        _ => format!("up to {share} of the run"),
    };
    format!("{}, {stake}{}", row.title, if row.basis == Certainty::Inferred { " (inferred)" } else { "" })
}

pub fn findings(rows: &[Row], page: &mut Page) {
    for (number, row) in (1..).zip(rows) {
        if number > 1 {
            page.blank();
        }
        let (title, place) = (format!("{number}. {}", stake(row)), location(&row.place));
        let room = page.width().saturating_sub(title.chars().count() + place.chars().count() + 6);
        let function = format!("  {}", short_name(&row.place.function, room.clamp(30, 70)));
        if room >= 30.min(function.len()) {
            page.spans(&[
                (&title, Tone::Strong),
                ("    ", Tone::Normal),
                (&place, Tone::Place),
                (&function, Tone::Normal),
            ]);
        } else {
            page.heading(&title);
            page.spans(&[(INDENT, Tone::Normal), (&place, Tone::Place), (&function, Tone::Normal)]);
        }
        if let Some((line, source)) = row.place.line.zip(row.source.as_ref()) {
            page.spans(&[(&format!("{INDENT}{line} │ "), Tone::Faint), (source, Tone::Good)]);
        }
        page.item((INDENT, Tone::Normal), &row.evidence);
        page.item((&format!("{INDENT}Try: "), Tone::Warning), &row.advice);
    }
}

/// The findings or the lack of them, and what else to record.
pub fn diagnosis(diagnosis: &Diagnosis, limit: usize, page: &mut Page) {
    diagnosis.verdict.iter().for_each(|verdict| page.line(verdict));
    findings(&diagnosis.rows[..diagnosis.rows.len().min(limit)], page);
    if diagnosis.rows.len() > limit {
        page.aside(&format!("… {} more: whyslow report --view findings", diagnosis.rows.len() - limit));
    }
    for hint in &diagnosis.hints {
        page.blank();
        page.line(hint);
    }
}
