//! The text that `perf script` prints: a line for each sample, and with `-g` one below it for each frame.

use std::sync::LazyLock;

use regex::Regex;
use whyslow_profile::{EventId, FrameId, Nanos, StackEnd, ThreadId, Unit};

use crate::sketch::{Outcome, Sketch, content, is_unfinished};

static SAMPLE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^ *(\S.*?) +(-?\d+)(?:/(-?\d+))? +(?:\[\d+\] +)?(?:[A-Z]+ +)?(?:(\d+)\.(\d+): +)?(?:(\d+) +)?(\S+):(?: +(.*))?$";
    Regex::new(pattern).expect("the pattern is valid")
});

/// The function and the module in `ADDRESS FUNCTION+0x10 (MODULE)`.
fn frame(line: &str) -> Option<(&str, &str)> {
    let (address, rest) = line.trim().split_once(' ')?;
    u64::from_str_radix(address, 16).ok()?;
    let (function, module) =
        rest.trim_start().trim_end_matches(" (deleted))").trim_end_matches(')').rsplit_once(" (")?;
    Some((
        function.rsplit_once("+0x").map_or(function, |(name, _)| name),
        if module == "inlined" { "" } else { module },
    ))
}

pub(crate) fn is_one(text: &str) -> bool {
    let first = || content(text).take(8).map(|(_, line)| line.trim_end());
    first().any(|line| {
        SAMPLE.captures(line).is_some_and(|it| it.get(4).is_some() || first().any(|line| frame(line).is_some()))
    })
}

struct Open {
    event: EventId,
    thread: ThreadId,
    time: Nanos,
    weight: u64,
    frames: Vec<FrameId>,
    /// Whether its frames came on lines of their own.
    has_chain: bool,
}

fn close(sketch: &mut Sketch, open: Option<Open>) {
    if let Some(Open { event, thread, time, weight, frames, has_chain }) = open {
        let stack =
            sketch.builder.stack(if has_chain { StackEnd::Complete } else { StackEnd::Cut }, frames.into_iter().rev());
        sketch.sample(event, thread, time, stack, weight);
    }
}

fn place(sketch: &mut Sketch, (function, module): (&str, &str)) -> FrameId {
    let module = sketch.module(module);
    sketch.frame(function, module, "", 0)
}

pub(crate) fn read(text: &str) -> Outcome {
    let (mut sketch, mut open): (Sketch, Option<Open>) = Default::default();
    for (number, whole) in content(text) {
        let line = whole.trim_end();
        if let Some((open, found)) = open
            .as_mut()
            .filter(|_| line.starts_with(['\t', ' ']))
            .zip(frame(line).filter(|_| line.starts_with('\t') || !SAMPLE.is_match(line)))
        {
            open.frames.push(place(&mut sketch, found));
            open.has_chain = true;
        } else if let Some(it) = SAMPLE.captures(line) {
            close(&mut sketch, open.take());
            let field = |nth| it.get(nth).and_then(|text| text.as_str().parse::<u64>().ok());
            let (name, period, pid) = (&it[7], field(6), field(2).unwrap_or(0));
            let unit = if period.is_some() && name.contains("-clock") { Unit::Nanoseconds } else { Unit::Count };
            let fraction =
                it.get(5).and_then(|digits| format!("0.{}", digits.as_str()).parse::<f64>().ok()).unwrap_or(0.0);
            open = Some(Open {
                event: sketch.event(name, unit, None)?,
                thread: sketch.thread(pid as u32, field(3).unwrap_or(pid), &it[1]),
                time: field(4).unwrap_or(0).saturating_mul(1_000_000_000).saturating_add((fraction * 1e9) as u64),
                weight: period.unwrap_or(1),
                frames: Vec::from_iter(
                    it.get(8).and_then(|rest| frame(rest.as_str())).map(|found| place(&mut sketch, found)),
                ),
                has_chain: false,
            });
            if field(3).is_none_or(|tid| tid == pid) {
                sketch.process(pid as u32, &it[1]);
            }
        } else if is_unfinished(text, whole) {
            sketch.cut_short(format_args!("line {number}"));
        } else if open.is_some() && !line.starts_with(['\t', ' ']) && !line.contains("PERF_RECORD_") {
            return Err(format!("line {number} is neither a sample nor a frame"));
        }
    }
    close(&mut sketch, open);
    sketch.note("perf script's text has no lines, code or waits. Give whyslow the perf.data itself to see more.");
    sketch.finish()
}
