//! The little that unwinding and naming need to read from machine code.

use super::{FP, SP};
use crate::unwind::{Call, FrameSize};

/// The length of every instruction.
pub const INSTRUCTION_BYTES: u64 = 4;
/// `svc #0`
pub const SYSTEM_CALL: u32 = 0xd400_0001;

#[derive(Clone, Copy)]
struct Instruction {
    address: u64,
    word: u32,
}

fn decode(code: &[u8], start: u64) -> impl DoubleEndedIterator<Item = Instruction> + '_ {
    code.as_chunks().0.iter().enumerate().map(move |(nth, bytes)| Instruction {
        address: start.wrapping_add(nth as u64 * INSTRUCTION_BYTES),
        word: u32::from_le_bytes(*bytes),
    })
}

impl Instruction {
    fn end(self) -> u64 {
        self.address.wrapping_add(INSTRUCTION_BYTES)
    }

    fn field(self, lowest: u32, bits: u32) -> u64 {
        u64::from(self.word >> lowest & ((1 << bits) - 1))
    }

    fn signed_field(self, lowest: u32, bits: u32) -> i64 {
        i64::from((self.word << (32 - lowest - bits)) as i32 >> (32 - bits))
    }

    fn destination(self) -> u16 {
        self.field(0, 5) as u16
    }

    fn source(self) -> u16 {
        self.field(5, 5) as u16
    }

    /// Where a `b` or a `bl` leads, and whether it is the latter.
    fn branch(self) -> Option<(u64, bool)> {
        let target = self.address.wrapping_add_signed(4 * self.signed_field(0, 26));
        (self.word & 0x7c00_0000 == 0x1400_0000).then_some((target, self.word >> 31 == 1))
    }

    /// Any instruction that may not be followed by the next. Hints and barriers share their group.
    fn is_any_branch(self) -> bool {
        self.word & 0x1c00_0000 == 0x1400_0000 && self.word >> 24 != 0xd5
    }

    /// `blr`, with or without authentication.
    fn is_indirect_call(self) -> bool {
        self.word & 0xfeff_f000 == 0xd63f_0000
    }

    /// `br`, likewise.
    fn is_indirect_jump(self) -> bool {
        self.word & 0xfeff_f000 == 0xd61f_0000
    }

    /// The constant that a 64-bit `add` or `sub` adds. A `mov` to or from sp is an `add` of zero.
    fn addend(self) -> Option<i64> {
        let constant = (self.field(10, 12) << (12 * self.field(22, 1))) as i64;
        (self.word & 0xbf80_0000 == 0x9100_0000).then_some(if self.field(30, 1) == 1 { -constant } else { constant })
    }

    /// By how many bytes it lowers the stack pointer, where that is a constant.
    fn growth(self) -> Option<i64> {
        let (to_sp, from_sp) = (self.destination() == SP, self.source() == SP);
        match self.addend() {
            Some(addend) if to_sp && from_sp => Some(-addend),
            Some(_) if to_sp && self.source() != FP => None,
            // `stp` and `str` that first move their base.
            _ if from_sp && self.word & 0xffc0_0000 == 0xa980_0000 => Some(-8 * self.signed_field(15, 7)),
            _ if from_sp && self.word & 0xffe0_0c00 == 0xf800_0c00 => Some(-self.signed_field(12, 9)),
            // `sub` of a register, `and` of a mask, and `addvl`.
            _ if to_sp && self.word & 0xffe0_0000 == 0xcb20_0000 => None,
            _ if to_sp && self.word & 0xff80_0000 == 0x9200_0000 => None,
            _ if to_sp && self.word & 0xffe0_f800 == 0x0420_5000 => None,
            _ => Some(0),
        }
    }

    /// For a load or a store at the stack pointer: the bytes that it first moves that by, the offset that it uses, the
    /// bytes that it moves it by afterwards, and the 64-bit general registers that it transfers.
    fn stack_access(self) -> Option<([i64; 3], [Option<u16>; 2])> {
        let is_general = self.field(26, 1) == 0;
        let (mode, offset, registers) = match self.word {
            _ if self.source() != SP => return None,
            // A pair.
            word if word & 0x3a00_0000 == 0x2800_0000 => {
                let bytes = 4 << if is_general { self.field(31, 1) } else { self.field(30, 2) };
                let both = [self.destination(), self.field(10, 5) as u16];
                let registers = both.map(|it| (is_general && bytes == 8).then_some(it));
                (self.field(23, 2), bytes * self.signed_field(15, 7), registers)
            }
            // One register, with a signed offset or a scaled one.
            word if word & 0xfba0_0000 == 0xf800_0000 => {
                (self.field(10, 2), self.signed_field(12, 9), [is_general.then_some(self.destination()), None])
            }
            word if word & 0xff80_0000 == 0xf900_0000 => {
                (0, 8 * self.field(10, 12) as i64, [Some(self.destination()), None])
            }
            _ => return None,
        };
        let moves = match mode {
            1 => [0, 0, offset],
            3 => [offset, 0, 0],
            _ => [0, offset, 0],
        };
        Some((moves, registers))
    }

    fn effects(self) -> impl Iterator<Item = Effect> {
        let effects = match self.stack_access() {
            Some(([before, offset, after], [first, second])) => {
                let transfer = if self.field(22, 1) == 1 { Effect::Load } else { Effect::Save };
                let grow = |moved: i64| Some(Effect::Grow(Some(-moved)));
                [
                    grow(before),
                    first.map(|it| transfer(it, offset)),
                    second.map(|it| transfer(it, offset + 8)),
                    grow(after),
                ]
            }
            None if self.addend().is_some() && (self.destination(), self.source()) == (SP, FP) => {
                [Some(Effect::Grow(None)), None, None, None]
            }
            None => [Some(Effect::Grow(self.growth())), None, None, None],
        };
        effects.into_iter().flatten().filter(|effect| *effect != Effect::Grow(Some(0)))
    }
}

/// What an instruction does to its frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    /// It lowers the stack pointer by this many bytes, or sets it otherwise.
    Grow(Option<i64>),
    /// It stores a register this far above the stack pointer.
    Save(u16, i64),
    /// It loads one from there.
    Load(u16, i64),
}

/// The effects of the instructions after the last branch in `code`.
pub(crate) fn last_effects(code: &[u8]) -> impl Iterator<Item = Effect> + '_ {
    let start = decode(code, 0).rfind(|it| it.is_any_branch()).map_or(0, Instruction::end);
    decode(&code[start as usize..], 0).flat_map(Instruction::effects)
}

/// The call that `code` starts with, at `address`.
pub(crate) fn call(code: &[u8], address: u64) -> Option<Call> {
    let instruction = decode(code, address).next().filter(|_| address.is_multiple_of(INSTRUCTION_BYTES))?;
    let direct = instruction.branch().and_then(|(target, is_call)| is_call.then_some(Call::Direct(target)));
    direct.or(instruction.is_indirect_call().then_some(Call::Indirect))
}

/// The address and the target of each direct call in `code`, or else of each direct jump.
pub(crate) fn branches(code: &[u8], address: u64, calls: bool) -> impl Iterator<Item = (u64, u64)> + '_ {
    decode(code, address).filter_map(move |it| Some((it.address, it.branch().filter(|branch| branch.1 == calls)?.0)))
}

/// For a table of stubs at `address`: the end of each jump, and the slot that it jumps through.
pub(crate) fn stub_slots(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> + '_ {
    let (mut page, mut slot) = (0u64, None);
    decode(code, address).filter_map(move |it| {
        if it.word & 0x9f00_0000 == 0x9000_0000 {
            // `adrp`
            let pages = it.signed_field(5, 19) << 2 | it.field(29, 2) as i64;
            page = (it.address & !0xfff).wrapping_add_signed(pages << 12);
        } else if it.word & 0xffc0_0000 == 0xf940_0000 {
            // `ldr`
            slot = Some(page.wrapping_add(8 * it.field(10, 12)));
        }
        Some((it.end(), slot.take_if(|_| it.is_indirect_jump())?))
    })
}

/// How much the last of these stubs has pushed so far. Only those that lead to the dynamic linker push anything.
pub(crate) fn pushed_by_stub(stubs: &[u8]) -> i64 {
    decode(stubs, 0).rev().take_while(|it| !it.is_indirect_jump()).filter_map(Instruction::growth).sum()
}

/// The distance from the stack pointer up to the frame record, at `offset` in a function that has one.
pub(crate) fn frame_size(function: &[u8], offset: u64) -> Option<FrameSize> {
    let mut body = decode(function, 0);
    let (set_up, bytes) =
        body.find_map(|it| Some((it, it.addend().filter(|_| (it.destination(), it.source()) == (FP, SP))?)))?;
    let bytes = bytes.try_into().ok().filter(|_| set_up.address < offset)?;
    Some(FrameSize::grown(bytes, body.map(|it| (!it.is_any_branch() && it.address < offset, it.growth()))))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    #[test]
    fn a_prologue_gives_the_frame_size() {
        // `stp x29, x30, [sp, #-32]!; add x29, sp, #16; sub sp, sp, #0x40; bl .`
        let prologue = [0xa9be_7bfd, 0x9100_43fd, 0xd101_03ff, 0x9400_0000];
        assert_eq!(frame_size(&code(&prologue), 12), Some(FrameSize { bytes: 0x50, fixed: true }));
        // `sub sp, sp, x0`
        let with_alloca = code(&[&prologue[..], &[0xcb20_63ff]].concat());
        assert_eq!(frame_size(&with_alloca, 12), Some(FrameSize { bytes: 0x50, fixed: false }));
        assert_eq!(frame_size(&code(&prologue), 4), None);
    }

    #[test]
    fn calls_are_told_from_jumps() {
        // `bl .-8`, `blr x1`, `blraaz x1`, `b .+8`, `br x17`, `ret`
        let words = [0x97ff_fffe, 0xd63f_0020, 0xd63f_083f, 0x1400_0002, 0xd61f_0220, 0xd65f_03c0];
        let calls = [Some(Call::Direct(0xff8)), Some(Call::Indirect), Some(Call::Indirect), None, None, None];
        assert_eq!(words.map(|word| call(&code(&[word]), 0x1000)), calls);
    }

    #[test]
    fn only_the_first_stub_pushes() {
        // `stp x16, x30, [sp, #-16]!; adrp x16, .+0x1000; ldr x17, [x16, #16]; br x17; adrp x16, .+0x1000`
        let stubs = code(&[0xa9bf_7bf0, 0xb000_0010, 0xf940_0a11, 0xd61f_0220, 0xb000_0010]);
        assert_eq!([0, 4, 12, 16, 20].map(|done| pushed_by_stub(&stubs[..done])), [0, 16, 16, 0, 0]);
        assert_eq!(Vec::from_iter(stub_slots(&stubs, 0x400)), [(0x410, 0x1010)]);
    }
}
