//! What registers and memory hold at the start, chosen from how the instructions use them.

use iced_x86::{Instruction, InstructionInfoFactory, MemorySize, Mnemonic, OpKind, Register};

use super::flow::{self, Place};

/// Wide, odd and positive. As a dividend, its `ah` of 0 keeps 8-bit division from overflowing.
const INTEGER: u64 = 0x5a3c_96e1_4b2d_005b;
/// As a divisor, it has no short part that is 0 or 1.
const DIVISOR: u64 = 0x0000_0001_9e37_79c5;
/// A dividend's upper half, in `rdx` or `ah`: just below the divisor at each width, so the quotient is as wide as fits.
const UPPER_DIVIDEND: u64 = 0x0000_0001_9000_7000;

// Just below 1, with a full mantissa: products and quotients drift very slowly, and repeated square roots settle one
// step below 1. From above, they would reach 1 itself, for which CPUs have a short cut.
const DOUBLE: u64 = 0x3fef_ffff_d5a3_96e1;
const SINGLES: u64 = 0x3f7f_fffd_3f7f_fffd;
const HALVES: u64 = 0x3bff_3bff_3bff_3bff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Number(u64),
    /// The address of the register's own part of the scratch memory, which is filled with this word.
    Pointer(u64),
    /// The same, where the memory is filled with that address, so that loads can be chained.
    Loop,
}

pub struct Values {
    /// By register number.
    pub general: [Value; 16],
    /// The word that fills each vector register.
    pub vectors: [u64; 32],
}

fn float(instruction: &Instruction) -> Option<u64> {
    match instruction.memory_size().element_type() {
        MemorySize::Float64 => Some(DOUBLE),
        MemorySize::Float32 => Some(SINGLES),
        MemorySize::Float16 => Some(HALVES),
        _ => None,
    }
}

pub fn is_division(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Div | Mnemonic::Idiv)
}

/// `div` alone feeds its remainder back in, which keeps the quotient wide. Otherwise only 1 keeps it from reaching 0.
fn divisor(instructions: &[Instruction]) -> u64 {
    let sets_rdx =
        |it: &Instruction| !is_division(it) && flow::effects(it, 0).1.contains(&Place::Register(Register::RDX));
    if instructions.iter().any(|it| it.mnemonic() == Mnemonic::Idiv || sets_rdx(it)) { 1 } else { DIVISOR }
}

impl Values {
    pub fn suiting(instructions: &[Instruction]) -> Self {
        // Moves and shuffles have a type too, so arithmetic has the last word.
        let is_move = |it: &&Instruction| super::syntax::name(it.mnemonic()).contains("mov");
        let typed = instructions.iter().filter(|it| !is_move(it)).chain(instructions.iter().filter(is_move));
        let usual = typed.clone().find_map(float).unwrap_or(SINGLES);
        let mut values = Self { general: [Value::Number(INTEGER); 16], vectors: [usual; 32] };
        // Backwards, so that a register's first use decides.
        for (instruction, word) in typed.rev().filter_map(|it| Some((it, float(it)?))) {
            for place in flow::effects(instruction, 0).0 {
                if let Place::Register(register) = place
                    && register.is_zmm()
                {
                    values.vectors[register.number()] = word;
                }
            }
        }
        let (divisor, outputs) = (divisor(instructions), flow::Flow::of(instructions).outputs);
        for division in instructions.iter().filter(|it| is_division(it)) {
            let upper = if divisor == DIVISOR { UPPER_DIVIDEND } else { 0 };
            values.set(Register::RDX, Value::Number(upper));
            values.set(Register::RAX, Value::Number(INTEGER | upper & 0xff00));
            if division.op0_register().full_register() != Register::RAX {
                values.set(division.op0_register(), Value::Number(divisor));
            }
        }
        let mut factory = InstructionInfoFactory::new();
        for instruction in instructions.iter().rev() {
            values.trace_address(instruction);
            for memory in factory.info(instruction).used_memory() {
                let index = memory.index().full_register();
                values.set(index, Value::Number(0));
                let content = match float(instruction) {
                    _ if is_division(instruction) => Value::Pointer(divisor),
                    Some(word) => Value::Pointer(if is_move(&instruction) { usual } else { word }),
                    // What is loaded may become the next index.
                    None if outputs.contains(&Place::Register(index)) => Value::Pointer(0),
                    None => Value::Loop,
                };
                values.set(memory.base(), content);
            }
        }
        values
    }

    fn set(&mut self, register: Register, value: Value) {
        if register.is_gpr() {
            self.general[register.full_register().number()] = value;
        } else if let (true, Value::Number(word)) = (register.is_vector_register(), value) {
            self.vectors[register.number()] = word;
        }
    }

    /// What an address is copied or computed from must be an address too.
    fn trace_address(&mut self, instruction: &Instruction) {
        let target = instruction.op0_register().full_register();
        let Some(value) = target.is_gpr().then(|| self.general[target.number()]) else { return };
        match (value, instruction.mnemonic()) {
            (Value::Number(_), _) => {}
            (_, Mnemonic::Mov) if instruction.op1_kind() == OpKind::Register => {
                self.set(instruction.op1_register(), value)
            }
            (_, Mnemonic::Add | Mnemonic::Sub) if instruction.op1_register() != instruction.op0_register() => {
                self.set(instruction.op1_register(), Value::Number(0));
            }
            (_, Mnemonic::Lea) => {
                self.set(instruction.memory_index(), Value::Number(0));
                self.set(instruction.memory_base(), value);
            }
            _ => {}
        }
    }
}
