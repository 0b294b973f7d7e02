//! Which of a module's functions can have their calls traced, and the code that does it.

use std::collections::BTreeMap;

use object::{Object, ObjectSection, SectionKind};

use crate::symbols::Entry;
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
    #[error("it only picks one of several versions for this CPU; trace that version")]
    Resolver,
    #[error("Go moves stacks, and must know every return address on them")]
    Go,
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

struct Planner<'a> {
    image: &'a Image,
    all: &'a [Entry],
    cfi: Cfi,
    intrusions: BTreeMap<u64, Vec<u64>>,
    is_go: bool,
}

impl Planner<'_> {
    fn check(&self, entry: &Entry) -> Result<(), Obstacle> {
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
        ];
        obstacles.into_iter().find(|it| it.0).map_or(Ok(()), |it| Err(it.1))
    }
}

impl Plan {
    /// Plans for `wanted`, each with the number that its probes get, and gives the outcome for each in turn.
    ///
    /// `all` are the module's functions by address, and `header` bytes are left free before the trampolines.
    pub fn new(
        image: &Image,
        all: &[Entry],
        wanted: &[(&Entry, u32)],
        header: usize,
    ) -> (Self, Vec<Result<(), Obstacle>>) {
        let is_go = image
            .elf()
            .is_some_and(|elf| [".gopclntab", ".go.buildinfo"].iter().any(|it| elf.section_by_name(it).is_some()));
        let planner = Planner { image, all, cfi: Cfi::new(image), intrusions: intrusions(image, all, wanted), is_go };
        let mut plan = Self { code: vec![0; header], ..Self::default() };
        let add = |&(entry, number): &(&Entry, u32)| {
            planner.check(entry)?;
            let code = image.bytes_from(entry.address);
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
