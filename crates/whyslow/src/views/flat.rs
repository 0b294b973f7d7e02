//! The views that are plain lists.

use whyslow_analyze::views::{hotspots, lines, modules, own};

use super::columns::{function_and_line, self_and_total};
use crate::text::{Column, Kind, Page};

pub fn hotspots(rows: &[hotspots::Row], page: &mut Page) {
    page.table(self_and_total(rows, |row| &row.figures).into_iter().chain(function_and_line(rows, |row| &row.place)));
}

pub fn lines(rows: &[lines::Row], page: &mut Page) {
    let source = Column::new("source", Kind::Extra, rows, |row| row.source.clone().unwrap_or_default());
    let figures = self_and_total(rows, |row| &row.figures);
    page.table(figures.into_iter().chain(function_and_line(rows, |row| &row.place)).chain([source]));
}

pub fn own(rows: &[own::Row], page: &mut Page) {
    let [share, amount, _] = self_and_total(rows, |row| &row.figures);
    let [function, line] = function_and_line(rows, |row| &row.place);
    // The line's text shows what it calls, and more.
    let callee = Column::new("mostly in", Kind::Name, rows, |row| row.mostly_in.clone().unwrap_or_default());
    let source = Column::new("source", Kind::Text, rows, |row| row.source.clone().unwrap_or_default());
    let has_source = rows.iter().filter(|row| row.source.is_some()).count() > rows.len() / 2;
    page.table([share, amount, function, line, if has_source { source } else { callee }]);
}

pub fn modules(rows: &[modules::Row], page: &mut Page) {
    let module = Column::new("module", Kind::Text, rows, |row| row.module.clone().unwrap_or_else(|| "[none]".into()));
    let path = Column::new("path", Kind::Path, rows, |row| {
        row.path.clone().filter(|path| path.starts_with('/')).unwrap_or_default()
    });
    page.table(self_and_total(rows, |row| &row.figures).into_iter().chain([module, path]));
}
