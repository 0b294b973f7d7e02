//! Lines of text on their way to a terminal, or to a pipe.

use console::{Style, Term, measure_text_width as width};

use super::plain;

/// The width when there is no terminal to ask, and `COLUMNS` is not set.
const DEFAULT_WIDTH: usize = 140;
/// Longer lines of prose are hard to read.
const PROSE_WIDTH: usize = 120;

#[derive(Clone, Copy)]
pub enum Tone {
    Normal,
    Strong,
    Faint,
    Place,
    Good,
    Warning,
}

/// Whatever is added is shown as text: control characters are spelled out.
pub struct Page {
    text: String,
    width: usize,
    colour: bool,
}

impl Page {
    fn new(terminal: &Term, colour: bool) -> Self {
        let measured = terminal.size_checked().map(|(_, columns)| usize::from(columns));
        let width = measured.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok()).unwrap_or(DEFAULT_WIDTH);
        Self { text: String::new(), width: width.clamp(40, 2000), colour }
    }

    pub fn for_stdout() -> Self {
        Self::new(&Term::stdout(), console::colors_enabled())
    }

    pub fn for_stderr() -> Self {
        Self::new(&Term::stderr(), console::colors_enabled_stderr())
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub(super) fn paint(&self, text: &str, tone: Tone) -> String {
        let style = match tone {
            _ if text.is_empty() => Style::new(),
            Tone::Normal => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Faint => Style::new().dim(),
            Tone::Place => Style::new().cyan(),
            Tone::Good => Style::new().green(),
            Tone::Warning => Style::new().yellow(),
        };
        style.force_styling(self.colour).apply_to(text).to_string()
    }

    pub(super) fn push(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    pub fn blank(&mut self) {
        self.push("");
    }

    /// Wraps `text` after `label`, at spaces.
    fn paragraph(&mut self, (label, label_tone): (&str, Tone), text: &str, tone: Tone) {
        let room = self.width.min(PROSE_WIDTH).saturating_sub(width(label));
        let mut lines = vec![String::new()];
        for word in plain(text).split(' ') {
            match lines.last_mut() {
                Some(line) if line.is_empty() => *line += word,
                Some(line) if width(line) + 1 + width(word) <= room => line.extend([" ", word]),
                _ => lines.push(word.to_owned()),
            }
        }
        let mut start = self.paint(label, label_tone);
        for line in lines {
            self.push(&(start + &self.paint(&line, tone)));
            start = " ".repeat(width(label));
        }
    }

    /// One line in several tones, cut off at the edge of the page.
    pub fn spans(&mut self, spans: &[(&str, Tone)]) {
        let last = spans.iter().rposition(|(text, _)| !text.trim().is_empty()).map_or(0, |last| last + 1);
        let paint = |(nth, &(text, tone)): (usize, &(&str, Tone))| {
            self.paint(&plain(if nth + 1 == last { text.trim_end() } else { text }), tone)
        };
        let line: String = spans[..last].iter().enumerate().map(paint).collect();
        self.push(&console::truncate_str(&line, self.width, "…"));
    }

    pub fn line(&mut self, text: &str) {
        self.paragraph(("", Tone::Normal), text, Tone::Normal);
    }

    pub fn heading(&mut self, text: &str) {
        self.paragraph(("", Tone::Normal), text, Tone::Strong);
    }

    pub fn aside(&mut self, text: &str) {
        self.paragraph(("", Tone::Normal), text, Tone::Faint);
    }

    /// A paragraph that hangs from a label.
    pub fn item(&mut self, label: (&str, Tone), text: &str) {
        self.paragraph(label, text, Tone::Normal);
    }

    pub fn warnings(&mut self, warnings: &[String]) {
        warnings.iter().for_each(|warning| self.item(("note: ", Tone::Warning), warning));
    }
}
