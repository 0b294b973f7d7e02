//! From a linker's symbol to the name of a function.

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// What compilers append to the pieces and copies of a function.
const PIECES: [&str; 11] =
    ["cold", "isra", "part", "constprop", "lto_priv", "llvm", "localalias", "clone", "__uniq", "specialized", "__part"];

/// Template-heavy names nest deeper than the demangler's default allows.
const MAX_NESTING: u32 = 1000;

/// Back-references let a short symbol expand exponentially. Past this length it stays mangled.
const MAX_NAME_BYTES: usize = 64 << 10;

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_NAME_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// The bytes as text, with those that are not UTF-8 as `\xNN`, so that distinct names stay distinct.
pub(super) fn text(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

pub(super) fn is_mangled(symbol: &[u8]) -> bool {
    symbol.starts_with(b"_Z") || symbol.starts_with(b"_R")
}

fn without_piece(name: &str) -> &str {
    let is_piece = |&(dot, _): &(usize, &str)| {
        let mut parts = name[dot + 1..].split('.');
        parts.next().is_some_and(|first| PIECES.contains(&first))
            && parts.all(|part| PIECES.contains(&part) || part.bytes().all(|byte| byte.is_ascii_digit()))
    };
    name.match_indices('.').find(is_piece).map_or(name, |(dot, _)| &name[..dot])
}

fn cpp(name: &str) -> Option<String> {
    let symbol = Symbol::new_with_options(name, &ParseOptions::default().recursion_limit(MAX_NESTING)).ok()?;
    let mut out = Bounded(String::new());
    symbol.structured_demangle(&mut out, &DemangleOptions::new().no_return_type().recursion_limit(MAX_NESTING)).ok()?;
    Some(out.0)
}

/// The name that people know. Every piece, copy and version of one function gets the same.
pub fn demangle(symbol: &[u8]) -> String {
    let text = text(symbol);
    let name = without_piece(text.split_once('@').map_or(&text, |(name, _version)| name));
    if !is_mangled(symbol) {
        return name.to_owned();
    }
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => format!("{rust:#}"),
        Err(_) => cpp(name).unwrap_or_else(|| name.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::demangle;

    #[test]
    fn names_are_readable_and_pieces_are_merged() {
        for (symbol, name) in [
            (&b"_ZN4core3fmt5write17h0123456789abcdefE"[..], "core::fmt::write"),
            (b"_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            (b"_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar"),
            (b"_ZN5Model6updateEi", "Model::update(int)"),
            (b"_ZN5Model6updateEi.isra.0.cold", "Model::update(int)"),
            (b"_Z3maxIiET_S0_S0_", "max<int>(int, int)"),
            (b"parse.constprop.0.isra.0", "parse"),
            (b"memcpy@@GLIBC_2.14", "memcpy"),
            (b"main.main.func1", "main.main.func1"),
            (b"runtime.part.read", "runtime.part.read"),
            (b"f", "f"),
            (b"odd; name\xff", "odd; name\\xff"),
            (b"_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }
}
