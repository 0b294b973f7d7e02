//! Fits names and paths into a column, giving up what matters least first.

use console::{measure_text_width as width, truncate_str};

/// Spellings that compilers use and people do not.
const ALIASES: [(&str, &str); 6] = [
    ("std::__cxx11::", "std::"),
    ("std::__1::", "std::"),
    ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "std::string"),
    ("(anonymous namespace)::", ""),
    ("{{closure}}", "{closure}"),
    ("[abi:cxx11]", ""),
];

/// Each character with the depth of brackets around it. A bracket has the depth of what is outside it.
fn depths(name: &str) -> impl Iterator<Item = (usize, char, usize)> + '_ {
    let mut depth = 0usize;
    name.char_indices().map(move |(at, character)| {
        let before = &name[..at];
        // In `operator<<(int)` and `operator()(int)`, only the last pair is of brackets.
        let symbol: &[char] = if character == '(' { &[] } else { &['<', '>', '=', '-', '('] };
        let is_operator = before.trim_end_matches(symbol).ends_with("operator");
        match character {
            '<' | '(' if !is_operator => {
                depth += 1;
                (at, character, depth - 1)
            }
            '>' | ')' if !is_operator && !before.ends_with('-') => {
                depth = depth.saturating_sub(1);
                (at, character, depth)
            }
            _ => (at, character, depth),
        }
    })
}

/// `name` with everything deeper than `limit` left out.
fn elide(name: &str, limit: usize) -> String {
    let mut out = String::new();
    for (_, character, depth) in depths(name) {
        if depth <= limit {
            out.push(character);
        } else if !out.ends_with('…') {
            out.push('…');
        }
    }
    out
}

/// Rust's `<Type as Trait>::method` and `<Type>::method`, as `Type::method`.
fn without_trait(name: &str) -> Option<String> {
    let (close, ..) = depths(name).skip(1).find(|&(_, _, depth)| depth == 0).filter(|_| name.starts_with('<'))?;
    let is_as = |&(at, _, depth): &(usize, char, usize)| depth == 1 && name[at..].starts_with(" as ");
    let end = depths(&name[..close]).find(is_as).map_or(close, |(at, ..)| at);
    Some(format!("{}{}", &name[1..end], &name[close + 1..]))
}

/// The end of `text`, in at most `room` columns.
fn tail(text: &str, room: usize) -> String {
    let fits = |&at: &usize| width(&text[at..]) < room;
    let start = text.char_indices().map(|(at, _)| at).rev().take_while(fits).last().unwrap_or(text.len());
    format!("…{}", &text[start..])
}

/// A function's name in at most `room` columns.
pub fn short_name(name: &str, room: usize) -> String {
    let name = ALIASES.iter().fold(name.to_owned(), |name, (long, short)| name.replace(long, short));
    if width(&name) <= room {
        return name;
    }
    let name = without_trait(&name).unwrap_or(name);
    let bare = elide(&name, 0);
    if let Some(fitting) = [name.clone(), elide(&name, 1), bare.clone()].into_iter().find(|form| width(form) <= room) {
        return fitting;
    }
    // The last part that is a name stays: `{closure}` alone says nothing.
    let parts: Vec<&str> = bare.split("::").collect();
    let last_name =
        parts.iter().rposition(|part| !part.starts_with(['{', '<']) && !part.starts_with("operator()")).unwrap_or(0);
    let from = |first: usize| format!("{}{}", if first > 0 { "…" } else { "" }, parts[first..].join("::"));
    let fitting = (1..=last_name).map(from).find(|form| width(form) <= room);
    fitting.unwrap_or_else(|| truncate_str(&from(last_name), room, "…").into_owned())
}

/// A path, perhaps with a line, in at most `room` columns.
pub fn short_path(path: &str, room: usize) -> String {
    let endings = [path].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
    let name = path.rsplit('/').next().unwrap_or(path);
    endings.into_iter().find(|ending| width(ending) <= room).map_or_else(|| tail(name, room), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_details_before_their_identity() {
        let rust = "<alloc::vec::Vec<T, A> as core::iter::traits::collect::Extend<T>>::extend::{{closure}}";
        let cpp = "std::map<int, std::pair<int, long>, std::less<int> >::operator[](int const&) const";
        for (name, room, short) in [
            (rust, 50, "alloc::vec::Vec<T, A>::extend::{closure}"),
            (rust, 27, "…Vec<…>::extend::{closure}"),
            (rust, 12, "…extend::{c…"),
            (cpp, 75, "std::map<int, std::pair<…>, std::less<…> >::operator[](int const&) const"),
            (cpp, 40, "std::map<…>::operator[](…) const"),
            ("geometry::Point::operator<(geometry::Point const&)", 30, "geometry::Point::operator<(…)"),
            ("Hasher::operator()(std::vector<int> const&)", 24, "Hasher::operator()(…)"),
            ("größe_berechnen_für_alle", 10, "größe_ber…"),
        ] {
            assert_eq!(short_name(name, room), short);
        }
    }

    #[test]
    fn any_name_fits_any_room() {
        for name in ["<", "<>", "<a as", "a::", "::", "operator<<", "<&T as x>", "漢字漢字::漢字<漢字>", ">>>((("]
        {
            for room in 1..12 {
                assert!(
                    width(&short_name(name, room)) <= room && width(&short_path(name, room)) <= room,
                    "{name} in {room}"
                );
            }
        }
    }

    #[test]
    fn paths_lose_their_directories_first() {
        assert_eq!(
            [20, 15, 8].map(|room| short_path("app/src/model.rs:120", room)),
            ["app/src/model.rs:120", "model.rs:120", "….rs:120"]
        );
    }
}
