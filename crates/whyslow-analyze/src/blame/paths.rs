//! The likeliest ways through a function, and what depends on what along them.

use std::cell::OnceCell;

use whyslow_binary::instruction::RegisterSet;

use super::listing::Listing;

/// A longer way round a loop is no single path that the CPU repeats.
const LONGEST_LAP: usize = 600;
const MOST_BLOCKS: usize = 150;
/// Outside a loop, how many instructions back to look.
const LOOK_BACK: usize = 48;

pub(crate) struct Paths<'a> {
    pub(crate) listing: &'a Listing<'a>,
    /// Each block's samples, with those of what it calls.
    pub(crate) heat: Vec<f64>,
    laps: Vec<OnceCell<Option<Vec<usize>>>>,
}

impl<'a> Paths<'a> {
    pub(crate) fn new(listing: &'a Listing<'a>, heat: Vec<f64>) -> Self {
        Self { listing, laps: vec![OnceCell::new(); heat.len()], heat }
    }

    /// The instructions of the hottest way round the innermost loop of `start`, from there.
    pub(crate) fn lap(&self, start: usize) -> Option<&[usize]> {
        self.laps[start].get_or_init(|| self.find_lap(start)).as_deref()
    }

    fn find_lap(&self, start: usize) -> Option<Vec<usize>> {
        let (listing, a_loop) = (self.listing, self.listing.blocks[start].in_loop?);
        let (mut seen, mut way) = (rustc_hash::FxHashSet::default(), vec![start]);
        while seen.len() < MOST_BLOCKS {
            let next = listing.blocks[*way.last()?].successors.iter().copied();
            let open = next.filter(|&next| listing.is_in(next, a_loop) && !seen.contains(&next));
            match open.max_by(|&a, &b| self.heat[a].total_cmp(&self.heat[b])) {
                Some(next) if next == start => {
                    let lap: Vec<usize> = way.iter().flat_map(|&block| listing.working(block)).collect();
                    return (lap.len() <= LONGEST_LAP).then_some(lap);
                }
                Some(next) => way.extend(seen.insert(next).then_some(next)),
                None => way.truncate(way.len() - 1),
            }
        }
        None
    }

    /// What most likely ran before instruction `at`, latest first. In a loop it ends with `at` itself, a lap earlier.
    pub(crate) fn lead_up(&self, at: usize) -> Vec<usize> {
        let (listing, mut block) = (self.listing, self.listing.block_of[at]);
        if let Some(lap) = self.lap(block)
            && let Some(position) = lap.iter().position(|&other| other == at)
        {
            return lap[position..].iter().chain(&lap[..position]).rev().copied().collect();
        }
        let mut before: Vec<usize> = (listing.blocks[block].instructions.start..at).rev().take(LOOK_BACK).collect();
        while before.len() < LOOK_BACK {
            let earlier = listing.blocks[block].predecessors.iter().copied().filter(|&earlier| earlier < block);
            let Some(hottest) = earlier.max_by(|&a, &b| self.heat[a].total_cmp(&self.heat[b])) else { break };
            block = hottest;
            before.extend(listing.working(block).rev().take(LOOK_BACK));
        }
        before
    }

    /// Those of `lead_up` that the values of `registers` come from, latest first.
    pub(crate) fn slice(&self, lead_up: impl IntoIterator<Item = usize>, mut registers: RegisterSet) -> Vec<usize> {
        let feeds = |&at: &usize| {
            let instruction = &self.listing.instructions[at];
            let feeds = instruction.writes.meets(registers);
            if feeds {
                registers = (registers - instruction.writes) | instruction.inputs();
            }
            feeds
        };
        lead_up.into_iter().filter(feeds).collect()
    }

    /// Whether instruction `at` waits for its own result of the lap before.
    pub(crate) fn feeds_itself(&self, at: usize) -> bool {
        self.slice(self.lead_up(at), self.listing.instructions[at].inputs()).contains(&at)
    }

    /// How much `register` has grown by over `instructions`, if only constants were added to it.
    pub(crate) fn growth(&self, instructions: &[usize], register: RegisterSet) -> Option<i64> {
        let changes = instructions.iter().map(|&at| &self.listing.instructions[at]);
        changes.filter(|it| it.writes.meets(register)).map(|it| it.step.map(i64::from)).sum()
    }
}
