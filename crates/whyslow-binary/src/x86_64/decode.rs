//! From machine code to [`Instruction`]s, and to text.

use iced_x86::{
    self as iced, Decoder, DecoderOptions, FlowControl, Formatter, InstructionInfoFactory, IntelFormatter, Mnemonic,
    OpAccess, OpKind, Register, RflagsBits, UsedMemory,
};

use super::costs::{self, Row, SPECIAL};
use crate::instruction::{Access, Core, Flow, Instruction, Kind, RegisterSet};

/// Bits 0 to 15 are the integer registers, 16 to 47 the vector registers, and 48 to 55 the masks.
const VECTORS: RegisterSet = RegisterSet(0xffff_ffff << 16);
const CARRY: RegisterSet = RegisterSet(1 << 56);
const OTHER_FLAGS: RegisterSet = RegisterSet(1 << 57);
/// The x87 registers rotate, so they count as one.
const X87: RegisterSet = RegisterSet(1 << 58);
const STACK_POINTER: RegisterSet = RegisterSet(1 << 4);
/// rax, rdx, xmm0 and xmm1. Code that reads any other register after a call knows that the callee leaves it alone.
const RESULTS: RegisterSet = RegisterSet(0x30005);

/// An instruction that takes this many cycles on some family of cores is a program there.
const MICROCODED: f32 = 20.0;

fn set(register: Register) -> RegisterSet {
    match register.full_register() {
        full if full.is_gpr64() => RegisterSet(1 << full.number()),
        full if full.is_zmm() => RegisterSet(1 << (16 + full.number())),
        full if full.is_k() => RegisterSet(1 << (48 + full.number())),
        full if full.is_st() || full.is_mm() => X87,
        _ => RegisterSet::default(),
    }
}

fn flags(bits: u32) -> RegisterSet {
    let others = RflagsBits::ZF | RflagsBits::SF | RflagsBits::OF | RflagsBits::PF;
    let group = |mask: u32, set: RegisterSet| if bits & mask != 0 { set } else { RegisterSet::default() };
    group(RflagsBits::CF, CARRY) | group(others, OTHER_FLAGS)
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn flow(raw: &iced::Instruction) -> Flow {
    // A jump or call through a global is how another module's function is reached.
    let is_linked = raw.is_ip_rel_memory_operand();
    match raw.flow_control() {
        FlowControl::UnconditionalBranch => Flow::Jump(raw.near_branch_target()),
        FlowControl::ConditionalBranch => Flow::Branch(raw.near_branch_target()),
        FlowControl::IndirectBranch if !is_linked => Flow::IndirectJump,
        FlowControl::Call if raw.is_call_near() => Flow::Call(Some(raw.near_branch_target())),
        FlowControl::IndirectCall if is_linked => Flow::Call(None),
        FlowControl::IndirectCall => Flow::IndirectCall,
        FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => Flow::Leave,
        _ if raw.mnemonic() == Mnemonic::Int3 => Flow::Leave,
        _ => Flow::Next,
    }
}

fn step(raw: &iced::Instruction) -> Option<i32> {
    let constant = || raw.try_immediate(1).ok().map(|value| value as i32);
    let own = Some(raw.op0_register().full_register()).filter(|own| own.is_gpr64())?;
    match raw.mnemonic() {
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant().map(i32::wrapping_neg),
        Mnemonic::Lea if raw.memory_base() == own && raw.memory_index() == Register::None => {
            Some(raw.memory_displacement32() as i32)
        }
        _ => None,
    }
}

/// Whether the core needs no execution unit for it, only renaming or a load or a store.
fn is_copy(raw: &iced::Instruction, has_access: bool) -> bool {
    use Mnemonic::*;
    match raw.mnemonic() {
        Movaps | Movapd | Movups | Movupd | Movdqa | Movdqu | Vmovaps | Vmovapd | Vmovups | Vmovupd | Vmovdqa
        | Vmovdqu | Vmovdqa32 | Vmovdqa64 | Vmovdqu8 | Vmovdqu16 | Vmovdqu32 | Vmovdqu64 => true,
        Mov => has_access || (raw.op1_kind() == OpKind::Register && raw.op0_register().size() >= 4),
        Movzx | Movsx | Movsxd | Movss | Movsd | Movd | Movq | Vmovss | Vmovsd | Vmovd | Vmovq => has_access,
        _ => false,
    }
}

fn row(raw: &iced::Instruction, has_access: bool, is_vector: bool) -> &'static Row {
    let is_wide = || raw.op0_register().size().max(if has_access { raw.memory_size().size() } else { 0 }) == 8;
    match raw.mnemonic() {
        _ if raw.has_lock_prefix() => SPECIAL.locked,
        Mnemonic::Xchg if has_access => SPECIAL.locked,
        _ if raw.is_string_instruction() => SPECIAL.string,
        _ if is_copy(raw, has_access) => SPECIAL.copy,
        Mnemonic::Div | Mnemonic::Idiv if is_wide() => SPECIAL.wide_divide,
        mnemonic => costs::row(mnemonic).unwrap_or(if is_vector { SPECIAL.vector } else { SPECIAL.integer }),
    }
}

/// A prefetch neither loads nor stores, but it waits for its page to be looked up, and for room to track a miss.
fn prefetched(raw: &iced::Instruction) -> Option<UsedMemory> {
    use Mnemonic::{Prefetchnta, Prefetcht0, Prefetcht1, Prefetcht2, Prefetchw};
    matches!(raw.mnemonic(), Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 | Prefetchw).then(|| {
        let base = if raw.is_ip_rel_memory_operand() { Register::None } else { raw.memory_base() };
        let (index, scale, displacement) = (raw.memory_index(), raw.memory_index_scale(), raw.memory_displacement64());
        UsedMemory::new(
            raw.memory_segment(),
            base,
            index,
            scale,
            displacement,
            raw.memory_size(),
            OpAccess::NoMemAccess,
        )
    })
}

/// An instruction in both forms.
pub(super) struct Decoded {
    pub(super) raw: iced::Instruction,
    pub(super) memory: Option<UsedMemory>,
    pub(super) instruction: Instruction,
}

pub(super) fn describe(raw: iced::Instruction, factory: &mut InstructionInfoFactory, column: usize) -> Decoded {
    let info = factory.info(&raw);
    let is_push_or_pop = |memory: &&UsedMemory| raw.is_stack_instruction() && memory.base() == Register::RSP;
    let memory = info.used_memory().iter().find(|memory| !is_push_or_pop(memory)).copied().or_else(|| prefetched(&raw));
    let (mut read, mut written) = (flags(raw.rflags_read()), flags(raw.rflags_modified()));
    for used in info.used_registers() {
        if reads(used.access()) || used.access() == OpAccess::CondWrite {
            read |= set(used.register());
        }
        if writes(used.access()) {
            written |= set(used.register());
        }
    }
    let is_vector = (read | written).meets(VECTORS | X87);
    let access = memory.map(|memory| Access {
        base: set(memory.base()),
        index: set(memory.index()),
        scale: memory.scale() as u8,
        displacement: memory.displacement() as i64,
        bytes: memory.memory_size().size().max(1) as u32,
        loads: reads(memory.access()),
        stores: writes(memory.access()),
        on_stack: memory.base() == Register::RSP,
        is_vector,
    });
    read = read - access.map(|access| access.registers()).unwrap_or_default();
    (0..raw.op_count()).filter(|&nth| reads(info.op_access(nth))).for_each(|nth| read |= set(raw.op_register(nth)));
    if raw.is_stack_instruction() {
        // The front end keeps track of the stack pointer, at no cost.
        (read, written) = (read - STACK_POINTER, written - STACK_POINTER);
    }
    let flow = flow(&raw);
    if flow.is_call() {
        written |= RESULTS | CARRY | OTHER_FLAGS;
    }
    let row = row(&raw, access.is_some(), is_vector);
    let is_microcoded = row.kind == Kind::Other && row.timings[column].latency >= MICROCODED;
    let scales = raw.mnemonic() == Mnemonic::Imul && raw.op_count() == 3;
    let instruction = Instruction {
        address: raw.ip(),
        length: raw.len() as u8,
        flow,
        kind: if scales {
            Kind::Linear
        } else if is_microcoded {
            Kind::Microcode
        } else {
            row.kind
        },
        reads: read,
        writes: written,
        access,
        step: step(&raw),
        timing: row.timings[column],
    };
    Decoded { raw, memory, instruction }
}

/// The instructions of `code`, which is at `address`.
pub fn instructions(code: &[u8], address: u64, core: &Core) -> impl Iterator<Item = Instruction> {
    let (mut factory, column) = (InstructionInfoFactory::new(), core.column);
    let decoder = Decoder::with_ip(64, code, address, DecoderOptions::NONE);
    decoder.into_iter().map(move |raw| describe(raw, &mut factory, column).instruction)
}

/// The same instructions in Intel's syntax. `label` may name the target of the jump or call at an address.
pub fn texts(code: &[u8], address: u64, label: impl Fn(u64) -> Option<String>) -> Vec<String> {
    let mut formatter = IntelFormatter::new();
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_space_after_operand_separator(true);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_rip_relative_addresses(true);
    let text = |raw: iced::Instruction| {
        let mut text = String::new();
        match label(raw.ip()) {
            Some(label) => {
                formatter.format_mnemonic(&raw, &mut text);
                text.extend([" ", &label]);
            }
            None => formatter.format(&raw, &mut text),
        }
        text
    };
    Decoder::with_ip(64, code, address, DecoderOptions::NONE).into_iter().map(text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(code: &[u8]) -> Instruction {
        instructions(code, 0x1000, &costs::core(&Default::default())).next().unwrap()
    }

    #[test]
    fn an_address_is_told_from_data() {
        // add rax, [rsi+rax*8+0x10]
        let add = one(b"\x48\x03\x44\xc6\x10");
        let access = add.load().unwrap();
        assert_eq!((access.base, access.index), (set(Register::RSI), set(Register::RAX)));
        assert_eq!((access.scale, access.displacement, access.bytes, access.stores), (8, 0x10, 8, false));
        assert_eq!(add.reads, set(Register::RAX));
        // xor eax, eax
        assert!(one(b"\x31\xc0").inputs().is_empty());
        // push rbx
        assert_eq!((one(b"\x53").access, one(b"\x53").writes), (None, RegisterSet::default()));
    }

    #[test]
    fn slow_kinds_are_known() {
        let codes: [&[u8]; 6] =
            [b"\x49\xf7\xf2", b"\xc5\xfd\x51\xd0", b"\xf0\xff\x07", b"\x87\x07", b"\xf3\xa4", b"\xf3\x90"];
        let kinds = [Kind::Divide, Kind::Divide, Kind::Atomic, Kind::Atomic, Kind::Microcode, Kind::Pause];
        assert_eq!(codes.map(|code| one(code).kind), kinds);
        // sub rdi, 0x40
        assert_eq!(one(b"\x48\x83\xef\x40").step, Some(-64));
    }
}
