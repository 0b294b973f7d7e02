//! The little that unwinding and naming need to read from machine code.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{PC, SP};
use crate::unwind::{Call, Cfa, FrameSize, Restore, Rule};

/// The longest call: a prefix, an opcode, two addressing bytes and a displacement.
pub(crate) const MAX_CALL_BYTES: u64 = 8;

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> + '_ {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter()
}

pub(crate) fn instruction_lengths(code: &[u8]) -> impl Iterator<Item = u32> + '_ {
    decode(code, 0).map(|instruction| instruction.len() as u32)
}

/// The rule at a function's first instruction: CFA = rsp + 8, and rip = *(CFA - 8).
pub(crate) fn rule_on_entry() -> Rule {
    Rule { cfa: Cfa::Offset(SP, 8), restores: vec![(PC, Restore::At(-8))], is_signal_frame: false }
}

/// The call that ends where `before` does, at address `end`.
pub(crate) fn call_ending(before: &[u8], end: u64) -> Option<Call> {
    [5, 2, 3, 6, 4, 7, 8].into_iter().find_map(|length: usize| {
        let code = before.get(before.len().checked_sub(length)?..)?;
        let instruction = decode(code, end - length as u64).next().filter(|first| first.len() == length)?;
        let direct = instruction.is_call_near().then(|| Call::Direct(instruction.near_branch_target()));
        direct.or(instruction.is_call_near_indirect().then_some(Call::Indirect))
    })
}

/// Whether the last of these bytes are a call.
pub fn ends_in_call(before: &[u8]) -> bool {
    call_ending(before, before.len() as u64).is_some()
}

/// By how many bytes an instruction lowers the stack pointer, where that is a constant.
fn growth(instruction: &Instruction) -> Option<i64> {
    let on_sp = instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RSP;
    let constant = instruction.try_immediate(1).ok().map(|value| value as i64);
    match (instruction.mnemonic(), on_sp, constant) {
        (Mnemonic::Push, ..) => Some(8),
        (Mnemonic::Sub, true, Some(bytes)) => Some(bytes),
        (Mnemonic::Add, true, Some(bytes)) => Some(-bytes),
        (Mnemonic::Sub | Mnemonic::And, true, _) => None,
        (Mnemonic::Mov, true, _) if instruction.op1_register() != Register::RBP => None,
        _ => Some(0),
    }
}

/// How much of the stack the start of a function takes, if its instructions run in a row.
pub fn stack_growth(prologue: &[u8]) -> Option<u64> {
    decode(prologue, 0).map(|instruction| growth(&instruction)).sum::<Option<i64>>()?.try_into().ok()
}

/// Where a frame has its return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaving {
    /// Above where the frame pointer points.
    Linked,
    /// This far above the stack pointer. The frame pointer is the caller's, or points just below the address.
    Above(u64),
    /// The same, with the caller's frame pointer saved just below it.
    AboveSaved(u64),
}

/// How to leave an epilogue that has only these instructions left.
fn epilogue(rest: &[u8], has_popped: bool) -> Option<Leaving> {
    let (mut bytes, mut restores) = (0, false);
    for instruction in decode(rest, 0) {
        match (instruction.mnemonic(), growth(&instruction)) {
            (Mnemonic::Pop, _) => (bytes, restores) = (bytes + 8, instruction.op0_register() == Register::RBP),
            (Mnemonic::Add, Some(growth @ ..0)) => bytes += growth.unsigned_abs(),
            (Mnemonic::Vzeroupper, _) => {}
            (Mnemonic::Jmp, _) if bytes == 0 && !has_popped => return None,
            (Mnemonic::Ret | Mnemonic::Jmp, _) => {
                return Some(if restores { Leaving::AboveSaved(bytes) } else { Leaving::Above(bytes) });
            }
            _ => return None,
        }
    }
    None
}

fn sets_link(instruction: &Instruction) -> bool {
    instruction.op0_register() == Register::RBP && matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Lea)
}

/// How to leave a linked frame of generated code without its frame pointer.
pub fn leaving_by_size(function: &[u8]) -> Leaving {
    let prologue = decode(function, 0).take_while(|instruction| !sets_link(instruction));
    Leaving::AboveSaved(prologue.filter_map(|instruction| u64::try_from(growth(&instruction)?).ok()).sum())
}

/// How to leave a frame at `offset` in generated code. Such a function sets up its whole frame before its first branch,
/// and links it if it starts with `push rbp`. One whose code is not known is taken to.
pub fn leaving(function: &[u8], offset: usize, is_in_call: bool) -> Leaving {
    const PUSH_RBP: u8 = 0x55;
    let Some((done, rest)) = function.split_at_checked(offset).filter(|_| !function.is_empty()) else {
        return Leaving::Linked;
    };
    let pops = || decode(done, 0).last().is_some_and(|last| last.mnemonic() == Mnemonic::Pop);
    if let Some(way) = (!is_in_call).then(|| epilogue(rest, pops())).flatten() {
        return way;
    }
    let mut bytes = 0;
    for instruction in decode(done, 0) {
        let is_past = instruction.flow_control() != FlowControl::Next;
        if sets_link(&instruction) || is_past && done[0] == PUSH_RBP {
            return Leaving::Linked;
        } else if is_past {
            break;
        }
        bytes += growth(&instruction).unwrap_or(0).max(0) as u64;
    }
    Leaving::Above(bytes)
}

/// For a table of stubs at `address`: the end of each jump, and the slot that it jumps through.
pub(crate) fn stub_slots(code: &[u8], address: u64) -> impl Iterator<Item = (u64, u64)> + '_ {
    decode(code, address)
        .filter(|instruction| instruction.is_jmp_near_indirect() && instruction.is_ip_rel_memory_operand())
        .map(|jump| (jump.next_ip(), jump.ip_rel_memory_address()))
}

/// The frame's size at `offset` in a function that starts with `push rbp; mov rbp, rsp`.
pub(crate) fn frame_size(function: &[u8], offset: usize) -> Option<FrameSize> {
    let mut body = decode(function, 0).skip_while(|instruction| {
        (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register())
            != (Mnemonic::Mov, Register::RBP, Register::RSP)
    });
    body.next().filter(|set_up| set_up.ip() < offset as u64)?;

    let is_straight = |it: &Instruction| it.flow_control() == FlowControl::Next && it.ip() < offset as u64;
    Some(FrameSize::grown(0, body.map(|it| (is_straight(&it), growth(&it)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `push rbp; mov rbp, rsp; push rbx; sub rsp, 0x28; call`
    const PROLOGUE: &[u8] = b"\x55\x48\x89\xe5\x53\x48\x83\xec\x28\xe8\0\0\0\0";

    #[test]
    fn a_prologue_gives_the_frame_size() {
        assert_eq!(frame_size(PROLOGUE, 13), Some(FrameSize { bytes: 0x30, fixed: true }));
        let with_alloca = [PROLOGUE, b"\x48\x29\xc4"].concat();
        assert_eq!(frame_size(&with_alloca, 13), Some(FrameSize { bytes: 0x30, fixed: false }));
        assert_eq!(frame_size(&PROLOGUE[4..], 9), None);
    }

    #[test]
    fn generated_code_is_left_rightly_at_every_instruction() {
        use Leaving::{Above, AboveSaved, Linked};
        // `push rbp; push rbx; push rax; lea rbp, [rsp+16]; nop; add rsp, 8; pop rbx; pop rbp; jmp rax`
        let framed = b"\x55\x53\x50\x48\x8d\x6c\x24\x10\x90\x48\x83\xc4\x08\x5b\x5d\xff\xe0";
        let ways = [Above(0), Above(8), Above(24), Linked, AboveSaved(24), AboveSaved(8), Above(0)];
        assert_eq!([0, 1, 3, 8, 9, 14, 15].map(|at| leaving(framed, at, false)), ways);
        // `push rax; call rax; add rsp, 8; ret`
        assert_eq!(leaving(b"\x50\xff\xd0\x48\x83\xc4\x08\xc3", 3, true), Above(8));
    }

    #[test]
    fn calls_are_recognised_from_their_end() {
        assert_eq!(call_ending(b"\x90\x90\x90\xe8\x10\0\0\0", 0x1000), Some(Call::Direct(0x1010)));
        assert_eq!(call_ending(b"\x90\x90\x90\x90\x90\x41\xff\xd4", 0x1000), Some(Call::Indirect));
        assert_eq!(call_ending(b"\x90\x90\x90\xe9\x10\0\0\0", 0x1000), None);
    }
}
