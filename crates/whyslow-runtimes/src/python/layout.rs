//! Where each version of CPython keeps what is read of it, and where its loop and its collector are.

use std::ops::Range;
use std::sync::Arc;

use whyslow_binary::instruction::Flow;
use whyslow_binary::unwind::UnwindTable;
use whyslow_binary::{Bytes, Image, arch};
use whyslow_profile::Machine;

use crate::programs::Verdict;

/// Offsets of fields.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) minor: u8,
    /// In the runtime.
    pub(super) interpreters: u64,
    /// In an interpreter.
    pub(super) next_interpreter: u64,
    pub(super) threads: u64,
    /// In a thread's state.
    pub(super) next_thread: u64,
    pub(super) frame: u64,
    pub(super) pthread: u64,
    pub(super) tid: u64,
    /// In a frame.
    pub(super) caller: u64,
    pub(super) code: u64,
    pub(super) instruction: u64,
    pub(super) owner: u64,
    /// In a code object.
    pub(super) file: u64,
    pub(super) name: u64,
    pub(super) lines: u64,
    pub(super) first_line: u64,
    pub(super) bytecode: u64,
    /// In a string.
    pub(super) ascii: u64,
}

fn layout(minor: u8, offsets: [u64; 17]) -> Layout {
    let [interpreters, next_interpreter, threads, next_thread, frame, pthread, tid, rest @ ..] = offsets;
    let [caller, code, instruction, owner, file, name, lines, first_line, bytecode, ascii] = rest;
    Layout {
        minor,
        interpreters,
        next_interpreter,
        threads,
        next_thread,
        frame,
        pthread,
        tid,
        caller,
        code,
        instruction,
        owner,
        file,
        name,
        lines,
        first_line,
        bytecode,
        ascii,
    }
}

/// In the order of `Layout`. Up to 3.12 they are the offsets. From 3.13 on they say where the offsets are, in the table
/// for debuggers that the runtime starts with. 3.10 has no tid or owner, and for 3.11 the owner is the mark of an entry.
const VERSIONS: [(u8, [u64; 17]); 6] = [
    (10, [32, 0, 8, 8, 24, 176, 0, 24, 32, 96, 0, 104, 112, 120, 40, 48, 48]),
    (11, [40, 0, 16, 8, 56, 152, 160, 48, 32, 56, 68, 112, 128, 136, 72, 184, 48]),
    (12, [40, 0, 72, 8, 56, 136, 144, 8, 0, 56, 70, 112, 128, 136, 68, 192, 40]),
    (13, [40, 64, 72, 168, 184, 192, 200, 232, 240, 248, 264, 280, 296, 304, 312, 344, 560]),
    (14, [40, 64, 72, 192, 208, 216, 224, 256, 264, 272, 288, 320, 336, 344, 352, 384, 640]),
    (15, [40, 64, 72, 192, 208, 240, 248, 320, 328, 336, 352, 384, 400, 408, 416, 448, 736]),
];

/// One build of CPython. Addresses are those of its file.
pub(super) struct Build {
    pub(super) layout: Layout,
    pub(super) runtime: u64,
    pub(super) code_type: u64,
    pub(super) interpreting: Vec<Range<u64>>,
    /// Known only if the file is not stripped.
    pub(super) collecting: Vec<Range<u64>>,
}

/// A compiler sets a function's rare paths aside, and a stripped file has no name for that part. Only branches lead there.
fn with_cold_parts(image: &Arc<Image>, mut parts: Vec<Range<u64>>) -> Vec<Range<u64>> {
    let (table, Some(hot)) = (UnwindTable::new(image.clone()), parts.first().cloned()) else { return parts };
    for instruction in
        arch::instructions(image.bytes_at(&hot).unwrap_or_default(), hot.start, &arch::core(&Machine::default()))
    {
        if let Flow::Branch(target) = instruction.flow
            && !parts.iter().any(|part| part.contains(&target))
        {
            parts.extend(table.function(target));
        }
    }
    parts
}

fn find_layout(image: &Image, runtime: u64) -> Result<Layout, String> {
    let version = image.symbol("Py_Version").and_then(|address| Bytes(image.bytes_from(address)).u32());
    let minor = version.map(|version| (version >> 16) as u8).or(image.symbol("PyIter_Send").map(|_| 10));
    let minor = minor.ok_or("it is older than 3.10")?;
    let (_, places) = VERSIONS.iter().find(|it| it.0 == minor).ok_or(format!("it is 3.{minor}"))?;
    if minor < 13 {
        return Ok(layout(minor, *places));
    }
    let table = image.bytes_from(runtime);
    if Bytes::at(table, 16).u64() != Some(0) {
        return Err("it is a free-threaded build".into());
    }
    let offsets = places.map(|place| Bytes::at(table, place).u64().unwrap_or(u64::MAX));
    let is_sound = table.starts_with(b"xdebugpy") && offsets.iter().all(|&offset| offset < 1 << 20);
    is_sound.then(|| layout(minor, offsets)).ok_or("its table for debuggers is not as expected".into())
}

pub(super) fn study(image: &Arc<Image>) -> Verdict<Build> {
    let ranges = |prefix, all| Vec::from_iter(image.symbols(prefix, all).into_iter().map(|it| it.1));
    let first = ranges("PyEval_EvalFrameEx", false);
    first.first()?;
    let build = || {
        let runtime = image.symbol("_PyRuntime").ok_or("it is older than 3.10")?;
        Ok(Build {
            layout: find_layout(image, runtime)?,
            runtime,
            code_type: image.symbol("PyCode_Type").ok_or("it exports too little")?,
            interpreting: with_cold_parts(image, ranges("_PyEval_EvalFrameDefault", true)),
            collecting: [ranges("gc_collect_main", true), ranges("_PyGC_Collect", true)].concat(),
        })
    };
    Some(build().map_err(|why: String| format!("{why}. Use CPython 3.10 to 3.15, with the GIL")))
}
