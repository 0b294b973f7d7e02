//! Writes the packets that a CPU would for instructions that really ran, with made-up cycles.

use std::collections::HashSet;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// With the instruction's length.
    Conditional(u64),
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
}

impl Kind {
    /// Knows only the forms that a compiler uses.
    pub fn of(bytes: &[u8]) -> Self {
        match *bytes {
            [0x3e | 0x40..=0x4f | 0xf2 | 0xf3, ref rest @ ..] => Self::of(rest),
            [0x70..=0x7f, ..] => Self::Conditional(2),
            [0x0f, 0x80..=0x8f, ..] => Self::Conditional(6),
            [0x0f, 0x05, ..] => Self::SystemCall,
            [0xe9 | 0xeb, ..] => Self::Jump,
            [0xe8, ..] => Self::Call,
            [0xc3, ..] => Self::Return,
            [0xff, form, ..] if form >> 3 & 7 == 2 => Self::IndirectCall,
            [0xff, form, ..] if form >> 3 & 7 == 4 => Self::IndirectJump,
            _ => Self::Plain,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Step {
    pub address: u64,
    pub kind: Kind,
    /// The address of the instruction that ran next.
    pub next: u64,
}

impl Step {
    pub fn is_taken(&self) -> bool {
        match self.kind {
            Kind::Plain | Kind::SystemCall => false,
            Kind::Conditional(length) => self.next != self.address + length,
            _ => true,
        }
    }
}

/// What the packets say.
#[derive(Clone, Copy)]
pub enum Fact {
    /// Tracing came on at this cycle.
    Enabled(u64),
    /// An instruction ran, and ended at this cycle.
    Ran(Step, Option<u64>),
    Interrupted,
}

#[derive(Clone, Copy)]
pub struct Style {
    /// The most bits in a TNT.
    pub bits: u32,
    pub compresses: bool,
    pub defers: bool,
    /// The bytes between PSBs.
    pub period: usize,
}

pub struct Encoder {
    style: Style,
    pub bytes: Vec<u8>,
    pub facts: Vec<Fact>,
    /// In cycles, which are also the TSC's ticks.
    pub now: u64,
    told: u64,
    synced: usize,
    last_address: u64,
    /// The TNT so far, the time of its first branch, and the targets that wait for it.
    bits: u64,
    bits_time: u64,
    deferred: Vec<u64>,
    calls: usize,
    warm: HashSet<u64>,
}

const TIP: u8 = 0x0d;
const PGE: u8 = 0x11;
const FUP: u8 = 0x1d;
const PGD: u8 = 0x01;
/// The TSC's ticks for one of the crystal's, and the bits of that clock which an MTC leaves out.
pub const CRYSTAL: u64 = 50;
pub const MTC_SHIFT: u64 = 3;

impl Encoder {
    pub fn new(style: Style, now: u64) -> Self {
        let (bytes, facts, synced, last_address, bits_time, deferred, calls, warm) = Default::default();
        Self { style, bytes, facts, now, told: now, synced, last_address, bits: 1, bits_time, deferred, calls, warm }
    }

    fn cycles(&mut self, time: u64) {
        let count = time - std::mem::replace(&mut self.told, time);
        let mut rest = count >> 5;
        self.bytes.push((count << 3) as u8 | u8::from(rest > 0) << 2 | 3);
        while rest > 0 {
            self.bytes.push((rest << 1) as u8 | u8::from(rest > 127));
            rest >>= 7;
        }
    }

    fn address(&mut self, kind: u8, address: u64) {
        let (form, length) = match address ^ std::mem::replace(&mut self.last_address, address) {
            ..0x1_0000 => (1, 2),
            0x1_0000..0x1_0000_0000 => (2, 4),
            _ => (3, 6),
        };
        self.bytes.push(form << 5 | kind);
        self.bytes.extend(&address.to_le_bytes()[..length]);
    }

    fn flush(&mut self) {
        let bits = std::mem::replace(&mut self.bits, 1);
        if bits > 1 {
            self.cycles(self.bits_time);
            match bits {
                ..128 => self.bytes.push((bits << 1) as u8),
                _ => self.bytes.extend((bits << 16 | 0xa302).to_le_bytes()),
            }
        }
        std::mem::take(&mut self.deferred).into_iter().for_each(|target| self.address(TIP, target));
    }

    /// `address` is the next instruction, if tracing is on.
    pub fn sync(&mut self, address: Option<u64>) {
        self.flush();
        (self.synced, self.last_address, self.calls) = (self.bytes.len(), 0, 0);
        self.bytes.extend([0x02, 0x82].repeat(8));
        self.cycles(self.now);
        self.bytes.extend((self.now << 8 | 0x19).to_le_bytes());
        self.bytes.extend([0x02, 0x03, 30, 0, 0x99, 0x01]);
        address.into_iter().for_each(|address| self.address(FUP, address));
        self.bytes.extend([0x02, 0x23, 0, 0]);
    }

    /// The TSC and TMA that MTC packets count from.
    pub fn align(&mut self) {
        self.bytes.extend((self.now << 8 | 0x19).to_le_bytes());
        let [low, high, ..] = (self.now / CRYSTAL).to_le_bytes();
        self.bytes.extend([0x02, 0x73, low, high, 0, (self.now % CRYSTAL) as u8, 0]);
    }

    /// Lets time pass in the kernel, with only MTC packets to show it. Another thread may follow.
    pub fn wait_until(&mut self, time: u64) {
        let period = CRYSTAL << MTC_SHIFT;
        (self.told / period + 1..=time / period).for_each(|tick| self.bytes.extend([0x59, tick as u8]));
        (self.now, self.calls) = (time, 0);
    }

    fn enable(&mut self, address: u64) {
        self.now += 500;
        self.cycles(self.now);
        self.address(PGE, address);
        self.facts.push(Fact::Enabled(self.now));
    }

    fn bit(&mut self, is_set: bool) -> Option<u64> {
        let stamp = (self.bits == 1).then_some(self.now);
        (self.bits, self.bits_time) = (self.bits << 1 | u64::from(is_set), stamp.unwrap_or(self.bits_time));
        if self.bits.ilog2() == self.style.bits {
            self.flush();
        }
        stamp
    }

    fn target(&mut self, step: Step) -> Option<u64> {
        if self.style.defers && self.bits > 1 && step.kind != Kind::Return {
            self.deferred.push(step.next);
            return None;
        }
        self.flush();
        self.cycles(self.now);
        self.address(TIP, step.next);
        Some(self.now)
    }

    fn disable(&mut self, interrupted: Option<u64>) -> Option<u64> {
        self.flush();
        self.cycles(self.now);
        interrupted.into_iter().for_each(|address| self.address(FUP, address));
        self.bytes.push(PGD);
        Some(self.now)
    }

    /// Comes from the kernel, and goes back there by a system call or else by an interrupt.
    pub fn run(&mut self, steps: &[Step]) {
        self.go_on(steps, false);
    }

    /// Starts at `address`, and drops every packet from there until `steps`.
    pub fn overflow(&mut self, address: u64, steps: &[Step]) {
        self.enable(address);
        self.bytes.extend([0x02, 0xf3]);
        (self.last_address, self.calls) = (0, 0);
        self.address(FUP, steps[0].address);
        self.go_on(steps, true);
    }

    fn go_on(&mut self, steps: &[Step], mut is_on: bool) {
        for &step in steps {
            if !is_on {
                self.enable(step.address);
            } else if self.bytes.len() - self.synced > self.style.period {
                self.sync(Some(step.address));
            }
            let is_cold = self.warm.insert(step.address);
            self.now += match step.kind {
                Kind::SystemCall if is_cold => 70_000,
                _ if is_cold => 40 + step.address % 300,
                _ => 1 + self.now % 3,
            };
            let stamp = match step.kind {
                Kind::Plain | Kind::Jump | Kind::Call => None,
                Kind::Conditional(_) => self.bit(step.is_taken()),
                Kind::Return if self.style.compresses && self.calls > 0 => {
                    self.calls -= 1;
                    self.bit(true)
                }
                Kind::Return | Kind::IndirectJump | Kind::IndirectCall => self.target(step),
                Kind::SystemCall => self.disable(None),
            };
            self.calls = (self.calls + usize::from(matches!(step.kind, Kind::Call | Kind::IndirectCall))).min(64);
            self.facts.push(Fact::Ran(step, stamp));
            is_on = step.kind != Kind::SystemCall;
        }
        if is_on {
            self.now += 1;
            self.disable(steps.last().map(|step| step.next));
            self.facts.push(Fact::Interrupted);
        }
    }

    /// Starts afresh, as the kernel has it do after a loss.
    pub fn restart(&mut self) -> usize {
        let offset = self.bytes.len();
        self.sync(None);
        offset
    }
}
