//! The likeliest ways through a function, and what depends on what along them.

use whyslow_binary::instruction::RegisterSet;

use super::listing::Listing;

/// A longer way round a loop is no single path that the CPU repeats.
const LONGEST_LAP: usize = 600;
/// Outside a loop, how many instructions back to look.
const LOOK_BACK: usize = 48;

pub(crate) struct Paths<'a> {
    pub(crate) listing: &'a Listing<'a>,
    /// Each block's samples, with those of what it calls.
    pub(crate) heat: Vec<f64>,
}

impl Paths<'_> {
    /// The instructions of the hottest way round the innermost loop of `start`, from there.
    pub(crate) fn lap(&self, start: usize) -> Option<Vec<usize>> {
        let listing = self.listing;
        let a_loop = listing.blocks[start].in_loop?;
        let choices = |block: usize| {
            let mut next = listing.blocks[block].successors.clone();
            next.retain(|&next| listing.is_in(next, a_loop));
            next.sort_by(|&a, &b| self.heat[a].total_cmp(&self.heat[b]));
            next
        };
        let mut seen = rustc_hash::FxHashSet::default();
        let mut way = vec![(start, choices(start))];
        while seen.len() < LONGEST_LAP {
            match way.last_mut()?.1.pop() {
                Some(next) if next == start => {
                    let lap: Vec<usize> = way.iter().flat_map(|&(block, _)| listing.working(block)).collect();
                    return (lap.len() <= LONGEST_LAP).then_some(lap);
                }
                Some(next) if seen.insert(next) => way.push((next, choices(next))),
                Some(_) => {}
                None => drop(way.pop()),
            }
        }
        None
    }

    /// What most likely ran before instruction `at`, latest first. In a loop it ends with `at` itself, a lap earlier.
    pub(crate) fn lead_up(&self, at: usize) -> Vec<usize> {
        let (listing, mut block) = (self.listing, self.listing.block_of[at]);
        if let Some(mut lap) = self.lap(block)
            && let Some(position) = lap.iter().position(|&other| other == at)
        {
            lap.rotate_left(position);
            lap.reverse();
            return lap;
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
