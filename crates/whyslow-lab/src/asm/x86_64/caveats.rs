//! Notices when the values that the instructions met make a figure untypical.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::layout::{Ending, Layout};
use super::syntax::name;
use super::values::{Value, Values, is_division};

/// MXCSR's sticky flags for a denormal operand and for underflow.
const DENORMALS: u32 = 0x02 | 0x10;
/// Those for an invalid operation, division by zero and overflow.
const NOT_FINITE: u32 = 0x01 | 0x04 | 0x08;
/// An address that moves farther than this during a sample leaves the smallest L1 caches.
const L1_BYTES: u64 = 32 << 10;

/// Whether a floating-point division or root ended at 0 or a power of two.
fn is_trivial(instruction: &Instruction, ending: &Ending) -> bool {
    let (mnemonic, target) = (name(instruction.mnemonic()), instruction.op0_register());
    let is_iterative = target.is_vector_register()
        && ["div", "sqrt"].iter().any(|it| mnemonic.trim_start_matches('v').starts_with(it));
    let mantissa_bits = match mnemonic.chars().last() {
        Some('d') => 52,
        Some('s') => 23,
        _ => 10,
    };
    is_iterative && ending.vectors.get(target.number()).is_some_and(|word| word.trailing_zeros() >= mantissa_bits)
}

pub fn of_values(instructions: &[Instruction], values: &Values, layout: Layout, ending: &Ending) -> Vec<String> {
    let mut caveats = Vec::new();
    if ending.mxcsr & DENORMALS != 0 {
        caveats
            .push("The values became denormal, which some CPUs handle far more slowly than ordinary numbers.".into());
    }
    if ending.mxcsr & NOT_FINITE != 0 {
        caveats.push("The values became infinite or NaN. Ordinary numbers may take another time.".into());
    } else if instructions.iter().any(|instruction| is_trivial(instruction, ending)) {
        caveats.push("A division or root settled at 0 or a power of two. Ordinary numbers may take longer.".into());
    }
    if let Some(division) = instructions.iter().find(|it| is_division(it)) {
        let width = if division.op0_kind() == OpKind::Register {
            division.op0_register().size()
        } else {
            division.memory_size().size()
        };
        let bits = u64::BITS - (ending.general[0] << (64 - 8 * width) >> (64 - 8 * width)).leading_zeros();
        let bits = bits.next_multiple_of(8);
        caveats
            .push(format!("Division takes longer the wider its quotient is. Here rax ended about {bits} bits wide."));
    }
    for register in (0..16u32).map(|number| Register::RAX + number) {
        let is_address = !matches!(values.general[register.number()], Value::Number(_));
        let distance = ending.general[register.number()].abs_diff(layout.initial(register, values));
        // Farther still, it would have faulted: the register was reused for something else.
        if is_address && (L1_BYTES..super::layout::SCRATCH.len() as u64).contains(&distance) {
            caveats.push(format!(
                "The address in {} keeps moving, so the figures may include misses of the L1 cache.",
                name(register)
            ));
        }
    }
    caveats
}

/// A scalar operation keeps the rest of its destination, which makes a chain that bypasses the operation's input.
pub fn of_merging(instructions: &[Instruction]) -> Option<String> {
    use Mnemonic::*;
    let [only] = instructions else { return None };
    let merges = matches!(
        only.mnemonic(),
        Sqrtss | Sqrtsd | Rcpss | Rsqrtss | Roundss | Roundsd | Cvtsi2ss | Cvtsi2sd | Cvtss2sd | Cvtsd2ss
    );
    (merges && only.op0_register() != only.op1_register()).then(|| {
        "The chain runs only through the part of the destination that is kept, so the latency from the source may be \
         longer. Feed the result back into the source to measure that."
            .into()
    })
}
