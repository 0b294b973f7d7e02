//! Which of a module's functions can have their calls traced, and the code that does it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};

use crate::symbols::{Entry, stubs};
use crate::unwind::{Cfa, Cfi, Restore};
use crate::{Image, arch};

/// Why a function cannot be patched safely.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Obstacle {
    #[error("it is shorter than the jump that would replace its start")]
    Short,
    #[error("one of its first instructions cannot be moved")]
    Instruction,
    #[error("a jump leads into its first five bytes")]
    JumpInto,
    #[error("a loop goes back to its first instruction, and would count as calls")]
    Loop,
    #[error("no unwind table shows that it is entered by a call")]
    NotCalled,
    #[error("it reads its own return address")]
    ReturnAddress,
    #[error("it ends by jumping to a function, such as dlopen, that looks at who called it")]
    HandsOn,
    #[error("it only picks one of several versions for this CPU; trace that version")]
    Resolver,
    #[error("Go moves stacks, and must know every return address on them")]
    Go,
    #[error("JavaScript may call it, and V8 must then know its return address")]
    V8,
}

/// A 32-bit displacement in the trampolines that leads into the module.
#[derive(Clone, Copy, Debug)]
pub struct Fixup {
    /// Where it is.
    pub position: usize,
    /// The position that it counts from.
    pub from: usize,
    /// The module's address that it must lead to.
    pub target: u64,
}

/// A jump to write.
#[derive(Clone, Copy, Debug)]
pub struct Patch {
    /// The function.
    pub address: u64,
    /// Its trampoline's position.
    pub trampoline: usize,
    /// The bytes that the jump replaces.
    pub replaced: [u8; 5],
}

/// Trampolines that can be put anywhere near the module. Their first word must hold the address of the entry probe.
#[derive(Debug, Default)]
pub struct Plan {
    /// The trampolines.
    pub code: Vec<u8>,
    /// What must be filled in once their address is known.
    pub fixups: Vec<Fixup>,
    /// The jumps to them.
    pub patches: Vec<Patch>,
}

/// Each direct jump or call into the first bytes of one of `wanted`, other than a call of it, by target and with its source.
fn intrusions(image: &Image, all: &[Entry], wanted: &[(&Entry, u32)]) -> BTreeMap<u64, Vec<u64>> {
    let near: rustc_hash::FxHashSet<u64> =
        wanted.iter().flat_map(|(it, _)| it.address..it.address + arch::JUMP_BYTES).collect();
    let (mut found, elf) = (BTreeMap::<u64, Vec<u64>>::new(), image.elf());
    for section in elf.iter().flat_map(|elf| elf.sections()).filter(|section| section.kind() == SectionKind::Text) {
        // Decoding starts afresh at each function, in case data lies between them.
        let (start, end) = (section.address(), section.address().saturating_add(section.size()));
        let inside = all.iter().map(|it| it.address).filter(|address| (start..end).contains(address));
        let bounds: Vec<u64> = [start].into_iter().chain(inside).chain([end]).collect();
        for pair in bounds.windows(2) {
            arch::each_branch(
                image.bytes_at(&(pair[0]..pair[1])).unwrap_or_default(),
                pair[0],
                |source, target, is_call| {
                    let is_plain_call = || is_call && all.binary_search_by_key(&target, |it| it.address).is_ok();
                    if near.contains(&target) && !is_plain_call() {
                        found.entry(target).or_default().push(source);
                    }
                },
            );
        }
    }
    found
}

/// A module, surveyed for what stands in the way of patching.
pub struct Survey<'a> {
    image: &'a Image,
    all: &'a [Entry],
    cfi: Cfi,
    intrusions: BTreeMap<u64, Vec<u64>>,
    is_go: bool,
    /// Whether it has V8 in it, and whether it uses a V8 from elsewhere.
    has_v8: bool,
    uses_v8: bool,
    /// The slots and the stubs of the loader's functions that go by their caller's module.
    loader_slots: Vec<u64>,
    loader_stubs: Vec<Range<u64>>,
    /// The places in code that the loader rewrites.
    relocated: BTreeSet<u64>,
}

impl<'a> Survey<'a> {
    /// `all` are the module's functions by address. Only those in `wanted` can be planned for.
    pub fn new(image: &'a Image, all: &'a [Entry], wanted: &[(&Entry, u32)]) -> Self {
        const BY_CALLER: [&[u8]; 4] = [b"dlopen", b"dlmopen", b"dlsym", b"dlvsym"];
        let (mut loader_slots, mut loader_stubs, mut relocated) = (Vec::new(), Vec::new(), BTreeSet::new());
        if let Some(elf) = image.elf() {
            let code = all.first().map_or(0, |it| it.address)..all.last().map_or(0, |it| it.address + it.size);
            let symbols =
                elf.dynamic_symbols().filter(|it| it.name_bytes().is_ok_and(|name| BY_CALLER.contains(&name)));
            let symbols = Vec::from_iter(symbols.map(|it| RelocationTarget::Symbol(it.index())));
            for (place, relocation) in elf.dynamic_relocations().into_iter().flatten() {
                loader_slots.extend(symbols.contains(&relocation.target()).then_some(place));
                relocated.extend(code.contains(&place).then_some(place));
            }
            let stubs = if symbols.is_empty() { Vec::new() } else { stubs(image, &elf) };
            loader_stubs.extend(
                stubs.into_iter().filter(|it| it.1.is_some_and(|name| BY_CALLER.contains(&name))).map(|it| it.0),
            );
        }
        let (cfi, intrusions, is_go) = (Cfi::new(image), intrusions(image, all, wanted), crate::go::is_go(image));
        let has_v8 = all.iter().any(|it| it.name.starts_with("v8::Isolate::"));
        let is_v8s = |it: object::Symbol<'_, '_>| {
            it.is_undefined() && it.name_bytes().is_ok_and(|name| name.starts_with(b"_ZN2v8"))
        };
        let uses_v8 = image.elf().is_some_and(|elf| elf.dynamic_symbols().any(is_v8s));
        Self { image, all, cfi, intrusions, is_go, has_v8, uses_v8, loader_slots, loader_stubs, relocated }
    }

    /// Whether tail calls lead to one of the loader's functions, which would take our stub for its caller.
    fn hands_on(&self, entry: &Entry) -> bool {
        const MOST_FOLLOWED: usize = 64;
        let (mut reached, mut next) = (vec![entry], 0);
        while let Some(&Entry { address, size, .. }) = reached.get(next).copied().filter(|_| next < MOST_FOLLOWED) {
            let (code, mut targets) = (self.image.bytes_at(&(address..address + size)).unwrap_or_default(), Vec::new());
            arch::each_branch(code, address, |_, target, is_call| targets.extend((!is_call).then_some(target)));
            if arch::stub_slots(code, address).any(|(_, slot)| self.loader_slots.contains(&slot))
                || targets.iter().any(|target| self.loader_stubs.iter().any(|stub| stub.contains(target)))
            {
                return true;
            }
            for nth in targets.iter().filter_map(|target| self.all.binary_search_by_key(target, |it| it.address).ok()) {
                if reached.iter().all(|it| it.address != self.all[nth].address) {
                    reached.push(&self.all[nth]);
                }
            }
            next += 1;
        }
        false
    }

    fn check(&self, entry: &Entry) -> Result<(), Obstacle> {
        const LONGEST_INSTRUCTION: u64 = 15;
        let (image, start) = (self.image, entry.address);
        let (code, first_bytes) =
            (image.bytes_at(&(start..start + entry.size)).unwrap_or_default(), start + 1..start + arch::JUMP_BYTES);
        let is_called = self.cfi.rule(image, start).is_some_and(|rule| {
            let returns = rule.restores.iter().any(|it| matches!(it, (arch::PC, Restore::At(-8))));
            matches!(rule.cfa, Cfa::Offset(arch::SP, 8)) && returns
        });
        let (tables, next) =
            (arch::table_targets(image, code, start), self.all.partition_point(|it| it.address <= start));
        let is_own = |source: &u64| (start..start + entry.size).contains(source);
        let obstacles = [
            (self.is_go, Obstacle::Go),
            // The C libraries that are linked in beside V8 are never its callbacks.
            (
                self.uses_v8 || self.has_v8 && (entry.name.contains(['(', ':']) || entry.name.starts_with("Builtins_")),
                Obstacle::V8,
            ),
            (entry.is_resolver, Obstacle::Resolver),
            (!is_called || code.is_empty(), Obstacle::NotCalled),
            (self.all.get(next).is_some_and(|next| first_bytes.contains(&next.address)), Obstacle::Short),
            (self.intrusions.range(first_bytes.clone()).next().is_some(), Obstacle::JumpInto),
            (first_bytes.clone().any(|address| tables.contains(&address)), Obstacle::JumpInto),
            (
                self.intrusions.get(&start).is_some_and(|sources| sources.iter().any(is_own))
                    || tables.contains(&start),
                Obstacle::Loop,
            ),
            (arch::reads_return_address(image, &self.cfi, code, start), Obstacle::ReturnAddress),
            (!self.loader_slots.is_empty() && self.hands_on(entry), Obstacle::HandsOn),
            (
                self.relocated.range(start..start + arch::JUMP_BYTES + LONGEST_INSTRUCTION).next().is_some(),
                Obstacle::Instruction,
            ),
        ];
        obstacles.into_iter().find(|it| it.0).map_or(Ok(()), |it| Err(it.1))
    }

    /// Plans for `wanted`, each with the number that its probes get, and gives the outcome for each in turn.
    ///
    /// `header` bytes are left free before the trampolines.
    pub fn plan(&self, wanted: &[(&Entry, u32)], header: usize) -> (Plan, Vec<Result<(), Obstacle>>) {
        let mut plan = Plan { code: vec![0; header], ..Plan::default() };
        let add = |&(entry, number): &(&Entry, u32)| {
            self.check(entry)?;
            let code = self.image.bytes_from(entry.address);
            let replaced = *code.first_chunk().ok_or(Obstacle::Short)?;
            plan.code.resize(plan.code.len().next_multiple_of(16), 0xcc);
            let (trampoline, fixups) = (plan.code.len(), plan.fixups.len());
            plan.add_trampoline(code, entry.address, entry.size, number)
                .inspect_err(|_| plan.fixups.truncate(fixups))?;
            plan.patches.push(Patch { address: entry.address, trampoline, replaced });
            Ok(())
        };
        let outcomes = wanted.iter().map(add).collect();
        (plan, outcomes)
    }
}
