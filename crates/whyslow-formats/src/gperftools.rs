//! The CPU profile of gperftools, which pprof reads too: words of counts and addresses, and then the process's mappings.

use std::collections::BTreeMap;

use whyslow_binary::Bytes;
use whyslow_profile::Unit;

use crate::sketch::{Outcome, Sketch};

/// The size of its words. It starts with 0, 3 and 0.
fn width(bytes: &[u8]) -> Option<usize> {
    [8, 4].into_iter().find(|&width| {
        let mut words = Bytes(bytes);
        [(); 3].map(|()| words.pointer(width)) == [0, 3, 0].map(Some)
    })
}

pub(crate) fn is_one(bytes: &[u8]) -> bool {
    width(bytes).is_some()
}

/// The start of a line of `/proc/PID/maps`, with its end, its offset and its path.
fn mapping(line: &str) -> Option<(u64, (u64, u64, &str))> {
    let (mut words, number) = (line.split_whitespace(), |text| u64::from_str_radix(text, 16).ok());
    let ((start, end), offset, path) = (words.next()?.split_once('-')?, words.nth(1)?, words.nth(2)?);
    Some((number(start)?, (number(end)?, number(offset)?, line[line.find(path)?..].trim_end())))
}

pub(crate) fn read(bytes: &[u8]) -> Outcome {
    let (mut sketch, mut words, width) = (Sketch::default(), Bytes(bytes), width(bytes).unwrap_or(8));
    let [.., period, _] = [(); 5].map(|()| words.pointer(width));
    let period = period.ok_or("it ends inside its header")?.saturating_mul(1000).max(1);
    let mut record = || {
        Some((
            words.pointer(width)?,
            words.pointer(width).and_then(|depth| words.take((depth as usize).checked_mul(width)?))?,
        ))
    };
    let mut records = Vec::new();
    let is_whole = loop {
        match record() {
            Some((0, _)) => break true,
            Some(found) => records.push(found),
            None => break false,
        }
    };
    let text = String::from_utf8_lossy(if is_whole { words.0 } else { &[] });
    let mappings: BTreeMap<_, _> = text.lines().filter_map(mapping).collect();
    let (event, thread) = (sketch.event("cpu", Unit::Nanoseconds, Some(period))?, sketch.thread(0, 0, "all"));
    for (count, addresses) in records {
        let frame = |address: u64| {
            let found = mappings.range(..=address).next_back().filter(|(_, (end, ..))| address < *end);
            let (address, path) = found
                .map_or((address, ""), |(start, (_, offset, path))| ((address - start).wrapping_add(*offset), path));
            sketch.nameless(path, address)
        };
        let frames =
            Vec::from_iter(addresses.chunks(width).rev().filter_map(|word| Bytes(word).pointer(width)).map(frame));
        let stack = sketch.stack(frames);
        sketch.sample(event, thread, 0, stack, count.saturating_mul(period));
    }
    if !is_whole {
        sketch.cut_short(format_args!("byte {}", bytes.len()));
    }
    sketch.finish_timeless("times or threads")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_keeps_its_spaces() {
        let line = "1000-2000 r-xp 00000040 08:01 77     /my app/bin\r";
        assert_eq!(super::mapping(line), Some((0x1000, (0x2000, 0x40, "/my app/bin"))));
    }
}
