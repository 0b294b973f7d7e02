//! Which addresses the instructions around a sample use, worked out from its registers alone.

use iced_x86::{self as iced, Decoder, DecoderOptions, InstructionInfoFactory, UsedMemory};

use super::decode::{Decoded, describe};
use super::evaluate;
use crate::instruction::{Access, Flow, Kind};
use crate::unwind::Registers;

/// How far ahead of a sample to look. Most hot loops are shorter.
const AHEAD: usize = 64;
/// More jumps to one place than this say little about which was taken.
const MOST_JUMPS: usize = 4;

/// The way from a sample's registers to the address that one instruction uses.
#[derive(Clone, Debug)]
pub struct Probe {
    /// The instruction's own address.
    pub instruction: u64,
    /// How it uses memory.
    pub access: Access,
    /// The arithmetic that lies between the sample and the instruction.
    steps: Vec<iced::Instruction>,
    memory: UsedMemory,
    is_global: bool,
}

impl Probe {
    /// `None` if the address takes a value from memory on the way, or is on the stack.
    fn new(between: &[Decoded], target: &Decoded) -> Option<Self> {
        let access = target.instruction.access.filter(|access| !access.on_stack && !target.raw.is_vsib())?;
        let (mut needed, mut steps) = (access.registers(), Vec::new());
        for Decoded { raw, instruction, .. } in between.iter().rev() {
            if instruction.writes.meets(needed) {
                if instruction.access.is_some() {
                    return None;
                }
                needed = (needed - instruction.writes) | instruction.reads;
                steps.push(*raw);
            }
        }
        steps.reverse();
        let is_global = target.raw.is_ip_rel_memory_operand();
        Some(Self { instruction: target.raw.ip(), access, steps, memory: target.memory?, is_global })
    }

    /// The address, for a module that is loaded at `bias`.
    pub fn address(&self, registers: &Registers, bias: u64) -> Option<u64> {
        let mut registers = *registers;
        self.steps.iter().try_for_each(|step| evaluate::run(step, &mut registers, bias))?;
        let address = self.memory.virtual_address(0, |register, _, _| evaluate::read(&registers, register))?;
        Some(if self.is_global { address.wrapping_add(bias) } else { address })
    }
}

/// What can be learnt from a sample at one address.
#[derive(Clone, Debug, Default)]
pub struct Probes {
    /// The instructions that may have been the last to finish, one of which the sample waited for.
    pub behind: Vec<Probe>,
    /// Those that come next unless the loop ends.
    pub ahead: Vec<Probe>,
}

/// Where a function's instructions start, and where its jumps go.
pub struct Outline {
    start: u64,
    offsets: Vec<u32>,
    /// Each conditional branch's target, and its position in `offsets`. Sorted.
    branches: Vec<(u64, usize)>,
}

impl Outline {
    /// Reads the function `code`, which is at `start`.
    pub fn new(code: &[u8], start: u64) -> Self {
        let (mut offsets, mut branches) = (Vec::new(), Vec::new());
        for raw in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
            branches.extend(raw.is_jcc_short_or_near().then(|| (raw.near_branch_target(), offsets.len())));
            offsets.push(raw.ip().wrapping_sub(start) as u32);
        }
        branches.sort_unstable();
        Self { start, offsets, branches }
    }

    fn position(&self, address: u64) -> Option<usize> {
        self.offsets.binary_search(&address.checked_sub(self.start)?.try_into().ok()?).ok()
    }

    fn decode(&self, code: &[u8], position: usize) -> Option<Decoded> {
        let offset = *self.offsets.get(position)?;
        let address = self.start.wrapping_add(offset.into());
        let raw = Decoder::with_ip(64, code.get(offset as usize..)?, address, DecoderOptions::NONE).decode();
        Some(describe(raw, &mut InstructionInfoFactory::new(), 0))
    }

    /// The way on from `first` if loops go round and other branches are not taken, until it comes back.
    fn path(&self, code: &[u8], first: usize) -> Vec<Decoded> {
        let (mut path, mut next) = (Vec::new(), Some(first));
        while let Some((position, decoded)) = next.and_then(|position| Some((position, self.decode(code, position)?))) {
            next = match decoded.instruction.flow {
                Flow::Jump(target) => self.position(target),
                Flow::Branch(target) if target <= decoded.raw.ip() => self.position(target),
                Flow::Branch(_) | Flow::Next => Some(position + 1),
                _ => None,
            };
            path.push(decoded);
            next = next.filter(|&next| next != first && path.len() < AHEAD);
        }
        path
    }

    /// The probes for a sample at `address`.
    pub fn probes(&self, code: &[u8], address: u64) -> Probes {
        let Some(position) = self.position(address) else { return Probes::default() };
        let path = self.path(code, position);
        let again = |wanted: u64| {
            let nth = path.iter().position(|decoded| decoded.raw.ip() == wanted)?;
            Probe::new(&path[..nth], &path[nth])
        };
        let jumps = &self.branches[self.branches.partition_point(|&(target, _)| target < address)..];
        let jumps = jumps.iter().take(MOST_JUMPS).take_while(|&&(target, _)| target == address);
        let behind = |last: usize| {
            let mut decoded = self.decode(code, last)?;
            if matches!(decoded.instruction.flow, Flow::Branch(_)) {
                // A comparison and its branch can finish as one.
                decoded = self.decode(code, last.checked_sub(1)?).filter(|it| it.instruction.kind == Kind::Compare)?;
            }
            let access = decoded.instruction.access.filter(|_| decoded.instruction.flow == Flow::Next)?;
            let overwrites = decoded.instruction.writes.meets(access.registers());
            if overwrites { again(decoded.raw.ip()) } else { Probe::new(&[], &decoded) }
        };
        let lasts = position.checked_sub(1).into_iter().chain(jumps.map(|&(_, from)| from));
        let behind: Vec<Probe> = lasts.filter_map(behind).collect();

        // Past a forward branch, a register may hold data that is never used as an address.
        let is_forward = |it: &Decoded| matches!(it.instruction.flow, Flow::Branch(target) if target > it.raw.ip());
        let certain = path.iter().position(is_forward).unwrap_or(path.len());
        let ahead = (0..certain).filter_map(|nth| Probe::new(&path[..nth], &path[nth]));
        let ahead = ahead.filter(|probe| behind.iter().all(|other| other.instruction != probe.instruction)).collect();
        Probes { behind, ahead }
    }

    /// The probe for a sample at the entry of the function that was called from just before `return_address`.
    pub fn call_probe(&self, code: &[u8], return_address: u64) -> Option<Probe> {
        let call = self.decode(code, self.position(return_address)?.checked_sub(1)?)?;
        Probe::new(&[], &call).filter(|_| call.instruction.flow == Flow::IndirectCall)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The addresses behind and ahead of a sample at `offset`, when each register holds 0x1000 times its DWARF number.
    fn addresses(code: &[u8], offset: u64) -> [Vec<u64>; 2] {
        let registers = Registers::from_values(std::array::from_fn(|number| 0x1000 * number as u64));
        let probes = Outline::new(code, 0x400).probes(code, 0x400 + offset);
        [probes.behind, probes.ahead].map(|all| all.iter().filter_map(|it| it.address(&registers, 0x10000)).collect())
    }

    #[test]
    fn a_load_that_overwrites_its_index_is_followed_round_the_loop() {
        // 1: imul rcx, rcx, 3; mov rax, rcx; shr rax, 4; mov rax, [rsi+rax*8]; add rdx, rax; jnz 1b
        let code = b"\x48\x6b\xc9\x03\x48\x89\xc8\x48\xc1\xe8\x04\x48\x8b\x04\xc6\x48\x01\xc2\x75\xec";
        assert_eq!(addresses(code, 15), [vec![0x4000 + ((0x2000 * 3) >> 4) * 8], vec![]]);
    }

    #[test]
    fn a_loaded_value_is_never_taken_for_an_address() {
        // mov rax, [rax]; test bl, 1; jz 1f; mov rax, [rax]; 1: ret
        let code = b"\x48\x8b\x00\xf6\xc3\x01\x74\x03\x48\x8b\x00\xc3";
        assert!(addresses(code, 3).iter().all(Vec::is_empty));
        // mov eax, [rip+0x10]; mov [rdi+8], eax; ret
        assert_eq!(addresses(b"\x8b\x05\x10\0\0\0\x89\x47\x08\xc3", 6), [vec![0x10416], vec![0x5008]]);
    }
}
