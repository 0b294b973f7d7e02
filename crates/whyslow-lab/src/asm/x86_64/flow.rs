//! What one pass through the instructions takes from the pass before.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, OpAccess, OpKind, Register};

use super::syntax::name;

/// Somewhere that a value is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    /// The whole of a register.
    Register(Register),
    /// One bit of the flags.
    Flag(u32),
    /// The byte at a distance from a base register. Different bases start far apart.
    Memory(Register, i64),
}

pub type Places = BTreeSet<Place>;

#[derive(Default)]
pub struct Flow {
    /// Read before the pass has written them.
    pub inputs: Places,
    pub outputs: Places,
    /// Those whose value depends on their own value in an earlier pass.
    pub chain: Places,
    /// If so, the rest describes the path on which no branch is taken.
    pub has_branches: bool,
}

fn is_read(access: OpAccess) -> bool {
    !matches!(access, OpAccess::None | OpAccess::NoMemAccess | OpAccess::Write)
}

fn is_written(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// The whole registers that an instruction uses, named or not.
pub fn registers(instruction: &Instruction) -> BTreeSet<Register> {
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(instruction).used_registers().iter().map(|used| used.register());
    let named = (0..instruction.op_count()).filter(|&at| instruction.op_kind(at) == OpKind::Register);
    used.chain(named.map(|at| instruction.op_register(at))).map(Register::full_register).collect()
}

/// What an instruction reads and writes, once pushes and pops have moved the stack pointer by `stack`.
pub fn effects(instruction: &Instruction, stack: i64) -> (Places, Places) {
    let (mut reads, mut writes) = (Places::new(), Places::new());
    let mut note = |place, is_read: bool, is_written: bool| {
        reads.extend(is_read.then_some(place));
        writes.extend(is_written.then_some(place));
    };
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    for used in info.used_registers() {
        let (register, is_written) = (used.register(), is_written(used.access()));
        // The front end follows pushes and pops itself, so they do not wait for each other.
        if !(register == Register::RSP && instruction.is_stack_instruction()) {
            let is_merged = is_written && (register.is_gpr8() || register.is_gpr16());
            note(Place::Register(register.full_register()), is_read(used.access()) || is_merged, is_written);
        }
    }
    for used in info.used_memory() {
        /// Only instructions that save the CPU's state touch more.
        const WIDEST: usize = 64;
        let base = used.base().full_register();
        let start = i64::from(used.displacement() as i32) + if base == Register::RSP { stack } else { 0 };
        for byte in 0..used.memory_size().size().clamp(1, WIDEST) as i64 {
            note(Place::Memory(base, start + byte), is_read(used.access()), is_written(used.access()));
        }
    }
    for flag in (0..u32::BITS).map(|bit| 1 << bit) {
        note(Place::Flag(flag), instruction.rflags_read() & flag != 0, instruction.rflags_modified() & flag != 0);
    }
    if gives_all_ones(instruction) {
        reads.clear();
    }
    (reads, writes)
}

/// CPUs do not wait for a vector that is compared with itself. iced knows that only of the idioms that give zero.
fn gives_all_ones(instruction: &Instruction) -> bool {
    use iced_x86::Mnemonic::{Pcmpeqb, Pcmpeqd, Pcmpeqw, Vpcmpeqb, Vpcmpeqd, Vpcmpeqw};
    match instruction.mnemonic() {
        Pcmpeqb | Pcmpeqw | Pcmpeqd => instruction.op0_register() == instruction.op1_register(),
        Vpcmpeqb | Vpcmpeqw | Vpcmpeqd => {
            !instruction.op0_register().is_k() && instruction.op1_register() == instruction.op2_register()
        }
        _ => false,
    }
}

impl Flow {
    pub fn of(instructions: &[Instruction]) -> Self {
        let (mut flow, mut stack) = (Self::default(), 0);
        // For each output, the inputs that it was computed from.
        let mut sources: BTreeMap<Place, Places> = BTreeMap::new();
        for instruction in instructions {
            let (reads, writes) = effects(instruction, stack);
            let from: Places =
                reads.iter().flat_map(|read| sources.get(read).cloned().unwrap_or_else(|| [*read].into())).collect();
            sources.extend(writes.iter().map(|&written| (written, from.clone())));
            flow.inputs.extend(from);
            flow.has_branches |= instruction.flow_control() != FlowControl::Next;
            stack += i64::from(instruction.stack_pointer_increment());
        }
        // The way back may take several passes, as when two registers are swapped.
        let reaches_itself = |start: &Place| {
            let (mut seen, mut open) = (Places::new(), vec![*start]);
            while let Some(place) = open.pop().filter(|_| !seen.contains(start)) {
                open.extend(sources.get(&place).into_iter().flatten().filter(|&&source| seen.insert(source)));
            }
            seen.contains(start)
        };
        flow.outputs = sources.keys().copied().collect();
        flow.chain = flow.handed_on().filter(reaches_itself).collect();
        flow
    }

    /// What a pass reads from the one before.
    pub fn handed_on(&self) -> impl Iterator<Item = Place> {
        self.inputs.intersection(&self.outputs).copied()
    }
}

/// A list for people to read.
pub fn describe(places: impl IntoIterator<Item = Place>) -> String {
    let word = |place| match place {
        Place::Register(register) if register.is_zmm() => format!("vector register {}", register.number()),
        Place::Register(register) => name(register),
        Place::Flag(_) => "the flags".into(),
        Place::Memory(..) => "memory".into(),
    };
    let mut words: Vec<String> = places.into_iter().map(word).collect();
    words.dedup();
    words.join(", ")
}

#[cfg(test)]
mod tests {
    use super::super::assemble::instructions;
    use super::*;

    #[test]
    fn chains_are_found_through_registers_flags_and_memory() {
        for (text, chain) in [
            ("add rax, rbx", "rax"),
            ("imul rax, rbx, 3", ""),
            ("xor eax, eax; add rax, rbx", ""),
            ("mov al, bl", "rax"),
            ("mov rcx, rax; mov rax, rbx; mov rbx, rcx", "rax, rbx"),
            ("pcmpeqd xmm0, xmm0", ""),
            ("cmc", "the flags"),
            ("mov [rsi], rax", ""),
            ("add [rsi], rax", "memory"),
            ("mov [rsi], rax; mov eax, [rsi+4]", "rax"),
            ("mov [rsi], rax; mov rax, [rsi+8]", ""),
            ("push rax; pop rax", "rax"),
            ("vdivss xmm0, xmm0, xmm1", "vector register 0"),
        ] {
            assert_eq!(describe(Flow::of(&instructions(text)).chain), chain, "{text}");
        }
    }
}
