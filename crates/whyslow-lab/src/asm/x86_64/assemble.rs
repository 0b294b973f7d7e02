//! Finds the encoding that a statement means, in iced's tables of opcodes.

use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Encoder, EncodingKind, Instruction,
    InstructionBlock, OpCodeOperandKind as Slot, OpKind, Register,
};

use super::syntax::{self, Operand, Statement, name};
use crate::asm::Error;

/// More would not be a few instructions, and would not fit the cache of decoded ones.
const MOST_INSTRUCTIONS: usize = 500;

/// Other spellings of the conditions that iced knows.
const CONDITIONS: [(&str, &str); 14] = [
    ("z", "e"),
    ("nz", "ne"),
    ("c", "b"),
    ("nc", "ae"),
    ("nae", "b"),
    ("nb", "ae"),
    ("na", "be"),
    ("nbe", "a"),
    ("nge", "l"),
    ("nl", "ge"),
    ("ng", "le"),
    ("nle", "g"),
    ("pe", "p"),
    ("po", "np"),
];

pub struct Line {
    pub text: String,
    pub instruction: Instruction,
}

impl Line {
    pub fn error(&self, problem: impl Into<String>) -> Error {
        Error::Instruction { text: self.text.clone(), problem: problem.into() }
    }
}

fn canonical(mnemonic: &str) -> String {
    let conditional = ["j", "set", "cmov"].iter().find_map(|stem| {
        let (_, usual) = CONDITIONS.iter().find(|(other, _)| mnemonic.strip_prefix(stem) == Some(other))?;
        Some(format!("{stem}{usual}"))
    });
    conditional.unwrap_or_else(|| if mnemonic == "movabs" { "mov" } else { mnemonic }.into())
}

/// `cmpltps a, b` is how disassemblers show `cmpps a, b, 1`.
fn comparison(mnemonic: &str) -> Option<(String, Operand)> {
    const PREDICATES: [&str; 8] = ["eq", "lt", "le", "unord", "neq", "nlt", "nle", "ord"];
    let (vex, rest) = mnemonic.split_once("cmp").filter(|(vex, _)| matches!(*vex, "" | "v"))?;
    let (predicate, kind) = ["ps", "pd", "ss", "sd"].iter().find_map(|kind| Some((rest.strip_suffix(kind)?, kind)))?;
    let number = PREDICATES.iter().position(|known| *known == predicate)?;
    Some((format!("{vex}cmp{kind}"), Operand::Number(number as i128)))
}

/// How an immediate slot holds `number`, if it can. `0xffffffff` is -1 to a 32-bit operation, and not to a wider one.
fn immediate(slot: Slot, number: i128, is_second: bool) -> Option<OpKind> {
    let (kind, stored, extended) = match slot {
        Slot::imm8_const_1 if number == 1 => (OpKind::Immediate8, 8, 8),
        Slot::imm8 if is_second => (OpKind::Immediate8_2nd, 8, 8),
        Slot::imm8 => (OpKind::Immediate8, 8, 8),
        Slot::imm8sex16 => (OpKind::Immediate8to16, 8, 16),
        Slot::imm8sex32 => (OpKind::Immediate8to32, 8, 32),
        Slot::imm8sex64 => (OpKind::Immediate8to64, 8, 64),
        Slot::imm16 => (OpKind::Immediate16, 16, 16),
        Slot::imm32 => (OpKind::Immediate32, 32, 32),
        Slot::imm32sex64 => (OpKind::Immediate32to64, 32, 64),
        Slot::imm64 => (OpKind::Immediate64, 64, 64),
        _ => return None,
    };
    let signed = if number >> (extended - 1) == 1 { number - (1 << extended) } else { number };
    matches!(signed >> (stored - 1), 0 | -1).then_some(kind)
}

fn set_operand(instruction: &mut Instruction, at: u32, slot: Slot, operand: Operand) -> Option<()> {
    let kind = match operand {
        Operand::Register(register) => {
            instruction.try_set_op_register(at, register).ok()?;
            OpKind::Register
        }
        Operand::Memory(address) if slot != Slot::mem_offs => {
            let size = instruction.memory_size().size();
            address.bytes.is_none_or(|bytes| bytes == size || size == 0).then_some(())?;
            instruction.set_memory_base(address.base);
            instruction.set_memory_index(address.index);
            instruction.set_memory_index_scale(address.scale);
            instruction.set_memory_displacement64(address.displacement as u64);
            // 1 asks for the shortest displacement. Without a base, there is only the long one.
            let long = if address.index.is_gpr32() { 4 } else { 8 };
            instruction.set_memory_displ_size(match address.base {
                Register::None => long,
                _ => (address.displacement != 0).into(),
            });
            OpKind::Memory
        }
        Operand::Number(number) => {
            let kind = immediate(slot, number, at > 0 && instruction.op0_kind() == OpKind::Immediate16)?;
            instruction.try_set_op_kind(at, kind).ok()?;
            return instruction.try_set_immediate_u64(at, number as u64).ok();
        }
        Operand::Label(target) if matches!(slot, Slot::br64_1 | Slot::br64_4) => {
            instruction.set_near_branch64(address_of(target));
            OpKind::NearBranch64
        }
        _ => return None,
    };
    instruction.try_set_op_kind(at, kind).ok()
}

/// The instruction with this opcode and the statement's operands, and its length, if there is one.
fn fit(code: Code, statement: &Statement, position: usize) -> Option<(Instruction, usize)> {
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    let slots = code.op_code().op_kinds();
    if code.is_string_instruction() {
        // Their operands are implied, and the decoder knows them.
        statement.operands.is_empty().then_some(())?;
        let wide: &[u8] = match code.op_code().operand_size() {
            16 => &[0x66],
            64 => &[0x48],
            _ => &[],
        };
        instruction = Decoder::new(64, &[wide, &[code.op_code().op_code() as u8]].concat(), 0).decode();
    } else {
        (slots.len() == statement.operands.len()).then_some(())?;
        for (at, (&slot, &operand)) in slots.iter().zip(&statement.operands).enumerate() {
            set_operand(&mut instruction, at as u32, slot, operand)?;
        }
    }
    match statement.prefix {
        None => {}
        Some("lock") => instruction.set_has_lock_prefix(true),
        Some("repne" | "repnz") if code.is_string_instruction() => instruction.set_has_repne_prefix(true),
        Some(_) if code.is_string_instruction() => instruction.set_has_rep_prefix(true),
        Some(_) => return None,
    }
    (code.op_code().can_use_op_mask_register() || statement.mask == Register::None && !statement.zeroing)
        .then_some(())?;
    instruction.set_op_mask(statement.mask);
    instruction.set_zeroing_masking(statement.zeroing);
    instruction.set_ip(address_of(position));
    Some((instruction, length(&instruction)?))
}

/// Its length, if it can be encoded. The encoder lets some invalid combinations through, which the decoder refuses.
pub fn length(instruction: &Instruction) -> Option<usize> {
    let mut encoder = Encoder::new(64);
    let length = encoder.encode(instruction, instruction.ip()).ok()?;
    (!Decoder::new(64, &encoder.take_buffer(), DecoderOptions::NONE).decode().is_invalid()).then_some(length)
}

fn choose(mut statement: Statement, position: usize) -> Result<Instruction, String> {
    let (wanted, predicate) = comparison(statement.mnemonic).unzip();
    let wanted = wanted.unwrap_or_else(|| canonical(statement.mnemonic));
    statement.operands.extend(predicate);
    let mnemonic = iced_x86::Mnemonic::values().find(|&mnemonic| name(mnemonic) == wanted);
    let is_named = |code: &Code| Some(code.mnemonic()) == mnemonic && code.op_code().is_instruction();
    let codes: Vec<Code> = Code::values().filter(is_named).filter(|code| code.op_code().mode64()).collect();
    if codes.is_empty() {
        return Err(format!("`{}` is not a known x86-64 mnemonic", statement.mnemonic));
    }
    let mut fits: Vec<_> = codes.iter().filter_map(|&code| fit(code, &statement, position)).collect();
    fits.sort_by_key(|(instruction, length)| {
        let op_code = instruction.op_code();
        // The short forms for the accumulator could not be renamed. `push 1` means 64 bits.
        let is_fixed =
            op_code.op_kinds().iter().any(|slot| matches!(slot, Slot::al | Slot::ax | Slot::eax | Slot::rax));
        (op_code.encoding() == EncodingKind::EVEX, op_code.operand_size() == 16, is_fixed, *length)
    });
    let Some(&(best, _)) = fits.first() else {
        /// Enough to show the pattern.
        const FORMS_SHOWN: usize = 6;
        let mut forms: Vec<_> = codes.iter().map(|code| code.op_code().instruction_string().to_lowercase()).collect();
        forms.dedup();
        let more = if forms.len() > FORMS_SHOWN { "; …" } else { "" };
        forms.truncate(FORMS_SHOWN);
        return Err(format!("no form takes these operands and prefixes. There are: {}{more}", forms.join("; ")));
    };
    let has_address = statement.operands.iter().any(|operand| matches!(operand, Operand::Memory(_)));
    if has_address && fits.iter().any(|(other, _)| other.memory_size().size() != best.memory_size().size()) {
        return Err("the size of the memory operand is ambiguous: write `dword ptr [...]`, or another size".into());
    }
    Ok(best)
}

/// Until they are encoded, instructions have made-up addresses, which branches refer to. Zero means none.
fn address_of(position: usize) -> u64 {
    position as u64 + 1
}

pub fn assemble(text: &str) -> Result<Vec<Line>, Error> {
    let text = text.to_lowercase();
    let (texts, labels) = syntax::split(&text);
    if !(1..=MOST_INSTRUCTIONS).contains(&texts.len()) {
        return Err(Error::Snippet(format!("give from 1 to {MOST_INSTRUCTIONS} instructions, as in 'imul rax, rax'")));
    }
    if let Some((label, _)) = labels.iter().find(|(a, _)| labels.iter().filter(|(b, _)| a == b).count() > 1) {
        return Err(Error::Snippet(format!("the label `{label}` is defined twice")));
    }
    let line = |(position, &text): (usize, &&str)| match syntax::statement(text, &labels)
        .and_then(|statement| choose(statement, position))
    {
        Ok(instruction) => Ok(Line { text: text.into(), instruction }),
        Err(problem) => Err(Error::Instruction { text: text.into(), problem }),
    };
    texts.iter().enumerate().map(line).collect()
}

/// Machine code that works at any address.
pub fn encode(instructions: &[Instruction]) -> Result<Vec<u8>, Error> {
    // A label may come last.
    let mut block = [instructions, &[Instruction::with(Code::Zero_bytes)]].concat();
    block.iter_mut().enumerate().for_each(|(position, instruction)| instruction.set_ip(address_of(position)));
    match BlockEncoder::encode(64, InstructionBlock::new(&block, 0), BlockEncoderOptions::NONE) {
        Ok(encoded) => Ok(encoded.code_buffer),
        Err(error) => Err(Error::Snippet(format!("cannot encode the instructions: {error}"))),
    }
}

#[cfg(test)]
pub fn instructions(text: &str) -> Vec<Instruction> {
    assemble(text).unwrap().iter().map(|line| line.instruction).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodings_are_the_usual_ones() {
        for (text, expected) in [
            ("IMUL rax, rax", "480fafc0"),
            ("and eax, 0xffffffff", "83e0ff"),
            ("mov r8b, byte ptr [rsi + 4*rcx - 8]", "448a448ef8"),
            ("lock add [rdi], eax", "f00107"),
            ("cmpltps xmm0, xmm1", "0fc2c101"),
            ("push 1", "6a01"),
            ("cmovz eax, ebx", "0f44c3"),
            ("rep movsq", "f348a5"),
            ("lea rax, [rbx*8]", "488d04dd00000000"),
            ("vaddps ymm0, ymm1, [rax]", "c5f45800"),
            ("vaddps zmm0 {k1}{z}, zmm1, zmm2", "62f174c958c2"),
            ("top: dec ecx; jnz top; jmp end; nop; end:", "ffc975fceb0190"),
        ] {
            let bytes = encode(&instructions(text)).unwrap();
            assert_eq!(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(), expected, "{text}");
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, expected) in [
            ("nop; frob rax", "`frob rax`: `frob` is not"),
            ("add rax, ebx", "no form"),
            ("add rax, 0xffffffff", "no form"),
            ("lock add eax, ebx", "no form"),
            ("inc [rax]", "ambiguous"),
            ("addq %rax, %rbx", "Intel syntax"),
            ("mov rax, [rax+rbx*3]", "not an address"),
            ("add rax,", "missing"),
            (".include x", "`.include x`"),
            ("a: nop; a: nop", "twice"),
            (" ; ", "give from 1"),
        ] {
            let message = assemble(text).err().expect(text).to_string();
            assert!(message.contains(expected), "{text}: {message}");
        }
    }
}
