//! A stopped thread's registers on x86-64.

pub(super) mod repair;

use libc::user_regs_struct;
use whyslow_binary::unwind::Registers;

const USER_CODE_SELECTOR: u64 = 0x33;

#[derive(Clone, Copy)]
pub(crate) struct Stopped(pub(super) user_regs_struct);

impl Stopped {
    fn is_64_bit(&self) -> bool {
        self.0.cs == USER_CODE_SELECTOR
    }

    pub(super) fn pc(&self) -> u64 {
        self.0.rip
    }

    pub(super) fn registers(&self) -> Option<Registers> {
        let r = &self.0;
        self.is_64_bit().then(|| {
            Registers::from_values([
                r.rax, r.rdx, r.rcx, r.rbx, r.rsi, r.rdi, r.rbp, r.rsp, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14,
                r.r15, r.rip,
            ])
        })
    }

    /// The number of the system call that the thread is returning from. A 32-bit program numbers them differently.
    pub(super) fn call(&self) -> Option<i64> {
        Some(self.0.orig_rax as i64).filter(|&number| number >= 0 && self.is_64_bit())
    }

    pub(super) fn arguments(&self) -> [u64; 6] {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9]
    }

    pub(super) fn with_arguments(mut self, arguments: [u64; 6]) -> Self {
        [self.0.rdi, self.0.rsi, self.0.rdx, self.0.r10, self.0.r8, self.0.r9] = arguments;
        self
    }

    pub(super) fn result(&self) -> i64 {
        self.0.rax as i64
    }

    pub(super) fn with_result(mut self, result: i64) -> Self {
        self.0.rax = result as u64;
        self
    }
}
