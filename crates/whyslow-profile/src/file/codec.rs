//! Each chunk type's number and encoding.
//!
//! `postcard` is not self-describing. Once a type is released, neither its number nor the layout of anything inside it
//! may change: new data gets a new type.

use crate::operands::OperandColumns;
use crate::samples::SampleColumns;
use crate::spans::SpanColumns;
use crate::{Chunk, Id, ModuleId, Symbols};

const META: u16 = 1;
const PROGRESS: u16 = 2;
const NOTE: u16 = 3;
const MODULES: u16 = 4;
const FRAMES: u16 = 5;
const STACKS: u16 = 6;
const PROCESSES: u16 = 7;
const THREADS: u16 = 8;
const SAMPLES: u16 = 9;
const SYMBOLS: u16 = 10;
const SOURCE: u16 = 11;
const END: u16 = 12;
const WAITS: u16 = 13;
const SPANS: u16 = 14;
const HEAP: u16 = 15;
const MEMORY: u16 = 16;
const OPERANDS: u16 = 17;
const CLUES: u16 = 18;
const USAGE: u16 = 19;
const CALLS: u16 = 20;
const TRACING: u16 = 21;
const MORE_SYMBOLS: u16 = 22;
const ROLES: u16 = 23;
const COLLECTIONS: u16 = 24;
const TRAILS: u16 = 25;
const ACCESSES: u16 = 26;
const MARKS: u16 = 27;
const RUNS: u16 = 40;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Neighbouring ids and addresses are close, so their differences are small and repeat.
fn to_steps<'a>(values: impl Iterator<Item = &'a mut u64>) {
    let mut last = 0;
    values.for_each(|value| *value = value.wrapping_sub(std::mem::replace(&mut last, *value)));
}

fn from_steps<'a>(values: impl Iterator<Item = &'a mut u64>) {
    let mut last = 0;
    for value in values {
        *value = value.wrapping_add(last);
        last = *value;
    }
}

/// Ids as signed differences from the one before.
fn id_steps(ids: impl Iterator<Item = impl Id>) -> Vec<i64> {
    let mut last = 0;
    ids.map(|id| id.index() as i64 - std::mem::replace(&mut last, id.index() as i64)).collect()
}

fn ids<I: Id>(steps: &[i64]) -> impl Iterator<Item = I> + '_ {
    crate::samples::times(steps).map(|(_, index)| I::at(index as usize))
}

pub(super) fn encode(chunk: &Chunk) -> Result<(u16, Vec<u8>), Failure> {
    use postcard::to_stdvec as pack;
    Ok(match chunk {
        Chunk::Meta(meta) => (META, serde_json::to_vec(meta)?),
        Chunk::Progress(progress) => (PROGRESS, serde_json::to_vec(progress)?),
        Chunk::Note(note) => (NOTE, pack(note)?),
        Chunk::Modules(modules) => (MODULES, pack(modules)?),
        Chunk::Frames(frames) => (FRAMES, pack(frames)?),
        Chunk::Stacks(stacks) => {
            let callers = id_steps(stacks.iter().map(|stack| stack.0));
            (STACKS, pack(&(callers, id_steps(stacks.iter().map(|stack| stack.1))))?)
        }
        Chunk::Processes(processes) => (PROCESSES, pack(processes)?),
        Chunk::Threads(threads) => (THREADS, pack(threads)?),
        Chunk::Samples(samples) => (SAMPLES, pack(&SampleColumns::new(samples))?),
        Chunk::Symbols(module, symbols) | Chunk::MoreSymbols(module, symbols) => {
            let mut symbols = symbols.clone();
            to_steps(symbols.ranges.iter_mut().map(|range| &mut range.start));
            (if matches!(chunk, Chunk::Symbols(..)) { SYMBOLS } else { MORE_SYMBOLS }, pack(&(module, symbols))?)
        }
        Chunk::Waits(waits) => (WAITS, pack(waits)?),
        Chunk::Spans(spans) => (SPANS, pack(&SpanColumns::new(spans))?),
        Chunk::Heap(entries) => (HEAP, pack(entries)?),
        Chunk::Memory(levels) => (MEMORY, pack(levels)?),
        Chunk::Operands(operands) => (OPERANDS, pack(&OperandColumns::new(operands))?),
        Chunk::Clues(clues) => (CLUES, pack(clues)?),
        Chunk::Usage(readings) => (USAGE, pack(readings)?),
        Chunk::Calls(calls) => (CALLS, pack(calls)?),
        Chunk::Tracing(tracing) => (TRACING, serde_json::to_vec(tracing)?),
        Chunk::Trails(trails) => (TRAILS, pack(trails)?),
        Chunk::Accesses(all) => (ACCESSES, pack(all)?),
        Chunk::Runs(all) => (RUNS, pack(all)?),
        Chunk::Marks(all) => (MARKS, pack(all)?),
        Chunk::Roles(roles) => (ROLES, pack(roles)?),
        Chunk::Collections(all) => (COLLECTIONS, pack(all)?),
        Chunk::Source(files) => (SOURCE, pack(files)?),
        Chunk::End => (END, Vec::new()),
    })
}

/// The chunk, or `None` for a type that this version does not know.
pub(super) fn decode(kind: u16, bytes: &[u8]) -> Result<Option<Chunk>, Failure> {
    use postcard::from_bytes as unpack;
    const RAGGED: &str = "its columns differ in length";
    Ok(Some(match kind {
        META => Chunk::Meta(serde_json::from_slice(bytes)?),
        PROGRESS => Chunk::Progress(serde_json::from_slice(bytes)?),
        NOTE => Chunk::Note(unpack(bytes)?),
        MODULES => Chunk::Modules(unpack(bytes)?),
        FRAMES => Chunk::Frames(unpack(bytes)?),
        STACKS => {
            let (callers, frames): (Vec<i64>, Vec<i64>) = unpack(bytes)?;
            if callers.len() != frames.len() {
                return Err(RAGGED.into());
            }
            Chunk::Stacks(ids(&callers).zip(ids(&frames)).collect())
        }
        PROCESSES => Chunk::Processes(unpack(bytes)?),
        THREADS => Chunk::Threads(unpack(bytes)?),
        SAMPLES => Chunk::Samples(unpack::<SampleColumns>(bytes)?.rows().ok_or(RAGGED)?),
        SYMBOLS | MORE_SYMBOLS => {
            let (module, mut symbols): (ModuleId, Box<Symbols>) = unpack(bytes)?;
            from_steps(symbols.ranges.iter_mut().map(|range| &mut range.start));
            if kind == SYMBOLS { Chunk::Symbols(module, symbols) } else { Chunk::MoreSymbols(module, symbols) }
        }
        TRAILS => Chunk::Trails(unpack(bytes)?),
        ACCESSES => Chunk::Accesses(unpack(bytes)?),
        RUNS => Chunk::Runs(unpack(bytes)?),
        MARKS => Chunk::Marks(unpack(bytes)?),
        ROLES => Chunk::Roles(unpack(bytes)?),
        COLLECTIONS => Chunk::Collections(unpack(bytes)?),
        WAITS => Chunk::Waits(unpack(bytes)?),
        SPANS => Chunk::Spans(unpack::<SpanColumns>(bytes)?.rows().ok_or(RAGGED)?),
        HEAP => Chunk::Heap(unpack(bytes)?),
        MEMORY => Chunk::Memory(unpack(bytes)?),
        OPERANDS => Chunk::Operands(unpack::<OperandColumns>(bytes)?.rows().ok_or(RAGGED)?),
        CLUES => Chunk::Clues(unpack(bytes)?),
        USAGE => Chunk::Usage(unpack(bytes)?),
        CALLS => Chunk::Calls(unpack(bytes)?),
        TRACING => Chunk::Tracing(serde_json::from_slice(bytes)?),
        SOURCE => Chunk::Source(unpack(bytes)?),
        END => Chunk::End,
        _ => return Ok(None),
    }))
}
