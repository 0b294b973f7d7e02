//! Text for people to read in a terminal.

pub mod markdown;
mod page;
mod shorten;
mod table;

pub use page::{Page, Tone};
pub use shorten::short_name;
pub use table::{Column, Kind};
pub use whyslow_analyze::units;

/// Bars from one eighth of a line high to a whole one.
pub const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// The bar that is this many eighths high, or `empty` for none.
pub fn bar(eighths: usize, empty: char) -> char {
    eighths.checked_sub(1).map_or(empty, |nth| BARS[nth.min(7)])
}

/// `text` with its control characters, and those that reorder text, spelled out.
pub fn plain(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' => out.push(' '),
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => out.extend(character.escape_unicode()),
            _ if character.is_control() => out.extend(character.escape_default()),
            _ => out.push(character),
        }
    }
    out
}

/// `word`, quoted if a shell would make something else of it.
pub fn shell_word(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| plain(word), Into::into)
}
