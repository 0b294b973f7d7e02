//! Columns that many views have.

use std::path::Path;

use whyslow_analyze::{Figures, Place};
use whyslow_profile::Unit;

use crate::text::{Column, Kind, units};

/// A path from the working directory, or else its last two parts.
pub fn near_path(file: &str) -> String {
    let path = Path::new(file);
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    let relative = here.and_then(|here| Some(path.strip_prefix(here).ok()?.display().to_string()));
    relative.unwrap_or_else(|| file.rmatch_indices('/').nth(1).map_or(file, |(at, _)| &file[at + 1..]).to_owned())
}

/// A module's name without its version, or the hash that Cargo adds.
fn library(module: &str) -> String {
    let Some(stem) = module.split_once(".so.").map(|it| it.0).or(module.strip_suffix(".so")) else {
        return module.to_owned();
    };
    let is_hash = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    format!("{}.so", stem.rsplit_once('-').filter(|(_, end)| is_hash(end)).map_or(stem, |(name, _)| name))
}

/// `file:line`, or the module where there is no line.
pub fn location(place: &Place) -> String {
    match (&place.file, place.line) {
        (Some(file), Some(line)) => format!("{}:{line}", near_path(file)),
        (Some(file), None) => near_path(file),
        (None, _) => {
            place.module.as_deref().filter(|module| !place.function.contains(module)).map(library).unwrap_or_default()
        }
    }
}

/// The word that stands for a value in JSON.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| Some(value.as_str()?.to_owned())).unwrap_or_default()
}

pub fn time(nanos: u64) -> String {
    amount(nanos, Unit::Nanoseconds)
}

pub fn amount(value: u64, unit: Unit) -> String {
    match unit {
        _ if value == 0 => String::new(),
        Unit::Nanoseconds => units::time(value),
        Unit::Bytes => units::bytes(value),
        Unit::Count => units::count(value),
    }
}

/// A share, marked with `~` if it is mostly inferred.
pub fn share(share: f64, inferred: f64) -> String {
    format!("{}{}", if inferred > share / 2.0 { "~" } else { "" }, units::percent(share))
}

pub fn self_share(figures: &Figures) -> String {
    share(figures.self_share, figures.inferred_self_share)
}

pub fn total_share(figures: &Figures) -> String {
    // Whoever really called the kernel, the functions that nearly every stack passes through did.
    let is_trunk = figures.total_share > 0.95 && figures.self_share < 0.5;
    share(figures.total_share, if is_trunk { 0.0 } else { figures.inferred_total_share })
}

/// Self as a share and as an amount, and total as a share.
pub fn self_and_total<R>(rows: &[R], figures: fn(&R) -> &Figures) -> [Column; 3] {
    [
        Column::new("self", Kind::Number, rows, |row| self_share(figures(row))),
        Column::new("", Kind::Number, rows, |row| amount(figures(row).own, figures(row).unit)),
        Column::new("total", Kind::Number, rows, |row| total_share(figures(row))),
    ]
}

pub fn function_and_line<R>(rows: &[R], place: fn(&R) -> &Place) -> [Column; 2] {
    [
        Column::new("function", Kind::Name, rows, |row| place(row).function.clone()),
        Column::new("where", Kind::Path, rows, |row| location(place(row))),
    ]
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_library_loses_its_version() {
        let names = ["libc.so.6", "libstd-0123456789abcdef.so", "ode.solver"].map(super::library);
        assert_eq!(names, ["libc.so", "libstd.so", "ode.solver"]);
    }
}
