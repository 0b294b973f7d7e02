//! Finds the interpreter's pointer to its next instruction, among the values of a native frame of its loop.
//!
//! Where it is depends on the compiler, and on the place in the loop. A register that points into bytecode is nearly always
//! it. The stack also has old copies, and those of outer frames, so a slot there must earn its trust.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use whyslow_binary::host::REGISTERS;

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

impl Known {
    fn is_anchor(&self, value: u64) -> bool {
        value == self.code.address || self.frames.contains(&value)
    }
}

pub(super) struct Finder {
    objects: Arc<Objects>,
    /// By the start of their bytecode. In 3.10, functions that have the same bytecode share it.
    codes: BTreeMap<u64, Vec<Known>>,
    /// How often a place has held the code's own address or its frame's, which tell such twins apart.
    anchors: [u32; PLACES],
    /// How often a register has pointed into bytecode, or a slot into the same code as a register.
    right: [u32; PLACES],
    /// How often a slot has not.
    wrong: [u32; PLACES],
}

impl Finder {
    pub(super) fn new(objects: Arc<Objects>) -> Self {
        Self { objects, codes: BTreeMap::new(), anchors: [0; PLACES], right: [0; PLACES], wrong: [0; PLACES] }
    }

    fn has_twins(&self) -> bool {
        self.objects.layout.minor == 10
    }

    fn learn(&mut self, code: &Arc<Code>, seen: u64) -> &mut Known {
        let (Range { start, end }, has_twins) = (code.bytecode.clone(), self.has_twins());
        if !self.codes.contains_key(&start) {
            // What began inside it has been freed.
            self.codes.extract_if(start..=end, |_, _| true).for_each(drop);
        }
        let twins = self.codes.entry(start).or_default();
        let nth = twins.iter().position(|known| Arc::ptr_eq(&known.code, code)).unwrap_or_else(|| {
            twins.retain(|it| has_twins && it.code.address != code.address && it.code.bytecode == code.bytecode);
            twins.push(Known { code: code.clone(), seen, frames: Vec::new() });
            twins.len() - 1
        });
        twins[nth].seen = seen;
        &mut twins[nth]
    }

    pub(super) fn saw(&mut self, frame: &Frame, time: u64) {
        let frames = &mut self.learn(&frame.code, time).frames;
        if !frames.contains(&frame.address) {
            frames.truncate(FRAMES_KEPT - 1);
            frames.insert(0, frame.address);
        }
    }

    /// The code that one of the values points into.
    fn known(&mut self, values: &[u64; PLACES], place: usize, time: u64) -> Option<&Known> {
        let (has_twins, next) = (self.has_twins(), values[place]);
        let twins = self.codes.range_mut(..=next).next_back()?.1;
        let anchoring = |known: &Known| {
            let anchors = values.iter().zip(self.anchors).filter(|it| has_twins && known.is_anchor(*it.0));
            anchors.map(|it| it.1).max().or((!has_twins).then_some(0))
        };
        let holding = twins.iter().enumerate().filter(|it| it.1.code.holds(next));
        let (_, nth) = holding.filter_map(|(nth, known)| Some((anchoring(known)?, nth))).max()?;
        if time > twins[nth].seen + FRESH {
            if self.objects.still_has(&twins[nth].code) == Some(false) {
                twins.remove(nth);
                return None;
            }
            twins[nth].seen = time;
        }
        Some(&twins[nth])
    }

    fn in_registers(&mut self, values: &[u64; PLACES], time: u64) -> Option<(usize, Arc<Code>)> {
        const SEARCHED: usize = 4;
        let mut registers = Vec::from_iter((0..REGISTERS).filter(|&register| values[register] != 0));
        registers.sort_by_key(|&register| std::cmp::Reverse(self.right[register]));
        let mut known = registers.iter().filter_map(|&it| Some((it, self.known(values, it, time)?.code.clone())));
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
            let Some(known) = self.known(values, slot, time) else { continue };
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
            let known =
                self.codes.get(&code.bytecode.start).into_iter().flatten().find(|it| Arc::ptr_eq(&it.code, code));
            for (place, &value) in values.iter().enumerate() {
                self.anchors[place] =
                    self.anchors[place].saturating_add(known.is_some_and(|it| it.is_anchor(value)).into());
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
