//! Runs the integer instructions that addresses are made by.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use crate::unwind::Registers;

/// DWARF's number for each register, in the order of their encoding.
const DWARF: [u16; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];

fn number(register: Register) -> Option<u16> {
    let is_high_byte = (Register::AH..=Register::BH).contains(&register);
    (register.is_gpr() && !is_high_byte).then(|| DWARF[register.full_register().number()])
}

pub(super) fn read(registers: &Registers, register: Register) -> Option<u64> {
    match register {
        Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
        _ => Some(registers.get(number(register)?)? & (u64::MAX >> (64 - 8 * register.size()))),
    }
}

fn write(registers: &mut Registers, register: Register, value: u64) -> Option<()> {
    let value = match register.size() {
        4 => u64::from(value as u32),
        8 => value,
        _ => return None,
    };
    registers.set(number(register)?, value);
    Some(())
}

fn signed(value: u64, bytes: usize) -> i64 {
    (value as i64) << (64 - 8 * bytes) >> (64 - 8 * bytes)
}

/// The unsigned `mul` and `div`, which hashes and remainders use.
fn widely(raw: &Instruction, registers: &mut Registers) -> Option<()> {
    let (low, high, bits) = match raw.op0_register().size() {
        4 => (Register::EAX, Register::EDX, 32),
        8 => (Register::RAX, Register::RDX, 64),
        _ => return None,
    };
    let wide = |register| read(registers, register).map(u128::from);
    let operand = wide(raw.op0_register())?;
    let results = if raw.mnemonic() == Mnemonic::Mul {
        (wide(low)? * operand, (wide(low)? * operand) >> bits)
    } else {
        let dividend = wide(high)? << bits | wide(low)?;
        (dividend.checked_div(operand)?, dividend % operand)
    };
    write(registers, low, results.0 as u64)?;
    write(registers, high, results.1 as u64)
}

/// Runs one instruction of a module that is loaded at `bias`. `None` if it is not one of those known here.
pub(super) fn run(raw: &Instruction, registers: &mut Registers, bias: u64) -> Option<()> {
    use Mnemonic::*;
    let before = *registers;
    let operand = |nth| match raw.op_kind(nth) {
        OpKind::Register => read(&before, raw.op_register(nth)),
        _ => raw.try_immediate(nth).ok(),
    };
    // With three operands, the first is only written.
    let first = u32::from(raw.op_count() == 3);
    let (left, right) = (|| operand(first), || operand(first + 1));
    let bytes = raw.op0_register().size();
    let count = || right().map(|count| count as u32 & (8 * bytes as u32).wrapping_sub(1));
    let value = match raw.mnemonic() {
        Mul | Div => return widely(raw, registers),
        Cdqe => return write(registers, Register::RAX, signed(read(&before, Register::EAX)?, 4) as u64),
        _ if bytes < 4 => return None,
        Lea if raw.is_ip_rel_memory_operand() => raw.ip_rel_memory_address().wrapping_add(bias),
        Lea => raw.virtual_address(1, 0, |register, _, _| read(&before, register))?,
        Mov | Movzx => right()?,
        Movsx | Movsxd => signed(right()?, raw.op1_register().size()) as u64,
        Add => left()?.wrapping_add(right()?),
        Sub => left()?.wrapping_sub(right()?),
        Imul if raw.op_count() > 1 => left()?.wrapping_mul(right()?),
        And => left()? & right()?,
        Or => left()? | right()?,
        Xor => left()? ^ right()?,
        Shl | Shlx => left()? << count()?,
        Shr | Shrx => left()? >> count()?,
        Sar | Sarx => (signed(left()?, bytes) >> count()?) as u64,
        Rol if bytes == 8 => left()?.rotate_left(count()?),
        Ror | Rorx if bytes == 8 => left()?.rotate_right(count()?),
        Inc => left()?.wrapping_add(1),
        Dec => left()?.wrapping_sub(1),
        Neg => left()?.wrapping_neg(),
        Not => !left()?,
        _ => return None,
    };
    write(registers, raw.op0_register(), value)
}
