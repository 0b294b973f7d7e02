//! What was running at an address of machine code, or at an offset in bytecode.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use whyslow_binary::Bytes;
use whyslow_profile::LocationId;

use super::functions::{Function, Functions};
use super::heap::{Object, untag};
use super::layout::Type;
use super::positions::{self, Position, Positions};
use crate::Catalog;

/// Offsets in compiled code.
const STREAM: u64 = 32;
const START: u64 = 40;
/// What was seen to be there this near to a sample is not looked at again.
const FRESH: u64 = 10_000_000;
const MOST_KEPT: usize = 1 << 18;

/// A function's bytecode.
pub(super) struct Bytecode {
    function: Function,
    positions: Positions,
}

impl Bytecode {
    pub(super) fn locate(&self, offset: Option<u64>, catalog: &mut Catalog) -> LocationId {
        let line = self.function.line(offset.and_then(|offset| self.positions.at(offset).offset));
        catalog.location(self.function.id, line, None)
    }
}

pub(super) enum Tier {
    /// With its bytecode, and where the code of each ends.
    Baseline(u64, Vec<(u64, u64)>),
    /// With each inlined call's position and callee.
    Optimised(Function, Positions, Vec<(Position, Option<Function>)>),
    /// A regular expression, or a stub.
    Other { is_regexp: bool },
}

pub(super) struct Compiled {
    pub(super) start: u64,
    /// Its first instructions.
    pub(super) prologue: Vec<u8>,
    pub(super) tier: Tier,
}

/// The line of a position in optimised code, with the calls that it is inlined at.
pub(super) fn locate(
    own: &Function,
    calls: &[(Position, Option<Function>)],
    position: Position,
    catalog: &mut Catalog,
) -> LocationId {
    let call = |position: &Position| calls.get(position.inlining? as usize);
    let chain = Vec::from_iter(std::iter::successors(Some(position), |it| Some(call(it)?.0)).take(calls.len() + 1));
    let inward = chain.iter().rev().fold(None, |caller, position| {
        let function = call(position).and_then(|call| call.1.as_ref()).unwrap_or(own);
        Some(catalog.location(function.id, function.line(position.offset), caller))
    });
    inward.unwrap_or_else(|| catalog.location(own.id, own.line(None), None))
}

/// Something that was read, with some words of its object by which to tell that it is still there.
struct Kept<T> {
    value: Arc<T>,
    words: [u8; 32],
    seen: u64,
}

pub(super) struct Codes {
    pub(super) functions: Functions,
    bytecodes: FxHashMap<u64, Kept<Bytecode>>,
    /// By the address of the object that holds its instructions.
    compiled: FxHashMap<u64, Kept<Compiled>>,
    /// That object, for each address that has been asked about. Or none, and when that was found.
    holders: FxHashMap<u64, Result<u64, u64>>,
    /// The map of those objects, once one has been found.
    holder_map: Option<u64>,
}

/// What is kept for an object, unless the object has changed. A process that has gone changes no more.
fn current<T>(kept: Option<&mut Kept<T>>, time: u64, read: impl FnOnce() -> Option<[u8; 32]>) -> Option<Arc<T>> {
    let kept = kept?;
    if time > kept.seen + FRESH {
        kept.seen = Some(time).filter(|_| read().is_none_or(|words| words == kept.words))?;
    }
    Some(kept.value.clone())
}

impl Codes {
    pub(super) fn new(functions: Functions) -> Self {
        let (bytecodes, compiled, holders) = Default::default();
        Self { functions, bytecodes, compiled, holders, holder_map: None }
    }

    /// The bytecode that a word points to. The first time, it must be that of `closure`.
    pub(super) fn bytecode(&mut self, word: u64, closure: Option<u64>, time: u64) -> Option<Arc<Bytecode>> {
        let (address, heap) = (untag(word)?, &mut self.functions.heap);
        if let Some(known) = current(self.bytecodes.get_mut(&address), time, || heap.remote.array(address + 8)) {
            return Some(known);
        }
        let (object, words) = (heap.object(word, Type::Bytecode)?, heap.remote.array(address + 8)?);
        let table = heap.bytes(object.word(heap.program.facts.bytecode_positions)?).unwrap_or_default();
        let positions = Positions::new(&table, heap.program.facts.position_flags);
        let value = Arc::new(Bytecode { function: self.functions.running(closure?, word)?, positions });
        self.bytecodes.insert(address, Kept { value: value.clone(), words, seen: time });
        Some(value)
    }

    /// The description of the instructions at `holder`, if that is what is there.
    fn description(&mut self, holder: u64, code: u64) -> Option<Object> {
        self.functions.heap.object(code, Type::Code).filter(|code| code.word(STREAM) == Some(holder + 1))
    }

    /// Searches back from an address for the start of the object that holds it.
    fn holder(&mut self, address: u64) -> Option<u64> {
        const PAGE: u64 = 4096;
        const LONGEST: u64 = 512 << 10;
        for start in (address.saturating_sub(LONGEST) / PAGE..=address / PAGE).rev().map(|page| page * PAGE) {
            let bytes = self.functions.heap.remote.bytes(start, (PAGE + 8).min(address - start))?;
            let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
            for (nth, pair) in words.windows(2).enumerate().rev() {
                let holder = start + 8 * nth as u64;
                let is_map = self.holder_map.map_or(untag(pair[0]).is_some(), |map| pair[0] == map);
                if is_map && self.description(holder, pair[1]).is_some() {
                    self.holder_map = Some(pair[0]);
                    return Some(holder);
                }
            }
        }
        None
    }

    fn optimised(&mut self, data: u64, table: &[u8]) -> Option<Tier> {
        let (program, heap) = (self.functions.heap.program.clone(), &mut self.functions.heap);
        let [own, literals, calls] = [program.facts.own_function, program.facts.literals, program.facts.inlinings]
            .map(|nth| heap.item(data, nth));
        let calls = calls.and_then(|calls| heap.bytes(calls)).unwrap_or_default();
        let call = |entry: &[u8; 16]| {
            let literal = Bytes::at(entry, 8).u32().and_then(|nth| self.functions.heap.item(literals?, nth.into()));
            (Position::new(Bytes(entry).u64().unwrap_or(0)), literal.and_then(|word| self.functions.shared(word)))
        };
        let calls = calls.as_chunks().0.iter().map(call).collect();
        Some(Tier::Optimised(self.functions.shared(own?)?, Positions::new(table, program.facts.position_flags), calls))
    }

    fn read(&mut self, holder: u64, words: &[u8]) -> Option<Compiled> {
        const REGEXP: u64 = 3;
        let (code, program) =
            (self.description(holder, Bytes::at(words, 8).u64()?)?, self.functions.heap.program.clone());
        let (build, heap) = (&program.facts, &mut self.functions.heap);
        let (kind, data, start) = (code.word(build.code_flags)? & 15, code.word(build.code_data)?, code.word(START)?);
        let (table, prologue) =
            (heap.bytes(code.word(build.code_data + 8)?).unwrap_or_default(), heap.remote.up_to(start, 128)?);
        let tier = match kind.cmp(&build.baseline) {
            std::cmp::Ordering::Less => Tier::Other { is_regexp: kind == REGEXP },
            std::cmp::Ordering::Equal => {
                let bytecode = heap.object(data, Type::Bytecode)?;
                let bytes = heap.remote.bytes(bytecode.address + build.bytecode_start, bytecode.word(8)? >> 32)?;
                Tier::Baseline(data, positions::baseline_offsets(&table, &bytes, &build.bytecode_sizes))
            }
            std::cmp::Ordering::Greater => self.optimised(data, &table)?,
        };
        Some(Compiled { start, prologue, tier })
    }

    /// The compiled code that holds an address.
    pub(super) fn compiled(&mut self, address: u64, time: u64) -> Option<Arc<Compiled>> {
        let remote = &self.functions.heap.remote;
        match self.holders.get(&address) {
            Some(&Ok(holder)) => {
                if let Some(known) = current(self.compiled.get_mut(&holder), time, || remote.array(holder)) {
                    return Some(known);
                }
                // Whatever was thought to be in it may now be in something else.
                self.compiled.remove(&holder);
                self.holders.retain(|_, it| *it != Ok(holder));
            }
            Some(&Err(when)) if time < when + 100 * FRESH => return None,
            _ => {}
        }
        if self.holders.len() + self.bytecodes.len() >= MOST_KEPT {
            (self.bytecodes, self.compiled, self.holders) = Default::default();
        }
        let holder = self.holder(address);
        self.holders.insert(address, holder.ok_or(time));
        let words = self.functions.heap.remote.array(holder?)?;
        if self.compiled.get(&holder?).is_none_or(|known| known.words != words) {
            let value = Arc::new(self.read(holder?, &words)?);
            self.compiled.insert(holder?, Kept { value, words, seen: time });
        }
        Some(self.compiled[&holder?].value.clone())
    }
}
