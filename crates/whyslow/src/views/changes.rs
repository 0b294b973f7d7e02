//! The rows of a diff.

use whyslow_analyze::diff::{Level, Row};
use whyslow_profile::Unit;

use super::columns;
use crate::text::{Column, Kind, Page, units};

/// The size of an amount.
pub fn amount(value: i64, unit: Unit) -> String {
    if value == 0 { "0".into() } else { columns::amount(value.unsigned_abs(), unit) }
}

/// An amount with its sign.
pub fn signed(value: i64, unit: Unit) -> String {
    format!("{}{}", ["-", "", "+"][(value.signum() + 1) as usize], amount(value, unit))
}

/// The significant ones of `rows`, which come first.
pub fn significant(rows: &[Row]) -> &[Row] {
    &rows[..rows.partition_point(|row| row.significant)]
}

pub fn table(rows: &[Row], level: Level, page: &mut Page) {
    let [item, name] = level.titles();
    let range = |row: &Row| format!("{} to {}", signed(row.change_low, row.unit), signed(row.change_high, row.unit));
    let figures = [
        Column::new("change", Kind::Number, rows, |row| signed(row.after - row.before, row.unit)),
        Column::new("likely range", Kind::Number, rows, range),
        Column::new("before", Kind::Number, rows, |row| amount(row.before, row.unit)),
        Column::new("after", Kind::Number, rows, |row| amount(row.after, row.unit)),
    ];
    let counts = |row: &Row| {
        let both = row.before_count.zip(row.after_count);
        both.map(|(before, after)| format!("{} to {}", units::count(before), units::count(after))).unwrap_or_default()
    };
    let details = [
        Column::new("times", Kind::Number, rows, counts),
        Column::new(item, Kind::Name, rows, |row| row.item.clone().unwrap_or_default()),
        Column::new(name, Kind::Name, rows, |row| row.place.function.clone()),
        Column::new("where", Kind::Path, rows, |row| columns::location(&row.place)),
    ];
    let source = Column::new("source", Kind::Extra, rows, |row| row.source.clone().unwrap_or_default());
    page.table(figures.into_iter().chain(details).chain([source]));
}

/// Shows the changes in `what` that are beyond `noise`, and any larger ones that are not.
pub fn show(rows: &[Row], level: Level, [what, noise]: [&str; 2], limit: usize, page: &mut Page) {
    const UNDECIDED: usize = 3;
    let (changed, all) = (significant(rows), units::count(rows.len() as u64));
    if rows.is_empty() {
        return page.line(&format!("Neither side shows any {what}."));
    } else if changed.is_empty() {
        page.line(&format!("No change in {what} stands out from {noise}, of {all} compared."));
    } else {
        page.heading(&format!("Changes in {what}"));
        table(&changed[..changed.len().min(limit)], level, page);
        let more = if changed.len() > limit { " For the rest, raise --limit." } else { "" };
        page.aside(&format!("Beyond {noise}: {} of {all} compared.{more}", changed.len()));
    }
    // Those that doubled or halved, and matter.
    let largest = rows.iter().map(|row| row.before.max(row.after)).max().unwrap_or(0);
    let is_large = |row: &&Row| (row.after - row.before).abs() > row.before.min(row.after).max(largest / 4);
    let undecided = Vec::from_iter(rows[changed.len()..].iter().filter(is_large).take(UNDECIDED.min(limit)).cloned());
    if !undecided.is_empty() {
        page.blank();
        page.heading("Large, but undecided");
        table(&undecided, level, page);
    }
}
