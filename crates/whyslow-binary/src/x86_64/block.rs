//! Basic blocks, with their last instructions told apart as a processor trace does.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic};

/// How a block ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    /// It may branch to this address.
    Conditional(u64),
    /// It jumps there.
    Jump(u64),
    /// It calls that.
    Call(u64),
    /// It jumps to an address in a register or in memory.
    IndirectJump,
    /// It calls one.
    IndirectCall,
    /// It returns.
    Return,
    /// It makes a system call, or otherwise changes the code segment.
    Far,
    /// It cannot be run.
    Fault,
}

/// Instructions up to the first that can branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// The address of that one.
    pub last: u64,
    /// The address after it.
    pub next: u64,
    /// What it does.
    pub exit: Exit,
}

fn exit(instruction: &Instruction) -> Option<Exit> {
    let target = instruction.near_branch_target();
    Some(match instruction.flow_control() {
        FlowControl::Next | FlowControl::XbeginXabortXend => return None,
        FlowControl::ConditionalBranch => Exit::Conditional(target),
        FlowControl::Exception => Exit::Fault,
        _ if instruction.is_jmp_short_or_near() => Exit::Jump(target),
        // A call of the next instruction only reads the address, and the CPU expects no return from it.
        _ if instruction.is_call_near() && target == instruction.next_ip() => Exit::Jump(target),
        _ if instruction.is_call_near() => Exit::Call(target),
        _ if instruction.is_jmp_near_indirect() => Exit::IndirectJump,
        _ if instruction.is_call_near_indirect() => Exit::IndirectCall,
        _ if instruction.mnemonic() == Mnemonic::Ret => Exit::Return,
        _ => Exit::Far,
    })
}

/// The block at the start of `code`, which is at `address`, unless the code ends first.
pub fn block(code: &[u8], address: u64) -> Option<Block> {
    Decoder::with_ip(64, code, address, DecoderOptions::NONE)
        .into_iter()
        .find_map(|it| Some(Block { exit: exit(&it)?, last: it.ip(), next: it.next_ip() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_ends_at_its_first_branch() {
        for (code, exit) in [
            (&[0xe2, 0xfd][..], Exit::Conditional(100)),
            (&[0xe8, 0, 0, 0, 0], Exit::Jump(106)),
            (&[0xe8, 1, 0, 0, 0], Exit::Call(107)),
            (&[0x3e, 0xff, 0xe0], Exit::IndirectJump),
            (&[0xff, 0x10], Exit::IndirectCall),
            (&[0xc2, 8, 0], Exit::Return),
            (&[0x0f, 0x05], Exit::Far),
            (&[0x48, 0xcf], Exit::Far),
            (&[0x0f, 0x0b], Exit::Fault),
        ] {
            let next = 101 + code.len() as u64;
            assert_eq!(block(&[&[0x90], code, &[0xc3]].concat(), 100), Some(Block { last: 101, next, exit }));
        }
        assert_eq!(block(&[0x90], 100), None);
    }
}
