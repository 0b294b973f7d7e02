//! Generates the function that sets the registers and repeats the instructions.
//!
//! It takes a number of rounds, follows the System V convention, and keeps its own state in memory, so that the
//! instructions may use every register.

use std::collections::BTreeSet;
use std::mem::offset_of;

use iced_x86::{Code, EncodingKind, IcedError, Instruction, MemoryOperand, Register};

use super::assemble::encode;
use super::flow::{self, Place, Places};
use super::layout::{Control, Ending, Layout};
use super::values::Values;
use crate::asm::Error;

/// Instructions in a round: the loop's own two are lost among them, and they fit any cache of decoded instructions.
const UNROLLED: usize = 500;
/// Nor may long encodings spill out of that cache, which is organised by bytes of code.
const UNROLLED_BYTES: usize = 2048;
const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

pub struct Program {
    pub code: Vec<u8>,
    /// Where the same function without the instructions starts. Its time is the overhead.
    pub empty_entry: usize,
    pub passes_per_round: usize,
}

type Built = Result<Vec<Instruction>, IcedError>;

fn at(address: usize) -> MemoryOperand {
    MemoryOperand::with_displ(address as u64, 8)
}

fn general_registers() -> impl Iterator<Item = Register> {
    (0..16u32).map(|number| Register::RAX + number)
}

pub struct Harness<'a> {
    pub layout: Layout,
    pub values: &'a Values,
    pub copies: &'a [Vec<Instruction>],
    pub resets: &'a Places,
}

impl Harness<'_> {
    fn instructions(&self) -> impl Iterator<Item = &Instruction> {
        self.copies.iter().flatten()
    }

    fn set(&self, register: Register) -> Result<Instruction, IcedError> {
        let value = self.layout.initial(register, self.values);
        match u32::try_from(value) {
            Ok(small) => Instruction::with2(Code::Mov_r32_imm32, register.full_register32(), small),
            Err(_) => Instruction::with2(Code::Mov_r64_imm64, register, value),
        }
    }

    /// Loads no wider than the instructions do: dirty upper halves slow SSE code down, and wide vectors the clock.
    fn load_vector(&self, number: u32) -> Result<Instruction, IcedError> {
        let source = at(self.layout.control(offset_of!(Control, vectors) + 64 * number as usize));
        let named = self
            .instructions()
            .flat_map(|it| (0..it.op_count()).map(|at| it.op_register(at)).chain([it.memory_index()]));
        let widest =
            named.filter(|it| it.is_vector_register() && it.number() == number as usize).map(Register::size).max();
        match widest {
            Some(64) => Instruction::with2(Code::EVEX_Vmovups_zmm_k1z_zmmm512, Register::ZMM0 + number, source),
            _ if number >= 16 => {
                Instruction::with2(Code::EVEX_Vmovups_ymm_k1z_ymmm256, Register::YMM0 + number, source)
            }
            Some(32) => Instruction::with2(Code::VEX_Vmovups_ymm_ymmm256, Register::YMM0 + number, source),
            _ => Instruction::with2(Code::Movups_xmm_xmmm128, Register::XMM0 + number, source),
        }
    }

    fn prologue(&self) -> Built {
        let field = |offset| at(self.layout.control(offset));
        let mut code = Vec::from(CALLEE_SAVED.map(|register| Instruction::with1(Code::Push_r64, register)));
        code.extend([
            Instruction::with2(Code::Mov_rm64_r64, field(offset_of!(Control, caller_stack)), Register::RSP),
            Instruction::with2(Code::Mov_rm64_r64, field(offset_of!(Control, rounds_left)), Register::RDI),
            Instruction::with1(Code::Stmxcsr_m32, field(offset_of!(Control, caller_mxcsr))),
            Instruction::with1(Code::Ldmxcsr_m32, field(offset_of!(Control, clean_mxcsr))),
        ]);
        for register in self.instructions().flat_map(flow::registers).collect::<BTreeSet<_>>() {
            if register.is_zmm() {
                code.push(self.load_vector(register.number() as u32));
            } else if register.is_k() {
                let ones = if is_x86_feature_detected!("avx512bw") {
                    Code::VEX_Kxnorq_kr_kr_kr
                } else {
                    Code::VEX_Kxnorw_kr_kr_kr
                };
                code.push(Instruction::with3(ones, register, register, register));
            }
        }
        code.extend(general_registers().map(|register| self.set(register)));
        code.push(Ok(Instruction::with(Code::Lfence)));
        code.into_iter().collect()
    }

    fn epilogue(&self) -> Built {
        let field = |offset| at(self.layout.control(offset));
        let ending = |offset: usize, number: usize| at(self.layout.ending(offset + 8 * number));
        let mut code = vec![Ok(Instruction::with(Code::Lfence))];
        let has_vex = self.instructions().any(|it| it.encoding() != EncodingKind::Legacy);
        code.extend((has_vex && is_x86_feature_detected!("avx")).then(|| Ok(Instruction::with(Code::VEX_Vzeroupper))));
        for (number, register) in general_registers().enumerate() {
            let (general, vector) = (offset_of!(Ending, general), offset_of!(Ending, vectors));
            code.push(Instruction::with2(Code::Mov_rm64_r64, ending(general, number), register));
            code.push(Instruction::with2(
                Code::Movq_xmmm64_xmm,
                ending(vector, number),
                Register::XMM0 + number as u32,
            ));
        }
        code.extend([
            Instruction::with1(Code::Stmxcsr_m32, ending(offset_of!(Ending, mxcsr), 0)),
            Instruction::with1(Code::Ldmxcsr_m32, field(offset_of!(Control, caller_mxcsr))),
            Instruction::with2(Code::Mov_r64_rm64, Register::RSP, field(offset_of!(Control, caller_stack))),
        ]);
        code.extend(CALLEE_SAVED.iter().rev().map(|&register| Instruction::with1(Code::Pop_r64, register)));
        code.extend([Code::Emms, Code::Cld, Code::Retnq].map(|code| Ok(Instruction::with(code))));
        code.into_iter().collect()
    }

    /// What precedes each copy, to cut its dependency on the one before.
    fn resetting(&self) -> Built {
        let mut code = Vec::new();
        for place in self.resets {
            if let Place::Register(register) = *place {
                code.push(self.set(register)?);
            }
        }
        if self.resets.iter().any(|place| matches!(place, Place::Flag(_))) {
            code.push(Instruction::with2(Code::Test_rm32_r32, Register::ESP, Register::ESP)?);
        }
        Ok(code)
    }

    /// The end of a round, up to its branch. `dec` leaves the carry flag alone, so a chain through that goes on.
    fn counting(&self) -> Built {
        let moves_stack = self.instructions().map(Instruction::stack_pointer_increment).sum::<i32>() != 0;
        let count = Instruction::with1(Code::Dec_rm64, at(self.layout.control(offset_of!(Control, rounds_left))));
        moves_stack.then(|| self.set(Register::RSP)).into_iter().chain([count]).collect()
    }

    pub fn build(&self) -> Result<Program, Error> {
        const NOP: u8 = 0x90;
        const JNZ_NEAR: [u8; 2] = [0x0f, 0x85];
        let bytes =
            |built: Built| encode(&built.map_err(|error| Error::Snippet(format!("cannot build the loop: {error}")))?);
        let (resetting, counting) = (bytes(self.resetting())?, bytes(self.counting())?);
        let (mut prologue, epilogue) = (bytes(self.prologue())?, bytes(self.epilogue())?);
        prologue.resize(prologue.len().next_multiple_of(64), NOP);
        let mut turn = Vec::new();
        for copy in self.copies {
            turn.extend([&resetting[..], &encode(copy)?].concat());
        }
        let turns = (UNROLLED / self.instructions().count()).min(UNROLLED_BYTES / turn.len()).max(1);
        let function = |body: &[u8]| {
            let back = -((body.len() + counting.len() + JNZ_NEAR.len() + size_of::<i32>()) as i32);
            [&prologue, body, &counting, &JNZ_NEAR, &back.to_le_bytes(), &epilogue].concat()
        };
        let full = function(&turn.repeat(turns));
        Ok(Program {
            empty_entry: full.len(),
            code: [full, function(&[])].concat(),
            passes_per_round: turns * self.copies.len(),
        })
    }
}
