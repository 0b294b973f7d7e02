//! Aligned columns that share the terminal's width.

use console::{Alignment, measure_text_width as width, pad_str, truncate_str};

use super::shorten::{short_name, short_path};
use super::{Page, Tone, plain};

const GAP: usize = 2;

/// What a column holds, which decides how it is aligned and how it gives way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Never shortened.
    Number,
    /// A function's name, perhaps after the lines of a tree.
    Name,
    Path,
    Text,
    /// Text that is left out where the terminal is narrow.
    Extra,
}

pub struct Column {
    title: &'static str,
    kind: Kind,
    cells: Vec<String>,
}

impl Column {
    pub fn new<R>(title: &'static str, kind: Kind, rows: &[R], mut cell: impl FnMut(&R) -> String) -> Self {
        Self { title, kind, cells: rows.iter().map(|row| plain(&cell(row))).collect() }
    }

    fn natural_width(&self) -> usize {
        let full =
            |cell: &String| if self.kind == Kind::Name { width(&short_name(cell, usize::MAX)) } else { width(cell) };
        self.cells.iter().map(full).max().unwrap_or(0).max(self.title.len())
    }

    /// Its claim on the room when there is too little.
    fn claim(&self) -> usize {
        match self.kind {
            Kind::Number => usize::MAX / 1024,
            Kind::Name => 4,
            Kind::Path => 2,
            Kind::Text | Kind::Extra => 3,
        }
    }

    fn fit(&self, cell: &str, room: usize) -> String {
        match self.kind {
            Kind::Name => {
                let name = cell.trim_start_matches([' ', '│', '├', '└', '─', '┊']);
                let branches = &cell[..cell.len() - name.len()];
                let fitted = format!("{branches}{}", short_name(name, room.saturating_sub(width(branches)).max(1)));
                truncate_str(&fitted, room, "…").into_owned()
            }
            Kind::Path => short_path(cell, room),
            _ => truncate_str(cell, room, "…").into_owned(),
        }
    }
}

fn widths(columns: &[Column], room: usize) -> Vec<usize> {
    /// Narrower than this, a column says nothing, and the line may as well wrap.
    const LEAST: usize = 8;
    let mut widths: Vec<usize> = columns.iter().map(|column| column.natural_width().min(room)).collect();
    while widths.iter().map(|width| width + GAP).sum::<usize>() > room + GAP {
        let can_give = |&at: &usize| columns[at].kind != Kind::Number && widths[at] > LEAST;
        let Some(greediest) =
            (0..columns.len()).filter(can_give).max_by_key(|&at| widths[at] * 60 / columns[at].claim())
        else {
            break;
        };
        widths[greediest] -= 1;
    }
    widths
}

impl Page {
    /// Adds a table, without the columns that have nothing in them.
    pub fn table(&mut self, columns: impl IntoIterator<Item = Column>) {
        /// Below this, extra columns would leave names too little.
        const WIDE: usize = 110;
        let room = self.width() - GAP;
        let is_shown = |column: &Column| column.cells.iter().any(|cell| !cell.is_empty());
        let mut columns: Vec<Column> = columns.into_iter().filter(is_shown).collect();
        if room < WIDE && columns.iter().map(|column| column.natural_width() + GAP).sum::<usize>() > room {
            columns.retain(|column| column.kind != Kind::Extra);
        }
        let widths = widths(&columns, room);
        let rows = columns.first().map_or(0, |column| column.cells.len() + 1);
        for row in 0..rows {
            let mut line = String::new();
            for (column, &room) in columns.iter().zip(&widths) {
                let (text, tone) = match (row.checked_sub(1), column.kind) {
                    (None, _) => (truncate_str(column.title, room, "…").into_owned(), Tone::Faint),
                    (Some(row), Kind::Path) => (column.fit(&column.cells[row], room), Tone::Place),
                    (Some(row), Kind::Extra) => (column.fit(&column.cells[row], room), Tone::Faint),
                    (Some(row), _) => (column.fit(&column.cells[row], room), Tone::Normal),
                };
                let alignment = if column.kind == Kind::Number { Alignment::Right } else { Alignment::Left };
                line += &" ".repeat(GAP);
                line += &pad_str(&self.paint(&text, tone), room, alignment, None);
            }
            self.push(line.trim_end());
        }
    }
}
