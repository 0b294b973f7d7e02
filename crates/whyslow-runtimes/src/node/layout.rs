//! V8's own description of its objects for debuggers, the `v8dbg_` symbols, and what that leaves out.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::{Bytes, Image};

use crate::programs::Verdict;

/// The versions of V8 in Node 20 to 26.
const KNOWN: std::ops::RangeInclusive<(u32, u32)> = (11, 3)..=(14, 6);

/// The kinds of object that are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Type {
    /// With the bits that say how it is stored.
    String(u16),
    Bytecode,
    Code,
    Shared,
    /// It holds a `Shared`.
    Wrapper,
    Scope,
    Script,
    /// It stands in for a script while a debugger is at work.
    DebugInfo,
    Bytes,
    Other,
}

/// One build of V8. Numbers are offsets of fields unless they say otherwise, and addresses are those of its file.
pub(super) struct Build {
    pub(super) types: FxHashMap<u16, Type>,
    /// In a function.
    pub(super) shared: u64,
    /// In what its closures share.
    pub(super) name_or_scope: u64,
    pub(super) script: u64,
    /// The position of a scope's first variable.
    pub(super) first_variable: u64,
    /// In bytecode.
    pub(super) bytecode_positions: u64,
    pub(super) bytecode_start: u64,
    /// In compiled code. Its data for deoptimising, or its bytecode, is followed by its table of positions.
    pub(super) code_data: u64,
    pub(super) code_flags: u64,
    /// The kind of code that Sparkplug makes. Those after it are optimised.
    pub(super) baseline: u64,
    /// Positions in the data for deoptimising.
    pub(super) own_function: u64,
    pub(super) literals: u64,
    pub(super) inlinings: u64,
    /// How many flags share a number with an offset, in a table of positions.
    pub(super) position_flags: u32,
    /// The length of each bytecode, for each of three widths of operand.
    pub(super) bytecode_sizes: Vec<u8>,
    /// The code that V8 generated as it was built. Known only if the file is not stripped.
    pub(super) builtins: Option<Range<u64>>,
    /// The collector's functions, each with the generation that it is for.
    pub(super) collecting: Vec<(Range<u64>, &'static str)>,
}

fn build(image: &Image, constants: &FxHashMap<String, u32>) -> Result<Build, String> {
    let symbols = image.symbols("_ZN2v88internal", false);
    let ranges =
        |start: &'static str| symbols.iter().filter(move |it| it.0[15..].starts_with(start)).map(|it| it.1.clone());
    let number = |start| Bytes(image.bytes_from(ranges(start).next()?.start)).u32();
    let version = number("7Version6major_").zip(number("7Version6minor_")).ok_or("its version of V8 is not known")?;
    let get = |starts: &[&str]| {
        let found = starts.iter().find_map(|start| constants.iter().find(|it| it.0.starts_with(start)));
        found.map(|it| u64::from(*it.1)).ok_or(format!("its V8 does not describe {}", starts[0]))
    };
    if !KNOWN.contains(&version) {
        return Err(format!("it has V8 {}.{}, and those of Node 20 to 26 are known", version.0, version.1));
    } else if get(&["SmiShiftSize"])? != 31 {
        return Err("its V8 compresses pointers".into());
    }
    let types = [
        ("type_BytecodeArray__", Type::Bytecode),
        ("type_Code__", Type::Code),
        ("type_SharedFunctionInfo__", Type::Shared),
        ("type_SharedFunctionInfoWrapper__", Type::Wrapper),
        ("type_ScopeInfo__", Type::Scope),
        ("type_Script__", Type::Script),
        ("type_DebugInfo__", Type::DebugInfo),
        ("type_ByteArray__", Type::Bytes),
        ("type_TrustedByteArray__", Type::Bytes),
    ];
    let builtins = || {
        let blob = image.symbols("v8_Default_embedded_blob_", true);
        let at = |ending| Some(blob.iter().find(|it| it.0.ends_with(ending))?.1.start);
        let start = at("code_")?;
        let size = at("code_size_")?;
        Some(start..start + u64::from(Bytes(image.bytes_from(size)).u32()?))
    };
    let collectors = [
        ("4Heap14CollectGarbageE", ""),
        ("4Heap8ScavengeE", "young"),
        ("4Heap14MinorMarkSweepE", "young"),
        ("4Heap11MarkCompactE", "full"),
    ];
    let is_old = version.0 < 12;
    Ok(Build {
        types: types.into_iter().filter_map(|(name, it)| Some((get(&[name]).ok()? as u16, it))).collect(),
        shared: get(&["class_JSFunction__shared__"])?,
        name_or_scope: get(&["class_SharedFunctionInfo__name_or_scope_info__"])?,
        script: get(&["class_SharedFunctionInfo__script_"])?,
        first_variable: get(&["scopeinfo_idx_first_vars"])?,
        bytecode_positions: if is_old { 32 } else { 24 },
        bytecode_start: get(&["class_BytecodeArray__data__"])?,
        code_data: if is_old { 16 } else { 8 },
        code_flags: get(&["class_Code__flags__"]).unwrap_or(48),
        baseline: get(&["CodeKindBaseline"])?,
        own_function: get(&[
            "DeoptimizationDataSharedFunctionInfoIndex",
            "DeoptimizationDataWrappedSharedFunctionInfoIndex",
        ])?,
        literals: get(&["DeoptimizationDataLiteralArrayIndex"])?,
        inlinings: get(&["DeoptimizationDataInliningPositionsIndex"])?,
        position_flags: if version.0 < 14 { 1 } else { 2 },
        bytecode_sizes: ranges("11interpreter9Bytecodes14kBytecodeSizesE")
            .next()
            .and_then(|it| image.bytes_at(&it))
            .unwrap_or_default()
            .into(),
        builtins: builtins(),
        collecting: collectors.into_iter().flat_map(|(name, kind)| ranges(name).map(move |it| (it, kind))).collect(),
    })
}

pub(super) fn study(image: &Arc<Image>) -> Verdict<Build> {
    const PREFIX: &str = "v8dbg_";
    // A constant that is 0 takes no room in the file.
    let value = |(name, at): (String, Range<u64>)| {
        (name[PREFIX.len()..].into(), Bytes(image.bytes_from(at.start)).u32().unwrap_or(0))
    };
    let constants = FxHashMap::from_iter(image.symbols(PREFIX, false).into_iter().map(value));
    (!constants.is_empty()).then(|| build(image, &constants))
}
