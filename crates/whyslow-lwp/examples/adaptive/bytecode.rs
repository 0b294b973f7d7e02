//! A small register machine, and the work that it is given.

pub type Registers = [u64; 8];

/// The first register is the one that is written. Arithmetic wraps.
#[derive(Clone, Copy, Debug)]
pub enum Op {
    Add(u8, u8, u8),
    Multiply(u8, u8, u8),
    Xor(u8, u8, u8),
    /// By zero, it leaves the number as it is.
    Remainder(u8, u8, u8),
    ShiftRight(u8, u8, u8),
    Increment(u8),
    /// Back to an earlier instruction, if the first register is below the second.
    LoopIfBelow(u8, u8, u16),
    Halt,
}

/// One call of the program.
pub struct Phase {
    pub entry: usize,
    pub registers: Registers,
}

const COUNT: u8 = 0;
const LIMIT: u8 = 1;
pub const RESULT: u8 = 2;
const MODULUS: u8 = 3;
const FACTOR: u8 = 4;
const STATE: u8 = 5;
const SPARE: u8 = 6;

/// Two routines. Their moduli are arguments, so nothing in the code gives them away.
pub const PROGRAM: [Op; 17] = [
    // Sums the buckets that a sequence of keys hashes to.
    Op::Multiply(STATE, COUNT, FACTOR),
    Op::ShiftRight(SPARE, STATE, 29),
    Op::Xor(STATE, STATE, SPARE),
    Op::Remainder(STATE, STATE, MODULUS),
    Op::Add(RESULT, RESULT, STATE),
    Op::Increment(COUNT),
    Op::LoopIfBelow(COUNT, LIMIT, 0),
    Op::Halt,
    // Folds the residues of cubes into a checksum.
    Op::Multiply(STATE, COUNT, COUNT),
    Op::Remainder(STATE, STATE, MODULUS),
    Op::Multiply(STATE, STATE, COUNT),
    Op::Remainder(STATE, STATE, MODULUS),
    Op::Xor(RESULT, RESULT, STATE),
    Op::Add(RESULT, RESULT, FACTOR),
    Op::Increment(COUNT),
    Op::LoopIfBelow(COUNT, LIMIT, 8),
    Op::Halt,
];

/// The hot loop shifts, and then each loop's operand does.
pub fn workload(laps: u64) -> [Phase; 4] {
    [(0, 1_000_003), (8, 65_521), (0, 4096), (8, 998_244_353)].map(|(entry, modulus)| {
        let mut registers = [0; 8];
        for (register, value) in [(LIMIT, laps), (MODULUS, modulus), (FACTOR, 0x9e37_79b9_7f4a_7c15)] {
            registers[usize::from(register)] = value;
        }
        Phase { entry, registers }
    })
}

pub fn modulus(phase: &Phase) -> u64 {
    phase.registers[usize::from(MODULUS)]
}

/// What the interpreter tells of its work. For `()` that costs nothing.
pub trait Watcher {
    fn divides(&mut self, _at: usize, _divisor: u64) {}

    /// A loop is about to start a lap at `start`. It may run some laps itself, and says where to go on.
    fn loops(&mut self, start: usize, _registers: &mut Registers) -> usize {
        start
    }
}

impl Watcher for () {}

#[inline(never)]
pub fn interpret(program: &[Op], phase: &Phase, watcher: &mut impl Watcher) -> u64 {
    // The mask saves a check of the bounds.
    let index = |register: u8| usize::from(register & 7);
    let (mut at, mut r) = (phase.entry, phase.registers);
    loop {
        match program[at] {
            Op::Add(to, a, b) => r[index(to)] = r[index(a)].wrapping_add(r[index(b)]),
            Op::Multiply(to, a, b) => r[index(to)] = r[index(a)].wrapping_mul(r[index(b)]),
            Op::Xor(to, a, b) => r[index(to)] = r[index(a)] ^ r[index(b)],
            Op::Remainder(to, a, b) => {
                watcher.divides(at, r[index(b)]);
                r[index(to)] = r[index(a)].checked_rem(r[index(b)]).unwrap_or(r[index(a)]);
            }
            Op::ShiftRight(to, a, bits) => r[index(to)] = r[index(a)] >> (bits & 63),
            Op::Increment(it) => r[index(it)] = r[index(it)].wrapping_add(1),
            Op::LoopIfBelow(a, b, start) if r[index(a)] < r[index(b)] => {
                at = watcher.loops(start.into(), &mut r);
                continue;
            }
            Op::LoopIfBelow(..) => {}
            Op::Halt => return r[index(RESULT)],
        }
        at += 1;
    }
}
