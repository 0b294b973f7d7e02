//! Tells the JSON formats apart, and closes a text that was cut short.

use std::collections::BTreeMap;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::open::Attempt;
use crate::sketch::{Outcome, Sketch};
use crate::{chrome, cpuprofile, firefox, speedscope};

/// A folded stack can start with a bracket too.
pub(crate) fn is_one(start: &str) -> bool {
    let mut marks = start.chars().filter(|character| !character.is_whitespace());
    matches!((marks.next(), marks.next()), (Some('{'), Some('"' | '}') | None) | (Some('['), Some('{' | ']') | None))
}

/// The text up to its last whole value, with what is open there closed.
fn closed(text: &str) -> String {
    let (mut open, mut whole, mut in_string, mut is_escaped) = (Vec::new(), (0, 0), false, false);
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = in_string,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' => open.push(byte + 2),
            b']' | b'}' => whole = (at + 1, open.pop().map_or(0, |_| open.len())),
            // An element of a list is kept whole or not at all.
            b',' if open.last() == Some(&b']') || !open.contains(&b']') => whole = (at, open.len()),
            _ => {}
        }
    }
    text[..whole.0].chars().chain(open.iter().take(whole.1).rev().map(|&byte| char::from(byte))).collect()
}

fn parse<T: DeserializeOwned>(text: &str, sketch: Sketch, convert: fn(T, Sketch) -> Outcome) -> Outcome {
    convert(serde_json::from_str(text).map_err(|error| error.to_string())?, sketch)
}

fn read_whole(text: &str, sketch: Sketch) -> Result<Option<Attempt>, serde_json::Error> {
    if text.trim_start().starts_with('[') {
        serde_json::from_str::<IgnoredAny>(text)?;
        return Ok(Some(("Chrome trace", parse(text, sketch, chrome::read_events))));
    }
    let keys: BTreeMap<String, IgnoredAny> = serde_json::from_str(text)?;
    let has = |key: &str| keys.contains_key(key);
    Ok(Some(match () {
        () if has("traceEvents") => ("Chrome trace", parse(text, sketch, chrome::read)),
        () if has("profiles") => ("speedscope", parse(text, sketch, speedscope::read)),
        () if has("nodes") || has("head") => ("cpuprofile", parse(text, sketch, cpuprofile::read)),
        () if has("threads") && has("meta") || has("profile") => ("Firefox", parse(text, sketch, firefox::read)),
        () => return Ok(None),
    }))
}

pub(crate) fn read(text: &str) -> Option<Attempt> {
    /// `serde_json` refuses what is deeper, and this keeps `closed` quick.
    const DEEPEST: usize = 128;
    match read_whole(text, Sketch::default()) {
        Ok(attempt) => attempt,
        Err(error) => {
            let mut sketch = Sketch::default();
            sketch.cut_short(format_args!("line {}, column {}", error.line(), error.column()));
            let is_shallow = || {
                text.bytes().filter(|it| b"[{".contains(it)).count()
                    <= text.bytes().filter(|it| b"]}".contains(it)).count() + DEEPEST
            };
            // A number that is cut after its point or its sign counts as damaged, not as unfinished.
            let is_at_end =
                error.line() == text.lines().count() && text.lines().last().map(str::len) == Some(error.column());
            let is_cut = error.is_eof() || is_at_end && text.ends_with(['.', '-', '+', 'e', 'E']);
            let salvaged = (is_cut && is_shallow()).then(|| read_whole(&closed(text), sketch).ok()?).flatten();
            Some(match salvaged {
                Some((format, outcome)) => (format, outcome.map_err(|_| error.to_string())),
                None => ("JSON", Err(error.to_string())),
            })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_text_is_closed_after_its_last_whole_value() {
        assert_eq!(closed(r#"{"a":"]\"","b":[{"c":1},{"c":2,"d"#), r#"{"a":"]\"","b":[{"c":1}]}"#);
        assert_eq!(closed("[[1,2],[3,4"), "[[1,2],[3]]");
    }

    #[test]
    fn a_trace_can_be_cut_at_any_byte() {
        let event = r#"{"ph":"X","name":"a","pid":1,"tid":1,"ts":1.5e+1,"dur":2.5,"args":{"n":-1,"is":true}}"#;
        let text = format!("[{event},\n{event}]");
        for end in event.len() + 2..text.len() {
            assert!(read(&text[..end]).unwrap().1.is_ok(), "{}", &text[..end]);
        }
    }
}
