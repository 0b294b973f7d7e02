//! The samples and operands of every function whose code was saved, by instruction.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use rustc_hash::FxHashMap;
use whyslow_binary::arch;
use whyslow_binary::instruction::{Core, Flow, Kind};
use whyslow_profile::{Basis, Code, Frame, FrameId, FunctionId, ModuleId, ModuleKind, Profile, Sample, StackId, Table};

use super::addresses::Addresses;
use super::listing::Listing;
use super::measured::Measured;

/// An instruction: its listing's position, and its own in that.
pub(crate) type At = (usize, usize);

/// The samples that bear on one instruction.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// Interrupts that came here.
    pub(crate) interrupts: f64,
    /// Those of them that belong to the call of this function.
    pub(crate) given: f64,
    /// Samples that the hardware put here.
    pub(crate) precise: f64,
    /// For a call, the interrupts at its callee's entry that belong to it.
    pub(crate) taken: f64,
    /// For a computed call, the interrupts after the first instruction of each callee, with that instruction.
    pub(crate) arrivals: BTreeMap<At, f64>,
    /// Samples in what it calls, or in the kernel on its behalf.
    pub(crate) callees: f64,
    /// For a computed call, those samples by the frame called.
    pub(crate) targets: BTreeMap<FrameId, f64>,
}

pub(crate) struct Evidence<'a> {
    pub(crate) profile: &'a Profile,
    pub(crate) core: Core,
    pub(crate) listings: Vec<Listing<'a>>,
    pub(crate) tallies: Vec<FxHashMap<usize, Tally>>,
    pub(crate) addresses: Addresses<'a>,
    pub(crate) measured: Measured<'a>,
    /// The instruction of each frame.
    pub(crate) frames: Table<FrameId, Option<At>>,
    /// The interrupts of each stack as it was sampled. Samples of unequal weight count in proportion.
    pub(crate) interrupts: Table<StackId, f64>,
    /// The stacks whose interrupts belong to the call that led to them.
    pub(crate) called: Table<StackId, bool>,
    /// All the samples.
    pub(crate) total: f64,
    /// The computed calls that are mispredicted.
    pub(crate) dispatches: Vec<At>,
}

/// A function, and for generated code the start of one compilation of it.
type Key = (ModuleId, FunctionId, u64);

fn key(profile: &Profile, module: ModuleId, piece: &Code) -> Key {
    (module, piece.function, if profile.modules[module].kind == ModuleKind::Anonymous { piece.start } else { 0 })
}

/// The function whose saved code a frame may be in.
fn function(profile: &Profile, frame: &Frame) -> Option<Key> {
    let &Frame::Code { module, address } = frame else { return None };
    Some(key(profile, module, profile.symbols.get(&module)?.code_at(address)?))
}

/// The functions that have at least `least` of the weight, in themselves and in their direct callees.
fn listings<'a>(profile: &'a Profile, core: &Core, weights: &Table<StackId, [u64; 2]>, least: u64) -> Vec<Listing<'a>> {
    if !profile.meta.machine.is_decodable() {
        return Vec::new();
    }
    let (functions, mut heat) = (profile.frames.map(|frame| function(profile, frame)), FxHashMap::default());
    for (stack, weights) in weights.iter().filter(|(_, weights)| **weights != [0; 2]) {
        for function in profile.stacks.frames(stack).take(2).filter_map(|frame| functions[frame]) {
            *heat.entry(function).or_insert(0u64) += weights[0] / 2 + weights[1] / 2;
        }
    }
    let mut pieces: BTreeMap<Key, Vec<&Code>> = BTreeMap::new();
    for (&module, symbols) in &profile.symbols {
        let is_hot = |code: &&Code| heat.get(&key(profile, module, code)).is_some_and(|&half| half >= least / 2);
        for code in symbols.code.iter().filter(|code| !code.bytes.is_empty()).filter(is_hot) {
            pieces.entry(key(profile, module, code)).or_default().push(code);
        }
    }
    read_all(&Vec::from_iter(pieces), core)
}

/// Reads the functions on several cores, and keeps their order.
fn read_all<'a>(functions: &[(Key, Vec<&'a Code>)], core: &Core) -> Vec<Listing<'a>> {
    /// Fewer are not worth a thread.
    const EACH: usize = 16;
    let (next, done) = (AtomicUsize::new(0), Vec::from_iter(functions.iter().map(|_| OnceLock::new())));
    let work = || {
        while let nth = next.fetch_add(1, Relaxed)
            && let Some(((module, ..), pieces)) = functions.get(nth)
        {
            done[nth].get_or_init(|| Listing::new(*module, pieces.clone(), core));
        }
    };
    thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(functions.len() / EACH);
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
        work();
    });
    done.into_iter().filter_map(OnceLock::into_inner).collect()
}

fn locate(profile: &Profile, listings: &[Listing<'_>], frame: &Frame) -> Option<At> {
    let &Frame::Code { address, .. } = frame else { return None };
    let listing =
        listings.binary_search_by_key(&function(profile, frame)?, |it| key(profile, it.module, it.pieces[0])).ok()?;
    Some((listing, listings[listing].at(address)?))
}

impl<'a> Evidence<'a> {
    /// Functions with under `least_share` of the samples are left out, since reading their code takes most of the time.
    pub(crate) fn new(profile: &'a Profile, samples: impl Iterator<Item = &'a Sample>, least_share: f64) -> Self {
        let core = arch::core(&profile.meta.machine);
        let mut weights = Table::filled(profile.stacks.count(), [0u64; 2]);
        let (mut count, mut weight) = (0u64, 0);
        for sample in samples {
            weights[sample.stack][usize::from(sample.basis != Basis::Interrupt)] += sample.weight;
            (count, weight) = (count + 1, weight + sample.weight);
        }
        for (&moved, &sampled) in &profile.sampled_at {
            weights[sampled][0] += std::mem::take(&mut weights[moved][0]);
        }
        let listings = listings(profile, &core, &weights, (weight as f64 * least_share) as u64);
        let period = weight.max(1) as f64 / count.max(1) as f64;
        let mut evidence = Self {
            profile,
            core,
            tallies: vec![FxHashMap::default(); listings.len()],
            addresses: Addresses::new(profile),
            measured: Measured::new(profile, period),
            frames: profile.frames.map(|frame| locate(profile, &listings, frame)),
            interrupts: weights.map(|weights| weights[0] as f64 / period),
            called: Table::filled(profile.stacks.count(), false),
            total: count as f64,
            dispatches: Vec::new(),
            listings,
        };
        evidence.tally(&weights.map(|weights| weights[1] as f64 / period));
        evidence.settle_calls();
        evidence
    }

    fn entry(&mut self, (listing, at): At) -> &mut Tally {
        self.tallies[listing].entry(at).or_default()
    }

    /// The instruction that a stack is at.
    pub(crate) fn leaf(&self, stack: StackId) -> Option<At> {
        self.frames[self.profile.stacks.split(stack)?.1]
    }

    fn tally(&mut self, exact: &Table<StackId, f64>) {
        let stacks = &self.profile.stacks;
        let mut below: Table<StackId, f64> = Table::filled(stacks.count(), 0.0);
        for (stack, caller, frame) in stacks.iter().rev() {
            let inclusive = below[stack] + self.interrupts[stack] + exact[stack];
            below[caller] += inclusive;
            if let Some((listing, at)) = self.leaf(caller).filter(|_| inclusive > 0.0) {
                let instructions = &self.listings[listing].instructions;
                // A thread in the kernel is seen at the instruction that it will come back to.
                let in_system_call = at > 0 && instructions[at - 1].kind == Kind::SystemCall;
                let is_computed = instructions[at].flow == Flow::IndirectCall;
                let tally = self.entry((listing, at - usize::from(in_system_call)));
                tally.callees += inclusive;
                if is_computed {
                    *tally.targets.entry(frame).or_default() += inclusive;
                }
            }
            if let Some(at) = self.frames[frame].filter(|_| self.interrupts[stack] + exact[stack] > 0.0) {
                self.entry(at).interrupts += self.interrupts[stack];
                self.entry(at).precise += exact[stack];
            }
        }
    }

    /// For an instruction near a function's entry: the entry, and the instructions that have worked since.
    fn since_entry(&self, (listing, at): At) -> Option<(u64, Vec<usize>)> {
        let listing = &self.listings[listing];
        let first = listing.blocks[listing.block_of[at]].instructions.start;
        let is_near = at - first <= 2 && listing.is_entry(first) && listing.depth(listing.block_of[at]) == 0;
        is_near.then(|| {
            let working = listing.working(listing.block_of[at]).take_while(|&earlier| earlier < at);
            (listing.instructions[first].address, working.collect())
        })
    }

    /// A slow call shows at its callee's entry, and a mispredicted one an instruction later.
    fn settle_calls(&mut self) {
        let mut arrivals = Vec::new();
        for (stack, caller, frame) in self.profile.stacks.iter() {
            let samples = self.interrupts[stack];
            let Some((leaf, call)) = self.frames[frame].zip(self.leaf(caller)).filter(|_| samples > 0.0) else {
                continue;
            };
            let Some((entry, done)) = self.since_entry(leaf) else { continue };
            let is_same_module = self.listings[leaf.0].module == self.listings[call.0].module;
            match (self.listings[call.0].instructions[call.1].flow, &done[..]) {
                // It was reached by a jump from the function that was called.
                (Flow::Call(Some(callee)), _) if is_same_module && callee != entry => {}
                (Flow::Call(_) | Flow::IndirectCall, []) => self.give(stack, leaf, call),
                (Flow::IndirectCall, &[first]) => {
                    *self.entry(call).arrivals.entry((leaf.0, first)).or_default() += samples;
                    arrivals.push((stack, leaf, call));
                }
                _ => {}
            }
        }
        let mut calls: Vec<At> = arrivals.iter().map(|&(.., call)| call).collect();
        calls.sort_unstable();
        calls.dedup();
        calls.retain(|&call| super::branches::is_mispredicted_call(self, call));
        arrivals.retain(|(.., call)| calls.binary_search(call).is_ok());
        arrivals.into_iter().for_each(|(stack, leaf, call)| self.give(stack, leaf, call));
        self.dispatches = calls;
    }

    fn give(&mut self, stack: StackId, leaf: At, call: At) {
        let samples = self.interrupts[stack];
        self.called[stack] = true;
        self.entry(leaf).given += samples;
        self.entry(call).taken += samples;
        self.entry(call).callees -= samples;
    }

    /// A listing's own samples, once those of calls have been settled.
    pub(crate) fn samples(&self, listing: usize) -> f64 {
        self.tallies[listing].values().map(|it| it.interrupts - it.given + it.precise + it.taken).sum()
    }
}
