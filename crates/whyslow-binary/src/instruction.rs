//! An instruction as analyses see it, whatever the instruction set.

use std::ops::{BitOr, BitOrAssign, Sub};

/// Registers and groups of flags, one bit each. All the widths of a register share its bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RegisterSet(pub(crate) u64);

impl RegisterSet {
    /// How many different members there can be.
    pub const CAPACITY: usize = 64;

    /// Whether it has no member.
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// Whether the two have a member in common.
    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The members' numbers.
    pub fn members(self) -> impl Iterator<Item = usize> {
        let rests = std::iter::successors(Some(self.0), |rest| Some(rest & rest.wrapping_sub(1)));
        rests.take_while(|&rest| rest != 0).map(|rest| rest.trailing_zeros() as usize)
    }
}

impl BitOr for RegisterSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for RegisterSet {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Sub for RegisterSet {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// To the next one.
    Next,
    /// To this address.
    Jump(u64),
    /// To this address, or to the next instruction.
    Branch(u64),
    /// To a computed address.
    IndirectJump,
    /// Into a function and back. Its address is unknown where the dynamic linker fills it in.
    Call(Option<u64>),
    /// Into a computed function and back.
    IndirectCall,
    /// Out of the function for good.
    Leave,
}

impl Flow {
    /// Whether the next instruction can follow.
    pub fn goes_on(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::IndirectJump | Self::Leave)
    }

    /// Whether it is a call of either kind.
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_) | Self::IndirectCall)
    }

    /// The address that it jumps or branches to.
    pub fn target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::Branch(target) = self { Some(target) } else { None }
    }
}

/// What an instruction does, as far as that bears on why it could be slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing.
    Padding,
    /// A copy, sum or scaling: what an address that advances steadily is made by.
    Linear,
    /// A comparison, which a CPU may fuse with the branch after it.
    Compare,
    /// A division or a square root.
    Divide,
    /// A locked operation or a fence.
    Atomic,
    /// One that the CPU runs as a program of its own.
    Microcode,
    /// The hint that a loop is waiting.
    Pause,
    /// A call of the kernel.
    SystemCall,
    /// Anything else.
    Other,
}

/// A use of memory at `base + index * scale + displacement`. Pushes and pops do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// One register, or none.
    pub base: RegisterSet,
    /// One register, or none.
    pub index: RegisterSet,
    /// What the index is multiplied by.
    pub scale: u8,
    /// The constant part. For a global variable, its whole address.
    pub displacement: i64,
    /// The width.
    pub bytes: u32,
    /// Whether it reads.
    pub loads: bool,
    /// Whether it writes.
    pub stores: bool,
    /// Whether it is relative to the stack pointer.
    pub on_stack: bool,
    /// Whether its data is in vector registers, which are further from the cache.
    pub is_vector: bool,
}

impl Access {
    /// The registers that the address is made from.
    pub fn registers(&self) -> RegisterSet {
        self.base | self.index
    }
}

/// What an operation costs, apart from its use of memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// Cycles from its inputs to its result.
    pub latency: f32,
    /// Cycles for each, when many independent ones follow each other.
    pub spacing: f32,
    /// The part of the core that sets the spacing. Operations with the same one compete.
    pub unit: &'static str,
}

/// The costs that a family of cores has for all instructions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Core {
    /// The family's name.
    pub name: &'static str,
    /// Taking in any one instruction.
    pub issue: Timing,
    /// Loading from the nearest cache into an integer and a vector register.
    pub loads: [Timing; 2],
    /// Storing from those. The latency is the time until a load of the same place has the value.
    pub stores: [Timing; 2],
    pub(crate) column: usize,
}

/// An instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Instruction {
    /// Its address.
    pub address: u64,
    /// Its length in bytes.
    pub length: u8,
    /// Where control goes.
    pub flow: Flow,
    /// What it does.
    pub kind: Kind,
    /// The registers that it reads, other than to make an address.
    pub reads: RegisterSet,
    /// The registers that it changes. For a call, those that results come back in.
    pub writes: RegisterSet,
    /// Its use of memory.
    pub access: Option<Access>,
    /// The constant that it adds to a register, if that is all it does.
    pub step: Option<i32>,
    /// Its cost.
    pub timing: Timing,
}

impl Instruction {
    /// The address after it.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    /// Every register that it waits for.
    pub fn inputs(&self) -> RegisterSet {
        self.reads | self.access.map(|access| access.registers()).unwrap_or_default()
    }

    /// Its use of memory, if that reads.
    pub fn load(&self) -> Option<Access> {
        self.access.filter(|access| access.loads)
    }

    /// Its use of memory, if that writes.
    pub fn store(&self) -> Option<Access> {
        self.access.filter(|access| access.stores)
    }
}
