//! Folded stacks, as flame graph tools read them: `root;…;leaf COUNT`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use whyslow_profile::{Names, StackId, Unit};

use crate::sketch::{Outcome, Sketch, content, is_unfinished};

/// The stacks can have this many lines of title above them.
const TITLE_LINES: usize = 8;

fn split(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.trim().rsplit_once([' ', '\t'])?;
    Some((stack.trim_end(), count.strip_suffix(".0").unwrap_or(count).parse().ok()?))
}

pub(crate) fn is_one(text: &str) -> bool {
    let first = || content(text).take(TITLE_LINES);
    first().any(|(_, line)| line.contains(';') && split(line).is_some())
        || first().count() > 0 && first().all(|(_, line)| split(line).is_some())
}

pub(crate) fn read(text: &str) -> Outcome {
    let mut sketch = Sketch::default();
    let (event, thread, mut has_begun) =
        (sketch.event("samples", Unit::Count, Some(1))?, sketch.thread(0, 0, "all"), false);
    for (number, line) in content(text) {
        // py-spy counts the samples in which it saw no frame on a line of their own.
        let stackless = || Some(("[no stack]", line.strip_prefix(' ')?.trim_end().parse().ok()?));
        match split(line).or_else(stackless) {
            Some((_, 0)) => {}
            Some((stack, count)) => {
                let frames = Vec::from_iter(stack.split(';').map(|name| sketch.name(&name.trim().replace('；', ";"))));
                let stack = sketch.stack(frames);
                sketch.sample(event, thread, 0, stack, count);
                has_begun = true;
            }
            None if !has_begun && !line.contains(';') => {
                sketch.note(format!("Line {number} has no count, and is taken as a title."))
            }
            None if is_unfinished(text, line) => sketch.cut_short(format_args!("line {number}")),
            None => return Err(format!("line {number} does not end in a space and a whole number")),
        }
    }
    sketch.finish_timeless("times, threads or lines")
}

/// The format has no escapes. A semicolon, as in Rust's `[u8; 4]`, becomes the fullwidth one, which reads the same.
fn push_name(line: &mut String, name: &str) {
    for character in name.chars() {
        match character {
            ';' => line.push('；'),
            control if control.is_control() => line.extend(control.escape_default()),
            plain => line.push(plain),
        }
    }
}

/// Writes each stack with its count, sorted. Stacks that differ only in their lines are merged.
pub fn write(names: &Names<'_>, counts: impl Iterator<Item = (StackId, u64)>, mut out: impl Write) -> io::Result<()> {
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for (stack, count) in counts.filter(|&(_, count)| count > 0) {
        let functions: Vec<&str> =
            names.outward(stack).map(|site| &*names.name(site).function).chain(names.root_marker(stack)).collect();
        let mut line = String::new();
        for function in functions.iter().rev() {
            push_name(&mut line, function);
            line.push(';');
        }
        line.pop();
        *lines.entry(line).or_default() += count;
    }
    lines.iter().try_for_each(|(line, count)| writeln!(out, "{line} {count}"))
}

#[cfg(test)]
mod tests {
    use whyslow_profile::{Builder, Frame, Meta, StackEnd};

    use super::*;

    #[test]
    fn names_stay_one_frame_each_and_cut_stacks_have_no_false_root() {
        let mut builder = Builder::default();
        let frames = ["main", "<[u8; 4]>::sort\nnow"].map(|name| builder.frame(Frame::named(name, None)));
        let stacks = [builder.stack(StackEnd::Complete, frames), builder.stack(StackEnd::Cut, [frames[1]])];
        let profile = builder.into_profile(Meta::default()).unwrap();
        let mut out = Vec::new();
        write(&Names::new(&profile), stacks.into_iter().zip([3, 2]), &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "[cut];<[u8； 4]>::sort\\nnow 2\nmain;<[u8； 4]>::sort\\nnow 3\n");
    }
}
