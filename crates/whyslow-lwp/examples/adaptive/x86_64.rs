//! Compiles one loop for the divisors that it is expected to see. With any other, the code leaves it to the interpreter.
#![allow(unsafe_code)]

use crate::bytecode::{Op, Registers};

const PAGE: usize = 4096;
const RAX: u8 = 0;
const RCX: u8 = 1;
const RDX: u8 = 2;

/// The machine's registers are r8 to r15.
fn native(register: u8) -> u8 {
    8 + (register & 7)
}

#[derive(Default)]
struct Assembler(Vec<u8>);

impl Assembler {
    /// An instruction on two 64-bit registers, given as its `reg` and `r/m` fields.
    fn pair(&mut self, opcode: &[u8], reg: u8, rm: u8) {
        self.0.push(0x48 | reg >> 3 << 2 | rm >> 3);
        self.0.extend(opcode);
        self.0.push(0xc0 | (reg & 7) << 3 | rm & 7);
    }

    fn copy(&mut self, to: u8, from: u8) {
        self.pair(&[0x8b], to, from);
    }

    fn constant(&mut self, to: u8, value: u64) {
        self.0.extend([0x48, 0xb8 + to].into_iter().chain(value.to_le_bytes()));
    }

    fn jump(&mut self, opcode: &[u8], target: usize) {
        self.0.extend(opcode);
        self.0.extend((target as i32 - self.0.len() as i32 - 4).to_le_bytes());
    }

    /// Loads or stores all the machine's registers, at rdi.
    fn transfer(&mut self, opcode: u8) {
        (0..8).for_each(|nth| self.0.extend([0x4c, opcode, 0x47 | nth << 3, 8 * nth]));
    }

    /// Returns `at` through the code at offset 0. It takes ten bytes.
    fn leave(&mut self, at: usize) {
        self.0.extend([0xb8].into_iter().chain((at as u32).to_le_bytes()));
        self.jump(&[0xe9], 0);
    }

    fn binary(&mut self, opcode: &[u8], [to, a, b]: [u8; 3]) {
        self.copy(RAX, native(a));
        self.pair(opcode, RAX, native(b));
        self.copy(native(to), RAX);
    }

    fn remainder(&mut self, at: usize, [to, a, b]: [u8; 3], expected: Option<u64>) {
        let expected = expected.filter(|&divisor| divisor != 0);
        self.constant(RCX, expected.unwrap_or(0));
        self.pair(&[0x3b], RCX, native(b)); // cmp
        self.0.extend([if expected.is_some() { 0x74 } else { 0x75 }, 10]); // je or jne
        self.leave(at);
        match expected {
            None => {
                self.copy(RAX, native(a));
                self.pair(&[0x33], RDX, RDX); // xor
                self.pair(&[0xf7], 6, native(b)); // div
                self.copy(native(to), RDX);
            }
            Some(divisor) if divisor.is_power_of_two() => {
                self.constant(RAX, divisor - 1);
                self.pair(&[0x23], RAX, native(a)); // and
                self.copy(native(to), RAX);
            }
            // A product with the reciprocal gives the quotient, or one less.
            Some(divisor) => {
                self.constant(RAX, u64::MAX / divisor);
                self.pair(&[0xf7], 4, native(a)); // mul
                self.pair(&[0x0f, 0xaf], RDX, RCX); // imul
                self.copy(RAX, native(a));
                self.pair(&[0x2b], RAX, RDX); // sub
                self.copy(native(to), RAX);
                self.pair(&[0x2b], RAX, RCX); // sub
                self.pair(&[0x0f, 0x43], native(to), RAX); // cmovae
            }
        }
    }
}

/// A loop in machine code.
pub struct Compiled {
    page: *mut libc::c_void,
    entry: usize,
}

impl Compiled {
    /// Compiles from `start` to the end of its loop. `divisor` gives what to expect at an instruction.
    pub fn new(name: &str, program: &[Op], start: usize, divisor: impl Fn(usize) -> Option<u64>) -> Self {
        let mut code = Assembler::default();
        code.transfer(0x89);
        code.0.extend([0x41, 0x5f, 0x41, 0x5e, 0x41, 0x5d, 0x41, 0x5c, 0x5d, 0xc3]); // pop r15 … r12, rbp; ret
        let entry = code.0.len();
        // The frame pointer lets a profiler find the caller.
        code.0.extend([0x55, 0x48, 0x89, 0xe5, 0x41, 0x54, 0x41, 0x55, 0x41, 0x56, 0x41, 0x57]);
        code.transfer(0x8b);
        code.0.resize(code.0.len().next_multiple_of(64), 0x90);
        let top = code.0.len();
        for (at, &op) in program.iter().enumerate().skip(start) {
            match op {
                Op::Add(to, a, b) => code.binary(&[0x03], [to, a, b]),
                Op::Multiply(to, a, b) => code.binary(&[0x0f, 0xaf], [to, a, b]),
                Op::Xor(to, a, b) => code.binary(&[0x33], [to, a, b]),
                Op::Remainder(to, a, b) => code.remainder(at, [to, a, b], divisor(at)),
                Op::ShiftRight(to, a, bits) => {
                    code.copy(native(to), native(a));
                    code.pair(&[0xc1], 5, native(to));
                    code.0.push(bits & 63);
                }
                Op::Increment(it) => code.pair(&[0xff], 0, native(it)),
                Op::LoopIfBelow(a, b, target) if usize::from(target) == start => {
                    code.pair(&[0x3b], native(a), native(b));
                    code.jump(&[0x0f, 0x82], top);
                    code.leave(at + 1);
                    break;
                }
                Op::LoopIfBelow(..) | Op::Halt => {
                    code.leave(at);
                    break;
                }
            }
        }
        assert!(code.0.len() <= PAGE, "the loop is too long");
        let (writable, private) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: the page is new, the code fits it, and nothing else knows of it.
        let page = unsafe {
            let page = libc::mmap(std::ptr::null_mut(), PAGE, writable, private, -1, 0);
            assert_ne!(page, libc::MAP_FAILED);
            page.cast::<u8>().copy_from(code.0.as_ptr(), code.0.len());
            assert_eq!(libc::mprotect(page, PAGE, libc::PROT_READ | libc::PROT_EXEC), 0);
            page
        };
        whyslow_lwp::register_code(name, page as u64..page as u64 + code.0.len() as u64);
        Self { page, entry }
    }

    /// Runs laps, and says at which instruction it stopped.
    pub fn run(&self, registers: &mut Registers) -> usize {
        // SAFETY: the code follows the C convention, and touches only its stack and the registers that it is given.
        let run: extern "C" fn(&mut Registers) -> usize =
            unsafe { std::mem::transmute(self.page.byte_add(self.entry)) };
        run(registers)
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        whyslow_lwp::unregister_code(self.page as u64);
        // SAFETY: the page is ours, and is not running.
        unsafe { libc::munmap(self.page, PAGE) };
    }
}
