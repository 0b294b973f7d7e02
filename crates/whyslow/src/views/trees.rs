//! The views that are trees.
//!
//! Real stacks are a hundred calls deep, so only a fork indents: an only child goes straight below its parent.

use whyslow_analyze::views::tree::Row;
use whyslow_analyze::{Code, Place};

use super::columns::{amount, location, self_share, total_share};
use crate::text::{Column, Kind, Page};

/// An only child with this much of its parent's cost is drawn straight below it.
const NEARLY_ALL: f64 = 0.9;

/// The lines to draw before each row, no wider than `room`.
fn branches(rows: &[Row], room: usize) -> Vec<String> {
    let mut has_later_sibling = vec![false; rows.len()];
    let mut has_earlier_sibling = has_later_sibling.clone();
    let mut path: Vec<usize> = Vec::new();
    for (at, row) in rows.iter().enumerate() {
        if let Some(&sibling) = path.get(row.depth) {
            (has_later_sibling[sibling], has_earlier_sibling[at]) = (true, true);
        }
        path.truncate(row.depth);
        path.push(at);
    }

    // For each depth, what is drawn before the rows that are deeper.
    let mut margins: Vec<&str> = Vec::new();
    let draw = |(at, row): (usize, &Row)| {
        let is_all_of_parent = at > 0 && row.figures.total_share >= NEARLY_ALL * rows[at - 1].figures.total_share;
        let (branch, margin) = match (row.depth, has_earlier_sibling[at], has_later_sibling[at]) {
            (0, ..) => ("", " "),
            (_, false, false) if is_all_of_parent => ("", ""),
            (_, _, true) => ("├ ", "│ "),
            (_, _, false) => ("└ ", "  "),
        };
        margins.truncate(row.depth);
        let line: Vec<char> = margins.iter().chain([&branch]).flat_map(|part| part.chars()).collect();
        margins.push(margin);
        match line.len().checked_sub(room) {
            Some(excess @ 1..) => ['┊'].iter().chain(&line[excess + 1..]).collect(),
            _ => line.into_iter().collect(),
        }
    };
    rows.iter().enumerate().map(draw).collect()
}

/// Replaces the middle of each long, straight run of standard library calls by one line.
fn without_plumbing(rows: &[Row], branches: Vec<String>) -> Vec<(Row, String)> {
    /// A shorter run would save no line.
    const LONG: usize = 4;
    let lines: Vec<(Row, String)> = rows.iter().cloned().zip(branches).collect();
    let continues = |(above, _): &(Row, String), (row, _): &(Row, String)| {
        [above, row].iter().all(|row| row.code == Code::Standard)
            && row.depth == above.depth + 1
            && row.figures.total_share >= NEARLY_ALL * above.figures.total_share
    };
    let shorten = |run: &[(Row, String)]| match run {
        [first, hidden @ .., last] if run.len() >= LONG => {
            let function = format!("⋮ {} standard library calls", hidden.len());
            let gap = Row { place: Place { function, ..Place::default() }, ..Row::default() };
            vec![first.clone(), (gap, last.1.clone()), last.clone()]
        }
        _ => run.to_vec(),
    };
    lines.chunk_by(continues).flat_map(shorten).collect()
}

fn table(rows: &[Row], title: &'static str, with_self: bool, page: &mut Page) {
    let lines = without_plumbing(rows, branches(rows, page.width() / 4));
    let (rows, branches): (Vec<Row>, Vec<String>) = lines.into_iter().unzip();
    let (rows, mut branches) = (&rows[..], branches.into_iter());
    page.table([
        Column::new("total", Kind::Number, rows, |row| total_share(&row.figures)),
        Column::new("", Kind::Number, rows, |row| amount(row.figures.total, row.figures.unit)),
        Column::new("self", Kind::Number, rows, |row| if with_self { self_share(&row.figures) } else { String::new() }),
        Column::new(title, Kind::Name, rows, |row| branches.next().unwrap_or_default() + &row.place.function),
        Column::new("where", Kind::Path, rows, |row| location(&row.place)),
    ]);
}

pub fn tree(rows: &[Row], page: &mut Page) {
    table(rows, "function, then what it calls", true, page);
}

pub fn callers(rows: &[Row], page: &mut Page) {
    table(rows, "function, then who calls it", false, page);
}
