//! One function's instructions, with the raw share and the corrected blame of each.

mod choose;
mod loops;
mod source;

use std::collections::BTreeMap;

pub use choose::Error;
pub use loops::{Limit, Link, Loop, Pipeline};
use serde::Serialize;
pub use source::SourceLine;
use whyslow_binary::arch;
use whyslow_binary::instruction::Flow;
use whyslow_profile::{NameId, Symbols};

use crate::blame::{Blame, Listing, Tally};
use crate::{Analysis, Cause, Certainty, Reach, units};

/// With fewer samples than this, the order of a function's instructions is largely chance.
const ENOUGH_SAMPLES: f64 = 100.0;
/// An instruction's use of memory is described from this share of its function, or if addresses were seen.
const WORTH_DESCRIBING: f64 = 0.01;

/// A function that a computed call reached.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Target {
    /// Its name.
    pub function: String,
    /// Its share of the time under the call.
    pub share: f64,
}

/// An instruction. Shares are of the function's own samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(rename = "Instruction"))]
pub struct Row {
    /// Its distance from the function's symbol. A part that the compiler set aside can come before that.
    pub offset: i64,
    /// Its address in the module.
    pub address: u64,
    /// Its disassembly.
    pub text: String,
    /// Its source file.
    pub file: Option<String>,
    /// Its line.
    pub line: Option<u32>,
    /// The line's text.
    pub source: Option<String>,
    /// The functions that it is inlined through, outermost first.
    pub inlined: Vec<String>,
    /// Its basic block.
    pub block: usize,
    /// Its innermost loop.
    #[serde(rename = "loop")]
    pub in_loop: Option<usize>,
    /// The row that it jumps to, counted from 0.
    pub jumps_to: Option<usize>,
    /// Whether it calls a function, or the kernel.
    pub is_call: bool,
    /// The samples that landed on it.
    pub samples: f64,
    /// Their share.
    pub raw_share: f64,
    /// The share that it answers for.
    pub blame_share: f64,
    /// The share of the whole profile that is in what it calls, or in the kernel on its behalf.
    pub callee_share: f64,
    /// Why it is slow, if it stands out and the reason is known.
    pub cause: Option<Cause>,
    /// Whether the CPU's counters showed that cause.
    pub basis: Option<Certainty>,
    /// The same in a sentence.
    pub explanation: Option<String>,
    /// How it moves through memory.
    pub memory: Option<Reach>,
    /// For a computed call, where it went.
    pub targets: Vec<Target>,
}

/// A basic block's totals.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Block {
    /// Its first row.
    pub first_row: usize,
    /// The row after its last.
    pub end_row: usize,
    /// The share of the samples that landed in it.
    pub raw_share: f64,
    /// The share that it answers for.
    pub blame_share: f64,
}

/// The function as a whole.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Overview {
    /// Its name.
    pub function: String,
    /// Its executable or library.
    pub module: String,
    /// The samples that it answers for.
    pub function_samples: f64,
    /// Their share of the profile.
    pub function_share: f64,
    /// The rows that have a cause, the costliest first.
    pub culprits: Vec<usize>,
    /// Where no single instruction explains the time, a sentence that blames a loop or a block instead.
    pub reservation: Option<String>,
    /// Its basic blocks.
    pub blocks: Vec<Block>,
    /// Its loops.
    pub loops: Vec<Loop>,
    /// Its source.
    pub lines: Vec<SourceLine>,
}

/// An annotated function.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Annotation {
    /// The function as a whole.
    pub overview: Overview,
    /// Its instructions, in order of address.
    pub rows: Vec<Row>,
    /// What the reader should know.
    pub warnings: Vec<String>,
}

fn targets(analysis: &Analysis<'_>, tally: &Tally) -> Vec<Target> {
    let (names, all) = (&analysis.names, tally.targets.values().sum::<f64>());
    let mut shares: BTreeMap<NameId, f64> = BTreeMap::new();
    for (&frame, samples) in &tally.targets {
        *shares.entry(names.sites[names.of(frame)[0]].name).or_default() += samples / all;
    }
    let target = |(name, share)| Target { function: names.functions[name].function.to_string(), share };
    let mut targets: Vec<Target> = shares.into_iter().map(target).collect();
    targets.sort_by(|a, b| b.share.total_cmp(&a.share));
    targets
}

/// Each instruction's offset from the entry of its piece, or for a cold piece from the first entry.
fn offsets(listing: &Listing<'_>) -> Vec<i64> {
    let entry = |at: usize| listing.is_entry(at).then_some(listing.instructions[at].address);
    let first = (0..listing.instructions.len()).find_map(entry).unwrap_or(listing.pieces[0].start);
    let mut base = first;
    let offset = |at: usize| {
        if listing.starts_piece(at) {
            base = entry(at).unwrap_or(first);
        }
        listing.instructions[at].address.wrapping_sub(base) as i64
    };
    (0..listing.instructions.len()).map(offset).collect()
}

/// An offset as listings show it.
pub fn label(offset: i64) -> String {
    format!("{}{:#x}", if offset < 0 { '-' } else { '+' }, offset.unsigned_abs())
}

fn texts(analysis: &Analysis<'_>, blame: &Blame<'_>, symbols: &Symbols, offsets: &[i64]) -> Vec<String> {
    let (listing, names) = (blame.listing, &analysis.names);
    let function = |address| {
        let outermost = symbols.inline_chain(symbols.locate(address)?).last()?;
        Some(symbols.functions[outermost.function].name.clone())
    };
    let mut sampled_callees = BTreeMap::new();
    for (_, caller, frame) in analysis.profile.stacks.iter() {
        let call = blame.evidence.leaf(caller).filter(|call| std::ptr::eq(&blame.evidence.listings[call.0], listing));
        let callee = names.name(names.of(frame)[0]);
        if let Some((_, at)) = call.filter(|_| callee.is_real) {
            sampled_callees.entry(at).or_insert(&callee.function);
        }
    }
    let name = |address| {
        let at = listing.at(address)?;
        let sampled = || sampled_callees.get(&at).map(|name| name.to_string());
        match listing.instructions[at].flow {
            Flow::Jump(target) | Flow::Branch(target) => {
                listing.at(target).map(|to| label(offsets[to])).or_else(|| function(target))
            }
            Flow::Call(target) => target.and_then(function).or_else(sampled),
            _ => None,
        }
    };
    listing.pieces.iter().flat_map(|code| arch::texts(&code.bytes, code.start, name)).collect()
}

fn rows(analysis: &Analysis<'_>, blame: &Blame<'_>) -> Vec<Row> {
    let (listing, profile) = (blame.listing, analysis.profile);
    let (symbols, offsets) = (&profile.symbols[&listing.module], offsets(listing));
    let landed = |tally: &Tally| tally.interrupts + tally.precise;
    let all_landed: f64 = blame.tallies.values().map(landed).sum();
    let row = |(at, text): (usize, String)| {
        let (instruction, tally, verdict) = (blame.instruction(at), blame.tallies.get(&at), blame.verdict(at));
        let chain: Vec<_> =
            symbols.locate(instruction.address).into_iter().flat_map(|it| symbols.inline_chain(it)).collect();
        let file = chain.first().and_then(|location| location.file).map(|file| symbols.files[file].clone());
        let line = chain.first().and_then(|location| location.line);
        let was_seen = blame.evidence.addresses.spread((listing.module, instruction.address)).is_some();
        let is_described = was_seen || blame.credit[at] >= WORTH_DESCRIBING * blame.total;
        Row {
            offset: offsets[at],
            address: instruction.address,
            text,
            source: analysis.source_at(file.as_deref(), line),
            file,
            line,
            inlined: chain.iter().rev().skip(1).map(|it| symbols.functions[it.function].name.clone()).collect(),
            block: listing.block_of[at],
            in_loop: listing.blocks[listing.block_of[at]].in_loop,
            jumps_to: instruction.flow.target().and_then(|target| listing.at(target)),
            is_call: instruction.flow.is_call() || instruction.kind == whyslow_binary::instruction::Kind::SystemCall,
            samples: tally.map_or(0.0, landed),
            raw_share: tally.map_or(0.0, landed) / all_landed.max(f64::MIN_POSITIVE),
            blame_share: blame.credit[at] / blame.total,
            callee_share: tally.map_or(0.0, |tally| tally.callees.max(0.0) / blame.evidence.total),
            cause: verdict.as_ref().map(|verdict| verdict.cause),
            basis: verdict.as_ref().map(|verdict| verdict.basis),
            explanation: verdict.map(|verdict| verdict.sentence),
            memory: is_described.then(|| blame.reach(at).cloned()).flatten(),
            targets: tally.map(|tally| targets(analysis, tally)).unwrap_or_default(),
        }
    };
    texts(analysis, blame, symbols, &offsets).into_iter().enumerate().map(row).collect()
}

fn reservation(samples: f64, rows: &[Row], blocks: &[Block], loops: &[Loop]) -> Option<String> {
    /// The instructions with a cause explain a function if they have this much of it.
    const EXPLAINED: f64 = 0.3;
    let explained: f64 = rows.iter().filter(|row| row.cause.is_some()).map(|row| row.blame_share).sum();
    let why = if samples < ENOUGH_SAMPLES {
        format!("With only {}, no instruction can be blamed for sure", units::counted(samples.round() as u64, "sample"))
    } else if explained < EXPLAINED {
        "No single instruction explains the time".into()
    } else {
        return None;
    };
    let (nth, block) = blocks.iter().enumerate().max_by(|a, b| a.1.blame_share.total_cmp(&b.1.blame_share))?;
    let first = &rows[block.first_row];
    let in_loop =
        first.in_loop.map(|it| format!(", and loop {it} around it {}", units::whole_percent(loops[it].blame_share)));
    let share = units::whole_percent(block.blame_share);
    Some(format!("{why}. Block {nth}, at {}, has {share}{}.", label(first.offset), in_loop.unwrap_or_default()))
}

/// Annotates the function called `wanted`, or else the hottest.
pub fn annotate(analysis: &Analysis<'_>, wanted: Option<&str>) -> Result<Annotation, Error> {
    let evidence = analysis.evidence();
    let (id, warnings) = choose::listing(analysis, evidence, wanted)?;
    let (blame, listing) = (Blame::new(evidence, id), &evidence.listings[id]);
    let rows = rows(analysis, &blame);
    let block = |range: &std::ops::Range<usize>| Block {
        first_row: range.start,
        end_row: range.end,
        raw_share: rows[range.clone()].iter().map(|row| row.raw_share).sum(),
        blame_share: rows[range.clone()].iter().map(|row| row.blame_share).sum(),
    };
    let blocks: Vec<Block> = listing.blocks.iter().map(|it| block(&it.instructions)).collect();
    let loops = loops::describe(&blame, &rows, &blocks);
    let mut culprits: Vec<usize> = (0..rows.len()).filter(|&at| rows[at].cause.is_some()).collect();
    culprits.sort_by(|&a, &b| rows[b].blame_share.total_cmp(&rows[a].blame_share));
    let overview = Overview {
        function: analysis.profile.symbols[&listing.module].functions[listing.function].name.clone(),
        module: analysis.profile.modules[listing.module].name(),
        function_samples: blame.total,
        function_share: blame.total / evidence.total,
        culprits,
        reservation: reservation(blame.total, &rows, &blocks, &loops),
        lines: source::lines(analysis.profile, &rows),
        blocks,
        loops,
    };
    Ok(Annotation { overview, rows, warnings })
}
