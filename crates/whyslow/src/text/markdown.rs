//! Markdown, for CI summaries.

/// Text that no reader takes for markup.
pub fn literal(text: &str) -> String {
    let escaped = |it: char| "\\`*_[]<>|~&$@#".contains(it).then_some('\\').into_iter().chain([it]);
    super::plain(text).chars().flat_map(escaped).collect()
}

/// A remark, set off from the rest.
pub fn quote(text: &str) -> String {
    format!("> {}\n", literal(text))
}

/// The cells are Markdown already.
pub fn table(titles: Vec<&str>, rows: impl Iterator<Item = Vec<String>>) -> String {
    let head = format!("| {} |\n|{}\n", titles.join(" | "), "---|".repeat(titles.len()));
    rows.fold(head, |table, cells| table + &format!("| {} |\n", cells.join(" | ")))
}
