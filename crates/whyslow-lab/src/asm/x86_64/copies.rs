//! Copies of the instructions that do not wait for each other.

use std::collections::BTreeSet;

use iced_x86::{Instruction, OpKind, Register};

use super::assemble::length;
use super::flow::{self, Flow, Place, Places};

pub struct Copies {
    pub each: Vec<Vec<Instruction>>,
    /// What cannot be renamed, and must be set afresh before each copy.
    pub resets: Places,
}

/// The registers that could stand in for `register`, in every encoding.
fn family(register: Register) -> Vec<Register> {
    let (first, count) = match register {
        _ if register.is_gpr() => (Register::RAX, 16),
        _ if register.is_zmm() => (Register::ZMM0, 16),
        _ if register.is_k() => (Register::K1, 7),
        _ if register.is_mm() => (Register::MM0, 8),
        _ => return Vec::new(),
    };
    (0..count).map(|number: u32| first + number).filter(|&register| register != Register::RSP).collect()
}

fn is_high_byte(register: Register) -> bool {
    (Register::AH..=Register::BH).contains(&register)
}

/// The instruction with each part of a whole register replaced by the same part of another.
fn rename(mut instruction: Instruction, names: &[(Register, Register)]) -> Instruction {
    let renamed = |old: Register| {
        let new = names.iter().find(|(from, _)| *from == old.full_register() && !is_high_byte(old));
        let part = |&(_, whole): &(Register, Register)| {
            Register::values().find(|part| part.full_register() == whole && part.size() == old.size())
        };
        new.and_then(part).unwrap_or(old)
    };
    for at in 0..instruction.op_count() {
        if instruction.op_kind(at) == OpKind::Register {
            instruction.set_op_register(at, renamed(instruction.op_register(at)));
        }
    }
    instruction.set_memory_base(renamed(instruction.memory_base()));
    instruction.set_memory_index(renamed(instruction.memory_index()));
    instruction.set_op_mask(renamed(instruction.op_mask()));
    instruction
}

/// Fails with the reason why there can be no such copies.
pub fn independent(instructions: &[Instruction], flow: &Flow) -> Result<Copies, String> {
    if flow.has_branches {
        return Err("instructions with branches cannot be made independent".into());
    }
    let used: BTreeSet<Register> = instructions.iter().flat_map(flow::registers).collect();
    let free = |register| family(register).into_iter().filter(|other| !used.contains(other));
    // A register is fixed if an instruction still uses it after renaming, or no longer exists.
    let can_rename = |&register: &Register| {
        let works = |other| {
            let mut renamed = instructions.iter().map(|&instruction| rename(instruction, &[(register, other)]));
            renamed.all(|it| length(&it).is_some() && !flow::registers(&it).contains(&register))
        };
        register != Register::RSP && free(register).next_back().is_none_or(works)
    };
    // Each copy gets its own results, and its own address for memory that it reads back.
    let owner = |place: &Place| match *place {
        Place::Register(register) => Some(register),
        Place::Memory(base, _) if flow.inputs.contains(place) => Some(base),
        _ => None,
    };
    let owned: BTreeSet<Register> = flow.outputs.iter().filter_map(owner).collect();
    let private: BTreeSet<Register> =
        owned.into_iter().filter(|it| !family(*it).is_empty()).filter(can_rename).collect();
    let resets: Places =
        flow.handed_on().filter(|place| owner(place).is_none_or(|it| !private.contains(&it))).collect();
    let can_reset = |place: &Place| match *place {
        Place::Register(register) => register.is_gpr() && register != Register::RSP,
        Place::Flag(_) => true,
        Place::Memory(..) => false,
    };
    if let Some(&stuck) = resets.iter().find(|place| !can_reset(place)) {
        return Err(format!("each pass depends on the last through {}, which is fixed", flow::describe([stuck])));
    }

    let (mut each, mut taken) = (vec![instructions.to_vec()], BTreeSet::new());
    let mut take = |&register: &Register| Some((register, free(register).find(|&other| taken.insert(other))?));
    while let Some(names) = private.iter().map(&mut take).collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
    {
        let copy: Vec<_> = instructions.iter().map(|&instruction| rename(instruction, &names)).collect();
        if copy.iter().all(|instruction| length(instruction).is_some()) {
            each.push(copy);
        }
    }
    Ok(Copies { each, resets })
}

#[cfg(test)]
mod tests {
    use super::super::assemble::instructions;
    use super::*;

    fn copies(text: &str) -> Result<(usize, String), String> {
        let instructions = instructions(text);
        let copies = independent(&instructions, &Flow::of(&instructions))?;
        Ok((copies.each.len(), flow::describe(copies.resets)))
    }

    #[test]
    fn what_cannot_be_renamed_is_reset() {
        for (text, count, resets) in [
            ("imul rax, rbx", 14, ""),
            ("add eax, 1000", 15, ""),
            ("divss xmm0, xmm1", 15, ""),
            ("lock add [rdi], eax", 14, ""),
            ("shl rax, cl", 14, ""),
            ("adc rax, rbx", 14, "the flags"),
            ("div rcx", 1, "rax, rdx"),
            ("mul rax", 1, "rax"),
        ] {
            assert_eq!(copies(text), Ok((count, resets.into())), "{text}");
        }
        assert!(copies("add [rsp], rax").unwrap_err().contains("memory"));
    }
}
