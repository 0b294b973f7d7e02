//! Finds the interpreter's pointer to its next instruction, among the values of a native frame of its loop.
//!
//! Where it is depends on the compiler, and on the place in the loop. A register that points into bytecode is nearly always
//! it. The stack also has old copies, and those of outer frames, so a slot there must earn its trust.

use std::collections::BTreeMap;
use std::sync::Arc;

use whyslow_binary::arch::REGISTERS;

use super::code::{Code, Objects};
use super::threads::Frame;

/// The registers, and this many words of the stack.
pub(super) const PLACES: usize = REGISTERS + 48;
/// Code that was seen to be there this near to a sample is not looked at again.
const FRESH: u64 = 30_000_000;
/// A place has shown itself once it has been right this often.
const SURE: u32 = 8;
const FRAMES_KEPT: usize = 8;

/// A function, and the address of an instruction in it if that is known.
pub(super) type Spot = (Arc<Code>, Option<u64>);

struct Known {
    code: Arc<Code>,
    /// When it was last known to be there.
    seen: u64,
    /// The addresses of the last frames that ran it.
    frames: Vec<u64>,
}

pub(super) struct Finder {
    objects: Arc<Objects>,
    /// By the start of its bytecode.
    codes: BTreeMap<u64, Known>,
    /// How often a register has pointed into bytecode, or a slot into the same code as a register.
    right: [u32; PLACES],
    /// How often a slot has not.
    wrong: [u32; PLACES],
}

impl Finder {
    pub(super) fn new(objects: Arc<Objects>) -> Self {
        Self { objects, codes: BTreeMap::new(), right: [0; PLACES], wrong: [0; PLACES] }
    }

    fn learn(&mut self, code: &Arc<Code>, seen: u64) -> &mut Known {
        let (start, end) = (code.bytecode.start, code.bytecode.end);
        if !self.codes.get(&start).is_some_and(|known| Arc::ptr_eq(&known.code, code)) {
            // What began inside it has been freed.
            self.codes.extract_if(start..=end, |_, _| true).for_each(drop);
        }
        let known = self.codes.entry(start).or_insert_with(|| Known { code: code.clone(), seen, frames: Vec::new() });
        known.seen = seen;
        known
    }

    pub(super) fn saw(&mut self, frame: &Frame, time: u64) {
        let frames = &mut self.learn(&frame.code, time).frames;
        if !frames.contains(&frame.address) {
            frames.truncate(FRAMES_KEPT - 1);
            frames.insert(0, frame.address);
        }
    }

    fn known(&mut self, next: u64, time: u64) -> Option<&Known> {
        let (&start, known) = self.codes.range_mut(..=next).next_back().filter(|it| it.1.code.holds(next))?;
        if time > known.seen + FRESH {
            if self.objects.still_has(&known.code) == Some(false) {
                self.codes.remove(&start);
                return None;
            }
            known.seen = time;
        }
        self.codes.get(&start)
    }

    fn in_registers(&mut self, values: &[u64; PLACES], time: u64) -> Option<(usize, Arc<Code>)> {
        const SEARCHED: usize = 4;
        let mut registers = Vec::from_iter((0..REGISTERS).filter(|&register| values[register] != 0));
        registers.sort_by_key(|&register| std::cmp::Reverse(self.right[register]));
        let mut known = registers.iter().filter_map(|&it| Some((it, self.known(values[it], time)?.code.clone())));
        if let Some(found) = known.next() {
            return Some(found);
        }
        // No reading has yet seen the code.
        let searched = if self.right.iter().all(|&right| right < SURE) { REGISTERS } else { SEARCHED };
        let around = |it: usize| Some((it, Arc::new(self.objects.code_around(values[it], values.iter().copied())?)));
        let found = registers.into_iter().take(searched).find_map(around)?;
        self.learn(&found.1, time);
        Some(found)
    }

    fn in_slots(&mut self, values: &[u64; PLACES], time: u64) -> Option<(usize, Arc<Code>)> {
        let mut best = None;
        for slot in REGISTERS..PLACES {
            let (right, wrong) = (self.right[slot], self.wrong[slot]);
            let Some(known) = self.known(values[slot], time) else { continue };
            let is_steady = right >= SURE && wrong <= right / 20;
            let has_its_frame = values[..REGISTERS].iter().any(|value| known.frames.contains(value));
            if (is_steady || has_its_frame) && best.as_ref().is_none_or(|(rank, _)| (is_steady, right) > *rank) {
                best = Some(((is_steady, right), (slot, known.code.clone())));
            }
        }
        best.map(|it| it.1)
    }

    /// What one frame of the loop was running, if its values show that. Only a frame that is at work `teaches`.
    pub(super) fn spot(&mut self, values: &[u64; PLACES], time: u64, teaches: bool) -> Option<Spot> {
        let in_register = self.in_registers(values, time);
        if let Some((_, code)) = in_register.as_ref().filter(|_| teaches) {
            for (place, &value) in values.iter().enumerate() {
                let count = if code.holds(value) { &mut self.right[place] } else { &mut self.wrong[place] };
                *count = count.saturating_add(1);
            }
        }
        let (place, code) = in_register.or_else(|| self.in_slots(values, time))?;
        // 3.10 also keeps a pointer to the first instruction.
        let instruction = Some(values[place]).filter(|&next| next > code.bytecode.start).map(|next| next - 2);
        Some((code, instruction))
    }
}
