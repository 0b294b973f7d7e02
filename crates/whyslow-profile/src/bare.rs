//! Names without their clutter.

/// `name` without its return type, its arguments, and its template or generic parameters.
pub fn bare_name(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "").replace("operator()", "operator");
    // Go writes a method of a pointer as `package.(*Type).method`.
    let name = if name.contains(".(*") { name.replace("(*", "").replace(')', "") } else { name };
    let mut depth = 0usize;
    // In Rust's `<Type as Trait>::method`, the first bracket holds the path.
    let outside = |&(at, character): &(usize, char)| {
        let before = depth;
        match character {
            '<' | '(' if at > 0 => depth += 1,
            '>' | ')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        before == 0 && depth == 0
    };
    let bare: String = name.char_indices().filter(outside).map(|(_, character)| character).collect();
    let bare = bare.replace("::::", "::");
    let bare = bare.trim_end_matches(" const").trim_end_matches("::");
    let has_return_type = name.contains('(') && !bare.contains("operator") && !bare.starts_with(['<', '[']);
    bare.rsplit(' ').next().filter(|_| has_return_type).unwrap_or(bare).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_path_is_left() {
        assert_eq!(bare_name("unsigned long app::run<true>(std::vector<int> const&) const"), "app::run");
        assert_eq!(bare_name("<app::Shot<T> as core::fmt::Debug>::fmt"), "<app::Shot as core::fmt::Debug>::fmt");
        assert_eq!(bare_name("app::sort::<u8>"), "app::sort");
        assert_eq!(bare_name("operator new(unsigned long)"), "operator new");
        assert_eq!(bare_name("abt.(*node32).copy"), "abt.node32.copy");
    }
}
