//! Refuses instructions that would leave the measuring loop, or whose figures would be wrong.
//!
//! With only direct branches, and code that cannot be written to, nothing runs but what was screened.

use iced_x86::{CpuidFeature as Feature, FlowControl, Instruction, Mnemonic, Register};

use super::assemble::Line;
use super::flow::{self, Place};
use crate::asm::Error;

fn objection(instruction: &Instruction) -> Option<&'static str> {
    let needs = |features: &[Feature]| instruction.cpuid_features().iter().any(|feature| features.contains(feature));
    Some(match (instruction.mnemonic(), instruction.flow_control()) {
        (Mnemonic::Syscall | Mnemonic::Sysenter | Mnemonic::Int, _) => {
            "system calls are not allowed. `whyslow machine` shows what one costs"
        }
        _ if instruction.is_privileged() => "only the kernel may run this instruction",
        (_, FlowControl::Exception | FlowControl::Interrupt) => "this instruction always faults",
        (_, FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch | FlowControl::Return) => {
            "calls, returns and indirect jumps cannot be measured; jumps to labels can"
        }
        _ if needs(&[Feature::FPU, Feature::FPU287, Feature::FPU387]) => "x87 instructions are not supported",
        // Older CPUs run these two as `bsr` and `bsf`, without a fault.
        (Mnemonic::Lzcnt, _) if !is_x86_feature_detected!("lzcnt") => "not supported by this CPU: it needs LZCNT",
        (Mnemonic::Tzcnt, _) if !is_x86_feature_detected!("bmi1") => "not supported by this CPU: it needs BMI1",
        _ => return None,
    })
}

pub fn screen(lines: &[Line]) -> Result<(), Error> {
    for (position, line) in lines.iter().enumerate() {
        let is_set = |register| {
            lines[..position].iter().any(|it| flow::effects(&it.instruction, 0).1.contains(&Place::Register(register)))
        };
        if let Some(objection) = objection(&line.instruction) {
            return Err(line.error(objection));
        }
        let mask = match line.instruction.op_mask() {
            Register::None => line.instruction.op2_register().full_register(),
            mask => mask,
        };
        if line.instruction.is_vsib() && !is_set(mask) {
            return Err(line.error(
                "it clears its mask, so later passes would do nothing. Set the mask first, with `vpcmpeqd` or `kxnorw`",
            ));
        }
        let is_repeated = line.instruction.has_rep_prefix() || line.instruction.has_repne_prefix();
        if is_repeated && !is_set(Register::RCX) {
            return Err(line.error("it leaves rcx at 0, so later passes would do nothing. Put `mov ecx, COUNT` first"));
        }
    }
    Ok(())
}
