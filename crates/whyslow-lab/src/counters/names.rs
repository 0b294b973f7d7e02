//! Events by the names that perf gives them.

use std::fs;

use whyslow_perf::Code;

use super::system::{Pmu, System, number, number_in};

/// A cache's event is its number, plus this if it counts misses.
const MISS: u64 = 1 << 16;

const PORTABLE: [(&str, u32, u64); 28] = [
    ("cycles", Code::HARDWARE, 0),
    ("instructions", Code::HARDWARE, 1),
    ("cache-references", Code::HARDWARE, 2),
    ("cache-misses", Code::HARDWARE, 3),
    ("branches", Code::HARDWARE, 4),
    ("branch-misses", Code::HARDWARE, 5),
    ("stalled-cycles-frontend", Code::HARDWARE, 7),
    ("stalled-cycles-backend", Code::HARDWARE, 8),
    ("ref-cycles", Code::HARDWARE, 9),
    ("cpu-clock", Code::SOFTWARE, 0),
    ("task-clock", Code::SOFTWARE, 1),
    ("page-faults", Code::SOFTWARE, 2),
    ("context-switches", Code::SOFTWARE, 3),
    ("cpu-migrations", Code::SOFTWARE, 4),
    ("minor-faults", Code::SOFTWARE, 5),
    ("major-faults", Code::SOFTWARE, 6),
    ("alignment-faults", Code::SOFTWARE, 7),
    ("emulation-faults", Code::SOFTWARE, 8),
    ("L1-dcache-loads", Code::CACHE, 0),
    ("L1-dcache-load-misses", Code::CACHE, MISS),
    ("L1-icache-loads", Code::CACHE, 1),
    ("L1-icache-load-misses", Code::CACHE, 1 + MISS),
    ("LLC-loads", Code::CACHE, 2),
    ("LLC-load-misses", Code::CACHE, 2 + MISS),
    ("dTLB-loads", Code::CACHE, 3),
    ("dTLB-load-misses", Code::CACHE, 3 + MISS),
    ("iTLB-loads", Code::CACHE, 4),
    ("iTLB-load-misses", Code::CACHE, 4 + MISS),
];

const ALIASES: [(&str, &str); 5] = [
    ("cpu-cycles", "cycles"),
    ("branch-instructions", "branches"),
    ("faults", "page-faults"),
    ("cs", "context-switches"),
    ("migrations", "cpu-migrations"),
];

/// The usual spelling of a portable name. Any other name stays as it is.
pub fn usual(name: &str) -> &str {
    let spellings = PORTABLE.iter().map(|it| (it.0, it.0)).chain(ALIASES);
    spellings.into_iter().find(|it| it.0.eq_ignore_ascii_case(name)).map_or(name, |it| it.1)
}

/// Splits a list at the commas that are not within `{…}` or `source/…/`.
pub(super) fn split(list: &str) -> Vec<&str> {
    let (mut depth, mut in_terms, mut start, mut items) = (0, false, 0, Vec::new());
    for (at, letter) in list.char_indices().chain([(list.len(), '\0')]) {
        match letter {
            '{' => depth += 1,
            '}' => depth -= 1,
            '/' if !list[at + 1..].starts_with(|it: char| it.is_ascii_digit()) => in_terms = !in_terms,
            ',' if depth > 0 || in_terms => {}
            ',' | '\0' => items.push(list[std::mem::replace(&mut start, at + 1)..at].trim()),
            _ => {}
        }
    }
    items
}

/// Puts a term's value in the bits that the source's format gives it, such as `config:0-7,32-35`.
fn place(code: &mut Code, format: &str, mut value: u64) -> Option<()> {
    let (word, ranges) = format.trim().split_once(':')?;
    let word = &mut code.config[["config", "config1", "config2"].iter().position(|it| *it == word)?];
    for range in ranges.split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        for bit in number(low)?..=number(high)?.min(63) {
            (*word, value) = (*word & !(1 << bit) | (value & 1) << bit, value >> 1);
        }
    }
    (value == 0).then_some(())
}

fn with_terms(pmu: &Pmu, terms: &str) -> Result<Code, String> {
    let expanded = Vec::from_iter(terms.split(',').map(|term| pmu.event(term.trim()).unwrap_or(term.into()))).join(",");
    let mut code = Code::new(pmu.source, 0);
    for term in expanded.split(',').map(str::trim) {
        let (key, value) = term.split_once('=').unwrap_or((term, "1"));
        let whole_word = key.starts_with("config").then(|| format!("{key}:0-63"));
        let format = whole_word.or_else(|| fs::read_to_string(pmu.directory.join("format").join(key)).ok());
        let format = format.ok_or(format!("{} has no event or term `{key}`", pmu.name))?;
        number(value)
            .and_then(|value| place(&mut code, &format, value))
            .ok_or(format!("`{value}` does not fit `{key}`"))?;
    }
    Ok(code)
}

/// `ADDRESS[/LENGTH][:rwx]`.
fn breakpoint(text: &str) -> Option<Code> {
    let (place, letters) = text.split_once(':').unwrap_or((text, "rw"));
    let accesses = letters.chars().try_fold(0, |all, letter| Some(all | 1 << "rwx".find(letter)?))?;
    let (address, length) = place.split_once('/').unwrap_or((place, if letters == "x" { "8" } else { "4" }));
    Some(Code { source: Code::BREAKPOINT, config: [0, number(address)?, number(length)?], accesses })
}

fn tracepoint(system: &System, group: &str, name: &str) -> Result<Code, String> {
    let id = |mount: &str| number_in(&system.root.join(mount).join("events").join(group).join(name).join("id"));
    let found = id("sys/kernel/tracing").or_else(|| id("sys/kernel/debug/tracing"));
    let missing = "no such tracepoint can be read in /sys/kernel/tracing/events, which often needs root";
    found.map(|id| Code::new(Code::TRACEPOINT, id)).ok_or(missing.into())
}

/// An event's code on one kind of core, and whether another kind would need another code.
pub(super) fn resolve(name: &str, system: &System, core: Option<&Pmu>) -> Result<(Code, bool), String> {
    if let Some(&(_, source, config)) = PORTABLE.iter().find(|it| it.0 == name) {
        let is_the_cores = source != Code::SOFTWARE;
        let kind = core.filter(|_| is_the_cores && system.is_hybrid()).map_or(0, |core| u64::from(core.source));
        return Ok((Code::new(source, kind << 32 | config), is_the_cores));
    }
    if let Some(config) = name.strip_prefix('r').and_then(|digits| u64::from_str_radix(digits, 16).ok()) {
        return Ok((Code::new(core.map_or(Code::RAW, |core| core.source), config), true));
    }
    if let Some(place) = name.strip_prefix("mem:") {
        return Ok((breakpoint(place).ok_or("expected mem:ADDRESS[/LENGTH][:rwx]")?, false));
    }
    if let Some((source, terms)) = name.strip_suffix('/').and_then(|name| name.split_once('/')) {
        let pmu = system.pmus.iter().find(|pmu| pmu.name == source);
        return Ok((with_terms(pmu.ok_or(format!("this machine has no source `{source}`"))?, terms)?, false));
    }
    match name.split_once(':') {
        Some((_, rest)) if rest.chars().all(|letter| "ukp".contains(letter)) => {
            return Err(format!("leave out `:{rest}`: all that you may count is counted"));
        }
        Some((group, name)) => return Ok((tracepoint(system, group, name)?, false)),
        None => {}
    }
    let mut sources = core.into_iter().chain(system.pmus.iter().filter(|pmu| !pmu.is_core()));
    let unknown = || format!("no such event. The portable ones are {}", PORTABLE.map(|it| it.0).join(", "));
    let pmu = sources.find(|pmu| pmu.event(name).is_some()).ok_or_else(unknown)?;
    Ok((with_terms(pmu, name)?, pmu.is_core()))
}
