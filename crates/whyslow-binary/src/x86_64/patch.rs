//! Trampolines for functions whose first five bytes become a jump. The agent's `detour` is the other half.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use rustc_hash::FxHashSet;

use super::{FP, SP};
use crate::Image;
use crate::patch::{Fixup, Obstacle, Plan};
use crate::unwind::{Cfa, Cfi};

pub(crate) const JUMP_BYTES: u64 = 5;
/// A jump table is followed for as long as it leads into its function, up to this many entries.
const LONGEST_TABLE: usize = 4096;

fn decode(code: &[u8], address: u64) -> Decoder<'_> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
}

/// Passes on the source and target of each direct jump and call.
pub(crate) fn each_branch(code: &[u8], address: u64, mut visit: impl FnMut(u64, u64, bool)) {
    let (mut decoder, mut instruction) = (decode(code, address), Instruction::default());
    while decoder.can_decode() {
        decoder.decode_out(&mut instruction);
        if instruction.op0_kind() == OpKind::NearBranch64 {
            visit(instruction.ip(), instruction.near_branch64(), instruction.is_call_near());
        }
    }
}

/// Where a function's jump tables seem to lead. Any data that it refers to is tried as one.
pub(crate) fn table_targets(image: &Image, code: &[u8], start: u64) -> FxHashSet<u64> {
    let (mut targets, inside) = (FxHashSet::default(), start..start + code.len() as u64);
    if !decode(code, start).into_iter().any(|instruction| instruction.is_jmp_near_indirect()) {
        return targets;
    }
    for instruction in
        decode(code, start).into_iter().filter(|it| it.mnemonic() == Mnemonic::Lea || it.memory_index_scale() == 8)
    {
        let (table, is_inside) = (instruction.memory_displacement64(), |target: &u64| inside.contains(target));
        let bytes = image.bytes_from(table);
        let relative =
            bytes.as_chunks().0.iter().map(|&entry| table.wrapping_add_signed(i32::from_le_bytes(entry).into()));
        targets.extend(relative.take(LONGEST_TABLE).take_while(is_inside));
        targets.extend(
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&entry| u64::from_le_bytes(entry))
                .take(LONGEST_TABLE)
                .take_while(is_inside),
        );
    }
    targets
}

/// Whether a function looks at its own return address, which would be a stub's.
pub(crate) fn reads_return_address(image: &Image, cfi: &Cfi, code: &[u8], start: u64) -> bool {
    let reads = |instruction: Instruction| {
        let base = match instruction.memory_base() {
            Register::RSP => SP,
            Register::RBP => FP,
            _ => return false,
        };
        let offset = instruction.memory_displacement64() as i64;
        let is_plain_load = matches!(instruction.mnemonic(), Mnemonic::Mov | Mnemonic::Push)
            && instruction.op_kind(instruction.op_count() - 1) == OpKind::Memory
            && instruction.memory_index() == Register::None
            && (base == SP || offset == 8);
        let is_slot = |cfa| matches!(cfa, Cfa::Offset(register, above) if register == base && above - 8 == offset);
        is_plain_load
            && instruction.memory_size().size() == 8
            && cfi.rule(image, instruction.ip()).is_some_and(|rule| is_slot(rule.cfa))
    };
    decode(code, start).into_iter().any(reads)
}

impl Plan {
    /// Adds bytes whose last four become the way to `target`.
    fn reach(&mut self, opcode: &[u8], target: u64) {
        self.code.extend(opcode.iter().chain(&[0; 4]));
        self.fixups.push(Fixup { position: self.code.len() - 4, from: self.code.len(), target });
    }

    /// Pushes the address that a displaced call would have returned to, so that it returns into the function itself.
    fn push_address(&mut self, address: u64) {
        // push rax; push rax; lea rax, [address]; mov [rsp+8], rax; pop rax
        self.reach(b"\x50\x50\x48\x8d\x05", address);
        self.code.extend(b"\x48\x89\x44\x24\x08\x58");
    }

    fn displace(
        &mut self,
        decoder: &Decoder<'_>,
        instruction: &Instruction,
        bytes: &[u8],
        is_last: bool,
    ) -> Result<(), Obstacle> {
        let (offsets, mut bytes) = (decoder.get_constant_offsets(instruction), bytes.to_vec());
        let jump: Option<&[u8]> = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => Some(b"\xe9"),
            FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => {
                Some(&[0x0f, 0x80 + instruction.condition_code() as u8 - 1])
            }
            FlowControl::Call if instruction.is_call_near() => {
                self.push_address(instruction.next_ip());
                Some(b"\xe9")
            }
            FlowControl::IndirectCall if is_last && instruction.memory_base() != Register::RSP => {
                // `call` and `jmp` differ only in a field of the byte after the opcode.
                let opcode = bytes.iter().position(|&byte| byte == 0xff).ok_or(Obstacle::Instruction)?;
                bytes[opcode + 1] ^= 0x30;
                self.push_address(instruction.next_ip());
                None
            }
            FlowControl::Next | FlowControl::Return | FlowControl::IndirectBranch => None,
            _ => return Err(Obstacle::Instruction),
        };
        if let Some(opcode) = jump {
            self.reach(opcode, instruction.near_branch64());
            return Ok(());
        }
        if instruction.is_ip_rel_memory_operand() {
            let (position, from) = (self.code.len() + offsets.displacement_offset(), self.code.len() + bytes.len());
            self.fixups.push(Fixup { position, from, target: instruction.ip_rel_memory_address() });
        }
        self.code.extend(bytes);
        Ok(())
    }

    /// Adds the trampoline for the function of `size` bytes that `code`, at `start`, begins with.
    pub(crate) fn add_trampoline(&mut self, code: &[u8], start: u64, size: u64, number: u32) -> Result<(), Obstacle> {
        // call [the plan's first word]; lea rsp, [rsp+8]; jmp [rsp-32]; the number
        let to_first_word = -(self.code.len() as i32 + 6);
        self.code.extend(
            [
                b"\xff\x15",
                &to_first_word.to_le_bytes()[..],
                b"\x48\x8d\x64\x24\x08\xff\x64\x24\xe0",
                &number.to_le_bytes(),
            ]
            .concat(),
        );
        let (mut decoder, mut goes_on) = (decode(code, start), true);
        while decoder.ip() < start + JUMP_BYTES {
            let instruction = decoder.decode();
            if instruction.is_invalid() {
                return Err(Obstacle::Instruction);
            } else if goes_on && instruction.next_ip() <= start + size {
                let bytes = &code[(instruction.ip() - start) as usize..][..instruction.len()];
                self.displace(&decoder, &instruction, bytes, instruction.next_ip() >= start + JUMP_BYTES)?;
                goes_on = matches!(instruction.flow_control(), FlowControl::Next | FlowControl::ConditionalBranch);
            } else if !matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) {
                return Err(Obstacle::Short);
            }
        }
        if goes_on {
            self.reach(b"\xe9", decoder.ip());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The displaced instructions of a function at 0x1000, and where their fixups lead.
    fn body(code: &[u8], size: u64) -> Result<(Vec<u8>, Vec<u64>), Obstacle> {
        let mut plan = Plan::default();
        plan.add_trampoline(code, 0x1000, size, 1)?;
        Ok((plan.code[19..].to_vec(), plan.fixups.iter().map(|fixup| fixup.target).collect()))
    }

    #[test]
    fn short_jumps_become_long_and_calls_return_into_the_function() {
        // test edi, edi; jle +0x10; push rbx
        assert_eq!(
            body(b"\x85\xff\x7e\x10\x53", 32),
            Ok((b"\x85\xff\x0f\x8e\0\0\0\0\x53\xe9\0\0\0\0".into(), vec![0x1014, 0x1005]))
        );
        // push rax; call [rip+0x20]
        let (code, targets) = body(b"\x50\xff\x15\x20\0\0\0", 32).unwrap();
        assert_eq!((&code[code.len() - 6..][..2], targets), (&b"\xff\x25"[..], vec![0x1007, 0x1027]));
    }

    #[test]
    fn a_function_under_five_bytes_needs_padding_after_it() {
        assert_eq!(body(b"\x31\xc0\xc3\x66\x90", 3), Ok((b"\x31\xc0\xc3".into(), vec![])));
        assert_eq!(body(b"\x31\xc0\xc3\x55\x53", 3), Err(Obstacle::Short));
        // call rsi; pop rax; …
        assert_eq!(body(b"\xff\xd6\x58\x90\xc3", 5), Err(Obstacle::Instruction));
    }
}
