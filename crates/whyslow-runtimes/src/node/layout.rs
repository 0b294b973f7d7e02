//! V8's own description of its objects for debuggers, the `v8dbg_` symbols, and what that leaves out.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;
use whyslow_binary::{Bytes, Image};

use crate::programs::{Program, Verdict};

/// The versions of V8 in Node 20 to 26.
const KNOWN: std::ops::RangeInclusive<(u64, u64)> = (11, 3)..=(14, 6);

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
    parts: OnceLock<Parts>,
}

/// What only the names of its functions and variables tell. Some builds export few of those, and are stripped too.
pub(super) struct Parts {
    /// The length of each bytecode, for each of three widths of operand.
    pub(super) bytecode_sizes: Vec<u8>,
    /// The code that V8 generated as it was built.
    pub(super) builtins: Option<Range<u64>>,
    /// The collector's functions, each with the generation that it is for.
    pub(super) collecting: Vec<(Range<u64>, &'static str)>,
}

impl Parts {
    fn find(image: &Image) -> Self {
        const SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
        const BLOB: [&str; 2] = ["v8_Default_embedded_blob_code_", "v8_Default_embedded_blob_code_size_"];
        const COLLECTORS: [(&str, &str); 4] = [
            ("_ZN2v88internal4Heap14CollectGarbageE", ""),
            ("_ZN2v88internal4Heap8ScavengeE", "young"),
            ("_ZN2v88internal4Heap14MinorMarkSweepE", "young"),
            ("_ZN2v88internal4Heap11MarkCompactE", "full"),
        ];
        let symbols = image.symbols(&[&[SIZES, BLOB[0]][..], &COLLECTORS.map(|it| it.0)].concat(), true);
        let named = |name| symbols.iter().find(|it| it.0 == name).map(|it| &it.1);
        let builtins = || {
            let (start, size) = (named(BLOB[0])?.start, Bytes(image.bytes_from(named(BLOB[1])?.start)).u32()?);
            Some(start..start.checked_add(size.into())?)
        };
        let collector = |(name, at): &(String, Range<u64>)| {
            Some((at.clone(), COLLECTORS.iter().find(|it| name.starts_with(it.0))?.1))
        };
        Self {
            bytecode_sizes: named(SIZES).and_then(|it| image.bytes_at(it)).unwrap_or_default().into(),
            builtins: builtins(),
            collecting: symbols.iter().filter_map(collector).collect(),
        }
    }
}

impl Program<Build> {
    /// The first call takes too long for the thread that collects samples.
    pub(super) fn parts(&self) -> &Parts {
        self.facts.parts.get_or_init(|| Parts::find(&self.image))
    }
}

fn build(constants: &FxHashMap<String, u32>) -> Result<Build, String> {
    let get = |starts: &[&str]| {
        let found = starts.iter().find_map(|start| constants.iter().find(|it| it.0.starts_with(start)));
        found.map(|it| u64::from(*it.1)).ok_or(format!("its V8 does not describe {}", starts[0]))
    };
    let version = (get(&["6major_"])?, get(&["6minor_"])?);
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
        parts: OnceLock::new(),
    })
}

pub(super) fn study(image: &Arc<Image>) -> Verdict<Build> {
    const STARTS: [&str; 2] = ["v8dbg_", "_ZN2v88internal7Version"];
    let value = |(name, at): (String, Range<u64>)| {
        let name = STARTS.iter().find_map(|start| name.strip_prefix(start))?;
        // A constant that is 0 takes no room in the file.
        Some((name.into(), Bytes(image.bytes_from(at.start)).u32().unwrap_or(0)))
    };
    let constants = FxHashMap::from_iter(image.symbols(&STARTS, false).into_iter().filter_map(value));
    (!constants.is_empty()).then(|| build(&constants))
}
