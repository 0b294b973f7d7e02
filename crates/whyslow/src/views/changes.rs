//! The rows of a diff.

use whyslow_analyze::diff::Row;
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

pub fn table(rows: &[Row], page: &mut Page) {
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
        Column::new("", Kind::Name, rows, |row| row.item.clone().unwrap_or_default()),
    ];
    let source = Column::new("source", Kind::Extra, rows, |row| row.source.clone().unwrap_or_default());
    page.table(
        figures.into_iter().chain(details).chain(columns::function_and_line(rows, |row| &row.place)).chain([source]),
    );
}

/// Shows only the changes that are beyond noise.
pub fn show(rows: &[Row], what: &str, limit: usize, page: &mut Page) {
    let (changed, all) = (significant(rows), units::count(rows.len() as u64));
    if changed.is_empty() {
        return page.line(&format!("No change in {what} stands out from the noise, of {all} compared."));
    }
    page.heading(&format!("Changes in {what}"));
    table(&changed[..changed.len().min(limit)], page);
    page.aside(&format!("Beyond noise: {} of {all} compared.", changed.len()));
}
