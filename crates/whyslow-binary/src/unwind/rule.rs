//! How to get a caller's registers from its callee's, at one address.
//!
//! The canonical frame address (CFA) is the stack pointer's value before the call. Each saved register is found from it.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Value};

use super::{Registers, StackCopy};
use crate::arch;
use crate::bytes::prefetch;

/// A DWARF expression.
pub(crate) type Expression = Box<[u8]>;

#[derive(Debug)]
pub(crate) enum Cfa {
    /// CFA = register + offset
    Offset(u16, i64),
    /// CFA = the expression's value
    Expression(Expression),
}

#[derive(Debug)]
pub(crate) enum Restore {
    /// register = *(CFA + offset)
    At(i64),
    /// register = CFA + offset
    Value(i64),
    /// register = another register
    Register(u16),
    /// register = *expression(CFA)
    AtExpression(Expression),
    /// register = expression(CFA)
    ValueExpression(Expression),
    /// The value is lost.
    Undefined,
}

/// A register that is not listed keeps its value.
#[derive(Debug)]
pub(crate) struct Rule {
    pub(crate) cfa: Cfa,
    pub(crate) restores: Vec<(u16, Restore)>,
    /// The caller was interrupted, so its program counter is no return address.
    pub(crate) is_signal_frame: bool,
}

/// What a rule needed and the sample lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Missing {
    Register(u16),
    Memory,
}

/// The rule of nearly every frame on x86-64: CFA = sp + offset, and each saved register = *(CFA + its offset).
#[derive(Debug)]
pub(crate) struct PlainRule {
    frame_bytes: u32,
    /// Each register, and its offset from the stack pointer.
    saved: Box<[(u16, u32)]>,
}

/// The stack is fetched this many bytes ahead of the frame in hand.
const LOOK_AHEAD: usize = 1024;

impl PlainRule {
    /// Turns `registers` into the caller's, or changes nothing if the whole frame is not in `stack`.
    pub(crate) fn apply(&self, registers: &mut Registers, stack: &StackCopy) -> Option<()> {
        let sp = registers.sp();
        let rest = stack.bytes.get(sp.checked_sub(stack.start)? as usize..)?;
        let frame = rest.get(..self.frame_bytes as usize)?;
        // The copy was made a while ago, and each step needs the one before, so every frame would wait for memory.
        rest.iter().skip(LOOK_AHEAD).take(frame.len().min(LOOK_AHEAD)).step_by(64).for_each(prefetch);
        for &(register, offset) in &self.saved {
            registers.set(register, u64::from_le_bytes(*frame[offset as usize..].first_chunk()?));
        }
        registers.set(arch::SP, sp + u64::from(self.frame_bytes));
        Some(())
    }
}

impl Rule {
    /// The same rule in a form that is faster to apply, if it has one.
    pub(crate) fn plain(&self) -> Option<PlainRule> {
        let Cfa::Offset(arch::SP, frame_bytes @ 8..=0xffff_ffff) = self.cfa else { return None };
        let slot = |&(register, ref restore): &(u16, Restore)| match *restore {
            Restore::At(offset @ ..=-8) if register != arch::SP => {
                Some((register, u32::try_from(frame_bytes + offset).ok()?))
            }
            _ => None,
        };
        let saved = self.restores.iter().map(slot).collect::<Option<_>>()?;
        (!self.is_signal_frame).then_some(PlainRule { frame_bytes: frame_bytes as u32, saved })
    }

    pub(crate) fn apply(&self, callee: &Registers, memory: &[StackCopy]) -> Result<Registers, Missing> {
        let (pc, sp) = (callee.instruction_set().pc(), callee.instruction_set().sp());
        let register = |number| callee.get(number).ok_or(Missing::Register(number));
        let load = |address| StackCopy::word(memory, address).ok_or(Missing::Memory);
        let cfa = match &self.cfa {
            Cfa::Offset(base, offset) => register(*base)?.wrapping_add_signed(*offset),
            Cfa::Expression(expression) => evaluate(expression, None, callee, memory)?,
        };
        // In an epilogue, tables still point at slots that have been popped. The register already has its value then.
        let saved = |number, address: u64| match load(address) {
            Err(_) if number != pc && address < callee.sp() => register(number),
            loaded => loaded,
        };

        let mut caller = *callee;
        caller.set(sp, cfa);
        for &(number, ref restore) in &self.restores {
            let value = match restore {
                Restore::At(offset) => saved(number, cfa.wrapping_add_signed(*offset)),
                Restore::Value(offset) => Ok(cfa.wrapping_add_signed(*offset)),
                Restore::Register(other) => register(*other),
                Restore::AtExpression(code) => {
                    evaluate(code, Some(cfa), callee, memory).and_then(|address| saved(number, address))
                }
                Restore::ValueExpression(code) => evaluate(code, Some(cfa), callee, memory),
                Restore::Undefined => Err(Missing::Register(number)),
            };
            match value {
                Ok(value) => caller.set(number, value),
                Err(missing) if number == pc || number == sp => return Err(missing),
                Err(_) => caller.forget(number),
            }
        }
        Ok(caller)
    }
}

/// Real expressions have a dozen operations. A damaged one could loop.
const MAX_OPERATIONS: u32 = 200;

fn evaluate(code: &[u8], cfa: Option<u64>, registers: &Registers, memory: &[StackCopy]) -> Result<u64, Missing> {
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state {
            Ok(EvaluationResult::RequiresRegister { register, .. }) => {
                let value = registers.get(register.0).ok_or(Missing::Register(register.0))?;
                evaluation.resume_with_register(Value::Generic(value))
            }
            Ok(EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. }) => {
                let word = StackCopy::word(memory, address).ok_or(Missing::Memory)?;
                evaluation.resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
            }
            Ok(EvaluationResult::Complete) => {
                return evaluation.value_result().and_then(|value| value.to_u64(u64::MAX).ok()).ok_or(Missing::Memory);
            }
            _ => return Err(Missing::Memory),
        };
    }
}
